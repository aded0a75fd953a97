"""How much faster one model runs than another: one thread's CPU time, with the models taking turns."""

import re
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnxruntime as ort

MIN_ROUNDS = 7

Feed = dict[str, np.ndarray]


def processor() -> str:
    described = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.*)", described)
    features = [flag for flag in ("avx2", "avx512f", "avx512_vnni", "avx_vnni") if flag in described.split()]
    return f"{name[1] if name else 'an unnamed processor'} ({', '.join(features)})"


def load(model: Path | bytes, threads: int = 1) -> ort.InferenceSession:
    """Under the runtime's default optimization, as users load it."""
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def cpu_seconds(run: Callable[[], object], clock: Callable[[], float] = time.thread_time) -> float:
    start = clock()
    run()
    return clock() - start


def take_turns(
    runs: Sequence[Callable[[], object]],
    seconds: float,
    min_rounds: int = MIN_ROUNDS,
    clock: Callable[[], float] = time.thread_time,
) -> list[list[float]]:
    """Each run's time, in each of the rounds that fit into `seconds`."""
    rounds, end = [], clock() + seconds
    while len(rounds) < min_rounds or clock() < end:
        rounds.append([cpu_seconds(run, clock) for run in runs])
    return rounds


def median_speedups(rounds: list[list[float]]) -> list[float]:
    return [statistics.median(times[0] / times[i] for times in rounds) for i in range(len(rounds[0]))]


def speedups(runs: Sequence[Callable[[], object]], seconds: float) -> list[float]:
    """For each run, the first one's time over its own: the median of the rounds that fit into `seconds`."""
    for run in runs:
        run()
    return median_speedups(take_turns(runs, seconds))
