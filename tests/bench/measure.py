"""Wall time and peak memory of a command."""

import os
import subprocess
import tempfile
import time
from dataclasses import dataclass


@dataclass
class Cost:
    seconds: float
    megabytes: float
    failure: str | None


def cost_of(*command):
    """Through GNU time, because a child of Python starts out with Python's own peak."""
    with tempfile.NamedTemporaryFile("r") as peak:
        words = ["time", "--quiet", "--format=%M", f"--output={peak.name}", *map(str, command)]
        start = time.perf_counter()
        done = subprocess.run(words, capture_output=True, text=True, check=False)
        seconds = time.perf_counter() - start
        failure = (done.stderr.strip().splitlines() or [f"exit {done.returncode}"])[-1] if done.returncode else None
        return Cost(seconds, int(peak.read()) / 1024, failure)


def settle():
    """So that one run does not pay for writing back the files of the last."""
    os.sync()
