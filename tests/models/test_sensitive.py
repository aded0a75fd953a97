"""What stays in float32 under every lossy precision, why, and that no more does."""

import numpy as np
import pytest
import sensitive_graphs
from builder import Graph, below, ints
from lossy import TARGET, check, lower, matrices, normed, outputs_of, types_read_by
from onnx import TensorProto, helper

every = pytest.mark.parametrize("precision", TARGET)


def explanations(result, precision):
    return " ".join(entry["detail"] for entry in result.report["declined"] if entry["rule"] == precision)


def kept_matrices(result):
    return matrices(result).count("float32")


def in_next_iteration(g, y):
    """A loop that rounds what its last iteration has multiplied."""
    loop = g.body()
    _, going, carried = loop.input("", np.int64), loop.input("", bool), loop.input("? ? 32")
    product = loop.Tanh(carried) @ g.weight(32, 32)
    body = loop.returning(loop.Identity(going), product, loop.Ceil(carried * 9))
    return g.Loop(np.int64(3), np.True_, y, body=body, outputs=2)[1]


def resized(g, y):
    return g.Resize(np.ones(50, np.float32), None, g.Exp(g.ReduceMax(y, keepdims=0)).unsqueeze(0))


MAGNIFIERS = {
    "log": (lambda g, y: g.Log(g.Abs(y)), "a Log"),
    "log of a sum": (lambda g, y: g.ReduceLogSum(y * y), "a Log"),
    "ceil": (lambda g, y: g.Ceil(g.Exp(g.LayerNormalization(y, g.weight(32)) @ g.weight(32, 32))), "a Ceil"),
    "cast": (lambda g, y: (y * 100).cast(np.int64), "a Ceil"),
    "loop": (in_next_iteration, "a Ceil"),
    "count": (lambda g, y: g.Tile(ints(1), g.ReduceSum(g.Less(y, 0.0).cast(np.int64)).reshape(1)), "a size"),
    "scale": (resized, "a size"),
}


@every
@pytest.mark.parametrize("name", MAGNIFIERS)
def test_what_reaches_a_log_a_rounding_or_a_size_stays(precision, name):
    g, (magnify, explanation) = Graph(), MAGNIFIERS[name]
    rows = g.Gather(g.weight(16, 32), g.input("batch length", np.int64, below(16)))
    case = g.case(magnify(g, rows @ g.weight(32, 32)))
    result = lower(case.model, precision)
    assert set(matrices(result)) == {"float32"} and explanation in explanations(result, precision)
    np.testing.assert_allclose(*outputs_of(case, result), atol=1e-4)


HARMLESS = {
    "norm": lambda g, y: g.Log(g.Abs(g.LayerNormalization(y, g.weight(32))) + 1),
    "shape": lambda g, y: y.reshape(g.Ceil(y.size(0).cast(np.float32)).cast(np.int64), -1),
    "label": lambda g, y: g.Floor(g.ArgMax(y, axis=-1).cast(np.float32) / 4),
    "selection": lambda g, y: g.NonZero(g.Greater(y, 0.0)),
    "pixels": lambda g, y: g.Clip(g.Round(y * 255), 0.0, 255.0).cast(np.uint8),
}


@every
@pytest.mark.parametrize("name", HARMLESS)
def test_what_only_seems_to_is_converted(precision, name):
    g = Graph()
    result = lower(g.case(HARMLESS[name](g, normed(g, 32) @ g.weight(32, 32))).model, precision)
    assert result.fused(precision) and not kept_matrices(result)


SIGNS = {
    "tiny weights": lambda g, x: x @ g.weight(32, 32, scale=3e-4),
    "uneven weights": lambda g, x: x @ (g.random(32, 32) * np.logspace(0, -3, 32, dtype=np.float32)[:, None]),
    "large bias": lambda g, x: x @ g.weight(32, 32) + g.weight(32, scale=500),
    "batch norm": lambda g, x: g.BatchNormalization(x @ g.weight(32, 32), *np.ones((4, 32), np.float32)),
    "magnitudes": lambda g, x: g.Tanh(g.Abs(x @ g.weight(32, 32))),
    "squares": lambda g, x: (x * x) @ g.weight(32, 32),
}


