"""What verification excuses, and beside each excuse a wrong model that still fails."""

import numpy as np
import pytest
from builder import Graph, ints
from verifying import compare_in, finished

INT8 = ("--precision", "int8")


@pytest.fixture
def compare(tmp_path):
    return lambda *arguments: compare_in(tmp_path, *arguments)


def projected(g, x, width, noise):
    return x @ (g.random(16, width, scale=0.25) + g.random(16, width, scale=noise / 4))


# Random operators.


def sampler(op, gain=1.0, draws_twice=True):
    g = Graph()
    x = g.input("batch 16")
    scores = g.Sigmoid(x @ g.random(16, 16) * gain)
    first = g.node(op, scores)
    second = g.node(op, scores) if draws_twice else first
    # The Sqrt gives NaN for one row, so that the original has drawn for a set that it refuses.
    is_legal = g.Sqrt(x.size(0).cast(np.float32) - 1.5)
    return finished(g, first.cast(np.float32) - second.cast(np.float32) * 2.0 + scores * is_legal)


@pytest.mark.parametrize("op", ["RandomNormalLike", "Bernoulli", "Multinomial"])
def test_random_operators_draw_alike_on_both_sides(compare, op):
    verification = compare(sampler(op), sampler(op))
    assert verification["status"] == "passed" and verification["outputs"][0]["max_error"] == 0
    assert "single" in verification["refused_inputs"]


@pytest.mark.parametrize("change", [{"gain": 1.01}, {"draws_twice": False}], ids=str)
def test_sampling_hides_no_fault(compare, change):
    assert compare(sampler("RandomNormalLike"), sampler("RandomNormalLike", **change))["status"] == "failed"


def vocoder(pitch=1.0, volume=1.0, regrouped=False):
    """Its phase grows to a million, where float32 keeps hardly a digit of the sine."""
    g = Graph()
    x, weight = g.input("batch length 16"), g.random(16, 16) * np.float32(pitch)
    frequency = x @ (weight * np.float32(7001.7)) if regrouped else x @ weight * 7001.7
    return finished(g, g.Sin(g.CumSum(g.Abs(frequency), np.int64(1))) * volume + x)


@pytest.mark.parametrize(
    ("change", "status"), [({}, "passed"), ({"pitch": 1.01}, "failed"), ({"volume": 1.01}, "failed")]
)
def test_an_oscillator_is_judged_by_its_frequency(compare, change, status):
    verification = compare(vocoder(), vocoder(regrouped=True, **change))
    assert verification["status"] == status
    assert [output["name"] for output in verification["outputs"]] == ["y0", "inner:frequency 1"]


# Selections.


def top_rows(noise=0.0, skipped=0, step=1, shift=0.0):
    g = Graph()
    x = g.input("batch 200 16")
    scores, places = g.TopK(g.Sigmoid(projected(g, x, 1, noise)).squeeze(2), ints(30 + skipped), outputs=2)
    scores, places = (each.slice(1, skipped, 1000) for each in (scores, places))
    if step < 0:
        scores, places = (each.slice(1, -1, -1000, -1) for each in (scores, places))
    boxes = g.GatherElements(projected(g, x, 4, noise), g.Tile(places.unsqueeze(2), ints(1, 1, 4)), axis=1)
    return finished(g, scores, places, boxes + shift)


def detector(noise=0.0, least=0.6, overlap=0.5, gain=1.0):
    g = Graph()
    x = g.input("1 400 16")
    corners = g.rng.uniform(0, 100, (1, 400, 2)).astype(np.float32)
    boxes = np.concatenate([corners, corners + 12], 2) + projected(g, x, 4, noise)
    scores = g.Sigmoid(projected(g, x, 1, noise)).transpose(0, 2, 1)
    kept = g.NonMaxSuppression(boxes, scores, ints(400), np.float32([overlap]), np.float32([least]))
    return finished(g, g.Gather(boxes.squeeze(0), g.Gather(kept, np.int64(2), axis=1)) * gain, g.GatherND(scores, kept))


@pytest.mark.parametrize("build", [top_rows, detector])
def test_rows_that_change_at_near_ties_pass(compare, build):
    verification = compare(build(), build(noise=0.04), *INT8)
    assert verification["status"] == "passed", verification["detail"]
    assert verification["outputs"][0]["unmatched"] > 0


