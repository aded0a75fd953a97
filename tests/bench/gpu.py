"""Verify and time results on the GPU providers that are installed, by onnxfuse's own verification.

It downloads nothing. A speed-up is the float32 original's time over the result's, both on the GPU.
"""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import gpu_models
import onnx

PROVIDERS = {"cuda": "CUDAExecutionProvider", "webgpu": "WebGpuExecutionProvider"}
PRECISIONS = ("keep", "fp16")


def installed_library() -> Path | None:
    package = importlib.util.find_spec("onnxruntime")
    folders = package.submodule_search_locations if package else None
    return next(Path(folders[0]).glob("capi/libonnxruntime.so.*"), None) if folders else None


def environment_for(library: Path) -> dict[str, str]:
    """With NVIDIA's Python packages, where those lie beside the runtime's."""
    folders = [*map(str, library.parent.glob("../../nvidia/*/lib")), os.environ.get("LD_LIBRARY_PATH", "")]
    return {**os.environ, "LD_LIBRARY_PATH": ":".join(filter(None, folders))}


def verification_of(args: argparse.Namespace, model: Path, target: str, precision: str) -> dict:
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.json")
        files = [model, "-o", Path(scratch, "model.onnx"), "--report", report]
        options = [f"--target={target}", f"--precision={precision}", f"--ort-library={args.ort_library}"]
        limits = ["--max-verify-memory=48GiB", "--max-verify-time=30m"]
        words = [args.onnxfuse, "optimize", *files, *options, *limits]
        done = subprocess.run(words, capture_output=True, text=True, env=environment_for(args.ort_library))
        if not report.exists():
            sys.exit(done.stderr)
        return json.loads(report.read_text())["verification"]


def working_targets(args: argparse.Namespace, scratch: Path) -> list[str]:
    onnx.save(gpu_models.TINY_MODELS["encoder"](), model := scratch / "probe.onnx")
    return [t for t, name in PROVIDERS.items() if verification_of(args, model, t, "keep").get("provider") == name]


def models_of(args: argparse.Namespace, scratch: Path) -> Iterator[tuple[str, Path]]:
    yield from ((str(path), path) for path in args.models)
    for name, make in ({} if args.models else gpu_models.TINY_MODELS if args.tiny else gpu_models.MODELS).items():
        onnx.save(make(), model := scratch / "model.onnx")
        yield name, model


def describe_timing(timing: dict) -> str:
    return f"{timing['before_ms']:.2f} to {timing['after_ms']:.2f} ms, {timing['speedup']:.2f}x on {timing['inputs']}"


def print_row(name: str, precision: str, found: dict) -> None:
    where = ", ".join(found[key] for key in ("provider", "adapter") if key in found)
    timings = "; ".join(map(describe_timing, found.get("latency", {}).get("sets", [])))
    print(f"| {name} | {where} | {precision} | {found['status']}: {found['detail']} | {timings} |", flush=True)


def measure(args: argparse.Namespace, scratch: Path) -> bool:
    if not (targets := working_targets(args, scratch)):
        sys.exit(f"neither the CUDA nor the WebGPU provider runs with {args.ort_library}")
    all_passed = True
    print("| Model | Where | Precision | Verification | Latency |\n|---|---|---|---|---|")
    for name, model in models_of(args, scratch):
        for target in targets:
            for precision in PRECISIONS:
                print_row(name, precision, found := verification_of(args, model, target, precision))
                all_passed &= found["status"] == "passed"
    return all_passed


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="by default, four with random weights")
    parser.add_argument("--onnxfuse", default="onnxfuse", help="the program")
    parser.add_argument("--ort-library", type=Path, default=installed_library(), help="by default, this Python's")
    parser.add_argument("--tiny", action="store_true", help="make tiny models, to try the set-up")
    args = parser.parse_args()
    if not args.ort_library:
        parser.error("this Python has no onnxruntime; give --ort-library")
    with tempfile.TemporaryDirectory() as scratch:
        return measure(args, Path(scratch))


if __name__ == "__main__":
    sys.exit(not main())
