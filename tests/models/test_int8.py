"""precision=int8."""

import exports
import numpy as np
import oracle
import pytest
import runtime
from attention_graphs import Attention
from builder import CONTRIB, SIZES, Graph, below, element_type
from lossy import COSINE, check, cosine, language_model, lower, matrices, normed, operands, outputs_of, row_errors
from onnx import helper, numpy_helper


@pytest.mark.parametrize("transposed", [False, True])
def test_int8_weights_larger_than_a_tile_are_rounded_to_nearest(transposed):
    g = Graph()
    array = g.random(301, 1003) * g.rng.uniform(0.01, 9, 1003).astype(np.float32)
    array[:, 7] = 0
    case = g.case(g.Gemm(g.input("batch 301"), array.T.copy() if transposed else array, transB=int(transposed)))
    _, steps, _, scales, *_ = operands(check(case, "int8"), "MatMulIntegerToFloat")
    assert np.abs(steps - array / (127 * scales)).max() < 0.5001  # the scales hold the activations' step too
    steps = steps.astype(int)
    reach = np.maximum(np.abs(steps).max(0), np.abs(steps[:-1:2] + steps[1::2]).max(0))
    assert set(np.delete(reach, 7)) <= {126, 127, 128}


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("rows", [1, 7])
def test_int8_does_not_saturate(sign, rows):
    """Activations of 255 on weights of one sign: full-range weights would lose half of each sum without VNNI."""
    g = Graph()
    x = g.input(f"{rows} 64", fill=lambda rng, shape: np.ones(shape))
    case = g.case(x @ (sign * g.rng.uniform(0.9, 1, (64, 48)).astype(np.float32)))
    expected, actual = outputs_of(case, lower(case.model, "int8"))
    np.testing.assert_allclose(actual, expected, rtol=0.005)


@pytest.mark.parametrize("bias", [None, (24,), (1, 24), ()])
@pytest.mark.parametrize("attributes", [{}, {"transA": 1, "transB": 1, "alpha": -0.5, "beta": 3.0}])
def test_int8_gemm(attributes, bias):
    g = Graph()
    x = g.input("32 batch" if attributes else "batch 32")
    weights = g.weight(24, 32) if attributes else g.weight(32, 24)
    case = g.case(g.Gemm(x, weights, None if bias is None else g.weight(*bias, scale=2), **attributes))
    result = check(case, "int8")
    assert matrices(result) == ["int8"] and row_errors(*outputs_of(case, result)).max() < 0.03


def test_int8_quantizes_a_shared_input_once():
    g = Graph()
    x = normed(g, 32)
    result = check(g.case(*[x @ g.weight(32, 32) + g.weight(32, scale=2) for _ in range(3)]), "int8")
    assert (result.ops["ReduceMax"], result.ops["QuantizeLinear"], result.ops["MatMulIntegerToFloat"]) == (1, 1, 3)


@pytest.mark.parametrize(
    "attention",
    [
        Attention(),
        Attention(masks=[("padding_added", None)]),
        Attention(masks=[("causal_filled", None)], projection="split"),
        Attention(masks=[("relative", None)]),
        Attention(value_size=4, heads=4),
    ],
)
def test_int8_attention(attention):
    g = Graph()
    result = check(g.case(*attention.build(g, normed(g, 16))), "int8", "--force", "attention")
    assert result.ops["MultiHeadAttention"] == 1 and matrices(result) == ["int8"]


@pytest.mark.parametrize("shape", ["32", None])
def test_int8_of_a_vector_and_of_an_unknown_rank(shape):
    g = Graph()
    x = g.input(shape)
    case = g.case(x @ g.weight(32 if shape else 16, 24))
    result = lower(case.model, "int8")
    assert matrices(result) == ["int8"] and cosine(*outputs_of(case, result)) > COSINE["int8"]


def spiky_rows(rng, shape):
    values = rng.normal(size=shape)
    values[..., :1, 0] = 500
    return values


def spiky_layer(g, activation, shape):
    weights = g.random(64, 32)
    weights[0] *= 8
    x = g.input(shape, fill=spiky_rows)
    return (g.node(activation, x, domain=CONTRIB * (activation == "Gelu")) if activation else x) @ weights


