"""Results on the WebGPU provider's own kernels. mk/runtimes.mk installs it with a software adapter, and sets:

FIXTURES   "few" or "all"

Compiling a shader takes most of the time, so the few tests share their sizes.
"""

import functools
import os

import exports
import large_graphs
import numpy as np
import onnx
import onnxruntime as ort
import onnxruntime_ep_webgpu as plugin
import oracle
import pytest
import runtime
from builder import Graph
from verifying import verified

# Between them: key padding, a causal mask, a cache, grouped heads, rotary and both kinds of norm.
FEW = ["bert.t457-sdpa", "llama.t517-sdpa"]
NAMES = exports.NAMES if os.environ["FIXTURES"] == "all" else FEW
HALF_TOLERANCE = runtime.TOLERANCE[np.dtype(np.float16)]
# The provider leaves sizes, positions and int64 masks to the CPU, however they are spelled.
ON_INTEGERS = {"Add", "Cast", "Concat", "Equal", "Gather", "Mul", "Range", "Shape"}
WEBGPU = ("--target", "webgpu")


@functools.cache
def devices():
    ort.register_execution_provider_library("webgpu", plugin.get_library_path())
    return [device for device in ort.get_ep_devices() if device.ep_name == plugin.get_ep_name()][:1]


def load(model_bytes):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    options.add_provider_for_devices(devices(), {})
    session = ort.InferenceSession(model_bytes, options)
    session.disable_fallback()
    return session


def run(model_bytes, feeds):
    session = load(model_bytes)
    return [session.run(None, feed) for feed in feeds]


def operators_on_the_cpu(model):
    parts = load(model.SerializeToString()).get_provider_graph_assignment_info()
    return [node.op_type for part in parts if part.ep_name == "CPUExecutionProvider" for node in part.get_nodes()]


def assert_right(model, feeds, *flags, tolerance=None):
    result = oracle.optimize(model, *WEBGPU, *flags)
    runtime.assert_same_runs(runtime.run(model, feeds), run(result.model.SerializeToString(), feeds), tolerance)
    return result


def long_attention():
    """From 32 queries on, the provider would take its flash kernel. That is wrong past one tile of keys."""
    g = Graph()
    q, k, v = (g.input("batch length 8").reshape(0, 0, 2, 4).transpose(0, 2, 1, 3) for _ in "qkv")
    context = g.Softmax(q @ k.transpose(0, 1, 3, 2), axis=-1) @ v
    return g.case(context.transpose(0, 2, 1, 3).reshape(0, 0, 8), sizes=[{"batch": 2, "length": 40}])


@pytest.mark.parametrize("precision", ["keep", "fp16"])
@pytest.mark.parametrize("name", NAMES)
def test_a_result_is_right(name, precision):
    case = exports.load(name)
    feeds = case.feeds[:1] if NAMES is FEW else case.feeds
    tolerance = HALF_TOLERANCE if precision == "fp16" else None
    result = assert_right(onnx.load(case.model), feeds, "--precision", precision, tolerance=tolerance)
    assert not result.ops["Softmax"]


@pytest.mark.parametrize("precision", ["keep", "fp16", "int4"])
@pytest.mark.parametrize("name", NAMES)
def test_no_work_moves_to_the_cpu(name, precision):
    original = onnx.load(exports.load(name).model)
    before = operators_on_the_cpu(original)
    after = operators_on_the_cpu(oracle.optimize(original, *WEBGPU, "--precision", precision).model)
    assert len(after) <= len(before) and set(after) <= set(before) | ON_INTEGERS


def test_long_attention_is_right():
    case = long_attention()
    assert assert_right(case.model, case.feeds).fused("attention") == 1


def test_a_result_for_the_cpu_fails_and_says_what_to_do():
    case = long_attention()
    result = oracle.optimize(case.model, "--force", "attention")
    with pytest.raises(runtime.ERRORS, match="target=webgpu"):
        run(result.files["model.onnx"], case.feeds)


def test_means_and_softplus_do_not_overflow_in_float16():
    g = Graph()
    x = g.input("1 1 128 8", fill=lambda rng, shape: rng.uniform(90, 110, shape))
    y = x @ g.value(np.eye(8, dtype=np.float32))
    means = y.reduce("Mean", 2, 3), g.GlobalAveragePool(y), g.AveragePool(y, kernel_shape=[128, 8])
    case = g.case(*means, g.Softplus(y), sizes=[{"length": 1}])
    assert assert_right(case.model, case.feeds, "--precision", "fp16", tolerance=HALF_TOLERANCE).fused("fp16")


@pytest.mark.parametrize("case", [large_graphs.gated_layer(gain=20, down_gain=20), large_graphs.attention(offset=1000)])
def test_large_activations_and_scores_are_right_in_float16(case):
    assert assert_right(case.model, case.feeds, "--precision", "fp16", tolerance=HALF_TOLERANCE).fused("fp16")


def test_blocks_of_4_bits_give_what_they_give_on_the_cpu():
    g = Graph()
    rows = g.Gather(g.weight(64, 64), g.input("batch length", np.int64))
    case = g.case(rows @ g.weight(64, 64), sizes=[{"batch": 1, "length": 3}])
    result = oracle.optimize(case.model, *WEBGPU, "--precision", "int4")
    assert result.ops["GatherBlockQuantized"] == result.ops["MatMulNBits"] == 1
    actual = run(result.files["model.onnx"], case.feeds)
    runtime.assert_same_runs(runtime.run(result.model, case.feeds), actual, HALF_TOLERANCE)


def test_verification_runs_confined_on_the_adapter_and_does_not_time_it():
    g = Graph()
    x = g.input("2 8")
    found = verified(g.case(x * g.Sigmoid(x)).model, *WEBGPU)
    assert (found["status"], found["provider"]) == ("passed", plugin.get_ep_name())
    assert found["adapter"].startswith("llvmpipe") and "latency" not in found and found["confinement"]["seccomp"]
