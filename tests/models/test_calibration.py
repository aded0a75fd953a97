"""calibrate=on: what the core makes of a plan's ranges, and how the program finds those."""

import json

import calibrated_graphs
import lossy
import numpy as np
import oracle
import pytest
from builder import Graph
from calibrated_graphs import SIZES, check, choice, decibels, measured_choices, with_plan
from convolution_graphs import layer, square
from layer_graphs import assert_independent_of_batch
from verifying import WITH_LIBRARY

CALIBRATE = ("--precision", "int8", "--calibrate", "on", *WITH_LIBRARY)
FORCED = ("--force", "int8-calibrated")


def image(g, channels=16):
    return g.input(f"batch {channels} height width")


def residual_network(g, x, channels=16):
    x = g.MaxPool(g.Relu(layer(g, x, channels, 3, 3, 3)), kernel_shape=[2, 2])
    x = g.Relu(x + square(g, g.Clip(square(g, x, channels), 0, 6), channels))
    return square(g, x, channels)


def test_random_networks():
    assert all(calibrated_graphs.check_seed(seed).ops["QLinearConv"] > 1 for seed in range(8))


def test_a_residual_network_has_no_float_island_and_no_image_depends_on_its_batch():
    g = Graph()
    case = g.case(residual_network(g, image(g, 3)), sizes=SIZES)
    result = check(case, least=28)
    integer = {"QLinearConv": 4, "QLinearAdd": 1, "MaxPool": 1}
    assert result.ops == integer | {"QuantizeLinear": 1, "DequantizeLinear": 1, "Mul": 1}
    assert result.report["work"]["in_float"] == 0 and lossy.bits(result) == [8] * 4
    assert_independent_of_batch(result.model, case.feeds[0], [0], [0])


