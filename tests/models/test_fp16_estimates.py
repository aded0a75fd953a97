"""What precision=fp16 learns from the weights. tests/webgpu runs the same graphs in true float16."""

import exports
import large_graphs
import numpy as np
import pytest
import random_large_graphs
from builder import Graph
from lossy import centred, check, matrices, outputs_of, row_errors, types_read_by


@pytest.mark.parametrize("target", ["cuda", "onnx", "webgpu"])
def test_a_matmul_that_can_outgrow_float16_is_scaled_down(target):
    case = large_graphs.gated_layer(gain=20, down_gain=20)
    result = check(case, "fp16", "--target", target)
    assert set(matrices(result)) == set(types_read_by(result, "MatMul")) == {"float16"}
    assert "range" in result.reasons("fp16") and row_errors(*outputs_of(case, result)).max() < 0.005
    assert [matrix["bits"] for matrix in result.report["matrices"]] == [16] * 7


def test_weights_are_not_scaled_down_so_far_that_they_lose_their_digits():
    result = check(large_graphs.gated_layer(gain=40, down_gain=9000), "fp16")
    assert types_read_by(result, "MatMul").count("float32") == 1


@pytest.mark.parametrize("down_gain", [0.01, 20])
def test_a_matmul_whose_operand_can_outgrow_float16_stays(down_gain):
    case = large_graphs.gated_layer(50, down_gain)
    result = check(case, "fp16")
    assert types_read_by(result, "MatMul").count("float32") == 1
    assert row_errors(*outputs_of(case, result)).max() < 0.005


@pytest.mark.parametrize("case", [large_graphs.gated_layer(5, 5), large_graphs.attention(), large_graphs.head(1)])
def test_ordinary_weights_keep_nothing_in_float32(case):
    result = check(case, "fp16", "--target", "webgpu")
    assert result.ops["Cast"] == 1 and not result.reasons("fp16")


@pytest.mark.parametrize("flags", [(), ("--disable", "attention"), ("--target", "onnx")])
def test_large_scores_are_computed_in_float32_from_float16_weights(flags):
    case = large_graphs.attention(offset=1000)
    result = check(case, "fp16", *flags)
    assert set(matrices(result)) == {"float16"} and "float32" in types_read_by(result, "MatMul")
    assert types_read_by(result, "Softmax") + types_read_by(result, "MultiHeadAttention") == ["float32"]
    assert row_errors(*outputs_of(case, result)).max() < 0.005


@pytest.mark.parametrize(("target", "kept"), [("cuda", 0), ("webgpu", 2)])
def test_scores_count_as_large_sooner_where_matmul_sums_in_float16(target, kept):
    result = check(large_graphs.attention(gain=4), "fp16", "--target", target)
    assert types_read_by(result, "MatMul").count("float32") == kept


def test_large_values_do_not_count_among_the_scores_of_a_packed_projection():
    result = check(large_graphs.attention(value_gain=30), "fp16")
    assert result.fused("attention") and not result.reasons("fp16")


def test_logits_with_a_large_offset_keep_their_differences():
    case = large_graphs.head(offset=30)
    result = check(case, "fp16")
    assert matrices(result) == ["float16", "float16"] and types_read_by(result, "MatMul") == ["float32"]
    assert np.abs(np.subtract(*map(centred, outputs_of(case, result)))).max() < 0.01


@pytest.mark.parametrize("flags", [(), ("--disable", "attention")])
def test_a_quantized_model_keeps_its_steps(flags):
    case = exports.load(next(name for name in exports.NAMES if "int8" in name))
    result = check(case, "fp16", *flags)
    assert not result.fused("fp16") and "not_profitable" in result.reasons("fp16")


def test_a_matrix_before_a_quantizer_is_still_converted():
    g = Graph()
    codes = g.QuantizeLinear(g.input("batch 32") @ g.weight(32, 32), np.float32(0.05), np.int8(0))
    assert matrices(check(g.case(g.DequantizeLinear(codes, np.float32(0.05), np.int8(0))), "fp16")) == ["float16"]


def test_random_graphs():
    results = [random_large_graphs.check(seed) for seed in range(16)]
    assert sum("range" in result.reasons("fp16") for result in results) >= 8