@pytest.mark.parametrize("activation", [None, "Relu", "Gelu"])
@pytest.mark.parametrize(("opset", "shape"), [(11, "batch length 64"), (18, "length 64")])
def test_int8_keeps_one_token_from_blurring_the_others(activation, opset, shape):
    g = Graph(opset)
    case = g.case(spiky_layer(g, activation, shape) + g.weight(32))
    result = check(case, "int8")
    assert [site["activation_scale"] for site in result.sites("int8")] == ["row"]
    assert row_errors(*outputs_of(case, result)).max() < 0.06


@pytest.mark.parametrize(("flags", "bias"), [((), True), ((), False), (("--force", "int8"), True)])
def test_int8_keeps_spiky_neurons_in_float32(flags, bias):
    g = Graph(20)
    first, second = g.random(32, 256), g.random(256, 32)
    first[:, [3, 200]], second[[3, 200]] = 0, second[[3, 200]] * 12
    first[0, [3, 200]] = 50
    table = np.where(np.arange(32), g.random(8, 32), [[-3], [3]] * 4).astype(np.float32)
    rows = g.Gather(table, g.input("batch length", np.int64, below(8)))
    hidden = g.LayerNormalization(rows, np.ones(32, np.float32)) @ first
    case = g.case(g.Gelu(hidden + g.weight(256) if bias else hidden) @ second)
    result = check(case, "int8", *flags)
    assert [(site["activation_scale"], site.get("float_rows")) for site in result.sites("int8")] == [
        ("row", None),
        ("row", 2),
    ]
    assert not result.report["declined"] and row_errors(*outputs_of(case, result)).max() < 0.03


def test_int8_attention_with_a_long_row():
    g = Graph()
    case = g.case(*Attention(projection="split").build(g, g.input("batch length 16")))
    (weights,) = [tensor for tensor in case.model.graph.initializer if list(tensor.dims) == [16, 48]]
    array = numpy_helper.to_array(weights).copy()
    array[1:] = 0
    weights.CopyFrom(numpy_helper.from_array(array, weights.name))
    assert [site.get("float_rows") for site in check(case, "int8").sites("int8")] == [1]


def test_int8_row_scales_bear_an_empty_cache_and_rows_of_zeros():
    g = Graph()
    past, new = g.input("batch past 64"), g.input("batch length 64", fill=lambda rng, shape: np.zeros(shape))
    weights = g.random(64, 32)
    weights[0] *= 8
    weights = g.value(weights)
    result = check(g.case(g.Concat(past @ weights, new @ weights, axis=1), g.Concat(past, new, axis=1)), "int8")
    assert [site["activation_scale"] for site in result.sites("int8")] == ["row", "row"]


def test_int8_moves_the_outliers_of_a_norm_into_the_weights():
    g = Graph()
    gamma, weights = np.ones(256, np.float32), g.random(256, 32)
    gamma[5], weights[5] = 16, weights[5] / 16
    x = g.input("batch length 256", fill=lambda rng, shape: rng.normal(size=shape) + 8 * (np.arange(256) == 5))
    case = g.case(g.LayerNormalization(x, gamma, g.weight(256, scale=0.01)) @ weights)
    result = check(case, "int8")
    assert [site.get("smoothed") for site in result.sites("int8")] == ["yes"]
    assert row_errors(*outputs_of(case, result)).max() < 0.04


def test_int8_does_not_smooth_a_weight_that_two_norms_share():
    g = Graph()
    x, weights, gammas = g.input("batch length 32"), g.weight(32, 32), 1 + 4 * np.eye(2, 32, dtype=np.float32)
    result = check(g.case(*[g.LayerNormalization(x, gamma) @ weights for gamma in gammas]), "int8")
    assert matrices(result) == ["int8"] and not any("smoothed" in site for site in result.sites("int8"))


def test_int8_of_a_fused_model_takes_the_slow_norm_apart():
    case = exports.load("bart-encoder.t457-sdpa")
    fused = oracle.optimize(case.model, "--force", "attention,skip-layer-norm")
    assert fused.ops["SkipLayerNormalization"]
    case.model = fused.model
    result = check(case, "int8")
    assert result.ops["Sum"] == fused.ops["SkipLayerNormalization"] and not result.ops["SkipLayerNormalization"]
    assert result.ops["FastGelu"] == result.ops["MultiHeadAttention"] == 2 and not result.ops["Gelu"]


def overridable(g):
    weights = g.weight(32, 32)
    g.proto.input.append(helper.make_tensor_value_info(weights.name, element_type(np.float32), [32, 32]))
    return g.input("batch 32") @ weights