@pytest.mark.parametrize(("channels", "group"), [(16, 1), (3, 1), (32, 32), (16, 16)])
def test_no_sum_saturates(channels, group):
    g = Graph()
    weights = g.rng.uniform(0.9, 1, (32, channels // group, 3, 3)) * g.rng.choice([1, -1], (32, 1, 1, 1))
    x = g.input(f"batch {channels} height width", fill=lambda _, shape: np.ones(shape))
    check(g.case(g.Conv(x, weights.astype(np.float32), group=group), sizes=SIZES), least=40)


def test_a_channel_with_a_small_factor_still_reaches_the_ceiling_of_a_clip():
    g = Graph()
    case = g.case(g.Clip(square(g, image(g), 16), 0, 1), sizes=SIZES)
    check(case, factors_of=lambda channels: np.linspace(1, 0.3, channels), least=28)


def test_filters_of_zeros_and_of_tiny_weights_keep_their_bias():
    g = Graph()
    weights = g.random(16, 16, 3, 3) * np.repeat(np.float32([0, 1e-12]), 8).reshape(16, 1, 1, 1)
    check(g.case(g.Conv(image(g), weights, g.weight(16, scale=0.01)), sizes=SIZES), least=40)


def test_the_bias_makes_up_for_the_weights_rounding_at_the_means():
    g = Graph()
    levels = g.rng.integers(0, 256, (64, 1, 1)).astype(np.float32)
    levels[0], weights = 255, g.random(16, 64, 1, 1)
    x = g.input("batch 64 height width", fill=lambda _, shape: np.broadcast_to(levels, shape))
    bias = g.random(16) - weights[..., 0, 0] @ levels.ravel()  # so that rounding would outweigh the result
    check(g.case(g.Conv(x, weights, bias), sizes=SIZES), least=30)


def test_a_layer_that_is_kept_between_others_stays_in_float_in_the_runtime():
    g = Graph()
    weights = g.rng.uniform(0.9, 1, (16, 16, 3, 3)).astype(np.float32)  # the runtime's own rounding would saturate
    kept = g.Conv(
        g.Relu(g.Conv(g.Tanh(image(g)), g.weight(16, 16, 3, 3, scale=0.01), np.ones(16, np.float32))), weights
    )
    case = g.case(square(g, g.Relu(kept), 16), sizes=SIZES)
    assert check(case, "--keep-float", kept.name, least=30).ops["QLinearConv"] == 2


@pytest.mark.parametrize("numbers", ["", "1", "1 2 3", "0 nan", "0 1e99", "0,5 1"])
def test_a_damaged_range_is_refused(numbers):
    g = Graph()
    case = g.case(y := square(g, image(g), 16), sizes=SIZES)
    choices = [*measured_choices(case), choice("range", y.name, numbers)]
    assert "needs 2 finite numbers as its range" in with_plan(oracle.refusal, case.model, choices)


def test_a_layer_whose_samples_were_all_zero_is_left_to_the_other_rules():
    g = Graph()
    case = g.case(y := square(g, image(g), 16), sizes=SIZES)
    result = with_plan(oracle.optimize, case.model, [*measured_choices(case), choice("range", y.name, [0, 0])])
    assert result.ops["QLinearConv"] == 0 and decibels(case, result) > 30


def save_samples(folder, g, count, side=12):
    feeds = [g.feed({"batch": 1, "height": side, "width": side, "length": side}) for _ in range(count)]
    for index, feed in enumerate(feeds):
        np.savez(folder / f"{index}.npz", **feed)
    return feeds


def planned(result, kind):
    choices = result.report["plan"]["choices"]
    return {each["name"]: np.array(each["numbers"].split(), float) for each in choices if each["kind"] == kind}


def test_samples_give_ranges_and_means_and_the_plan_gives_the_bytes_again(tmp_path):
    g = Graph()
    x = g.input("batch 16 height width", fill=lambda rng, shape: rng.laplace(np.arange(16).reshape(16, 1, 1), 4, shape))
    gains = np.float32([30, *[1] * 63]).reshape(64, 1, 1, 1)  # one loud channel, which the next layer damps
    first = g.Conv(x, g.random(64, 16, 3, 3, scale=0.08) * gains)
    case = g.case(g.Conv(g.Relu(first), g.random(64, 64, 5, 5, scale=0.03) / gains.reshape(64, 1, 1)), sizes=SIZES)
    feeds = save_samples(tmp_path, g, 5, side=34)
    done = oracle.optimize(case.model, *CALIBRATE, *FORCED, "--feeds", tmp_path)

    assert done.report["calibration"] == {"calibrated": True, "samples": 4, "held_back": 1, "equalized": True}
    assert [each["label"] for each in done.report["verification"]["inputs"]] == ["3.npz"]
    fitted = np.concatenate([feed[x.name] for feed in feeds[:3] + feeds[4:]])
    np.testing.assert_allclose(planned(done, "means")[first.name], fitted.mean((0, 2, 3)), rtol=0.01)

    def error(low, high):
        step = (high - low) / 255
        return np.mean((np.clip(np.round(fitted / step) * step, low, high) - fitted) ** 2)

    shares = np.linspace(0.6, 1, 5)
    least = min(error(a * fitted.min(), b * fitted.max()) for a in shares for b in shares)
    assert error(*planned(done, "range")[x.name]) < min(1.05 * least, error(fitted.min(), fitted.max()))

    (plan := tmp_path / "plan.json").write_text(json.dumps(done.report))
    assert oracle.optimize(case.model, "--plan", plan).files == done.files


def with_a_fragile_layer(g):
    """Its second layer takes away an offset that is far larger than the signal."""
    weights, offset = g.random(16, 16, 1, 1, scale=0.25), np.full(16, 300, np.float32)
    raised = g.Conv(image(g), g.weight(16, 16, 1, 1, scale=0.25), offset)
    x = g.Conv(raised, weights, -weights[..., 0, 0] @ offset)
    return g.case(square(g, square(g, x, 16), 16), sizes=SIZES)


def test_a_result_that_fails_gives_way_to_int8_without_data(tmp_path):
    case = with_a_fragile_layer(g := Graph())
    save_samples(tmp_path, g, 2)
    result = oracle.optimize(case.model, *CALIBRATE, *FORCED, "--feeds", tmp_path)
    assert result.files == lossy.lower(case.model, "int8").files
    (warning,) = result.report["warnings"][-1:]
    assert "not calibrated" in warning and "try repair=on" in warning and not result.report["calibration"]["calibrated"]


def test_repair_keeps_the_layers_around_the_fragile_image(tmp_path):
    g = Graph()
    weights, offset = g.random(48, 48, 1, 1, scale=0.15), np.full(48, 300, np.float32)
    x = square(g, image(g, 48), 48)
    raised = g.Conv(x, first := g.weight(48, 48, 1, 1, scale=0.15), offset)
    x = g.Conv(raised, second := g.value(weights), -weights[..., 0, 0] @ offset)
    case = g.case(square(g, x, 48), sizes=SIZES)
    case.feeds = save_samples(tmp_path, g, 2)
    result = oracle.optimize(case.model, *CALIBRATE, *FORCED, "--feeds", tmp_path, "--repair", "on")
    assert {first.name, second.name} <= {kept["name"] for kept in result.report["repair"]["kept"]}
    assert result.ops["QLinearConv"] and decibels(case, result) > 25
    assert "calibrate=on" in result.report["repair"]["options"]


def test_a_model_that_would_not_gain_is_not_calibrated_and_needs_no_samples():
    g = Graph()
    model = g.case(g.Tanh(square(g, g.Tanh(square(g, image(g, 8))))), sizes=SIZES).model
    result = oracle.optimize(model, *CALIBRATE)
    assert "no convolutions of this model would gain" in result.report["calibration"]["detail"]
    assert result.ops["QLinearConv"] == 0


def test_a_result_without_a_calibrated_layer_says_so(tmp_path):
    g = Graph(9)
    model = g.case(square(g, g.Relu(square(g, image(g), 16)), 16), sizes=SIZES).model
    save_samples(tmp_path, g, 2)
    result = oracle.optimize(model, *CALIBRATE, *FORCED, "--feeds", tmp_path)
    assert not result.report["calibration"]["calibrated"] and "opset" in result.report["calibration"]["detail"]
    assert result.files == lossy.lower(model, "int8").files


@pytest.mark.parametrize("level", [0, 1])
def test_blank_samples_count_only_among_real_ones(tmp_path, level):
    g = Graph()
    x = image(g, 3)
    model = g.case(residual_network(g, x), sizes=SIZES).model
    flags, blank = (*CALIBRATE, *FORCED, "--feeds", tmp_path), {x.name: np.full((1, 3, 12, 12), level, np.float32)}
    save_samples(tmp_path, g, 4)
    np.savez(tmp_path / "0.npz", **blank)
    assert oracle.optimize(model, *flags).report["calibration"]["calibrated"]
    for index in (1, 2, 3):
        np.savez(tmp_path / f"{index}.npz", **{x.name: np.repeat(blank[x.name], index + 1, 0)})
    assert "one number throughout" in oracle.refusal(model, *flags)


def test_copies_of_a_sample_count_once(tmp_path):
    g = Graph()
    model = g.case(residual_network(g, image(g, 3)), sizes=SIZES).model
    flags, (first, _) = (*CALIBRATE, *FORCED, "--feeds", tmp_path), save_samples(tmp_path, g, 2)
    np.savez_compressed(tmp_path / "2.npz", **first)
    np.savez(tmp_path / "3.npz", *(array.astype(np.float64) for array in first.values()))
    report = oracle.optimize(model, *flags).report
    assert (report["calibration"]["samples"], report["calibration"]["held_back"]) == (1, 1)
    assert [each["label"] for each in report["verification"]["inputs"]] == ["1.npz"]
    (tmp_path / "1.npz").unlink()
    assert "two real samples that differ, and has 1" in oracle.refusal(model, *flags)


def test_what_calibration_needs(tmp_path):
    g = Graph()
    x = image(g, 3)
    model = g.case(residual_network(g, x, 96), sizes=SIZES).model
    assert "needs precision=int8 or int4, and target=cpu" in oracle.refusal(model, "--calibrate", "on")
    assert "which verify=off forbids" in oracle.refusal(model, *CALIBRATE, "--verify", "off")
    assert "at least two real samples that differ, and has 0; random" in oracle.refusal(model, *CALIBRATE)
    (feed, _) = save_samples(tmp_path, g, 2)
    np.savez(tmp_path / "0.npz", **{x.name: feed[x.name][:, :2]})
    assert "cannot use the sample '0.npz'" in oracle.refusal(model, *CALIBRATE, "--feeds", tmp_path)
    np.savez(tmp_path / "0.npz", **{x.name: feed[x.name] * np.nan})
    assert "on the sample '0.npz' the original's" in oracle.refusal(model, *CALIBRATE, "--feeds", tmp_path)
