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


def test_draws_in_another_order_are_paired_by_their_operator(compare):
    def model(*ops):
        g = Graph()
        x = g.input("batch 16")
        return finished(g, g.Sum(x, *(g.node(op, x) for op in ops)))

    ops = "RandomNormalLike", "RandomUniformLike"
    assert compare(model(*ops), model(*reversed(ops)))["status"] == "passed"


def vocoder(pitch=1.0, volume=1.0, step=1, regrouped=False):
    """Its phase grows to a million, where float32 keeps hardly a digit of the sine."""
    g = Graph()
    x, weight = g.input("batch length 16"), g.random(16, 16) * np.float32(pitch)
    frequency = x @ (weight * np.float32(7001.7)) if regrouped else x @ weight * 7001.7
    phases = g.Gather(g.CumSum(g.Abs(frequency), np.int64(1)), np.arange(16)[::step].copy(), axis=2)
    return finished(g, g.Sin(phases) * volume + x)


@pytest.mark.parametrize(
    ("change", "status"),
    [({}, "passed"), ({"pitch": 1.01}, "failed"), ({"volume": 1.01}, "failed"), ({"step": -1}, "failed")],
)
def test_an_oscillator_is_judged_by_its_frequency(compare, change, status):
    verification = compare(vocoder(), vocoder(regrouped=True, **change))
    assert verification["status"] == status
    assert [output["name"] for output in verification["outputs"]] == ["y0", "inner:frequency 1"]


def phase_reader(gain=1.0, volume=1.0):
    """Its wave is one tone, so that the phase in the other bands is all rounding."""
    g = Graph()
    tone = np.cos(np.arange(64, dtype=np.float32) * np.float32(np.pi / 2))
    wave = g.input("batch 16") @ (g.random(16, 1) * tone * np.float32(gain))
    window = np.hanning(20).astype(np.float32)
    real, imaginary = g.STFT(wave.unsqueeze(2), np.int64(4), window, np.int64(20)).split(3, 1, 1)
    return finished(g, (g.Atan(imaginary / (real + 1e-30)) + g.Sign(imaginary)) * volume)


@pytest.mark.parametrize(
    ("change", "status"), [({"gain": 1 + 1e-6}, "passed"), ({"gain": 1.01}, "failed"), ({"volume": 1.01}, "failed")]
)
def test_the_phase_of_a_spectrum_is_judged_by_its_wave(compare, change, status):
    verification = compare(phase_reader(), phase_reader(**change))
    assert verification["status"] == status
    assert [output["name"] for output in verification["outputs"]] == ["y0", "inner:wave 1"]


# Selections.


def top_rows(noise=0.0, skipped=0, step=1, shift=0.0, count=30, kept=1000, ordered=1):
    g = Graph()
    x = g.input("batch 200 16")
    scores, places = g.TopK(
        g.Sigmoid(projected(g, x, 1, noise)).squeeze(2), ints(count + skipped), sorted=ordered, outputs=2
    )
    scores, places = (each.slice(1, skipped, 1000) for each in (scores, places))
    if step < 0:
        scores, places = (each.slice(1, -1, -1000, -1) for each in (scores, places))
    boxes = g.GatherElements(projected(g, x, 4, noise), g.Tile(places.unsqueeze(2), ints(1, 1, 4)), axis=1)
    return finished(g, *(each.slice(1, 0, kept) for each in (scores, places, boxes + shift)))


def cut_rows(noise=0.0):
    return top_rows(noise, count=60, kept=30)


def unsorted_rows(noise=0.0):
    return top_rows(noise, ordered=0)


def classified_rows(noise=0.0, next_class=0):
    g = Graph()
    x = g.input("batch 200 16")
    chances = g.Sigmoid(projected(g, x, 20, noise))
    scores, places = g.TopK(chances.reduce("Max", 2, keepdims=0), ints(100), outputs=2)
    boxes = g.GatherElements(projected(g, x, 4, noise), g.Tile(places.unsqueeze(2), ints(1, 1, 4)), axis=1)
    labels = g.GatherElements(g.ArgMax(chances, axis=2, keepdims=0), places, axis=1)
    return finished(g, scores, boxes, labels + np.int64(next_class))


def bright_places(noise=0.0, least=0.5):
    """Tens of thousands of rows."""
    g = Graph()
    is_bright = g.Greater(projected(g, g.input("batch 3000 16"), 8, noise / 10), least)
    return finished(g, g.NonZero(is_bright).transpose(1, 0))


def detector(noise=0.0, least=0.6, overlap=0.5, gain=1.0, lost=1000):
    g = Graph()
    x = g.input("1 400 16")
    corners = g.rng.uniform(0, 100, (1, 400, 2)).astype(np.float32)
    boxes = np.concatenate([corners, corners + 12], 2) + projected(g, x, 4, noise)
    scores = g.Sigmoid(projected(g, x, 1, noise)).transpose(0, 2, 1)
    kept = g.NonMaxSuppression(boxes, scores, ints(400), np.float32([overlap]), np.float32([least]))
    kept = g.Concat(kept.slice(0, 0, lost), kept.slice(0, lost + 1, 1000), axis=0)
    return finished(g, g.Gather(boxes.squeeze(0), g.Gather(kept, np.int64(2), axis=1)) * gain, g.GatherND(scores, kept))


