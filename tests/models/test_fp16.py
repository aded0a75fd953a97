"""precision=fp16."""

import numpy as np
import oracle
import pytest
import runtime
from attention_graphs import Attention
from builder import CONTRIB, SIZES, Graph, awkward_mask, below
from lossy import bits, check, matrices, operands, outputs_of, row_errors, stored, types_read_by


def test_fp16_weights_larger_than_a_tile_are_rounded_to_nearest():
    g = Graph()
    array = g.random(301, 1003) * np.logspace(-8, 3, 1003, dtype=np.float32)
    result = check(g.case(g.input("batch 301") @ array), "fp16")
    assert operands(result, "MatMul")[1].tobytes() == array.astype(np.float16).tobytes()


def test_fp16_casts_only_at_the_border():
    g = Graph()
    x = g.Gather(g.weight(8, 32), g.input("batch length", np.int64, below(8)))
    hidden = g.Relu(x @ g.weight(32, 64) + g.weight(64)) @ g.weight(64, 32)
    y = g.LayerNormalization(hidden + x, g.weight(32), g.weight(32)).reduce("Mean", 1)
    result = check(g.case(y, g.Shape(hidden)), "fp16")
    assert result.ops["Cast"] == 1 and not result.reasons("fp16")
    assert all(array.dtype != np.float32 for array in stored(result).values())


@pytest.mark.parametrize("fill", [None, -1e9, -65504, -1e4])
@pytest.mark.parametrize("opset", [10, 17])
def test_fp16_clamps_a_mask_so_that_a_score_can_be_added(fill, opset):
    g = Graph(opset)
    attention = Attention(masks=[("padding_added", fill), ("padding_subtracted", fill)], constant_shapes=True)
    result = check(g.case(*attention.build(g)), "fp16")
    bias = result.nodes("MultiHeadAttention")[0].input[5]
    result.model.graph.output.add(name=bias)
    values = runtime.run(result.model, [g.feed(SIZES[0])])[0][-1]
    assert values.dtype == np.float16 and -32768 <= values.min() <= -2e4


@pytest.mark.parametrize("mask", ["padding_added", "padding_filled", "causal_and_padding"])
def test_fp16_masks_unfused_scores_in_float32(mask):
    g = Graph()
    case = g.case(*Attention(masks=[(mask, None)]).build(g))
    result = check(case, "fp16", "--disable", "attention")
    assert types_read_by(result, "Softmax") == ["float32"] and set(types_read_by(result, "MatMul")) == {"float16"}


def test_fp16_adds_the_callers_own_mask_in_float32():
    g = Graph()
    mask = g.input("batch 32", fill=lambda rng, shape: np.full(shape, -1e30))
    result = check(g.case(g.Softmax(g.input("batch 32") @ g.weight(32, 32) + mask)), "fp16")
    assert types_read_by(result, "Softmax") == ["float32"] and result.reasons("fp16") == ["range"]


def test_fp16_follows_a_mask_out_of_a_branch():
    g = Graph()
    off, first, second = g.input("batch 32", fill=lambda rng, shape: np.ones(shape)), g.body(), g.body()
    branches = {
        "then_branch": first.returning(first.adopt(off) * -1e30),
        "else_branch": second.returning(second.adopt(off) * -1e20),
    }
    masked = g.input("batch 32") @ g.weight(32, 32) + g.If(g.input("", bool), **branches)
    assert types_read_by(check(g.case(masked), "fp16"), "Add") == ["float32"]


@pytest.mark.parametrize(("scale", "undo"), [(1e6, 1e-6), (1e-8, 1e8)])
def test_fp16_leaves_a_weight_that_is_out_of_range(scale, undo):
    g = Graph()
    weights = g.weight(32, 32, scale=scale)
    hidden = g.LayerNormalization(g.input("batch 32") @ weights * undo, g.weight(32))
    result = check(g.case(hidden @ g.weight(32, 32)), "fp16")
    assert matrices(result) == ["float16", "float32"] and result.reasons("fp16") == ["range"]
    (warning,) = result.report["warnings"]
    assert f"'{weights.name}'" in warning


def test_fp16_goes_on_after_a_norm_whose_sum_is_out_of_range():
    g = Graph()
    x = g.input("batch length 32")
    residual = x + x @ g.weight(32, 32, scale=1e6)
    result = check(
        g.case(g.LayerNormalization(residual, g.weight(32)) @ g.weight(32, 32) + residual), "fp16", "--runtime", "1.30"
    )
    assert result.ops["SkipLayerNormalization"] == 1 and matrices(result) == ["float16", "float32"]