@every
@pytest.mark.parametrize("sign", SIGNS)
def test_a_product_stays_on_a_sign_that_its_input_is_raw(precision, sign):
    g = Graph()
    result = check(g.case(SIGNS[sign](g, g.input("batch 32")) @ g.weight(32, 32)), precision)
    assert len(matrices(result)) == 2 and kept_matrices(result) == 1
    assert "an input" in explanations(result, precision)


@every
@pytest.mark.parametrize("sign", SIGNS)
def test_no_sign_counts_after_a_norm(precision, sign):
    g = Graph()
    x = g.LayerNormalization(g.input("batch 32"), np.ones(32, np.float32))
    assert not kept_matrices(lower(g.case(SIGNS[sign](g, x)).model, precision))


def huge(rng, shape):
    return rng.normal(3e5, 1e5, shape)


@every
def test_only_float16_minds_a_scale_that_a_layer_norm_takes_away(precision):
    g = Graph()
    hidden = g.LayerNormalization(g.input("batch 64", fill=huge) @ g.weight(64, 64) + g.weight(64), g.weight(64))
    assert kept_matrices(check(g.case(hidden @ g.weight(64, 32)), precision)) == (precision == "fp16")


def test_fp16_normalizes_columns_beside_embeddings_in_float32():
    g = Graph()
    rows = g.Gather(g.weight(16, 32), g.input("batch", np.int64, below(16)))
    joined = g.Concat(rows, g.input("batch 32", fill=huge), axis=1)
    result = check(g.case(g.LayerNormalization(joined, g.weight(64)) @ g.weight(64, 32)), "fp16")
    assert types_read_by(result, "LayerNormalization") == ["float32"] and not kept_matrices(result)


def test_fp16_goes_on_once_huge_columns_are_centred():
    g = Graph()
    standardized = (g.input("batch 64", fill=huge) - np.full(64, 3e5, np.float32)) / np.full(64, 1e5, np.float32)
    result = check(g.case(standardized @ g.weight(64, 32)), "fp16")
    assert types_read_by(result, "Sub") == ["float32"] and matrices(result) == ["float16"]


def test_fp16_adds_a_forecast_to_its_raw_input_in_float32():
    g = Graph()
    x = g.input("batch 64", fill=huge)
    result = check(g.case(x + g.LayerNormalization(x, g.weight(64)) @ g.weight(64, 64)), "fp16")
    assert types_read_by(result, "Add") == ["float32"] and matrices(result) == ["float16"]


def test_fp16_takes_no_weight_for_a_raw_input():
    g = Graph()
    weights = g.weight(32, 32)
    g.proto.input.append(helper.make_tensor_value_info(weights.name, TensorProto.FLOAT, [32, 32]))
    result = check(g.case(g.LayerNormalization(normed(g, 32) @ weights, g.weight(32))), "fp16")
    assert types_read_by(result, "MatMul") == ["float16"]


def test_fp16_filters_a_waveform_in_float32():
    g = Graph()
    audio = g.input("batch 1 256", fill=lambda rng, shape: rng.uniform(-3e4, 3e4, shape))
    features = g.Tanh(g.Conv(audio, g.weight(32, 1, 64, scale=1), strides=[16]) * 1e-4 + 1)
    assert matrices(check(g.case(g.Conv(features, g.weight(32, 32, 3))), "fp16")) == ["float16", "float32"]


@every
@pytest.mark.parametrize("first", range(0, 24, 6))
def test_random_graphs(precision, first):
    for seed in range(first, first + 6):
        print("seed", seed)
        sensitive_graphs.check(seed, precision)
