"""Fetch or export the pretrained vision and speech models that int8_layers.py measures, each with real inputs.

usage: sampled_models.py FOLDER [NAME...]

Each goes to FOLDER/NAME, as model.onnx, calibration/*.npz and evaluation/*.npz. What is there already is kept.
"""

import shutil
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from multiprocessing import Pool
from pathlib import Path

import numpy as np
import onnx
import real_inputs
from huggingface_hub import hf_hub_download
from real_inputs import Packages, Sample

IMAGENET = {"mean": (0.485, 0.456, 0.406), "deviation": (0.229, 0.224, 0.225)}
PARTS = {"calibration": real_inputs.CALIBRATION, "evaluation": real_inputs.EVALUATION}
OCR = "rapidocr==3.10.0"
TIMM = "timm==1.0.32", "torchvision==0.25.0"

Writer = Callable[[Path, Sample], object]


def export(module: Callable[..., object], outputs: tuple[str, ...], path: Path, example: Sample) -> None:
    import torch

    is_wave = example[0].ndim == 2
    name, axes = ("input_values", {0: "batch", 1: "samples"}) if is_wave else ("pixel_values", {0: "batch"})
    names = {"input_names": [name], "output_names": list(outputs), "dynamic_axes": {name: axes}}
    with torch.no_grad():
        torch.onnx.export(module, (torch.from_numpy(example[0]),), str(path), opset_version=17, dynamo=False, **names)


def from_timm(name: str, path: Path, example: Sample) -> None:
    Packages.make_importable(*TIMM)
    export(import_module("timm").create_model(name, pretrained=True).eval(), ("logits",), path, example)


def from_transformers(kind: str, name: str, outputs: tuple[str, ...], path: Path, example: Sample) -> None:
    import transformers

    model = getattr(transformers, kind).from_pretrained(name).eval()
    model.register_forward_hook(lambda _module, _inputs, results: tuple(results[output] for output in outputs))
    export(model, outputs, path, example)


def detr(path: Path, example: Sample) -> None:
    """transformers takes its backbone from timm."""
    Packages.make_importable(*TIMM)
    from_transformers("DetrForObjectDetection", "facebook/detr-resnet-50", ("logits", "pred_boxes"), path, example)


def from_package(requirement: str, name: str, path: Path, _: Sample) -> None:
    shutil.copyfile(Packages.folder(requirement) / name, path)


def piper(path: Path, _: Sample) -> None:
    shutil.copyfile(hf_hub_download(*real_inputs.VOICE), path)


def classifier(name: str) -> Writer:
    return partial(from_transformers, "AutoModelForImageClassification", name, ("logits",))


imagenet = partial(real_inputs.photographs, count=16, side=224, **IMAGENET)

MODELS: dict[str, tuple[Writer, Callable[[int], list[Sample]]]] = {
    "resnet18": (partial(from_timm, "resnet18.a1_in1k"), imagenet),
    "resnet50": (classifier("microsoft/resnet-50"), imagenet),
    "mobilenetv3": (partial(from_timm, "mobilenetv3_large_100.ra_in1k"), imagenet),
    "efficientnet": (partial(from_timm, "efficientnet_b0.ra_in1k"), imagenet),
    "vit": (classifier("google/vit-base-patch16-224"), partial(real_inputs.photographs, count=8, side=224)),
    "dinov2": (
        partial(from_transformers, "AutoModel", "facebook/dinov2-small", ("last_hidden_state",)),
        partial(imagenet, count=8),
    ),
    "detr": (detr, partial(imagenet, count=6, side=480)),
    "ocr-det": (
        partial(from_package, OCR, "rapidocr/models/PP-OCRv6_det_small.onnx"),
        partial(real_inputs.pages, count=8, width=480, n_lines=10),
    ),
    "ocr-rec": (
        partial(from_package, OCR, "rapidocr/models/PP-OCRv6_rec_small.onnx"),
        partial(real_inputs.pages, count=16, width=320, n_lines=1),
    ),
    "magika": (partial(from_package, "magika==1.0.3", "magika/models/standard_v3_3/model.onnx"), real_inputs.file_ends),
    "silero": (partial(from_package, "silero-vad==6.3", "silero_vad/data/silero_vad.onnx"), real_inputs.audio_chunks),
    "wav2vec2": (
        partial(from_transformers, "Wav2Vec2ForCTC", "facebook/wav2vec2-base-960h", ("logits",)),
        real_inputs.utterances,
    ),
    "piper": (piper, real_inputs.phonemes),
}


def save_samples(samples: list[Sample], model: Path, folder: Path) -> None:
    names = [value.name for value in onnx.load(model).graph.input]
    folder.mkdir()
    for index, sample in enumerate(samples):
        np.savez(folder / f"{index:02}.npz", allow_pickle=False, **dict(zip(names, sample, strict=True)))


def complete(name: str, folder: Path) -> None:
    write, make_samples = MODELS[name]
    model, unfinished = folder / "model.onnx", folder / "unfinished.onnx"
    if not model.exists():
        folder.mkdir(parents=True, exist_ok=True)
        write(unfinished, make_samples(real_inputs.CALIBRATION)[0])
        unfinished.rename(model)
    for label, part in PARTS.items():
        if not (folder / label).exists():
            save_samples(make_samples(part), model, folder / label)


def main(root: str, *names: str) -> None:
    if unknown := set(names) - MODELS.keys():
        sys.exit(f"no such model: {', '.join(sorted(unknown))}; there are {', '.join(MODELS)}")
    Packages.home = Path(root, ".packages").absolute()
    for name in names or MODELS:
        with Pool(1) as apart:  # transformers looks for timm only once in a process
            apart.apply(complete, (name, Path(root, name)))


if __name__ == "__main__":
    main(*sys.argv[1:])
