"""How fast the results of vision and speech models run on one thread and on two, and what memory they take.

usage: convolutions.py ONNXFUSE FOLDER [NAME...]

It measures each FOLDER/NAME that has a model.onnx and a feed.npz. A figure is the original's time over the
result's: CPU time on one thread, and the clock's on two. Each model runs alone, in a new process, so that its peak
memory is its own. The error is that of the first output, as a share of its largest value.
"""

import json
import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from timing import Feed, load, processor

SECONDS_PER_MODEL = 1.5
MIN_RUNS = 2
COLUMNS = "Model", "One thread", "Two", "Growth, MiB", "Peak memory, MiB", "Error"


@dataclass
class Measured:
    seconds: float
    peak_mib: int
    output: np.ndarray


def fastest_run(model: Path, feed: Feed, threads: int) -> Measured:
    session, now = load(model, threads), time.process_time if threads == 1 else time.perf_counter
    times: list[float] = []
    while len(times) < MIN_RUNS or sum(times) < SECONDS_PER_MODEL:
        start = now()
        output = session.run(None, feed)[0]
        times.append(now() - start)
    return Measured(min(times), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10, output)


def alone(model: Path, feed: Feed, threads: int) -> Measured:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(fastest_run, model, feed, threads).result()


def measure(program: str, folder: Path, scratch: Path) -> list[str]:
    model, result, report = folder / "model.onnx", scratch / "model.onnx", scratch / "report.json"
    subprocess.run([program, "optimize", model, "-o", result, "--report", report], check=True, capture_output=True)
    feed = dict(np.load(folder / "feed.npz"))
    before, after, before_on_two, after_on_two = (
        alone(path, feed, threads) for threads in (1, 2) for path in (model, result)
    )
    return [
        folder.name,
        f"{before.seconds / after.seconds:.2f}",
        f"{before_on_two.seconds / after_on_two.seconds:.2f}",
        str(json.loads(report.read_text())["growth"] >> 20),
        f"{before.peak_mib} to {after.peak_mib}",
        f"{np.abs(after.output - before.output).max() / np.abs(before.output).max():.0e}",
    ]


def main(program: str, root: str, *names: str) -> None:
    print(processor(), f"| {' | '.join(COLUMNS)} |", "|---" * len(COLUMNS) + "|", sep="\n")
    for name in names or sorted(feed.parent.name for feed in Path(root).glob("*/feed.npz")):
        with tempfile.TemporaryDirectory() as scratch:
            print(f"| {' | '.join(measure(program, Path(root, name), Path(scratch)))} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
