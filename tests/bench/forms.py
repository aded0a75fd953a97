"""Measure the CPU provider's plain kernels and fused forms, and write the figures into core/target/costs.def.

usage: forms.py ONNXFUSE [FORM...]

Each model is one site as PyTorch exports it, with the products before it, at two widths. It is optimized twice: into
the form, and into the best other way to run the site. Both run under the runtime's default optimization. A form's
figure is its lowest speed-up over that other way, among the widths and the batches. That of idle-mask is
its mean, since the cost model counts the If apart.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import sites
from cost_table import write_costs
from rates import measure_rates
from timing import Feed, load, processor, speedups

WIDTHS = (384, 768)
SECONDS_PER_POINT = 0.4
TEXTS = ((1, 16), (8, 16), (1, 128), (8, 128), (1, 512))  # batch, length
STEPS = ((1, 16), (1, 512), (1, 2048), (8, 512))  # batch, earlier keys


@dataclass
class Form:
    site: Callable[[int], onnx.ModelProto]
    op: str
    flags: str = ""
    other_flags: str = ""
    has_steps: bool = False


def fused_attention(keys: str, masked: bool = True, key_heads: int = sites.HEADS) -> Form:
    site = partial(sites.attention, keys=keys, masked=masked, key_heads=key_heads)
    return Form(site, "MultiHeadAttention", "--disable idle-mask", "--disable attention", keys in ("past", "stored"))


FORMS = {
    "multi-head": fused_attention("self", masked=False),
    "multi-head-masked": fused_attention("self"),
    "multi-head-past": fused_attention("past"),
    "multi-head-stored": fused_attention("stored"),
    "folded": fused_attention("self", key_heads=4),
    "folded-past": fused_attention("past", key_heads=4),
    "idle-mask": Form(sites.attention, "If", "--force idle-mask", other_flags="--disable idle-mask"),
    "packed": Form(sites.attention, "Attention", "--force attention", "--disable idle-mask"),
    "grouped-query": Form(
        partial(sites.attention, keys="past", key_heads=4), "GroupQueryAttention", "--force attention", has_steps=True
    ),
    "skip-layer-norm": Form(sites.residual, "SkipLayerNormalization", "--force skip-layer-norm"),
    "skip-rms-norm": Form(sites.rms_residual, "SkipSimplifiedLayerNormalization", "--force skip-layer-norm"),
    "bias-gelu": Form(sites.quantized_gelu, "BiasGelu", "--force bias-gelu"),
    "embed-layer-norm": Form(sites.embedding, "EmbedLayerNormalization", "--force embed-layer-norm"),
}
KERNELS = {  # the rows of costs.def
    "idle-mask": "UNMASKED_ATTENTION",
    "packed": "PACKED_ATTENTION",
    "grouped-query": "GROUPED_QUERY",
    "skip-layer-norm": "SKIP_LAYER_NORM",
    "skip-rms-norm": "SKIP_RMS_NORM",
    "bias-gelu": "LATE_BIAS",
    "embed-layer-norm": "EMBED_LAYER_NORM",
}


def points(form: Form) -> Iterator[tuple[str, dict[str, int]]]:
    for batch, length in TEXTS:
        yield f"{batch}x{length}", {"B": batch, "S": length, "T": length, "P": 0}
    for batch, past in STEPS * form.has_steps:
        yield f"{batch}x1+{past}", {"B": batch, "S": 1, "T": past + 1, "P": past}


def feed_for(session: ort.InferenceSession, sizes: dict[str, int]) -> Feed:
    rng, feed = np.random.default_rng(1), {}
    for given in session.get_inputs():
        shape = [sizes.get(size, size) for size in given.shape]
        is_float = given.type == "tensor(float)"
        feed[given.name] = rng.standard_normal(shape, np.float32) if is_float else np.ones(shape, np.int64)
    return feed


def optimized(binary: str, source: Path, flags: str) -> tuple[ort.InferenceSession, set[str]]:
    result, report = source.with_name("out.onnx"), source.with_name("report.json")
    command = [binary, "optimize", source, "-o", result, "--report", report, "--verify", "off", *flags.split()]
    subprocess.run(command, check=True, capture_output=True)
    return load(result), {op.removeprefix("com.microsoft.") for op in json.loads(report.read_text())["after"]["ops"]}


def measure(binary: str, form: Form, width: int, folder: Path) -> dict[str, float]:
    source = folder / "in.onnx"
    onnx.save(form.site(width), source)
    (fused, ops), (other, other_ops) = (optimized(binary, source, flags) for flags in (form.flags, form.other_flags))
    assert form.op in ops and ops != other_ops, f"the form has {ops}, and the other way {other_ops}"
    gains = {}
    for label, sizes in points(form):
        feed = feed_for(other, sizes)
        runs = [partial(session.run, None, feed) for session in (other, fused)]
        gains[f"{label} at {width}"] = speedups(runs, SECONDS_PER_POINT)[1]
    return gains


def main(binary: str, *names: str) -> None:
    print(f"ONNX Runtime {ort.__version__}, one thread of {processor()}")
    rates, speeds = measure_rates(), {}
    print(", ".join(f"{name.lower()} {rate:.3g} ns" for name, rate in rates.items()), flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for name in names or FORMS:
            gains = {}
            for width in WIDTHS:
                gains |= measure(binary, FORMS[name], width, Path(folder))
            worst, each = min(gains, key=gains.get), " ".join(f"{gain:.2f}" for gain in gains.values())
            mean = statistics.geometric_mean(gains.values())
            print(f"{name:20} lowest {gains[worst]:.2f} ({worst}), mean {mean:.2f}: {each}", flush=True)
            if name in KERNELS:
                speeds[KERNELS[name]] = round(mean if name == "idle-mask" else gains[worst], 2)
    write_costs(rates, speeds)


if __name__ == "__main__":
    main(*sys.argv[1:])
