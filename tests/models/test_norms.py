"""layer-norm, rms-norm, skip-layer-norm and embed-layer-norm."""

import numpy as np
import pytest
from builder import Graph, below
from oracle import EVERY_FUSION, check
from spellings import EPSILON, LAYER_NORMS, RMS_NORMS, as_batch_norm, by_gain, mean, standardize

SETTINGS = [(8, np.float32), (14, np.float16), (18, np.float32), (23, np.float32)]


@pytest.mark.parametrize(("opset", "dtype"), SETTINGS)
@pytest.mark.parametrize("spelling", LAYER_NORMS)
def test_layer_norm(spelling, opset, dtype):
    g = Graph(max(opset, 12) if dtype == np.float16 else opset, dtype)
    y = LAYER_NORMS[spelling](g, g.input("batch length 16"), g.weight(16), g.weight(16))
    assert check(g.case(y)).ops == {"LayerNormalization": 1}


@pytest.mark.parametrize(("opset", "dtype"), SETTINGS)
@pytest.mark.parametrize("spelling", RMS_NORMS)
def test_rms_norm(spelling, opset, dtype):
    g = Graph(opset, dtype)
    y = RMS_NORMS[spelling](g, g.input("batch length 16"), g.weight(16))
    assert check(g.case(y)).ops == {"RMSNormalization" if opset >= 23 else "SimplifiedLayerNormalization": 1}


def test_rms_norm_takes_in_the_casts_around_it():
    g = Graph()
    wide = g.input("batch length 16", np.float16, lambda rng, shape: rng.normal(0, 500, shape)).cast(np.float32)
    y = (wide / g.Sqrt(mean(wide**2) + EPSILON)).cast(np.float16) * g.random(16).astype(np.float16)
    assert check(g.case(y)).ops == {"SimplifiedLayerNormalization": 1}


def test_a_gain_that_float16_cannot_hold_keeps_the_casts():
    g = Graph()
    wide = g.input("batch length 16", np.float16, lambda rng, shape: rng.normal(0, 1e-5, shape)).cast(np.float32)
    assert check(g.case((wide * 1e5 / g.Sqrt(mean(wide**2) + 1)).cast(np.float16))).ops["Cast"] == 2


def test_layer_norm_over_two_axes():
    g = Graph()
    y = standardize(g, g.input("batch 3 8"), (-2, -1)) * g.weight(3, 8) + g.weight(1, 3, 8)
    result = check(g.case(y))
    assert result.ops == {"LayerNormalization": 1}
    assert result.attributes("LayerNormalization")["axis"] == -2


@pytest.mark.parametrize("shape", [(4, 1), (4, 4), (2, 1, 1, 4)])
def test_a_scale_of_another_shape_stays_outside(shape):
    g = Graph()
    y = standardize(g, g.input("batch 4 4")) * g.weight(*shape) + g.weight(4)
    assert check(g.case(y)).ops == {"LayerNormalization": 1, "Mul": 1, "Add": 1}


def test_a_scale_that_is_an_input():
    g = Graph()
    y = standardize(g, g.input("batch length 16")) * g.input("16") + g.input("16")
    assert check(g.case(y)).ops == {"LayerNormalization": 1}


def test_the_unscaled_result_may_have_another_reader():
    g = Graph()
    normal = standardize(g, g.input("batch length 16"))
    assert check(g.case(normal, normal * g.weight(16))).ops == {"LayerNormalization": 1, "Mul": 1}


def test_a_norm_that_is_squared():
    g = Graph()
    normal = standardize(g, g.input("16"))
    assert check(g.case(normal * normal)).ops == {"LayerNormalization": 1, "Mul": 1}


@pytest.mark.parametrize(("axes", "mean_is_output"), [((1, 2), False), ((-1,), True)])
def test_a_mean_that_must_stay_leaves_an_rms_norm(axes, mean_is_output):
    g = Graph()
    x = g.input("batch 4 4")
    centered = x - mean(x, axes)
    result = check(g.case(centered / g.Sqrt(mean(centered**2) + EPSILON), *[mean(x)] * mean_is_output))
    assert result.ops == {"ReduceMean": 1, "Sub": 1, "SimplifiedLayerNormalization": 1}


def variance_is_an_output(g):
    x = g.input("batch length 16")
    return standardize(g, x), mean((x - mean(x)) ** 2)


def means_without_keepdims(g):
    x = g.input("4 4")
    centered = x - x.reduce("Mean", -1, keepdims=0)
    return [centered / g.Sqrt((centered**2).reduce("Mean", -1, keepdims=0) + EPSILON)]


def test_an_epsilon_may_raise_the_rank():
    g = Graph()
    x = g.input("batch 16")
    centered = x - mean(x)
    y = centered / g.Sqrt(mean(centered**2) + np.full((1, 1, 1), EPSILON, np.float32))
    assert check(g.case(y)).ops == {"Unsqueeze": 1, "LayerNormalization": 1}


