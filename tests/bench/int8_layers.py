"""Vision and speech models at precision=int8, without samples and with them, beside ONNX Runtime's quantize_static.

usage: int8_layers.py make ONNXFUSE LIBRARY FOLDER RESULTS [NAME...]
       int8_layers.py time FOLDER RESULTS [NAME...]

`make` writes the results for each FOLDER/NAME of sampled_models.py, from its calibration/*.npz. Each tool runs in a
process of its own, whose seconds are by the clock, and whose memory is the peak of its largest process. onnxfuse then
verifies every result, the peer's too, on evaluation/*.npz.

`time` measures them on those inputs. A speed is the original's CPU time on one thread over the result's. dB is the
first output's power over that of its error, with each row about its own mean where the rows are scores of classes.
"""

import json
import logging
import os
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import InferenceSession, quantization
from timing import Feed, load, processor, speedups

SECONDS_PER_MODEL = 4
MOST_AXES_OF_SCORES = 3
PER_CHANNEL_OPSET = 13
HEADINGS = {
    "plain": "`precision=int8`",
    "repaired": "With `calibrate=on repair=on`",
    "peer": "`quantize_static`",
    "calibrated": "With `calibrate=on` alone",
}
RACED = "resnet50"  # which is also made without repair, as the peer has none


def feeds_in(folder: Path) -> list[Feed]:
    return [dict(np.load(path)) for path in sorted(folder.glob("*.npz"))]


class Samples(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, folder: Path, most: int | None) -> None:
        self.left = iter(feeds_in(folder)[:most])

    def get_next(self) -> Feed | None:
        return next(self.left, None)


def by_quantize_static(model: Path, result: Path, most_samples: int | None = None) -> None:
    """Prepared as its manual asks. Its scales for each channel need a newer opset than some models have."""
    proto = onnx.load(model)
    if any(not entry.domain and entry.version < PER_CHANNEL_OPSET for entry in proto.opset_import):
        proto = onnx.version_converter.convert_version(proto, PER_CHANNEL_OPSET)
    onnx.save(proto, result)
    del proto
    quantization.quant_pre_process(result, result, skip_symbolic_shape=True)
    samples, unsigned = Samples(model.with_name("calibration"), most_samples), quantization.QuantType.QUInt8
    quantization.quantize_static(result, result, samples, per_channel=True, reduce_range=True, activation_type=unsigned)


def cost_of(command: list[str | Path]) -> str:
    """What it took, or nothing if it failed."""
    start = time.perf_counter()
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    return "" if status else f"{time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 1024:.0f} MB"


def make(program: str, library: str, folder: Path, home: Path) -> None:
    """The results go to `home`, with made.json for those that could be made."""
    model, flags = folder / "model.onnx", ["--precision=int8", f"--ort-library={library}"]
    optimize = [program, "optimize", model, *flags]
    calibrate = [*optimize, "--calibrate=on", f"--feeds={folder / 'calibration'}"]
    commands: dict[str, list[str | Path]] = {
        "plain": [*optimize, "--verify=off", "-o"],
        "repaired": [*calibrate, "--repair=on", "-o"],
        "peer": [sys.executable, __file__, "peer", model],
    } | ({"calibrated": [*calibrate, "-o"]} if folder.name == RACED else {})
    home.mkdir(parents=True, exist_ok=True)
    made = {}
    for way, command in commands.items():
        result = home / f"{way}.onnx"
        if cost := cost_of([*command, result]):
            check = [program, "verify", model, result, *flags, f"--feeds={folder / 'evaluation'}"]
            made[way] = {"cost": cost, "passes": subprocess.run(check, capture_output=True).returncode == 0}
    (home / "made.json").write_text(json.dumps(made))


def first_outputs(session: InferenceSession, feeds: list[Feed]) -> np.ndarray:
    outputs = [session.run(None, feed)[0] for feed in feeds]
    if outputs[0].ndim <= MOST_AXES_OF_SCORES and outputs[0].shape[-1] > 1:
        outputs = [output - output.mean(-1, keepdims=True) for output in outputs]
    return np.concatenate([output.ravel() for output in outputs])


def decibels(expected: np.ndarray, got: np.ndarray) -> str:
    if got.shape != expected.shape:
        return "other length"
    with np.errstate(divide="ignore"):
        return f"{10 * np.log10(np.sum(expected**2) / np.sum((got - expected) ** 2)):.0f} dB"


def print_row(folder: Path, home: Path) -> tuple[float, float]:
    """Gives the speed of onnxfuse's faster result that passes, and the peer's. A missing one counts as 1."""
    model, feeds, made = folder / "model.onnx", feeds_in(folder / "evaluation"), made_in(home)
    original, sessions = load(model), {way: load(home / f"{way}.onnx") for way in made if way != "calibrated"}
    runs = [partial(session.run, None, feeds[0]) for session in (original, *sessions.values())]
    speeds = dict(zip(sessions, speedups(runs, SECONDS_PER_MODEL)[1:], strict=True))
    expected, cells = first_outputs(original, feeds), dict.fromkeys(("plain", "repaired", "peer"), "None made")
    for way, session in sessions.items():
        size = (home / f"{way}.onnx").stat().st_size / model.stat().st_size
        cells[way] = f"{speeds[way]:.2f}, {decibels(expected, first_outputs(session, feeds))}, {size:.2f}"
        cells[way] += "" if made[way]["passes"] else ", fails"
    print("|", " | ".join([folder.name, *cells.values()]), "|", flush=True)
    passing = [speed for way, speed in speeds.items() if way != "peer" and made[way]["passes"]]
    return max(passing, default=1), speeds.get("peer", 1)


def made_in(home: Path) -> dict[str, dict[str, object]]:
    return dict(json.loads((home / "made.json").read_text()))


def print_tables(root: Path, results: Path, names: list[str]) -> None:
    print(processor(), "Each cell is speed, error and size, and says if verification fails.", sep="\n")
    print("| Model | {plain} | {repaired} | {peer} |".format(**HEADINGS), "|---|---|---|---|", sep="\n")
    own, peer = zip(*(print_row(root / name, results / name) for name in names), strict=True)
    print(f"\nGeometric mean of the faster result that passes: {statistics.geometric_mean(own):.2f}")
    print(f"Of quantize_static's, whether they pass or not: {statistics.geometric_mean(peer):.2f}")
    if RACED in names:
        print(f"\n| Making {RACED} | Time and memory |", "|---|---|", sep="\n")
        for way, facts in made_in(results / RACED).items():
            print(f"| {HEADINGS[way]} | {facts['cost']} |")


def names_in(root: str, names: list[str]) -> list[str]:
    return names or sorted(feeds.parent.name for feeds in Path(root).glob("*/evaluation"))


def main() -> None:
    logging.disable(logging.WARNING)
    match sys.argv[1:]:
        case ["make", program, library, root, results, *names]:
            for name in names_in(root, names):
                make(program, library, Path(root, name), Path(results, name))
        case ["time", root, results, *names]:
            print_tables(Path(root), Path(results), names_in(root, names))
        case ["peer", model, result]:
            by_quantize_static(Path(model), Path(result))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
