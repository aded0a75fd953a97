"""runtime=, target=onnx and what the CUDA provider needs. tests/runtimes runs results in the other runtimes."""

import exports
import lossy
import ml_dtypes
import numpy as np
import onnx
import oracle
import protos
import pytest
import runtime
from builder import SIZES, Graph, awkward_mask, below

HEADS, SIZE = 2, 8


def attend(g, queries, keys, mask=None, scale=SIZE**-0.5):
    def heads(x):
        return (x @ g.weight(16, 16) + g.weight(16)).reshape(0, 0, HEADS, SIZE).transpose(0, 2, 1, 3)

    scores = heads(queries) @ heads(keys).transpose(0, 1, 3, 2) * scale
    if mask is not None:
        scores = scores + g.Where(mask.unsqueeze(1, 2).cast(bool), 0, ml_dtypes.finfo(g.dtype).min)
    return (g.Softmax(scores, axis=-1) @ heads(keys)).transpose(0, 2, 1, 3).reshape(0, 0, 16)


def cross_attention(dtype=np.float32, sizes=SIZES, masked=True, **settings):
    g = Graph(17, dtype)
    mask = g.input("batch keys", np.int64, awkward_mask) if masked else None
    case = g.case(attend(g, g.input("batch length 16"), g.input("batch keys 16"), mask, **settings), sizes=sizes)
    case.model.ir_version = 8
    return case


def bias_shapes(result, feeds):
    """Of the first MultiHeadAttention, at run time."""
    model = onnx.ModelProto.FromString(result.model.SerializeToString())
    model.graph.output.add(name=result.nodes("MultiHeadAttention")[0].input[5])
    return [outputs[-1].shape for outputs in runtime.run(model, feeds)]


def guards(result):
    """The opset that each imports, or the number of inputs of its node."""
    return [len(guard.node[0].input) if guard.node else protos.opset_of(guard) for guard in result.model.functions]


@pytest.mark.parametrize(
    ("name", "flags", "needed", "guard"),
    [
        ("bert.t433-eager", (), "1.22", [9]),
        ("bert.t433-eager", ("--runtime", "1.21.1"), "1.17", []),
        ("bert.t433-eager", ("--runtime", "1.21"), "1.17", []),
        ("bert.t433-eager", ("--target", "onnx", "--opset", 23), "1.23", []),
        ("bart-decoder.t457-sdpa", (), "1.21", [22]),
        ("bart-decoder.t457-sdpa", ("--runtime", "1.20.1"), "1.17", []),
        ("vit.t457-sdpa", (), "1.17", []),
    ],
)
def test_min_runtime_is_reported_stored_and_enforced(name, flags, needed, guard):
    result = oracle.optimize(exports.load(name).model, *flags, *oracle.EVERY_FUSION)
    assert result.report["min_runtime"] == needed and guards(result) == guard
    assert {entry.key: entry.value for entry in result.model.metadata_props}["min_runtime"] == needed
    assert not result.ops["Softmax"]


def test_an_older_release_gets_a_bias_for_each_head_in_place_of_key_padding():
    case = cross_attention()
    result = oracle.check(case, "--runtime", "1.17", *oracle.EVERY_FUSION)
    assert bias_shapes(result, case.feeds)[0] == (3, HEADS, 5, 7)


def test_a_site_that_needs_a_newer_release_is_left_with_the_reason():
    g = Graph(17)
    total = g.input("batch length 16") + g.weight(16) + g.input("batch length 16")
    case = g.case(total / g.Sqrt((total * total).reduce("Mean", -1) + 1e-5) * g.weight(16))
    assert oracle.check(case, *oracle.EVERY_FUSION).ops["SkipSimplifiedLayerNormalization"]
    older = oracle.check(case, "--runtime", "1.19", *oracle.EVERY_FUSION)
    assert older.reasons("skip-layer-norm") == ["runtime"]


@pytest.mark.parametrize(("runtime_flags", "fused"), [((), 1), (("--runtime", "1.30"), 2)])
def test_older_cuda_releases_get_no_float16_skip_norm_on_a_growing_residual(runtime_flags, fused):
    g = Graph(17, np.float16)
    x = g.input("batch length 16")
    first = g.LayerNormalization(x + x @ g.weight(16, 16), g.weight(16), g.weight(16))
    case = g.case(g.LayerNormalization(first + first @ g.weight(16, 16), g.weight(16), g.weight(16)))
    result = oracle.check(case, *runtime_flags, target="cuda")
    assert (result.fused("skip-layer-norm"), result.reasons("skip-layer-norm")) == (fused, ["runtime"] * (2 - fused))