@pytest.mark.parametrize("mask_type", [bool, np.float32])
def test_fp16_standard_attention_with_a_cache(mask_type):
    g = Graph(23)
    x, past = g.input("batch 2 length 8"), g.input("batch 2 past 8")
    mask = g.input("length past+length", mask_type, lambda rng, shape: np.ones(shape))
    result = check(g.case(*g.Attention(x, x, x, mask, past, past, outputs=3)), "fp16")
    assert types_read_by(result, "Attention") == ["float16"]


def test_fp16_keeps_sums_squares_and_epsilons_in_float32():
    g = Graph()
    table = g.random(3, 32, scale=300) * np.float32([[1], [0], [1]])
    y = g.Gather(table, g.input("batch", np.int64, lambda rng, shape: np.arange(shape[0]) % 3)) @ g.weight(32, 32)
    length = g.Max(g.Sqrt((y * y).reduce("Sum", 1)), 1e-12)
    result = check(g.case((y / length) @ g.weight(32, 32)), "fp16")
    assert types_read_by(result, "MatMul") == ["float16"] * 2
    assert {*types_read_by(result, "Mul"), *types_read_by(result, "Div")} == {"float32"}


@pytest.mark.parametrize("outer", ["Mul", "MatMul"])
def test_fp16_keeps_angles_in_float32(outer):
    g = Graph()
    angles = g.node(outer, g.input("batch 1", fill=below(30000)), g.rng.uniform(0, 1, (1, 128)).astype(np.float32))
    result = check(g.case(g.Sin(g.Concat(angles, angles + 1.57, axis=1)) @ g.weight(256, 32)), "fp16")
    assert types_read_by(result, "Sin") == ["float32"] and matrices(result) == ["float16"]


def test_fp16_keeps_the_inputs_that_must_be_float32():
    g = Graph()
    features = g.Conv(g.input("batch 4 height width"), g.weight(8, 4, 3, 3), pads=[1] * 4)
    result = check(g.case(g.Resize(features, None, np.array([1, 1, 2, 2], np.float32))), "fp16")
    assert operands(result, "Resize")[2].dtype == np.float32 and result.ops["Cast"] == 2


def test_fp16_goes_round_an_operator_without_a_float16_form():
    g = Graph()
    result = check(g.case(g.Atan(g.input("batch 32") @ g.weight(32, 32)) @ g.weight(32, 32)), "fp16")
    assert result.reasons("fp16") == ["dtype"] and result.ops["Cast"] == 4 and matrices(result) == ["float16"] * 2


def test_fp16_leaves_a_float16_model_and_its_upcasts():
    g = Graph(dtype=np.float16)
    case = g.case(g.Softmax((g.input("batch 32") @ g.weight(32, 32)).cast(np.float32)))
    assert check(case, "fp16").files == oracle.optimize(case.model, "--target", "cuda").files


@pytest.mark.parametrize("projection", ["separate", "none"])
@pytest.mark.parametrize(
    "masks",
    [
        [("padded_queries", None)],
        [("padded_queries", -1e9)],
        [("padded_queries", -1e4)],
        [("causal_and_padding", None)],
        [("per_head", None)],
        [("relative", None), ("padding_added", None)],
        [("padding_added", None), ("causal_added", None)],
        [("padding_added", None), ("causal_filled", -np.inf)],
    ],
)
def test_fp16_gives_a_query_without_keys_what_the_original_does(masks, projection):
    g = Graph()
    case = g.case(*Attention(masks=masks, projection=projection).build(g))
    result = check(case, "fp16")
    assert result.fused("attention") and row_errors(*outputs_of(case, result)).max() < 0.02


def test_fp16_finds_the_blind_queries_of_a_causal_operator():
    g = Graph()
    x = g.input("batch length 16")
    bias = (g.input("batch 1 1 length", np.int64, awkward_mask).cast(np.float32) - 1) * 1e30
    bias = bias.expand(1, 1, x.size(1), 1)
    case = g.case(g.MultiHeadAttention(x, x, x, None, None, bias, num_heads=2, unidirectional=1, domain=CONTRIB))
    assert row_errors(*outputs_of(case, check(case, "fp16"))).max() < 0.02


def standard_attention(mask, **attributes):
    g = Graph(23)
    q, k, v = (g.input(f"batch 2 {length} 8") for length in ("length", "keys", "keys"))
    return g.case(g.Attention(q, k, v, g.input("length keys", fill=mask), **attributes))


def test_fp16_starts_a_standard_causal_mask_at_the_first_key():
    def high_at_the_last_key(rng, shape):
        return rng.normal(size=shape) + 4000 * (np.arange(shape[1]) == shape[1] - 1)

    case = standard_attention(high_at_the_last_key, is_causal=1)
    assert row_errors(*outputs_of(case, check(case, "fp16"))).max() < 0.02


