"""precision=int4."""

import os

import exports
import numpy as np
import pytest
from attention_graphs import Attention
from builder import Graph, below
from lossy import (
    bits,
    check,
    cosine,
    language_model,
    lower,
    stored,
)


def dequantized(result, rows):
    """The weights of the only 4-bit product, in blocks, read as the operator's schema describes them."""
    (node,) = [node for node in result.nodes("MatMulNBits") if len(node.input) > 3]
    codes, scales, zeros = (stored(result)[name] for name in node.input[1:])
    codes, zeros = (
        np.stack([a & 15, a >> 4], -1).reshape(*a.shape[:-1], -1).astype(np.float32) for a in (codes, zeros)
    )
    return ((codes - zeros[:, : scales.shape[1], None]) * scales[..., None]).reshape(len(codes), -1)[:, :rows].T


def by_extremes(weights, size):
    """Rounding to the 16 steps between each block's least and greatest weight."""
    blocks = np.pad(weights.T, [(0, 0), (0, -len(weights) % size)]).reshape(weights.shape[1], -1, size)
    low, high = np.minimum(blocks.min(-1, keepdims=True), 0), np.maximum(blocks.max(-1, keepdims=True), 0)
    scale = (high - low) / 15 + 1e-30
    zero = np.rint(-low / scale)
    rounded = (np.clip(np.rint(blocks / scale) + zero, 0, 15) - zero) * scale
    return rounded.reshape(len(blocks), -1)[:, : len(weights)].T


def hidden_layer(g, array, transposed=False):
    y = g.Gemm(g.input(f"batch {len(array)}"), array.T.copy() if transposed else array, transB=int(transposed))
    return g.case(y @ g.weight(array.shape[1], 16))


@pytest.mark.parametrize(("rows", "size", "transposed"), [(576, 64, False), (301, 32, False), (96, 32, True)])
def test_the_search_beats_rounding_between_the_extremes(rows, size, transposed):
    g = Graph()
    array = g.rng.standard_t(8, (rows, 1003)).astype(np.float32)
    array[:, 7], array[:, 8], array[:, 9] = 0, np.abs(array[:, 8]), -3
    result = check(hidden_layer(g, array, transposed), "int4")
    errors, plain = ((dequantized(result, rows) - array) ** 2).sum(0), ((by_extremes(array, size) - array) ** 2).sum(0)
    assert errors.sum() < 0.93 * plain.sum() and (errors <= 1.001 * plain + 1e-9).all()


@pytest.mark.parametrize("scale", [1e-30, 1e25])
def test_the_search_holds_at_any_magnitude(scale):
    g = Graph()
    array = g.random(64, 64, scale=scale)
    result = lower(hidden_layer(g, array).model, "int4")
    assert cosine(dequantized(result, 64), array) > 0.995


def test_the_bytes_do_not_depend_on_the_number_of_threads():
    g = Graph()
    model, processors = hidden_layer(g, g.random(256, 1003)).model, os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(processors)})
    try:
        alone = lower(model, "int4")
    finally:
        os.sched_setaffinity(0, processors)
    assert lower(model, "int4").files == alone.files


def test_attention_and_the_head_get_8_bits():
    g = Graph()
    (y,) = Attention(projection="split").build(g)
    hidden = g.Relu(y @ g.weight(16, 64)) @ g.weight(64, 16)
    listed = check(g.case(hidden @ g.weight(16, 16)), "int4").report["matrices"]
    assert [(entry["role"], entry["bits"]) for entry in listed] == [
        ("attention", 8),
        ("hidden", 4),
        ("narrowing", 4),
        ("head", 8),
    ]


@pytest.mark.parametrize("uneven", range(3))
def test_the_matrix_that_rounds_worst_gets_8_bits(uneven):
    g = Graph()
    x = g.input("batch 64")
    for layer in range(3):
        x = x @ (g.random(64, 64) * np.where((layer == uneven) & (np.arange(64) % 8 == 0), 9, 1)[:, None].astype("f"))
    assert bits(check(g.case(x @ g.weight(64, 16)), "int4")) == [8 if i in (uneven, 3) else 4 for i in range(4)]


def test_keep_8bit():
    g = Graph()
    case = hidden_layer(g, g.random(64, 64))
    listed = lower(case.model, "int4").report["matrices"]
    assert listed[0]["bits"] == 4 and bits(lower(case.model, "int4", "--keep-8bit", listed[0]["name"])) == [8, 8]


@pytest.mark.parametrize("name", ["bart-encoder.t457-fp16", "llama.t517-sdpa"])
def test_cuda_in_float16_and_float32(name):
    result = check(exports.load(name), "int4", "--target", "cuda")
    assert result.ops["MatMulNBits"] and result.ops["GatherBlockQuantized"] and set(bits(result)) == {4, 8}


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize(("runtime_release", "tables"), [("1.17", 0), ("1.22", 1)])
def test_an_older_release_gets_int8_where_it_lacks_the_blocks(runtime_release, tables, tied):
    g = Graph()
    case = g.case(language_model(g, tied=tied))
    case.model.ir_version = 8
    result = check(case, "int4", "--runtime", runtime_release)
    assert result.ops["MatMulNBits"] == 2 and result.ops["MatMulIntegerToFloat"] == 1
    assert result.ops["GatherBlockQuantized"] == tables * (not tied) and 32 not in bits(result)


def test_a_table_that_is_multiplied_too_gets_8_bits():
    g = Graph()
    table = g.weight(64, 96)
    hidden = g.Gather(table, g.input("batch length", np.int64, below(64))) @ table.transpose(1, 0)
    result = check(g.case(g.Tanh(hidden * 0.1) @ g.weight(64, 32)), "int4")
    assert result.attributes("GatherBlockQuantized")["bits"] == 8
