"""Wall time and peak memory of a command."""

import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass

TIMEOUT_SECONDS = 300


@dataclass
class Cost:
    seconds: float
    megabytes: float
    failure: str | None = None
    output: str = ""


def cost_of(*command):
    """Through GNU time, because a child of Python starts out with Python's own peak."""
    with tempfile.NamedTemporaryFile("r") as peak:
        guards = ["timeout", "--verbose", TIMEOUT_SECONDS, "choom", "-n", 1000, "--"]  # out of memory, it dies first
        words = map(str, ["time", "--quiet", "--format=%M", f"--output={peak.name}", *guards, *command])
        start = time.perf_counter()
        done = subprocess.run(list(words), capture_output=True, text=True, check=False)
        seconds = time.perf_counter() - start
        failure = (done.stderr.strip().splitlines() or [f"exit {done.returncode}"])[-1] if done.returncode else None
        return Cost(seconds, int(peak.read()) / 1024, failure, done.stdout)


def median_cost(costs):
    """The median time, the highest peak and the first failure."""
    failure = next((cost.failure for cost in costs if cost.failure), None)
    return Cost(statistics.median(c.seconds for c in costs), max(c.megabytes for c in costs), failure)
