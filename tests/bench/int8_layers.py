"""Speed, error and size of vision and speech models at precision=int8, beside ONNX Runtime's two quantizers.

usage: int8_layers.py ONNXFUSE FOLDER [NAME...]

It measures each FOLDER/NAME that has a model.onnx, and real inputs as evaluation/*.npz. quantize_static takes its
ranges from calibration/*.npz. A speed is the original's CPU time on one thread over the result's. dB is the first
output's power over that of its error, with each row about its own mean where the rows are scores of classes.
"""

import logging
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import InferenceSession, quantization
from timing import Feed, load, processor, speedups

SECONDS_PER_MODEL = 4
CALIBRATION_SAMPLES = 4
MOST_AXES_OF_SCORES = 3
PER_CHANNEL_OPSET = 13


def feeds_in(folder: Path) -> list[Feed]:
    return [dict(np.load(path)) for path in sorted(folder.glob("*.npz"))]


class Samples(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, folder: Path, most: int | None) -> None:
        self.left = iter(feeds_in(folder)[:most])

    def get_next(self) -> Feed | None:
        return next(self.left, None)


def by_onnxfuse(program: str, model: Path, result: Path) -> None:
    flags = ["--precision", "int8", "--verify", "off"]
    subprocess.run([program, "optimize", model, "-o", result, *flags], check=True, capture_output=True)


def prepare(model: Path, result: Path) -> None:
    """As the quantizers' manual asks. Their scales for each channel need a newer opset than some models have."""
    proto = onnx.load(model)
    if any(not entry.domain and entry.version < PER_CHANNEL_OPSET for entry in proto.opset_import):
        proto = onnx.version_converter.convert_version(proto, PER_CHANNEL_OPSET)
    onnx.save(proto, result)
    quantization.quant_pre_process(result, result, skip_symbolic_shape=True)


def by_quantize_dynamic(model: Path, result: Path) -> None:
    prepare(model, result)
    quantization.quantize_dynamic(result, result, weight_type=quantization.QuantType.QUInt8)


def by_quantize_static(model: Path, result: Path, most_samples: int | None = CALIBRATION_SAMPLES) -> None:
    prepare(model, result)
    samples, unsigned = Samples(model.with_name("calibration"), most_samples), quantization.QuantType.QUInt8
    quantization.quantize_static(result, result, samples, per_channel=True, reduce_range=True, activation_type=unsigned)


def first_outputs(session: InferenceSession, feeds: list[Feed]) -> np.ndarray:
    outputs = [session.run(None, feed)[0] for feed in feeds]
    if outputs[0].ndim <= MOST_AXES_OF_SCORES and outputs[0].shape[-1] > 1:
        outputs = [output - output.mean(-1, keepdims=True) for output in outputs]
    return np.concatenate([output.ravel() for output in outputs])


def measure(folder: Path, makers: list[Callable[[Path, Path], None]], scratch: Path) -> list[str]:
    model, feeds = folder / "model.onnx", feeds_in(folder / "evaluation")
    original = load(model)
    expected, cells = first_outputs(original, feeds), [folder.name]
    for make in makers:
        result = scratch / "result.onnx"
        try:
            make(model, result)
            session = load(result)
            error = first_outputs(session, feeds) - expected
        except Exception:  # the peers raise many kinds
            cells.append("fails")
            continue
        runs = [partial(each.run, None, feeds[0]) for each in (original, session)]
        speed = speedups(runs, SECONDS_PER_MODEL / len(makers))[1]
        decibels = 10 * np.log10(np.sum(expected**2) / np.sum(error**2))
        cells.append(f"{speed:.2f}, {decibels:.0f} dB, {result.stat().st_size / model.stat().st_size:.2f}")
    return cells


def main(program: str, root: str, *names: str) -> None:
    logging.disable(logging.WARNING)
    makers = [partial(by_onnxfuse, program), by_quantize_dynamic, by_quantize_static]
    print(processor(), "Each cell is speed, error and size.", sep="\n")
    print("| Model | `precision=int8` | `quantize_dynamic` | `quantize_static` |", "|---|---|---|---|", sep="\n")
    for name in names or sorted(feeds.parent.name for feeds in Path(root).glob("*/evaluation")):
        with tempfile.TemporaryDirectory() as scratch:
            print(f"| {' | '.join(measure(Path(root, name), makers, Path(scratch)))} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
