"""Speed, error and size of calibrated models beside ONNX Runtime's quantize_static, and what each takes to make.

usage: calibration.py ONNXFUSE LIBRARY FOLDER NAME...

The folders and the figures are those of int8_layers.py. Both tools get all of calibration/*.npz, and run in a process
of their own. Their seconds are by the clock, and their memory is the peak of the largest process.
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

SECONDS_PER_MODEL = 4
PEER = "--quantize-static"


def quantize_static(model: Path, result: Path) -> None:
    from int8_layers import by_quantize_static

    by_quantize_static(model, result, most_samples=None)


def make(command: list[str | Path]) -> str:
    """What it took. A child's peak counts its parent's memory too, so this runs before any model is loaded."""
    start = time.perf_counter()
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    return "" if status else f"{time.perf_counter() - start:.0f} s, {usage.ru_maxrss / 1024:.0f} MB"


def make_all(program: str, library: str, folder: Path, scratch: Path) -> dict[str, tuple[Path, str]]:
    model = folder / "model.onnx"
    flags = ["--precision=int8", "--calibrate=on", f"--feeds={folder / 'calibration'}", f"--ort-library={library}"]
    commands: dict[str, list[str | Path]] = {
        "`calibrate=on`": [program, "optimize", model, *flags, "-o"],
        "and `repair=on`": [program, "optimize", model, *flags, "--repair=on", "-o"],
        "`quantize_static`": [sys.executable, __file__, PEER, model],
    }
    results = {way: scratch / f"{folder.name}-{index}.onnx" for index, way in enumerate(commands)}
    return {way: (result, make([*commands[way], result])) for way, result in results.items()}


def print_rows(folder: Path, made: dict[str, tuple[Path, str]]) -> None:
    import numpy as np
    from int8_layers import feeds_in, first_outputs
    from timing import load, speedups

    model, feeds = folder / "model.onnx", feeds_in(folder / "evaluation")
    original, sessions = load(model), {way: load(result) for way, (result, cost) in made.items() if cost}
    expected = first_outputs(original, feeds)
    runs = [partial(session.run, None, feeds[0]) for session in (original, *sessions.values())]
    for way, speed in zip(sessions, speedups(runs, SECONDS_PER_MODEL)[1:], strict=True):
        decibels = 10 * np.log10(np.sum(expected**2) / np.sum((first_outputs(sessions[way], feeds) - expected) ** 2))
        size = made[way][0].stat().st_size / model.stat().st_size
        print(f"| {folder.name} | {way} | {speed:.2f} | {decibels:.1f} | {size:.2f} | {made[way][1]} |", flush=True)
    for way in made.keys() - sessions.keys():
        print(f"| {folder.name} | {way} | Fails | | | |")


def main(program: str, library: str, root: str, *names: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        made = {name: make_all(program, library, Path(root, name), Path(scratch)) for name in names}
        print("| Model | Made by | Speed | dB | Size | Making it |", "|---|---|---|---|---|---|", sep="\n")
        for name, results in made.items():
            print_rows(Path(root, name), results)


if __name__ == "__main__":
    if sys.argv[1] == PEER:
        quantize_static(*map(Path, sys.argv[2:]))
    else:
        main(*sys.argv[1:])