def test_fp16_keeps_the_zeros_of_a_standard_attention_without_keys():
    case = standard_attention(lambda _, shape: np.where(np.arange(shape[0])[:, None] == 1, -np.inf, np.zeros(shape)))
    np.testing.assert_allclose(*outputs_of(case, check(case, "fp16")), atol=0.01)


def test_fp16_leaves_an_attention_whose_masked_scores_are_read():
    g = Graph(23)
    x, past = g.input("batch 2 length 8"), g.input("batch 2 past 8")
    mask = g.input("length past+length", fill=lambda rng, shape: rng.integers(0, 2, shape) * -1e9)
    outputs = g.Attention(x, x, x, mask, past, past, outputs=4, qk_matmul_output_mode=2)
    assert check(g.case(*outputs), "fp16").reasons("fp16") == ["range"]


@pytest.mark.parametrize("squash", ["Softmax", "Sigmoid"])
def test_fp16_rounds_no_probability_to_zero_before_a_logarithm(squash):
    g = Graph()
    case = g.case(g.Log(g.node(squash, g.input("batch 32") @ g.weight(32, 32, scale=0.7))))
    result = check(case, "fp16")
    assert types_read_by(result, squash) == ["float32"] and matrices(result) == ["float16"]


@pytest.mark.parametrize(("join", "count", "normalize"), [("Add", 1, "LogSoftmax"), ("Sum", 2, "Softmax")])
def test_fp16_knows_a_mask_however_it_is_added(join, count, normalize):
    g = Graph()
    mask = g.input("batch 32", fill=lambda rng, shape: np.full(shape, -1e6))
    y = g.node(normalize, g.node(join, g.input("batch 32") @ g.weight(32, 32), *[mask] * count))
    assert types_read_by(check(g.case(y), "fp16"), normalize) == ["float32"]


@pytest.mark.parametrize("perm", [(1, 0, 2), (1, 2, 0)])
def test_fp16_makes_a_product_of_a_transposed_batch_that_loads(perm):
    """ONNX Runtime crashes on the plain form."""
    g = Graph()
    y = g.Softmax(g.input("32 32 32") @ g.weight(32, 32)).transpose(*perm) @ g.weight(32, 32)
    result = check(g.case(y), "fp16", "--disable", "token-order")
    assert result.ops["Cast"] == 2 and matrices(result) == ["float16"] * 2


@pytest.mark.parametrize("spelling", ["operator", "quotient", "product"])
def test_fp16_keeps_the_digits_of_a_tiny_variance(spelling):
    g = Graph()
    deviation = g.rng.uniform(1, 3, 64).astype(np.float32) * (2e-4 if spelling == "operator" else 1e-7)
    y = g.Identity(g.input("batch 64") @ g.weight(64, 64)) * deviation
    if spelling == "operator":
        y = g.BatchNormalization(y, g.weight(64), g.weight(64), 0 * deviation, deviation**2, epsilon=1e-12)
    else:
        y = y / deviation if spelling == "quotient" else y * (1 / deviation)
    case = g.case(y @ g.weight(64, 32))
    assert row_errors(*outputs_of(case, check(case, "fp16"))).max() < 0.005


@pytest.mark.parametrize("op", ["ScatterND", "ScatterElements"])
@pytest.mark.parametrize("reduction", ["add", "mul", "max"])
def test_fp16_leaves_a_scatter_that_reduces(op, reduction):
    g = Graph(18)
    y = g.input("4 32") @ g.weight(32, 32)
    where = g.input("4 1" if op == "ScatterND" else "4 32", np.int64, below(4))
    assert types_read_by(check(g.case(g.node(op, y, where, y, reduction=reduction)), "fp16"), op) == ["float32"]


@pytest.mark.parametrize("leader", [True, False])
def test_fp16_gives_no_product_two_scalar_factors_in_a_row(leader):
    """ONNX Runtime's MatMulScaleFusion can break such a model while it loads."""
    g = Graph()
    x = g.input("batch 32")
    once = (x @ g.weight(32, 32) if leader else x) / 3
    twice = once * 0.7
    result = check(g.case(*[value @ g.weight(32, 32) for value in (twice, once, twice, once)]), "fp16")
    (product,), (quotient,) = result.nodes("Mul"), result.nodes("Div")
    assert quotient.output[0] not in product.input


def test_fp16_keeps_what_follows_a_kept_product_up_to_the_next_norm():
    g = Graph()
    weights = g.weight(64, 64, scale=300)
    sums = g.input("batch 64", fill=lambda rng, shape: 300 * rng.normal(size=shape)) @ weights + g.weight(64)
    case = g.case(g.LayerNormalization(sums, g.weight(64)) @ g.weight(64, 32))
    result = check(case, "fp16", "--keep-float", weights.name)
    assert bits(result) == [32, 16] and types_read_by(result, "LayerNormalization") == ["float32"]
