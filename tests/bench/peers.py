"""onnxfuse beside cp and the other optimizers: wall time, peak memory, attention sites fused, and latency.

usage: peers.py ONNXFUSE FOLDER [--models NAME...] [--peers NAME...]

FOLDER holds the exports of full_size.py. onnxfuse and cp alternate and give medians; each peer runs once.
"""

import argparse
import importlib.metadata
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
from measure import Cost, cost_of, settle

REPEATS = 7
TOKENS = 128
# name: (onnxfuse's target, and what ONNX Runtime's optimizer must be told)
MODELS = {
    "minilm-l6": ("cpu", "'bert', 12, 384"),
    "bart-large-encoder": ("cpu", "'bart', 16, 1024"),
    "sd15-unet": ("cuda", "'unet', 0, 0"),
}
SAVE = "onnx.save(model, result, save_as_external_data=external)"
PEERS = {
    "onnxruntime": "from onnxruntime.transformers.optimizer import optimize_model\n"
    "optimize_model(source, {told}, opt_level=0, use_gpu=external).save_model_to_file(result, external)",
    "onnxscript": "import onnx_ir\nfrom onnxscript.rewriter.ort_fusions import optimize_for_ort\n"
    "model = optimize_for_ort(onnx_ir.load(source))[0]\n"
    "onnx_ir.save(model, result, external_data='model.data' if external else None)",
    "onnxsim": f"import onnx, onnxsim\nmodel = onnxsim.simplify(source)[0]\n{SAVE}",
    "onnxslim": "import onnxslim\nonnxslim.slim(source, result, save_as_external_data=external)",
}


def fresh(folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    settle()
    return folder


@contextmanager
def daemon(binary, folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    process = subprocess.Popen([binary, "serve", "--listen", address, "--data-dir", folder], stderr=subprocess.DEVNULL)
    try:
        wait = ["curl", "-sf", "--retry", "20", "--retry-all-errors", "--retry-delay", "1", f"{address}/healthz"]
        subprocess.run(wait, check=True, capture_output=True)
        yield address
    finally:
        process.terminate()
        process.wait()


def median_cost(costs):
    failure = next((cost.failure for cost in costs if cost.failure), None)
    return Cost(statistics.median(c.seconds for c in costs), max(c.megabytes for c in costs), failure)


def own_costs(binary, source, target, scratch):
    """cp, the command line and HTTP, in turn. The command line's result stays in scratch/cli."""
    files = sorted(source.parent.iterdir())
    parts = [word for file in files for word in ("-F", f"file=@{file}")]
    upload = parts if len(files) > 1 else ["-X", "POST", "-T", source]
    costs = {"cp": [], "onnxfuse": [], "onnxfuse over HTTP": []}
    with daemon(binary, fresh(scratch / "data")) as address:
        url = f"{address}/optimize?target={target}&verify=off"
        for _ in range(REPEATS):
            costs["cp"].append(cost_of("cp", *files, fresh(scratch / "copy")))
            result = fresh(scratch / "cli") / "model.onnx"
            costs["onnxfuse"].append(
                cost_of(binary, "optimize", source, "-o", result, "--target", target, "--verify", "off")
            )
            reply = fresh(scratch / "copy") / "reply"
            costs["onnxfuse over HTTP"].append(cost_of("curl", "-sS", "--fail", *upload, url, "-o", reply))
    return {name: median_cost(runs) for name, runs in costs.items()}


def softmax_count(path):
    return sum(node.op_type == "Softmax" for node in onnx.load(path, load_external_data=False).graph.node)


def speedup(original, result):
    feed = {"input_ids": np.full((1, TOKENS), 5), "attention_mask": np.ones((1, TOKENS), np.int64)}
    options = ort.SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    sessions = [ort.InferenceSession(path, options) for path in (original, result)]

    def seconds(session):
        narrow = {i.name for i in session.get_inputs() if i.type == "tensor(int32)"}
        inputs = {name: value.astype(np.int32) if name in narrow else value for name, value in feed.items()}
        start = time.perf_counter()
        session.run(None, inputs)
        return time.perf_counter() - start

    return statistics.median([seconds(sessions[0]) / seconds(sessions[1]) for _ in range(16)][1:])


def show(name, cost, copy, source=None, result=None, runnable=False):
    line = f"  {name:24} {cost.seconds:8.2f} s {cost.seconds / copy.seconds:7.2f} x cp"
    if cost.failure:
        line += f"  failed: {cost.failure[:100]}"
    elif result:
        sites = softmax_count(source)
        line += f" {cost.megabytes:7.0f} MB  attention {sites - softmax_count(result)}/{sites}"
        line += f"  result runs {speedup(source, result):.2f} x" if runnable else ""
    print(line, flush=True)


def compare(binary, source, peers, scratch):
    target, told = MODELS[source.parent.name]
    costs = own_costs(binary, source, target, scratch)
    for name, cost in costs.items():
        show(
            name, cost, costs["cp"], source, scratch / "cli/model.onnx" if name == "onnxfuse" else None, target == "cpu"
        )
    for peer in peers:
        result = fresh(scratch / "peer") / "model.onnx"
        start = f"source, result, external = {str(source)!r}, {str(result)!r}, {target == 'cuda'}\n"
        cost = cost_of(sys.executable, "-c", start + PEERS[peer].replace("{told}", told))
        show(f"{peer} {importlib.metadata.version(peer)}", cost, costs["cp"], source, result, target == "cpu")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    arguments = parser.parse_args()
    for name in arguments.models:
        print(name)
        with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
            compare(arguments.binary, arguments.folder / name / "model.onnx", arguments.peers, Path(scratch))


if __name__ == "__main__":
    main()
