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


def load(model: Path | bytes) -> ort.InferenceSession:
    """Under the runtime's default optimization, as users load it."""
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def cpu_seconds(run: Callable[[], object]) -> float:
    start = time.thread_time()
    run()
    return time.thread_time() - start


def speedups(runs: Sequence[Callable[[], object]], seconds: float) -> list[float]:
    """For each run, the first one's time over its own: the median of the rounds that fit into `seconds`."""
    for run in runs:
        run()
    rounds, end = [], time.thread_time() + seconds
    while len(rounds) < MIN_ROUNDS or time.thread_time() < end:
        rounds.append([cpu_seconds(run) for run in runs])
    return [statistics.median(times[0] / times[i] for times in rounds) for i in range(len(runs))]