@pytest.mark.parametrize("build", [top_rows, cut_rows, unsorted_rows, classified_rows, bright_places, detector])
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
        (top_rows, {"count": 29}),
        (classified_rows, {"next_class": 1}),
        (bright_places, {"least": 0.8}),
        (detector, {"least": 0.66}),
        (detector, {"overlap": 0.1}),
        (detector, {"gain": 1.3}),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_rows_that_really_change_fail(compare, build, change):
    assert compare(build(), build(**change), *INT8)["status"] == "failed"


@pytest.mark.parametrize(
    ("build", "change"),
    [
        (top_rows, {"skipped": 1}),
        (top_rows, {"shift": np.float32([0] * 29 + [5])[:, None]}),
        (bright_places, {"least": 0.501}),
        (detector, {"lost": 10}),
        (detector, {"least": 0.61}),
    ],
    ids=["best row", "last box", "threshold", "one detection", "least score"],
)
def test_an_exact_result_gets_no_room_for_ties(compare, build, change):
    assert compare(build(), build(**change))["status"] == "failed"


def test_no_overlap_explains_the_loss_of_the_best_detection(compare):
    assert compare(detector(), detector(lost=0), "--precision", "fp16", "--target", "cuda")["status"] == "failed"


def test_features_as_many_as_an_earlier_top_k_are_no_set(compare):
    def model(first, second):
        g = Graph()
        best, order = g.TopK(g.input("batch 200"), ints(64), outputs=2)[0], np.arange(64)
        order[[40, 41]] = first, second
        return finished(g, best.reduce("Mean", 1) @ g.random(1, 64)[:, order])

    assert compare(model(40, 41), model(41, 40))["status"] == "failed"


def classes(dtype, noise=0.0):
    g = Graph()
    return finished(g, g.ArgMax(projected(g, g.input("batch length 16"), 8, noise), axis=2).cast(dtype))


@pytest.mark.parametrize(
    ("noise", "flags", "status"), [(0.03, INT8, "passed"), (0.5, INT8, "failed"), (0.03, (), "failed")]
)
@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_a_few_choices_may_change_under_a_lower_precision(compare, dtype, noise, flags, status):
    verification = compare(classes(dtype), classes(dtype, noise), *flags)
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
        return finished(g, g.Softmax(keeps * 0.0).reduce("Sum", 1) + (1.0 - keeps.reduce("Max", 1)) * error)

    assert compare(model(0.0), model(error))["status"] == status


def test_left_padding_counts_in_full_where_nothing_attends(compare):
    def model(keeps_first):
        g = Graph()
        keeps, x = g.input("batch length", np.int64).cast(bool).cast(np.float32), g.input("batch length 16")
        first = keeps.slice(1, 0, 1)
        keeps = g.Concat(g.Max(first, keeps_first), keeps.slice(1, 1, 2**62), axis=1)
        return finished(g, x * keeps.unsqueeze(2))

    assert compare(model(0.0), model(1.0), *INT8)["status"] == "failed"


# Errors beside larger ones.


def test_a_set_of_large_values_hides_no_fault_in_the_others(compare):
    def model(gain):
        g = Graph()
        x = g.input("batch 16")
        return finished(g, g.Where(g.input("", bool), x * 1e5, x * gain))

    assert compare(model(1.0), model(2.0))["status"] == "failed"


def test_one_set_on_which_the_original_is_chaotic_excuses_no_other(compare):
    def model(gain):
        g = Graph()
        y = g.input("batch 16") @ g.weight(16, 16)
        chaos = g.Sin(y * 1e7) * g.Equal(y.size(0), np.int64(1)).cast(np.float32) * 5.0
        return finished(g, y * gain + chaos)

    assert compare(model(1.0), model(1.1))["status"] == "failed"


def test_a_score_of_minus_infinity_must_stay_out_of_reach(compare):
    def model(fill):
        g = Graph()
        return finished(g, g.input("batch 16") + np.float32([0] * 15 + [fill]))

    assert [compare(model(-np.inf), model(fill))["status"] for fill in (-3e38, 0)] == ["passed", "failed"]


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


@pytest.mark.parametrize(
    ("finish", "status"),
    [
        (lambda g, blank, x: g.Concat(blank, blank, axis=1), "passed"),
        (lambda g, blank, x: blank * g.Sigmoid(x) * 255.0, "passed"),
        (lambda g, blank, x: g.AveragePool(g.Clip(blank, 0.0, 1.0), kernel_shape=[2, 2]), "passed"),
        (lambda g, blank, x: blank * x, "failed"),
    ],
    ids=["joined", "multiplied", "pooled", "a gate"],
)
def test_a_blank_map_stays_one_while_it_keeps_its_range(compare, finish, status):
    def model(bias):
        g = Graph()
        x = g.input("batch 1 32 32")
        return finished(g, finish(g, g.Sigmoid(x * 0.5 + bias), x))

    assert compare(model(-14.0), model(-14.5), *INT8)["status"] == status


@pytest.mark.parametrize(("error", "status"), [(1e-7, "passed"), (1e-2, "failed")])
def test_rows_of_nothing_but_rounding_do_not_fail_a_lossy_result(compare, error, status):
    def model(error):
        g = Graph()
        x = g.input("batch 8 32")
        return finished(g, x * np.float32([1] + [1e-8] * 7)[:, None] + g.Sin(x * 9.0) * error)

    assert compare(model(0.0), model(error), *INT8)["status"] == status
