"""Measure each fused form of attention on the CPU provider: the source of the cpu target's table.

usage: attention_forms.py ONNXFUSE [FORM...]

Each model is one transformer layer as PyTorch exports it, at the widths of MiniLM and BART-base. The original and the
result both run under the runtime's default optimization, in alternation; a figure is the median of the paired ratios.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnx import numpy_helper

HEADS = 12
WIDTHS = (384, 768)
BATCHES = (1, 8)
LENGTHS = (16, 128, 512)
SECONDS_PER_POINT = 1.0
MIN_PAIRS = 7


@dataclass
class Form:
    op: str
    keys: str  # "self", "cross", "past" or "stored"
    masked: bool


FORMS = {
    "packed": Form("Attention", "self", False),
    "packed-masked": Form("Attention", "self", True),
    "plain": Form("MultiHeadAttention", "cross", False),
    "masked": Form("MultiHeadAttention", "cross", True),
    "cached": Form("MultiHeadAttention", "past", False),
    "cached-masked": Form("MultiHeadAttention", "past", True),
    "heads-first": Form("MultiHeadAttention", "stored", True),
}

PROJECTION = """
    {0}_product = MatMul({1}, w{0})  {0}_sum = Add(b{0}, {0}_product)  {0}_split = Reshape({0}_sum, split)
    {2} = Transpose<perm=[0,2,1,3]>({0}_split)"""
MASK = """
    mask4 = Unsqueeze(mask, axes)  ones = Cast<to=1>(mask4)  off = Sub(one, ones)  hidden = Cast<to=9>(off)
    bias = Where(hidden, lowest, off)  logits = Add(scores, bias)"""
TAIL = """
    p = Softmax<axis=-1>(logits)  context = MatMul(p, v)  swapped = Transpose<perm=[0,2,1,3]>(context)
    merged = Reshape(swapped, merge)  o = MatMul(merged, wo)  ob = Add(bo, o)  r = Add(x, ob)
    n = LayerNormalization(r, gamma, bo)  f = MatMul(n, w1)  fb = Add(b1, f)
    g1 = Div(fb, root2)  g2 = Erf(g1)  g3 = Add(g2, one)  g4 = Mul(fb, g3)  g = Mul(g4, half)
    h = MatMul(g, w2)  hb = Add(b2, h)  r2 = Add(n, hb)  y = LayerNormalization(r2, gamma, b2)"""


def layer(form, width):
    size = width // HEADS
    inputs, outputs = [f"float[B,S,{width}] x"], [f"float[B,S,{width}] y"]
    body = PROJECTION.format("q", "x", "q")
    for name in "kv":
        if form.keys == "stored":
            inputs.append(f"float[B,{HEADS},T,{size}] {name}")
        elif form.keys == "past":
            inputs.append(f"float[B,{HEADS},P,{size}] past_{name}")
            outputs.append(f"float[B,{HEADS},T,{size}] {name}")
            body += PROJECTION.format(name, "x", f"new_{name}") + f" {name} = Concat<axis=2>(past_{name}, new_{name})"
        else:
            body += PROJECTION.format(name, "x" if form.keys == "self" else "memory", name)
    inputs += [f"float[B,T,{width}] memory"] * (form.keys == "cross") + ["int64[B,T] mask"] * form.masked
    body += " kt = Transpose<perm=[0,1,3,2]>(k)  qs = Mul(q, scale)  ks = Mul(kt, scale)  scores = MatMul(qs, ks)"
    body += (MASK if form.masked else " logits = Identity(scores)") + TAIL
    header = '<ir_version: 8, opset_import: ["": 17]>'
    model = onnx.parser.parse_model(f"{header} g ({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {body} }}")
    used = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in weights(width).items() if k in used)
    return model


def weights(width):
    rng = np.random.default_rng(0)
    shapes = {f"w{n}": (width, width) for n in "qkvo"} | {f"b{n}": (width,) for n in "qkvo2"}
    shapes |= {"w1": (width, 4 * width), "b1": (4 * width,), "w2": (4 * width, width), "gamma": (width,)}
    floats = {"scale": (width // HEADS) ** -0.25, "one": 1, "half": 0.5, "root2": 2**0.5, "lowest": -3.4028234e38}
    ints = {"split": [0, 0, HEADS, -1], "merge": [0, 0, width], "axes": [1, 2]}
    return (
        {name: rng.normal(0, 0.03, shape).astype(np.float32) for name, shape in shapes.items()}
        | {name: np.array(value, np.float32) for name, value in floats.items()}
        | {name: np.array(value, np.int64) for name, value in ints.items()}
    )


def points(form):
    """Sizes for whole sequences, and for a decoding step where the form has one."""
    for batch in BATCHES:
        for length in LENGTHS:
            yield {"B": batch, "S": length, "T": length, "P": 0}
        if form.keys in ("past", "stored"):
            yield {"B": batch, "S": 1, "T": 129, "P": 128}


def feed_for(session, sizes):
    rng = np.random.default_rng(1)
    shapes = {i.name: [sizes.get(d, d) for d in i.shape] for i in session.get_inputs()}
    feed = {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    if "mask" in feed:
        feed["mask"] = np.ones(shapes["mask"], np.int64)
        feed["mask"][1:, sizes["T"] * 3 // 4 :] = 0
    return feed


def session_for(path):
    options = ort.SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it would slow the other session down
    return ort.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def seconds(session, feed):
    start = time.perf_counter()
    session.run(None, feed)
    return time.perf_counter() - start


def speedup(original, fused, feed):
    for session in (original, fused):
        seconds(session, feed)
    ratios, end = [], time.monotonic() + SECONDS_PER_POINT
    while len(ratios) < MIN_PAIRS or time.monotonic() < end:
        ratios.append(seconds(original, feed) / seconds(fused, feed))
    return statistics.median(ratios)


def measure(binary, form, width, folder):
    source, result, report = folder / "in.onnx", folder / "out.onnx", folder / "report.json"
    onnx.save(layer(form, width), source)
    command = [binary, "optimize", source, "-o", result, "--report", report, "--force", "attention", "--verify", "off"]
    subprocess.run(command, check=True, capture_output=True)
    assert json.loads(report.read_text())["after"]["ops"].get(f"com.microsoft.{form.op}") == 1
    original, fused = session_for(source), session_for(result)
    return [speedup(original, fused, feed_for(original, sizes)) for sizes in points(form)]


def main(binary, *names):
    print(f"ONNX Runtime {ort.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        for name in names or FORMS:
            ratios = [r for width in WIDTHS for r in measure(binary, FORMS[name], width, Path(folder))]
            each = " ".join(f"{ratio:.2f}" for ratio in ratios)
            print(f"{name:14} {statistics.geometric_mean(ratios):.3f}   ({each})", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