@pytest.mark.parametrize(
    ("build", "change"),
    [
        (top_rows, {"step": -1}),
        (top_rows, {"skipped": 8}),
        (top_rows, {"shift": 0.3}),
        (detector, {"least": 0.75}),
        (detector, {"overlap": 0.1}),
        (detector, {"gain": 1.3}),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_rows_that_really_change_fail(compare, build, change):
    assert compare(build(), build(**change), *INT8)["status"] == "failed"


def test_an_exact_result_gets_no_room_for_ties(compare):
    assert compare(top_rows(), top_rows(skipped=1))["status"] == "failed"


def classes(noise=0.0):
    g = Graph()
    return finished(g, g.ArgMax(projected(g, g.input("batch length 16"), 8, noise), axis=2))


@pytest.mark.parametrize(
    ("noise", "flags", "status"), [(0.03, INT8, "passed"), (0.5, INT8, "failed"), (0.03, (), "failed")]
)
def test_a_few_choices_may_change_under_a_lower_precision(compare, noise, flags, status):
    verification = compare(classes(), classes(noise), *flags)
    assert verification["status"] == status and verification["outputs"][0]["unequal"] > 1


def test_a_sparse_mask_that_is_lost_fails(compare):
    def model(threshold):
        g = Graph()
        return finished(g, g.Greater(g.input("batch 1000"), threshold))

    assert compare(model(1.8), model(9.0), *INT8)["status"] == "failed"


def test_integers_that_no_float_decides_must_be_equal(compare):
    def model(ceiling):
        g = Graph()
        return finished(g, g.Min(g.input("batch 1000", np.uint8), np.uint8(ceiling)))

    assert compare(model(255), model(254), *INT8)["status"] == "failed"


def query_detector(moved):
    """The first 3 of its 50 queries find something."""
    g = Graph()
    x = g.input("batch 50 16")
    bias, shift = np.zeros((50, 5), np.float32), np.zeros((50, 1), np.float32)
    bias[:3, 0], bias[3:, -1], shift[moved] = 9, 9, 1.5
    model = finished(g, projected(g, x, 5, 0) + bias, g.Sigmoid(projected(g, x, 4, 0) + shift))
    model.graph.node[-2].output[0] = model.graph.output[0].name = "logits"
    return model


@pytest.mark.parametrize(("moved", "status"), [(slice(3, 25), "passed"), (slice(0, 1), "failed")])
def test_boxes_count_by_what_their_query_found(compare, moved, status):
    assert compare(query_detector(slice(0)), query_detector(moved), *INT8)["status"] == status


@pytest.mark.parametrize(("error", "status"), [(4e-4, "passed"), (4e-3, "failed")])
def test_a_row_of_nothing_but_padding_may_round_ten_times_as_much(compare, error, status):
    def model(error):
        g = Graph()
        keeps = g.input("batch length", np.int64).cast(bool).cast(np.float32)
        return finished(g, keeps + (1.0 - keeps.reduce("Max", 1)) * error)

    assert compare(model(0.0), model(error))["status"] == status


# Maps.


@pytest.mark.parametrize(
    ("bias", "flags", "status"),
    [(-17.0, (), "passed"), (-12.0, INT8, "passed"), (-9.0, (), "failed"), (-3.0, INT8, "failed")],
)
def test_a_map_near_zero_is_measured_against_its_range(compare, bias, flags, status):
    def model(bias):
        g = Graph()
        return finished(g, g.Sigmoid(g.input("batch 1 32 32") * 0.5 + bias))

    assert compare(model(-16.0), model(bias), *flags)["status"] == status


@pytest.mark.parametrize(("error", "status"), [(1e-7, "passed"), (1e-2, "failed")])
def test_rows_of_nothing_but_rounding_do_not_fail_a_lossy_result(compare, error, status):
    def model(error):
        g = Graph()
        x = g.input("batch 8 32")
        return finished(g, x * np.float32([1] + [1e-8] * 7)[:, None] + g.Sin(x * 9.0) * error)

    assert compare(model(0.0), model(error), *INT8)["status"] == status
