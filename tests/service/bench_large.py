"""usage: bench_large.py FOLDER

Sends a large export through POST /optimize as a tar, while every worker has another job and /healthz is probed.
Prints the daemon's peak memory and the probe's latency. Needs three times the export's size under $TMPDIR.
"""

import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from harness import Daemon, slow_archive, wait_for

WORKERS = 2


def probe(daemon, latencies, stopping):
    while not stopping.wait(0.02):
        start = time.perf_counter()
        assert daemon.get("/healthz").status == 200
        latencies.append(1000 * (time.perf_counter() - start))


def round_trip(daemon, source, busy_jobs):
    """The busy jobs are deleted once the upload is in, so that it gets a worker."""
    curl = f"curl -sS --fail-with-body -X POST -T - {daemon.url}/optimize"
    pipe = subprocess.Popen(["bash", "-o", "pipefail", "-c", f'tar -C "$0" -ch . | {curl} | tar -tv', source])
    wait_for(lambda: len(daemon.jobs()) > len(busy_jobs) or pipe.poll() is not None, 3600)
    for job in busy_jobs:
        daemon.request("DELETE", f"/jobs/{job}")
    assert pipe.wait() == 0


def main(source):
    with tempfile.TemporaryDirectory() as folder:
        daemon = Daemon(Path(folder), workers=WORKERS).start()
        latencies, stopping = [], threading.Event()
        try:
            busy_jobs = [daemon.submit(slow_archive(120_000)) for _ in range(WORKERS)]
            threading.Thread(target=probe, args=(daemon, latencies, stopping)).start()
            round_trip(daemon, source, busy_jobs)
            print(daemon.jobs()[0]["summary"])
            print(f"peak resident: {daemon.status('VmHWM') * 1024 / 1e6:.0f} MB")
        finally:
            stopping.set()
            time.sleep(0.1)
            daemon.stop()
    median, p99 = statistics.median(latencies), statistics.quantiles(latencies, n=100)[-1]
    print(f"/healthz, {len(latencies)} probes: median {median:.1f} ms, p99 {p99:.1f} ms, max {max(latencies):.1f} ms")


if __name__ == "__main__":
    main(sys.argv[1])