def test_a_model_that_needs_more_by_itself_says_so():
    fused = oracle.optimize(cross_attention().model, *oracle.EVERY_FUSION).model
    del fused.metadata_props[:], fused.functions[:]
    result = oracle.optimize(fused, "--runtime", "1.17", "--target", "onnx")
    assert result.report["min_runtime"] == "1.21" and guards(result) == [22]
    not_standard, too_old = result.report["warnings"]
    assert "MultiHeadAttention" in not_standard and "needs ONNX Runtime 1.21, not 1.17" in too_old


@pytest.mark.parametrize("value", ["1.16", "1", "1.20.", "1.20.1.1", "v1.20", "1.99999999999", ""])
def test_a_runtime_that_is_no_supported_release_is_refused(tmp_path, value):
    done = oracle.command("optimize", exports.load("bert.t457-sdpa").model, "-o", tmp_path / "o", f"--runtime={value}")
    assert done.returncode == 2 and "from 1.17 on" in done.stderr


def test_the_users_metadata_passes_through_whole():
    case = cross_attention()
    case.model.metadata_props.add(key="notes", value="before\0after")
    assert oracle.check(case).model.metadata_props[0].value == "before\0after"


STANDARD_AT_23 = {
    "bart-merged.t457-sdpa": {"Attention": 8, "Gelu": 4},
    "bart-encoder.t457-fp16": {"Attention": 2, "Gelu": 2},
    "gpt2.t433-eager": {"Attention": 2, "LayerNormalization": 5, "Gelu": 2},
    "llama.t517-sdpa": {"Attention": 2, "RMSNormalization": 5, "RotaryEmbedding": 4},
    "t5-decoder.t517-sdpa": {"Attention": 4, "RMSNormalization": 7},
}


@pytest.mark.parametrize("name", STANDARD_AT_23)
def test_at_opset_23_the_fusions_are_standard_operators(name):
    result = oracle.check(exports.load(name), "--opset", 23, target="onnx")
    assert {op: result.ops[op] for op in STANDARD_AT_23[name]} == STANDARD_AT_23[name]


def test_below_that_the_report_names_the_opset_that_each_needs():
    result = oracle.check(exports.load("llama.t433-eager"), target="onnx")
    hints = {entry["rule"]: entry["hint"].split("=")[-1] for entry in result.report["declined"]}
    assert hints.items() >= {"attention": "23", "rms-norm": "23", "rotary": "23", "silu": "24"}.items()
    assert oracle.check(exports.load("llama.t433-eager"), "--opset", 24, target="onnx").ops["Swish"] == 2


def test_no_operator_is_emitted_at_an_opset_that_has_no_kernel_for_it():
    g = Graph(25)
    x = g.input("batch 16")
    assert oracle.check(g.case(x * g.Sigmoid(x)), target="onnx").reasons("silu") == ["opset"]


def test_a_float16_model_at_int4_is_right_without_the_runtimes_optimizer():
    result = lossy.check(exports.load("bart-encoder.t457-fp16"), "int4")
    assert {lossy.stored(result)[node.input[2]].dtype.name for node in result.nodes("MatMulNBits")} == {"float32"}


def test_each_graph_has_its_own_zero_points():
    result = lossy.check(exports.load("bart-merged.t457-sdpa"), "int4")
    (choice,) = (node for node in result.model.graph.node if node.op_type == "If")
    for branch in (attribute.g for attribute in choice.attribute):
        products = [node for node in branch.node if node.op_type == "MatMulNBits" and len(node.input) > 3]
        own = {tensor.name for tensor in branch.initializer}
        assert {node.input[3] for node in products} <= own and {node.input[1] for node in products} - own


def test_int8_at_a_late_opset_does_not_wait_for_the_standard_quantizers_kernel():
    g = Graph(23)
    result = oracle.optimize(g.case(g.input("batch 64") @ g.weight(64, 64)).model, "--precision", "int8")
    assert [node.domain for node in result.nodes("QuantizeLinear")] == ["com.microsoft"]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_standard_attention_keeps_the_rows_that_have_no_key(dtype):
    assert oracle.check(cross_attention(dtype), "--opset", 23, target="onnx").ops["Attention"] == 1


def test_standard_attention_takes_a_negative_factor_on_the_queries():
    g = Graph(23)
    q, k, v = (g.input(f"batch 2 {length} 8") for length in ("length", "keys", "keys"))
    result = oracle.check(g.case(g.Softmax(q * -0.5 @ k.transpose(0, 1, 3, 2)) @ v), target="onnx")
    assert result.attributes("Attention")["scale"] == 0.5


