"""Results in other runtimes than the one that the other tests use. mk/runtimes.mk installs them and sets:

RUNTIMES   folders that each hold one, and are named for an ONNX Runtime release or "openvino"
FIXTURES   "few" or "all"
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import calibrated_graphs
import convolution_graphs as convs
import corners
import decoder_graphs
import exports
import layer_graphs
import numpy as np
import onnx
import oracle
import pytest
import runtime
from builder import Graph

# Between them: a bias for each batch row and for each head, cross-attention, a cache, grouped heads and rotary.
FEW = ["bart-decoder.t457-sdpa", "bert.t433-eager", "llama.t517-sdpa", "t5-encoder.t457-eager"]
NAMES = exports.NAMES if os.environ["FIXTURES"] == "all" else FEW
FOLDERS = [Path(folder) for folder in os.environ["RUNTIMES"].split()]
RELEASES = [folder for folder in FOLDERS if folder.name != "openvino"]
OPENVINO = [folder for folder in FOLDERS if folder.name == "openvino"]

# Two kernels may round a quantized activation to different steps.
LOSSY_TOLERANCE = 0.1


class DoesNotLoad(Exception):
    pass


class Guest:
    def __init__(self, folder):
        self.name = folder.name
        self.libraries = list(folder.glob("onnxruntime/capi/libonnxruntime.so.*"))
        self.process = subprocess.Popen(
            [sys.executable, Path(__file__).with_name("guest.py"), self.name],
            env={**os.environ, "PYTHONPATH": str(folder)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def run(self, model, feeds):
        """The outputs of each feed, or the text of its error."""
        with tempfile.TemporaryDirectory() as scratch:
            paths = [f"{scratch}/{index}.npz" for index in range(len(feeds))]
            for path, feed in zip(paths, feeds, strict=True):
                np.savez(path, **feed)
            onnx.save(model, f"{scratch}/model.onnx")
            print(json.dumps({"model": f"{scratch}/model.onnx", "feeds": paths}), file=self.process.stdin, flush=True)
            line = self.process.stdout.readline()
            assert line, f"{self.name} ended with status {self.process.wait()}"
            answer = json.loads(line)
            if "load_error" in answer:
                raise DoesNotLoad(answer["load_error"])
            return [answer["run_errors"].get(path) or list(np.load(f"{path}.out.npz").values()) for path in paths]


@pytest.fixture(scope="module")
def guest(request):
    started = Guest(request.param)
    yield started
    started.process.communicate()


def each_of(folders):
    return pytest.mark.parametrize("guest", folders, indirect=True, ids=lambda folder: folder.name)


def agree(expected, actual, tolerance):
    try:
        runtime.assert_same_runs([expected], [actual], tolerance)
    except (AssertionError, AttributeError, ValueError):
        return False
    return True


def fair_feeds(guest, name):
    """The feeds on which the original itself is right in the guest, with its outputs and their tolerance."""
    case = exports.load(name)
    original = onnx.load(case.model)
    tolerance = 2e-2 if "fp16" in name else LOSSY_TOLERANCE if "int8" in name else None
    try:
        runs = zip(case.feeds, runtime.run(original, case.feeds), guest.run(original, case.feeds), strict=True)
    except DoesNotLoad:
        pytest.skip("the original does not load")
    fair = [(feed, expected) for feed, expected, actual in runs if agree(expected, actual, tolerance)]
    if not fair:
        pytest.skip("the original is wrong")
    return *zip(*fair, strict=True), tolerance


def assert_right(guest, model, feeds, expected, tolerance):
    actual = guest.run(model, feeds)
    assert not [error for error in actual if isinstance(error, str)]
    runtime.assert_same_runs(expected, actual, tolerance)


def release(text):
    return (*map(int, text.split(".")), 0)[:3]


@pytest.mark.parametrize("name", ["bert.t433-eager", "bert.t457-sdpa"])
@each_of(RELEASES)
def test_attention_runs_text_by_text(guest, name):
    result = oracle.optimize(exports.load(name).model, "--runtime", guest.name, "--force", "idle-mask")
    assert result.ops["Scan"] == 2
    assert_right(guest, result.model, *fair_feeds(guest, name))


@pytest.mark.parametrize("name", NAMES)
@each_of(RELEASES)
def test_a_result_is_right_in_the_release_that_it_was_made_for(guest, name):
    fair = fair_feeds(guest, name)
    for flags in ((), oracle.EVERY_FUSION):
        result = oracle.optimize(exports.load(name).model, "--runtime", guest.name, *flags)
        assert release(result.report["min_runtime"]) <= release(guest.name)
        assert "runtime" not in result.reasons("attention")
        assert_right(guest, result.model, *fair)


@pytest.mark.parametrize("name", NAMES)
@each_of(RELEASES)
def test_any_other_result_is_right_or_does_not_load(guest, name):
    fair = fair_feeds(guest, name)
    result = oracle.optimize(exports.load(name).model, *oracle.EVERY_FUSION)
    needed = result.report["min_runtime"]
    try:
        assert_right(guest, result.model, *fair)
    except DoesNotLoad:
        assert release(needed) > release(guest.name)


@each_of(FOLDERS)
def test_the_guard_against_webgpu_stops_no_other_runtime(guest):
    name = "vit.t457-sdpa"
    written = oracle.optimize(exports.load(name).model, "--runtime", "1.17").files["model.onnx"]
    assert b"onnxfuse.guard." in written
    assert_right(guest, onnx.load_from_string(written), *fair_feeds(guest, name))


def parallel_norms(g, x):
    """As in GPT-NeoX, two branches scale and shift the same normalized sum."""
    total = x + x @ g.weight(16, 16) + g.weight(16)
    centered = total - total.reduce("Mean", -1)
    normalized = centered / g.Sqrt((centered**2).reduce("Mean", -1) + 1e-5)
    return (normalized * g.weight(16) + g.weight(16)) * (normalized * g.weight(16) + g.weight(16))


@pytest.mark.parametrize("block", [corners.empty_memory, parallel_norms])
@each_of(RELEASES)
def test_what_an_older_kernel_or_optimizer_cannot_take_is_avoided(guest, block):
    g = Graph(14)
    case = g.case(block(g, g.input("batch length 16")))
    case.model.ir_version = 8
    result = oracle.optimize(case.model, "--runtime", guest.name)
    assert result.report["fusions"]
    assert_right(guest, result.model, case.feeds, runtime.run(case.model, case.feeds), None)


@pytest.mark.parametrize("precision", ["int8", "int4"])
@pytest.mark.parametrize("name", NAMES)
@each_of(RELEASES)
def test_a_quantized_result_gives_what_it_gives_in_the_newest_release(guest, name, precision):
    feeds, _, _ = fair_feeds(guest, name)
    result = oracle.optimize(exports.load(name).model, "--runtime", guest.name, "--precision", precision)
    assert_right(guest, result.model, feeds, runtime.run(result.model, feeds), LOSSY_TOLERANCE)


@each_of(RELEASES)
def test_a_library_without_a_profiler_for_one_run_still_times(guest):
    if not guest.libraries or release(guest.name) >= release("1.25"):
        pytest.skip("the package has no library, or a new enough one")
    flags = "--ort-library", *guest.libraries, "--runtime", guest.name
    verification = oracle.optimize(exports.load("bert.t433-eager").model, *flags).report["verification"]
    assert verification["detail"].endswith("sets of inputs")
    assert "latency" in verification and "profile" not in verification


@each_of(RELEASES)
def test_verification_says_that_its_library_is_too_old(guest):
    if not guest.libraries or release(guest.name) >= release("1.22"):
        pytest.skip("the package has no library, or a new enough one")
    model, flags = exports.load("bert.t433-eager").model, ("--ort-library", *guest.libraries, *oracle.EVERY_FUSION)
    verification = oracle.optimize(model, *flags).report["verification"]
    assert verification["status"] == "inconclusive" and f"runtime={guest.name}" in verification["hint"]
    assert verification["detail"] == f"ort_library is ONNX Runtime {guest.name}, and the result's min_runtime is 1.22"
    assert oracle.optimize(model, *flags, "--runtime", guest.name).report["verification"]["status"] == "passed"


@pytest.mark.parametrize("flags", [(), ("--opset", 23)], ids=["own opset", "opset 23"])
@pytest.mark.parametrize("name", NAMES)
@each_of(OPENVINO)
def test_a_standard_result_is_right_in_openvino(guest, name, flags):
    fair = fair_feeds(guest, name)
    assert_right(guest, oracle.optimize(exports.load(name).model, "--target", "onnx", *flags).model, *fair)


@pytest.mark.parametrize("name", NAMES)
@each_of(OPENVINO)
def test_a_default_result_is_right_in_openvino_or_does_not_load(guest, name):
    fair = fair_feeds(guest, name)
    with contextlib.suppress(DoesNotLoad):
        assert_right(guest, oracle.optimize(exports.load(name).model).model, *fair)


@each_of(RELEASES)
@pytest.mark.parametrize("mask", decoder_graphs.MASKS)
def test_the_steps_of_a_decoder(guest, mask):
    decoder = decoder_graphs.Decoder(mask=mask)
    decoder.model.ir_version = 8
    flags = ("--runtime", guest.name, *decoder_graphs.FORCED)
    case = decoder.case()
    result = oracle.optimize(case.model, *flags)
    is_recent = release(guest.name) >= (1, 22, 0)
    assert result.fused("one-body") or not is_recent
    assert_right(guest, result.model, case.feeds, runtime.run(case.model, case.feeds), None)

    result = oracle.optimize(case.model, *flags, "--beams", "shared")
    feeds, expected = decoder.shared_runs() if result.fused("shared-beams") else (case.feeds, None)
    assert result.fused("shared-beams") == (2 if is_recent else 0)
    assert_right(guest, result.model, feeds, expected or runtime.run(case.model, feeds), None)


@pytest.mark.parametrize("opset", [12, 17])
@each_of(FOLDERS)
def test_the_forms_of_convolutions_are_right(guest, opset):
    g = Graph(opset)
    image, signal = g.input("batch 8 height width"), g.input("batch 16 length")
    doubled = [convs.square(g, convs.upsample(g, x)) for x in (image, -image)]
    outputs = convs.square(g, image), doubled[0], doubled[1].slice(2, 0, -1), convs.line(g, signal, 16, 7, 2)
    stretched = convs.stretch(g, signal, 16, 4, pads=[2, 2])
    paused = convs.line(g, g.input("batch 16 length+70", fill=convs.with_pauses), 16, 5, bias=False)
    bounded = g.Tanh(convs.layer(g, paused, 8, 16, 1))
    case = g.case(*outputs, stretched, bounded, convs.residual_blocks(g, signal, 16, [(19, 1), (21, 1)]))
    case.model.ir_version = 8
    result = oracle.optimize(case.model, *convs.FORCED)
    assert [result.fused(rule) for rule in oracle.FAST_CONVS] == [2, 1, 2, 1, 1]
    assert_right(guest, result.model, case.feeds, runtime.run(case.model, case.feeds), None)


@pytest.mark.parametrize("opset", [11, 17])
@each_of(RELEASES)
def test_integer_layers_give_what_they_give_in_the_newest_release(guest, opset):
    g = Graph(opset)
    image, signal = (layer_graphs.features(g, sides) for sides in ("height width", "length"))
    image = convs.square(g, g.Relu(convs.square(g, image, 16, strides=[2, 2])), 16)
    states = layer_graphs.recurrent(g, "LSTM", g.input("length batch 32"))
    case = g.case(convs.layer(g, image, 16, 8, 3, 3, group=2, pads=[1] * 4), convs.line(g, signal, 16, 3), *states)
    case.model.ir_version = 8
    result = oracle.optimize(case.model, "--runtime", guest.name, "--precision", "int8", *layer_graphs.FORCED)
    assert (result.fused("int8-conv"), result.ops["MatMulIntegerToFloat"], result.ops["LSTM"]) == (4, 3, 0)
    assert_right(guest, result.model, case.feeds, runtime.run(result.model, case.feeds), LOSSY_TOLERANCE)


@pytest.mark.parametrize("seed", range(4))
@each_of(RELEASES)
def test_calibrated_layers_give_what_they_give_in_the_newest_release(guest, seed):
    case = calibrated_graphs.Generator(seed, opsets=(11, 13, 17)).case()
    case.model.ir_version = 8
    choices = calibrated_graphs.measured_choices(case, lambda channels: np.linspace(1, 0.6, channels))
    result = calibrated_graphs.with_plan(oracle.optimize, case.model, choices, "--runtime", guest.name)
    assert result.ops["QLinearConv"] > 1
    assert_right(guest, result.model, case.feeds, runtime.run(result.model, case.feeds), LOSSY_TOLERANCE)