@pytest.mark.parametrize("center", [lambda x: mean(x).reshape(1, 4), lambda x: x.reduce("Sum", -1) / 3])
def test_what_only_looks_like_the_mean_leaves_an_rms_norm(center):
    g = Graph()
    x = g.input("4 4")
    centered = x - center(x)
    result = check(g.case(centered / g.Sqrt(mean(centered**2) + EPSILON)))
    assert (result.fused("layer-norm"), result.fused("rms-norm")) == (0, 1)


def test_a_batch_norm_over_rows_of_fixed_sizes():
    g = Graph()
    assert check(g.case(as_batch_norm(g, g.input("2 3 16"), g.weight(16), g.weight(16)))).ops == {
        "LayerNormalization": 1
    }


def channels_of_a_batch(g):
    return [as_batch_norm(g, g.input("2 4 16"), g.weight(16), g.weight(16), rows=(2, -1, 8, 1))]


def pooled_over_two_axes_then_one(g):
    x = g.input("batch 3 4 4")
    return [(x - g.GlobalAveragePool(x)) / g.Sqrt(mean(x * x) - g.GlobalAveragePool(x) ** 2 + 9)]


def fourth_power(g):
    x = g.input("batch 16")
    centered = x - mean(x)
    return [centered / g.Sqrt(mean(centered**4) + EPSILON)]


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (variance_is_an_output, "shared_value"),
        (means_without_keepdims, "attribute"),
        (channels_of_a_batch, "attribute"),
        (pooled_over_two_axes_then_one, "attribute"),
        (fourth_power, "structure"),
        (lambda g: [standardize(g, g.input("batch 4 4"), (1,))], "attribute"),
        (lambda g: [standardize(g, g.input("batch keys"))], "shape_unknown"),
        (lambda g: [standardize(g, g.input("batch 20000"))], "shape"),
        (lambda g: [by_gain(g, g.input("4 4"), g.weight(4, 1), g.weight(4))], "shape"),
    ],
)
def test_layer_norm_declines(build, reason):
    g = Graph()
    result = check(g.case(*build(g)))
    assert not result.ops["LayerNormalization"]
    assert reason in result.reasons("layer-norm")


def test_norms_in_float64_are_declined():
    g = Graph(dtype=np.float64)
    x = g.input("batch 16")
    result = check(g.case(standardize(g, x), RMS_NORMS["plain"](g, x, g.weight(16))))
    assert "dtype" in result.reasons("layer-norm")
    assert "dtype" in result.reasons("rms-norm")


def test_rms_norm_declines_a_shared_root():
    g = Graph()
    x = g.input("batch 16")
    root = g.Sqrt(mean(x**2) + EPSILON)
    assert check(g.case(x / root, root)).reasons("rms-norm") == ["shared_value"]


def test_rms_of_another_tensor_is_no_norm():
    g = Graph()
    result = check(g.case(g.input("batch 16") / g.Sqrt(mean(g.input("batch 16") ** 2) + EPSILON)))
    assert not result.fused("rms-norm")
    assert result.reasons("rms-norm") == ["structure"]


def layer_norm(g, x, **attributes):
    return g.LayerNormalization(x, g.weight(16), g.weight(16), **{"epsilon": EPSILON} | attributes)


def check_fused(case):
    return check(case, *EVERY_FUSION)


SKIP_NORMS = {
    "SkipLayerNormalization": layer_norm,
    "SkipSimplifiedLayerNormalization": lambda g, x: RMS_NORMS["plain"](g, x, g.weight(16)),
}
SUMS = {
    "plain": lambda g, x, skip: x + skip,
    "biased": lambda g, x, skip: (x + g.weight(16)) + skip,
    "swapped": lambda g, x, skip: skip + (g.weight(16) + x),
    "doubled": lambda g, x, skip: x + x,
}


@pytest.mark.parametrize(("dtype", "sum_goes_on"), [(np.float32, False), (np.float32, True), (np.float16, True)])
@pytest.mark.parametrize("spelling", SUMS)
@pytest.mark.parametrize("op", SKIP_NORMS)
def test_skip_norm(op, spelling, dtype, sum_goes_on):
    g = Graph(dtype=dtype)
    total = SUMS[spelling](g, g.input("batch length 16"), g.input("batch length 16"))
    assert check_fused(g.case(SKIP_NORMS[op](g, total), *[total] * sum_goes_on)).ops == {op: 1}


@pytest.mark.parametrize("skip_first", [False, True])
@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize("shape", [(5, 16), (1, 5, 16)])
def test_a_skip_may_repeat_over_the_batch(shape, constant, skip_first):
    g = Graph()
    x = g.input("batch 5 16")
    skip = g.weight(*shape) if constant else g.input(" ".join(map(str, shape)))
    total = skip + x if skip_first else x + skip
    assert check_fused(g.case(layer_norm(g, total), total)).ops == {"SkipLayerNormalization": 1}


