"""Runs onnxfuse on a model, and holds the result to the promise with the original as the reference."""

import json
import os
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import cuda_operators
import onnx
import protos
import runtime
from onnx.inliner import inline_local_functions

ROOT = Path(__file__).resolve().parents[2]
ONNXFUSE = Path(os.environ.get("ONNXFUSE", ROOT / "build/onnxfuse")).resolve()
# For the second run on a result. It starts three times as fast as a build with sanitizers.
ONNXFUSE_AGAIN = Path(os.environ.get("ONNXFUSE_AGAIN", ONNXFUSE)).resolve()
TARGETS = ("cpu", "cuda")
EVERY_FUSION = (
    "--force",
    "attention,skip-layer-norm,embed-layer-norm,bias-gelu",
)  # also those that the CPU runs slowly
FAST_CONVS = ("upsampled-conv", "winograd", "block-conv", "lifted-convs", "polyphase-conv")
BYTES_PER_FORM = 16384  # of their nodes and small matrices, which the report does not count as growth


@dataclass
class Result:
    model: onnx.ModelProto  # with any external data loaded, and without the guard against WebGPU
    report: dict
    files: dict[str, bytes]  # as written, by name

    @property
    def assumptions_on_inputs(self):
        """All but the one that accounts for the guard against WebGPU."""
        return [entry for entry in self.report["assumptions"] if "target=webgpu" not in entry["detail"]]

    @property
    def ops(self):
        return Counter(node.op_type for node in protos.nodes(self.model.graph))

    def nodes(self, op_type):
        return [node for node in protos.nodes(self.model.graph) if node.op_type == op_type]

    def attributes(self, op_type):
        """Of the only node of this type."""
        (node,) = self.nodes(op_type)
        return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}

    def fused(self, rule):
        return sum(entry["count"] for entry in self.report["fusions"] if entry["rule"] == rule)

    def sites(self, rule):
        return [site for entry in self.report["fusions"] if entry["rule"] == rule for site in entry["sites"]]

    def reasons(self, rule):
        """One for each declined site."""
        declined = [entry for entry in self.report["declined"] if entry["rule"] == rule]
        return [entry["reason"] for entry in declined for _ in range(entry["count"])]


def command(*arguments, program=ONNXFUSE):
    words = [program, *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, errors="replace", timeout=300, check=False)


def optimize(model, *flags, program=ONNXFUSE):
    """`model` is a ModelProto, its bytes, a path, or a Result's files. The job must succeed."""
    with tempfile.TemporaryDirectory() as scratch:
        source, results = Path(scratch, "in"), Path(scratch, "out")
        source.mkdir()
        results.mkdir()
        path = model if isinstance(model, Path) else _save(model, source)
        report = Path(scratch, "report.json")
        done = command("optimize", path, "-o", results / "model.onnx", "--report", report, *flags, program=program)
        assert done.returncode == 0, done.stderr
        files = {file.name: file.read_bytes() for file in results.iterdir()}
        written = protos.without_webgpu_guard(onnx.load(results / "model.onnx"))
        return Result(written, json.loads(report.read_text()), files)


def refusal(model, *flags):
    """The message of a job that must fail, and leave no result."""
    with tempfile.TemporaryDirectory() as scratch:
        done = command("optimize", _save(model, Path(scratch)), "-o", Path(scratch, "result.onnx"), *flags)
        assert done.returncode and not Path(scratch, "result.onnx").exists()
        return done.stderr


def check(case, *flags, target="cpu", tolerance=None):
    """Optimizes the case's model and asserts the whole promise."""
    flags = ("--target", target, *flags)
    original = onnx.load(case.model) if isinstance(case.model, Path) else case.model
    result = optimize(case.model, *flags)
    assert_valid(result.model)
    if "--dim" not in flags:
        assert_same_interface(original, result.model, same_opset="--opset" not in flags)
    assert_not_swollen(
        original, result.model, result.report["growth"] + BYTES_PER_FORM * sum(map(result.fused, FAST_CONVS))
    )
    assert_same_outputs(original, runnable(result.model, target), case.feeds, tolerance)
    again = optimize(result.files, *flags, program=ONNXFUSE_AGAIN)
    assert again.files == result.files, f"a second run changes the result: {again.report['cleanups']}"
    return result


def runnable(model, target):
    """The model as the CPU provider can run it."""
    if target == "cuda":
        return cuda_operators.spell_out(model)
    assert not any(map(cuda_operators.is_cuda_only, protos.nodes(model.graph)))
    if target == "onnx":
        assert not any(node.domain for node in protos.nodes(model.graph))
        onnx.checker.check_model(model)
    return model


def assert_same_outputs(original, optimized, feeds, tolerance=None):
    expected = runtime.run(original, feeds)
    runtime.assert_same_runs(expected, runtime.run(optimized, feeds), tolerance)
    # Users load it with the runtime's own optimizer on, whose faults on the original are not ours.
    fault = _fault_when_optimized(optimized, feeds, expected, tolerance)
    if fault and not _fault_when_optimized(original, feeds, expected, tolerance):
        raise AssertionError(f"with ONNX Runtime's optimizer on: {fault}") from fault


def assert_valid(model):
    """onnx.checker, which does not know the two norms that ONNX Runtime adds to the default domain."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    model.opset_import.add(domain="onnxruntime", version=1)
    early = protos.opset_of(model) < 17
    for node in protos.nodes(model.graph):
        if node.op_type == "SimplifiedLayerNormalization" or (early and node.op_type == "LayerNormalization"):
            node.domain = "onnxruntime"
    onnx.checker.check_model(model)


def assert_same_interface(original, optimized, same_opset=True):
    assert _inputs(optimized) == _inputs(original)
    assert optimized.graph.output == original.graph.output
    assert _metadata(optimized) == _metadata(original)
    assert not same_opset or protos.opset_of(original) in (0, protos.opset_of(optimized))


def assert_not_swollen(original, optimized, growth=0):
    size = max(original.ByteSize(), inline_local_functions(original).ByteSize() if original.functions else 0)
    assert optimized.ByteSize() <= 1.05 * size + 4096 + growth, f"{size} bytes became {optimized.ByteSize()}"


def _inputs(model):
    """Before IR 4 the weights were listed as inputs too."""
    weights = {tensor.name for tensor in model.graph.initializer if model.ir_version < 4}
    return [value for value in model.graph.input if value.name not in weights]


def _metadata(model):
    return [entry for entry in model.metadata_props if entry.key != "min_runtime"]


def _fault_when_optimized(model, feeds, expected, tolerance):
    try:
        runtime.assert_same_runs(expected, runtime.run(model, feeds, optimized=True), tolerance)
    except Exception as fault:
        return fault
    return None


def _save(model, folder):
    if not isinstance(model, dict):
        model = {"model.onnx": model if isinstance(model, bytes) else model.SerializeToString()}
    for name, content in model.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder / "model.onnx"
