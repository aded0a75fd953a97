"""Export the pretrained models that results.py or precision.py measures, and the peers' results for the latter.

usage: pretrained.py FOLDER [precision | NAME...]

Each goes to FOLDER/NAME/model.onnx, unless that is there already.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"
BUILDER_VERSION = "0.18.0"
BUILDER_PACKAGES = (f"onnxruntime-genai=={BUILDER_VERSION}", "onnx-ir", "transformers>=5")


def python(*arguments: object, **environment: str) -> None:
    subprocess.run([sys.executable, *map(str, arguments)], check=True, env=os.environ | environment)


def export(repository: str, task: str, folder: Path) -> None:
    python("-m", "optimum.commands.optimum_cli", "export", "onnx", "-m", repository, "--task", task, folder)


def download_quantized(folder: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"), folder / "model.onnx")


def build_with_genai(folder: Path, precision: str = "fp32", *options: str, home: Path | None = None) -> None:
    """The builder needs transformers 5, which Optimum refuses, so its packages lie apart: in `home`, or beside."""
    home = home or folder.parent
    packages = home / "genai"
    if not packages.exists():
        python("-m", "pip", "install", "--quiet", "--target", packages, *BUILDER_PACKAGES)
    flags = ["-m", DECODER, "-e", "cpu", "-p", precision, "-o", folder, "-c", home / "cache"]
    extras = ["--extra_options", "hf_token=false", *options]
    python("-m", "onnxruntime_genai.models.builder", *flags, *extras, PYTHONPATH=str(packages))


MODELS: dict[str, Callable[[Path], None]] = {
    "reranker": partial(export, "cross-encoder/ms-marco-MiniLM-L6-v2", "text-classification"),
    "embedder": partial(export, "sentence-transformers/all-MiniLM-L6-v2", "feature-extraction"),
    "quantized": download_quantized,
    "smol": partial(export, DECODER, "text-generation-with-past"),
}

FOR_PRECISION: dict[str, Callable[[Path], None]] = {
    "embedder": MODELS["embedder"],
    "smol": MODELS["smol"],
    "gpt2": partial(export, "openai-community/gpt2", "text-generation-with-past"),
    "pythia": partial(export, "EleutherAI/pythia-160m", "text-generation-with-past"),
    "smol-genai-int8": lambda folder: build_with_genai(folder, "int8"),
    "smol-genai-int4-mixed": lambda folder: build_with_genai(folder, "int4", "algo_config=k_quant_mixed"),
}


def main(root: Path, models: dict[str, Callable[[Path], None]]) -> None:
    for name, make in models.items():
        if not (root / name / "model.onnx").exists():
            (root / name).mkdir(parents=True, exist_ok=True)
            make(root / name)


if __name__ == "__main__":
    names = sys.argv[2:] or list(MODELS)
    main(Path(sys.argv[1]), FOR_PRECISION if names == ["precision"] else {name: MODELS[name] for name in names})
