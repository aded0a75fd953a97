"""Speed and accuracy of precision=int8 against quantize_dynamic, and size and accuracy of precision=fp16.

usage: precision.py ONNXFUSE FOLDER [THREADS]

FOLDER is what precision_models.py made. All sessions run under the runtime's default optimization, in rotation; a
speed is the median of the paired ratios. THREADS defaults to the runtime's own choice, one for each core.
"""

import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime as ort
from onnxruntime.quantization import quantize_dynamic

SECONDS, MIN_ROUNDS = 30, 30
PEERS = {"quantize_dynamic": {}, "  per_channel, reduce_range": {"per_channel": True, "reduce_range": True}}


class Model:
    def __init__(self, path, threads):
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        options.add_session_config_entry("session.force_spinning_stop", "1")  # or it would slow the next one down
        self.session = ort.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        self.size = path.stat().st_size

    def run(self, ids):
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return self.session.run(None, {given.name: feed[given.name] for given in self.session.get_inputs()})[0]

    def seconds(self, ids):
        start = time.perf_counter()
        self.run(ids)
        return time.perf_counter() - start


def cosine(a, b):
    a, b = a.astype(np.float64).ravel(), b.astype(np.float64).ravel()
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def accuracy(model, texts, expected):
    """The last text is the passage."""
    *each, passage = (cosine(model.run(ids), wanted) for ids, wanted in zip(texts, expected, strict=True))
    return f"cosine: passage {passage:.6f}, sentences mean {statistics.mean(each):.6f} lowest {min(each):.6f}"


def race(models, ids):
    names, times, end = list(models), {name: [] for name in models}, time.monotonic() + SECONDS
    while len(times[names[0]]) < MIN_ROUNDS or time.monotonic() < end:
        names.append(names.pop(0))
        for name in names:
            times[name].append(models[name].seconds(ids))
    return {name: np.array(taken) for name, taken in times.items()}


def optimize(binary, source, path, *flags):
    subprocess.run([binary, "optimize", source, "-o", path, "--verify", "off", *flags], check=True, capture_output=True)
    return path


def measure(binary, folder, threads, scratch):
    source, tokens = folder / "model.onnx", np.load(folder / "tokens.npz")
    texts = [ids[None, mask == 1] for ids, mask in zip(tokens["sentences"], tokens["mask"], strict=True)]
    texts.append(tokens["passage"])
    original = Model(source, threads)
    expected = [original.run(ids) for ids in texts]

    models = {"int8": Model(optimize(binary, source, scratch / "int8.onnx", "--precision", "int8"), threads)}
    for name, settings in PEERS.items():
        quantize_dynamic(source, scratch / "peer.onnx", **settings)
        models[name] = Model(scratch / "peer.onnx", threads)
    scores = {name: accuracy(model, texts, expected) for name, model in models.items()}
    os.sync()  # or writing back the models would take a core from the race
    times = race(models | {"original": original}, texts[-1])
    print(f"{folder.name}: {texts[-1].size} tokens, {len(times['int8'])} rounds")
    for name, model in models.items():
        speed, lead = np.median(times["original"] / times[name]), np.median(times[name] / times["int8"])
        print(f"  {name:28} size {model.size / original.size:.3f}  {scores[name]}", end="")
        print(f"  speed {speed:.2f}, time over int8's {lead:.3f}")

    half = Model(optimize(binary, source, scratch / "fp16.onnx", "--target", "cuda", "--precision", "fp16"), threads)
    print(f"  {'fp16, run on the CPU':28} size {half.size / original.size:.3f}  {accuracy(half, texts, expected)}")


def main(binary, root, threads="0"):
    logging.disable(logging.WARNING)
    print(f"ONNX Runtime {ort.__version__}, {int(threads) or os.cpu_count()} thread(s)")
    for folder in sorted(Path(root).iterdir()):
        with tempfile.TemporaryDirectory() as scratch:
            measure(binary, folder, int(threads), Path(scratch))


if __name__ == "__main__":
    main(*sys.argv[1:])