@pytest.mark.parametrize(
    ("g", "build", "reason"),
    [
        (Graph(), lambda g: g.input("batch 8") @ g.weight(8, 64), "not_profitable"),
        (Graph(), lambda g: g.input("2 2 length 32") @ g.weight(2, 2, 32, 32), "shape"),
        (Graph(), lambda g: g.weight(32, 32) @ g.input("32 length"), "structure"),
        (Graph(), lambda g: g.Einsum(g.input("4 8"), g.weight(4, 8), equation="ij,ij->i"), "structure"),
        (Graph(), lambda g: g.input("1 131073") @ g.weight(131073, 1), "range"),
        (Graph(), overridable, "constant"),
        (Graph(10), lambda g: g.input("batch 32") @ g.weight(32, 32), "opset"),
        (Graph(dtype=np.float64), lambda g: g.input("batch 32") @ g.weight(32, 32), "dtype"),
    ],
)
def test_int8_says_why_it_left_a_product(g, build, reason):
    result = check(g.case(build(g), sizes=SIZES[:1]), "int8")
    assert result.reasons("int8") == [reason] and not result.fused("int8")


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("shape", ["batch length 128", "128", None])
def test_int8_rotates_away_an_outlier_that_no_weight_shows(shape, transposed):
    g = Graph()
    width = 128 if shape else 16
    spiky = g.input(shape, fill=lambda rng, size: rng.normal(size=size) + 60 * (np.arange(width) == 3))
    weights = g.random(width, 700) * (np.arange(width) != 3)[:, None].astype(np.float32)
    y = spiky @ (g.Transpose(weights.T.copy()) if transposed else weights)
    stream = g.input("batch 16")
    case = g.case(y, stream + g.LayerNormalization(stream, g.weight(16)))
    result = lower(case.model, "int8")
    assert [site["rotation"] for site in result.sites("int8")] == [min(width, 64)]
    assert row_errors(*outputs_of(case, result)).mean() < (0.06 if shape else 0.2)


def test_int8_gives_a_row_the_same_result_in_any_batch():
    g = Graph()
    case = g.case(language_model(g))
    model, ((name, ids),) = lower(case.model, "int8").model, case.feeds[0].items()
    together, alone = runtime.run(model, [{name: ids}, {name: ids[:1]}])
    np.testing.assert_allclose(together[0][:1], alone[0], atol=1e-4)


@pytest.mark.parametrize("masking", ["padding_added", "padding_filled"])
@pytest.mark.parametrize("padding", [1, 20])
def test_int8_gives_a_sequence_the_same_bits_however_it_is_padded(masking, padding):
    g = Graph()
    attended, *_ = Attention(masks=[(masking, None)], heads=4, size=32).build(g, normed(g, 16))
    hidden = g.Gelu(attended @ g.weight(128, 1024, scale=0.05) + g.weight(1024), domain=CONTRIB)
    case = g.case(hidden @ g.weight(1024, 128), attended)
    ids_name, mask_name = case.feeds[0]
    ids = g.rng.integers(0, 8, (2, 21 + padding))
    mask = (np.arange(21 + padding) < np.array([[21], [21 + padding]])).astype(case.feeds[0][mask_name].dtype)
    feeds = [{ids_name: ids, mask_name: mask}, {ids_name: ids[:1, :21], mask_name: mask[:1, :21]}]
    for together, alone in zip(*runtime.run(lower(case.model, "int8").model, feeds), strict=True):
        np.testing.assert_array_equal(together[:1, :21], alone)


@pytest.mark.parametrize("activation", [None, "Relu", "Gelu"])
def test_int8_of_wide_rows_of_any_size(activation):
    g = Graph(20)
    sizes = np.array([[0], [1e-20], [1], [1e20]])
    x = g.input("4 1024", fill=lambda rng, shape: rng.normal(size=shape) * sizes)
    case = g.case((g.node(activation, x) if activation else x) @ g.weight(1024, 32), sizes=SIZES[:1])
    expected, actual = outputs_of(case, check(case, "int8"))
    first = 2 if activation == "Gelu" else 1  # its steps are no finer than its negative values need
    assert not actual[0].any() and row_errors(expected[first:].astype(float), actual[first:]).max() < 0.03


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_int8_adds_a_products_bias_in_its_gelu(approximate, bias):
    g = Graph(20)
    y = normed(g, 32) @ g.weight(32, 64)
    result = check(g.case(g.Gelu(y + g.weight(64, scale=2) if bias else y, approximate=approximate)), "int8")
    assert result.fused("fast-gelu") == result.ops["FastGelu"] == 1 and not result.ops["Add"]