def test_on_cuda_the_rows_of_a_bias_are_aligned_wherever_its_queries_are():
    lengths = [(8, 7), (8, 16), (1, 24), (5, 3), (16, 1)]
    case = cross_attention(sizes=[{"batch": 3, "length": queries, "keys": keys} for queries, keys in lengths])
    result = oracle.check(case, target="cuda")
    assert [shape[2:] for shape in bias_shapes(result, case.feeds)] == [(15, 7), (8, 16), (8, 24), (11, 3), (17, 1)]


def test_on_cuda_key_padding_is_a_bias_and_self_attention_needs_no_spare_queries():
    result = oracle.check(exports.load("bert.t457-sdpa"), target="cuda")
    assert [bool(name) for name in result.nodes("Attention")[0].input[3:]] == [False, False, True]
    assert not result.ops["Pad"]


def test_on_cuda_an_unusual_scale_moves_onto_the_queries():
    result = oracle.check(cross_attention(np.float16, masked=False, scale=1.0), target="cuda")
    assert result.attributes("MultiHeadAttention")["scale"] == pytest.approx(SIZE**-0.5)


def test_on_cuda_a_bfloat16_mask_is_made_in_float32():
    g = Graph(21, ml_dtypes.bfloat16)
    q, k, v = (g.input("batch 2 length 8") for _ in range(3))
    weights = g.Softmax(q @ k.transpose(0, 1, 3, 2) + g.input("batch 1 length length"))
    result = oracle.optimize(g.model(g.Where(g.IsNaN(weights), 0, weights) @ v), "--target", "cuda")
    types = onnx.shape_inference.infer_shapes(result.model).graph.value_info
    (maxima,) = (value for value in types if value.name == result.nodes("ReduceMax")[0].output[0])
    assert maxima.type.tensor_type.elem_type == onnx.TensorProto.FLOAT
    assert result.report["min_runtime"] == "1.24"


def test_on_cuda_the_limits_that_remain_are_assumptions():
    def assumed(*flags):
        result = oracle.optimize(exports.load("bart-decoder.t457-sdpa").model, *flags)
        return " ".join(entry["detail"] for entry in result.report["assumptions"])

    assert all(limit in assumed("--target", "cuda", "--precision", "fp16") for limit in ("65535", "12288", "float16"))
    assert "float16" not in assumed("--target", "cuda", "--precision", "fp16", "--runtime", "1.30")
    assert "65535" not in assumed("--target", "cuda", "--dim", "batch=4") + assumed()


def test_on_cuda_sizes_reach_the_device_without_a_copy():
    result = oracle.optimize(exports.load("bart-past.t457-sdpa").model, "--target", "cuda")
    assert result.ops["Range"] == 1
    merged = oracle.optimize(exports.load("bart-merged.t457-sdpa").model, "--target", "cuda").model
    assert not [tensor for tensor in merged.graph.initializer if tensor.data_type == onnx.TensorProto.INT64]


def tied_model(opset):
    g = Graph(opset)
    table = g.weight(96, 64)
    hidden = g.Gather(table, g.input("batch length", np.int64, below(96)))
    for _ in range(3):
        hidden = hidden + g.Tanh(hidden @ g.weight(64, 64, scale=0.1) + g.weight(64))
    return g.case(hidden @ table.transpose(1, 0))


@pytest.mark.parametrize(
    ("precision", "opset", "bits", "tolerance"),
    [("int8", 17, {8}, 0.03), ("int4", 21, {4, 8}, 0.2), ("int4", 17, {8}, 0.03)],
)
def test_standard_weights_are_quantized_behind_dequantize_linear(precision, opset, bits, tolerance):
    case = tied_model(opset)
    result = oracle.check(case, "--precision", precision, target="onnx", tolerance=tolerance)
    assert result.ops["DequantizeLinear"] == 4 and {entry["bits"] for entry in result.report["matrices"]} == bits
    assert result.model.ByteSize() < 0.35 * case.model.ByteSize()
    assert any("opset=21" in warning for warning in result.report["warnings"]) == ((precision, opset) == ("int4", 17))


@pytest.mark.parametrize("flags", [(), ("--opset", 23)])
def test_a_standard_result_can_be_float16(flags):
    result = oracle.check(exports.load("bert.t457-sdpa"), "--precision", "fp16", *flags, target="onnx", tolerance=2e-2)
    assert result.fused("fp16") > 12
