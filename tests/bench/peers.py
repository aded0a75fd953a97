"""onnxfuse beside cp and the other optimizers: wall time, peak memory, attention sites fused, and latency.

usage: peers.py ONNXFUSE FOLDER [--models NAME...] [--peers NAME...]

FOLDER holds the exports of full_size.py. Every run reads from the page cache, and its files are deleted before the next
one, so that none pays for writing back another's.
"""

import argparse
import importlib.metadata
import re
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from measure import cost_of, median_cost

ROUNDS = 9
PEER_RUNS, PEER_SECONDS = 3, 60  # a peer is not run again once it has had this long
TOKENS, LATENCY_PAIRS = 128, 15
# name: (onnxfuse's target, and what ONNX Runtime's optimizer must be told)
MODELS = {
    "minilm-l6": ("cpu", ("bert", 12, 384)),
    "bart-large-encoder": ("cpu", ("bart", 16, 1024)),
    "sd15-unet": ("cuda", ("unet", 0, 0)),
}
# name: (its imports, and its work)
PEERS = {
    "onnxruntime": (
        "from onnxruntime.transformers.optimizer import optimize_model",
        "optimize_model(source, *told, opt_level=0, use_gpu=large).save_model_to_file(result, large)",
    ),
    "onnxscript": (
        "import onnx_ir; from onnxscript.rewriter.ort_fusions import optimize_for_ort",
        "onnx_ir.save(optimize_for_ort(onnx_ir.load(source))[0], result, external_data='data' if large else None)",
    ),
    "onnxsim": ("import onnx, onnxsim", "onnx.save(onnxsim.simplify(source)[0], result, save_as_external_data=large)"),
    "onnxslim": ("import onnxslim", "onnxslim.slim(source, result, save_as_external_data=large)"),
}


@contextmanager
def empty_folder(scratch):
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        yield Path(folder)


class Daemon:
    def __init__(self, binary, folder):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.address = f"127.0.0.1:{probe.getsockname()[1]}"
        command = [binary, "serve", "--listen", self.address, "--data-dir", folder]
        self.process, self.jobs = subprocess.Popen(command, stderr=subprocess.DEVNULL), folder / "jobs"

    def __enter__(self):
        self.curl("/healthz", "--retry", "20", "--retry-all-errors", "--retry-delay", "1")
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()

    def curl(self, path, *flags):
        return cost_of("curl", "--silent", "--show-error", "--fail", *flags, self.address + path)

    def optimize(self, files, target, reply):
        """The time is curl's, from the first byte up to the last one saved, and the memory is the daemon's."""
        parts = [word for file in files for word in ("-F", f"file=@{file}")]
        upload = parts if len(files) > 1 else ["-X", "POST", "-T", *files]
        flags = [*upload, "-o", reply, "--write-out", "%header{onnxfuse-job}"]
        cost = self.curl(f"/optimize?target={target}&verify=off", *flags)
        cost.megabytes = (
            int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) / 1024
        )
        self.curl(f"/jobs/{cost.output}", "-X", "DELETE")
        while not cost.failure and any(self.jobs.iterdir()):
            time.sleep(0.01)
        return cost


def softmax_count(path):
    model = onnx.load(path, load_external_data=False)
    return sum(node.op_type == "Softmax" for graph in (model.graph, *model.functions) for node in graph.node)


def speedup(original, result):
    feed = {"input_ids": np.full((1, TOKENS), 5), "attention_mask": np.ones((1, TOKENS), np.int64)}
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it would slow the other one down
    sessions = [ort.InferenceSession(path, options) for path in (original, result)]

    def seconds(session):
        narrow = {given.name for given in session.get_inputs() if given.type == "tensor(int32)"}
        inputs = {name: value.astype(np.int32) if name in narrow else value for name, value in feed.items()}
        start = time.perf_counter()
        session.run(None, inputs)
        return time.perf_counter() - start

    return statistics.median([seconds(sessions[0]) / seconds(sessions[1]) for _ in range(LATENCY_PAIRS + 1)][1:])


class Race:
    def __init__(self, binary, source, scratch):
        self.binary, self.source, self.scratch = binary, source, scratch
        self.target, self.told = MODELS[source.parent.name]
        self.files, self.sites = sorted(source.parent.iterdir()), softmax_count(source)
        self.http_seconds = None

    def describe(self, result):
        text = f"attention {self.sites - softmax_count(result)}/{self.sites}"
        try:
            return text + (f", runs {speedup(self.source, result):.2f} x" if self.target == "cpu" else "")
        except Exception as error:
            return f"{text}, does not run: {error}"[:200]

    def optimize(self, folder):
        flags = ["--target", self.target, "--verify", "off"]
        return cost_of(self.binary, "optimize", self.source, "-o", folder / "model.onnx", *flags)

    def run_own(self):
        """In rotation. The first round only fills the page cache."""
        with empty_folder(self.scratch) as data, Daemon(self.binary, data) as daemon:
            ways = {
                "cp": lambda folder: cost_of("cp", *self.files, folder),
                "onnxfuse": self.optimize,
                "onnxfuse over HTTP": lambda folder: daemon.optimize(self.files, self.target, folder / "reply"),
            }
            names, costs = list(ways), {name: [] for name in ways}
            for _ in range(ROUNDS + 1):
                names.append(names.pop(0))
                for name in names:
                    with empty_folder(self.scratch) as folder:
                        costs[name].append(ways[name](folder))
        for name, runs in costs.items():
            ratios = [own.seconds / copy.seconds for own, copy in zip(runs[1:], costs["cp"][1:], strict=True)]
            show(
                name,
                median_cost(runs[1:]),
                f"{statistics.median(ratios):.2f} x cp ({min(ratios):.2f} to {max(ratios):.2f})",
            )
        self.http_seconds = median_cost(costs["onnxfuse over HTTP"][1:]).seconds
        with empty_folder(self.scratch) as folder:
            self.optimize(folder)
            print(f"  onnxfuse's result: {self.describe(folder / 'model.onnx')}", flush=True)

    def run_peer(self, peer):
        imports, work = PEERS[peer]
        cost_of(sys.executable, "-c", imports)
        with empty_folder(self.scratch) as folder:
            result, runs = folder / "out/model.onnx", []
            given = str(self.source), str(result), self.told, len(self.files) > 1
            script = f"""import time; {imports}; source, result, told, large = {given!r}
start = time.perf_counter(); {work}; print(time.perf_counter() - start)"""
            while len(runs) < PEER_RUNS and sum(run.seconds for run in runs) < PEER_SECONDS:
                shutil.rmtree(result.parent, ignore_errors=True)
                result.parent.mkdir()
                runs.append(cost_of(sys.executable, "-c", script))
            cost, remark = median_cost(runs), ""
            if not cost.failure:
                inner = statistics.median(float(run.output.split()[-1]) for run in runs)
                remark = f"{cost.seconds / self.http_seconds:.1f} x HTTP; {inner:.2f} s after its imports; "
                remark += self.describe(result)
        show(f"{peer} {importlib.metadata.version(peer)}", cost, remark)


def show(name, cost, remark):
    remark = f"failed: {cost.failure[:150]}" if cost.failure else remark
    print(f"  {name:22} {cost.seconds:8.3f} s {cost.megabytes:7.0f} MB  {remark}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    arguments = parser.parse_args()
    for name in arguments.models:
        print(name, flush=True)
        race = Race(arguments.binary, arguments.folder / name / "model.onnx", arguments.folder)
        race.run_own()
        for peer in arguments.peers:
            race.run_peer(peer)


if __name__ == "__main__":
    main()