def test_skip_norm_keeps_the_default_epsilon():
    g = Graph()
    total = g.input("batch 16") + g.input("batch 16")
    result = check_fused(g.case(g.LayerNormalization(total, g.weight(16))))
    assert result.attributes("SkipLayerNormalization")["epsilon"] == pytest.approx(1e-5)


def test_a_sum_that_is_read_before_its_norm():
    g = Graph()
    total = g.input("batch length 16") + g.input("batch length 16")
    early = g.Relu(total)
    assert check_fused(g.case(early + layer_norm(g, total))).fused("skip-layer-norm") == 1


def test_a_scale_made_from_the_sum_would_close_a_cycle():
    g = Graph()
    total = g.input("batch 16") + g.input("batch 16")
    result = check_fused(g.case(g.LayerNormalization(total, total.reduce("Max", 0, keepdims=0))))
    assert result.reasons("skip-layer-norm") == ["shared_value"]


@pytest.mark.parametrize(
    ("x", "skip", "reason"),
    [
        ("batch length 16", "batch 1 16", "shape"),
        ("batch length 16", "1 1 16", "shape"),
        ("batch 1 16", "1 length 16", "shape"),
        ("batch 2 length 16", "batch 2 length 16", "shape"),
        ("?batch length 16", "?1 length 16", "shape_unknown"),
    ],
)
def test_skip_norm_declines_other_broadcasts(x, skip, reason):
    g = Graph()
    assert check_fused(g.case(layer_norm(g, g.input(x) + g.input(skip)))).reasons("skip-layer-norm") == [reason]


def test_skip_norm_declines_two_axes():
    g = Graph()
    y = g.LayerNormalization(g.input("batch 2 16") + g.input("batch 2 16"), g.weight(2, 16), axis=1)
    assert check_fused(g.case(y)).reasons("skip-layer-norm") == ["attribute"]


def test_skip_norm_declines_statistics_that_are_read():
    g = Graph()
    outputs = layer_norm(g, g.input("batch 16") + g.input("batch 16"), outputs=3)
    assert check_fused(g.case(*outputs)).reasons("skip-layer-norm") == ["shared_value"]


def lookup(g, rows, shape="batch length", width=16, dtype=np.int64):
    """Negative ids count from the end."""
    return g.Gather(g.weight(rows, width), g.input(shape, dtype, below(rows, -rows)))


EMBEDDINGS = {
    "two": lambda g: lookup(g, 30) + lookup(g, 9),
    "three": lambda g: lookup(g, 30) + lookup(g, 2) + lookup(g, 9, "1 length"),
    "regrouped": lambda g: lookup(g, 30) + (lookup(g, 9, "length") + lookup(g, 2)),
    "positions_first": lambda g: lookup(g, 9, "1 length") + lookup(g, 30),
    "fewer_rows_than_tokens": lambda g: lookup(g, 2) + lookup(g, 2),
    "int32": lambda g: lookup(g, 30, dtype=np.int32) + lookup(g, 9, dtype=np.int32),
}


@pytest.mark.parametrize(("dtype", "sum_goes_on"), [(np.float32, False), (np.float16, True)])
@pytest.mark.parametrize("spelling", EMBEDDINGS)
def test_embed_layer_norm(spelling, dtype, sum_goes_on):
    g = Graph(dtype=dtype)
    total = EMBEDDINGS[spelling](g)
    result = check_fused(g.case(layer_norm(g, total), *[total] * sum_goes_on))
    assert result.ops["EmbedLayerNormalization"] == 1
    assert not result.ops["Add"]


def test_embed_layer_norm_needs_a_constant_scale():
    g = Graph()
    y = g.LayerNormalization(EMBEDDINGS["two"](g), g.input("16"))
    assert not check_fused(g.case(y)).ops["EmbedLayerNormalization"]


def test_embed_layer_norm_without_a_shift():
    g = Graph()
    y = g.LayerNormalization(EMBEDDINGS["two"](g), g.weight(16))
    assert check_fused(g.case(y)).fused("embed-layer-norm") == 1


@pytest.mark.parametrize(
    "build",
    [
        lambda g: lookup(g, 30) + lookup(g, 9, "batch 1"),
        lambda g: lookup(g, 30) + lookup(g, 9, width=1),
        lambda g: lookup(g, 2000) + lookup(g, 9, "1 1"),
    ],
)
def test_embed_layer_norm_declines_other_shapes(build):
    g = Graph()
    assert check_fused(g.case(layer_norm(g, build(g)))).reasons("embed-layer-norm") == ["shape"]


def test_embed_layer_norm_leaves_a_lookup_that_is_read():
    g = Graph()
    words = lookup(g, 30)
    result = check_fused(g.case(layer_norm(g, words + lookup(g, 9)), words))
    assert result.ops == {"Gather": 2, "SkipLayerNormalization": 1}
