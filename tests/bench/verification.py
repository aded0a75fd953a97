"""How long verification takes on pretrained models, and that right results pass and wrong ones fail.

usage: verification.py PROGRAM LIBRARY FOLDER [CASE...]

Each model is exported to FOLDER, unless it is there already.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from pretrained import DECODER, export

EXPORTS = {
    "smol": (DECODER, "text-generation-with-past"),
    "pythia": ("EleutherAI/pythia-160m", "text-generation-with-past"),
    "distilgpt2": ("distilbert/distilgpt2", "text-generation-with-past"),
    "t5-small": ("google-t5/t5-small", "text2text-generation-with-past"),
    "whisper-tiny": ("openai/whisper-tiny", "automatic-speech-recognition-with-past"),
    "reranker": ("cross-encoder/ms-marco-MiniLM-L6-v2", "text-classification"),
    "embedder": ("sentence-transformers/all-MiniLM-L6-v2", "feature-extraction"),
}
DOWNLOADS = {
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    "quantized": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
}
INT8 = ("--precision", "int8")
TUNE = ("--tune", "on")


def shuffle_vocabulary(model: onnx.ModelProto) -> None:
    logits = model.graph.output[0]
    order = np.random.default_rng(0).permutation(logits.type.tensor_type.shape.dim[-1].dim_value)
    next(node for node in model.graph.node if logits.name in node.output).output[0] = "unshuffled"
    model.graph.initializer.append(numpy_helper.from_array(order, "order"))
    model.graph.node.append(onnx.helper.make_node("Gather", ["unshuffled", "order"], [logits.name], axis=-1))


def round_to_4_bits(model: onnx.ModelProto) -> None:
    matrices = {node.input[1] for node in model.graph.node if node.op_type == "MatMul"}
    for tensor in model.graph.initializer:
        if tensor.name in matrices:
            weights = numpy_helper.to_array(tensor)
            step = np.abs(weights).max(0) / 7
            tensor.raw_data = (np.round(weights / step) * step).tobytes()


# The model, the flags, and for a wrong result what makes it so.
CASES: dict[str, tuple[str, tuple[str, ...], Callable[[onnx.ModelProto], None] | None]] = {
    "smol": ("smol", (), None),
    "pythia": ("pythia", (), None),
    "kokoro": ("kokoro", (), None),
    "whisper": ("whisper-tiny", (), None),
    "shuffled": ("distilgpt2", INT8, shuffle_vocabulary),
    "4-bits": ("smol", INT8, round_to_4_bits),
    "smol-int8": ("smol", INT8, None),
    "smol-int4": ("smol", ("--precision", "int4"), None),
    "repair": ("t5-small", (*INT8, "--repair", "on"), None),
    **{f"tune-{name}": (name, TUNE, None) for name in ("embedder", "quantized", "reranker", "smol")},
}


def fetch(name: str, folder: Path) -> Path:
    """The model's file, or its folder where that has several."""
    if not folder.exists() and name in EXPORTS:
        export(*EXPORTS[name], folder)
    elif not folder.exists():
        from huggingface_hub import hf_hub_download

        folder.mkdir(parents=True)
        shutil.copyfile(hf_hub_download(*DOWNLOADS[name]), folder / "model.onnx")
    return folder / "model.onnx" if (folder / "model.onnx").exists() else folder


def tell(report: dict) -> None:
    verification = report.get("verification", report)
    print(f"  {report.get('path', '')} {verification['status']}: {verification['detail']}")
    for output in verification.get("outputs", [])[:1]:
        print("   ", {key: f"{value:.3g}" for key, value in output.items() if isinstance(value, float)})
    for timing in verification.get("latency", {}).get("sets", []):
        print("    {inputs}: speed-up {speedup:.2f} ({speedup_low:.2f} to {speedup_high:.2f})".format(**timing))
    if "after" in report:
        kept = len(report.get("repair", {}).get("kept", []))
        print(f"    {report['before']['bytes']} -> {report['after']['bytes']} bytes, {kept} kept by repair")
    if "tuning" in report:
        print("   ", {each["name"]: round(each["speedup"], 2) for each in report["tuning"]["candidates"]})
        print("    chosen:", report["tuning"]["options"])


def run(program: str, library: str, folder: Path, case: str, result: Path) -> None:
    name, flags, spoil = CASES[case]
    source = fetch(name, folder / name)
    if spoil:
        model = onnx.load(source)
        spoil(model)
        onnx.save(model, result)
    words = ["verify", source, result] if spoil else ["optimize", source, "-o", result, "--report", "-"]
    start = time.monotonic()
    done = subprocess.run([program, *words, *flags, "--ort-library", library], capture_output=True, text=True)
    print(f"{case}: {time.monotonic() - start:.0f} s", "" if done.stdout else done.stderr)
    report = json.loads(done.stdout or '{"models": []}')
    for each in report.get("models", [report]):
        tell(each)
    sys.stdout.flush()


def main(program: str, library: str, folder: str, *cases: str) -> None:
    for case in cases or CASES:
        with tempfile.TemporaryDirectory() as scratch:
            run(program, library, Path(folder), case, Path(scratch, "result"))


if __name__ == "__main__":
    main(*sys.argv[1:])
