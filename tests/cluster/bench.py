"""Jobs a second on a tiny model, and the time of a large job, for one daemon and for replicas.

The clients, the daemons, PostgreSQL and MinIO all share this machine. Set-ups take turns, and each figure is the median
of the rounds.
"""

import argparse
import collections
import contextlib
import os
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness
import onnx
from backends import Space, backends
from harness import PLAIN, Daemon
from onnx import TensorProto, helper

CLIENTS, SECONDS = 16, 2
LAYERS, SIDE = 815, 500


def write_large_model(path):
    """The tiny model beside a chain of MatMuls, each with a megabyte of random weights."""
    model, weights = onnx.load(PLAIN), os.urandom(4 * SIDE**2 - 4)
    model.graph.input.append(helper.make_tensor_value_info("v0", TensorProto.FLOAT, [1, SIDE]))
    model.graph.output.append(helper.make_tensor_value_info(f"v{LAYERS}", TensorProto.FLOAT, [1, SIDE]))
    for i in range(LAYERS):
        content = i.to_bytes(4) + weights
        model.graph.initializer.append(helper.make_tensor(f"w{i}", TensorProto.FLOAT, [SIDE, SIDE], content, raw=True))
        model.graph.node.append(helper.make_node("MatMul", [f"v{i}", f"w{i}"], [f"v{i + 1}"]))
    onnx.save(model, path)
    return path


@contextlib.contextmanager
def started(program, count, settings):
    harness.PROGRAM = program
    with contextlib.ExitStack() as stack:
        daemons = []
        for _ in range(count):
            daemons.append(Daemon(Path(stack.enter_context(tempfile.TemporaryDirectory())), **settings).start())
            stack.callback(daemons[-1].stop)
        yield daemons


def processor_seconds(process):
    """With its children, such as PostgreSQL's sessions."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        children = Path(f"/proc/{process}/task/{process}/children").read_text().split()
        ticks = Path(f"/proc/{process}/stat").read_text().rsplit(")", 1)[1].split()[11:15]
        return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK") + sum(map(processor_seconds, children))
    return 0


def measure_small(daemons, servers):
    """Each client submits to one replica and waits at the next."""
    model, deadline = PLAIN.read_bytes(), time.monotonic() + SECONDS

    def client(number):
        done = 0
        while time.monotonic() < deadline:
            job = daemons[number % len(daemons)].submit(model)
            assert daemons[(number + 1) % len(daemons)].finish(job)["state"] == "succeeded"
            done += 1
        return done

    def spent():
        parts = {"daemons": daemons, "PostgreSQL": servers[:1], "MinIO": servers[1:]}
        return {
            name: sum(processor_seconds(part.process.pid) for part in group) for name, group in parts.items() if group
        }

    start, before = time.monotonic(), spent()
    with ThreadPoolExecutor(CLIENTS) as pool:
        done = sum(pool.map(client, range(CLIENTS)))
    costs = {f"ms of processor a job in {name}": 1000 * (now - before[name]) / done for name, now in spent().items()}
    return {"jobs a second": done / (time.monotonic() - start), **costs}


def measure_large(daemon, model):
    def curl(path, *flags):
        command = ["curl", "-sf", "--noproxy", "*", "-o", os.devnull, "-w", "%header{Onnxfuse-Job}", *flags]
        return subprocess.check_output([*command, daemon.url + path], text=True)

    times = [time.monotonic()]
    job = curl("/jobs", "-X", "POST", "-T", model)
    assert daemon.finish(job)["state"] == "succeeded"
    times.append(time.monotonic())
    time.sleep(0.5)  # while the upload is removed
    times.append(time.monotonic())
    curl(f"/jobs/{job}/model")
    times.append(time.monotonic())
    attached = curl("/optimize", "-X", "POST", "-T", model)
    times.append(time.monotonic())
    for done in job, attached:
        daemon.request("DELETE", f"/jobs/{done}")
    return {
        "s from POST /jobs to succeeded": times[1] - times[0],
        "s to download": times[3] - times[2],
        "s for POST /optimize": times[4] - times[3],
        "MB resident at the peak": daemon.status("VmHWM") * 1024 / 1e6,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", help="another release of onnxfuse, to run beside this one")
    parser.add_argument("--model", help="the large model; by default one of 815 MB is made")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--only", choices=["tiny", "large"])
    arguments = parser.parse_args()
    setups = {"baseline": (arguments.baseline, 0)} if arguments.baseline else {}
    setups |= {"one daemon": (harness.PROGRAM, 0), **{f"{n} replicas": (harness.PROGRAM, n) for n in (1, 2, 4)}}
    figures = collections.defaultdict(lambda: collections.defaultdict(list))

    with backends() as servers, tempfile.TemporaryDirectory() as folder:
        large = arguments.only != "tiny" and (arguments.model or write_large_model(Path(folder, "large.onnx")))
        for turn in range(arguments.rounds):
            # Back and forth, since a file system slows as files come and go.
            for name, (program, replicas) in list(setups.items())[:: -1 if turn % 2 else 1]:
                with started(program, replicas or 1, Space(*servers).settings if replicas else {}) as daemons:
                    found = measure_small(daemons, servers if replicas else ()) if arguments.only != "large" else {}
                    found |= measure_large(daemons[0], large) if large and replicas < 2 else {}
                for figure, value in found.items():
                    figures[figure][name].append(value)

    for figure, by_setup in figures.items():
        print(f"{figure}:", ", ".join(f"{name} {statistics.median(values):.2f}" for name, values in by_setup.items()))


if __name__ == "__main__":
    main()
