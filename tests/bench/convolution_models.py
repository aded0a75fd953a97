"""Fetch or export the models that convolutions.py and headline.py measure, each with one input.

usage: convolution_models.py FOLDER [NAME...]

Each goes to FOLDER/NAME/model.onnx and feed.npz, unless that is there already. The UNet, which has random weights and
takes 3.4 GB, is made only when it is named. The VAE decoder and Kokoro get other inputs too, as calibration/*.npz.
"""

import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import diffusers
import full_size
import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from sklearn.datasets import load_sample_images

Feed = dict[str, np.ndarray]

VOICES = "rhasspy/piper-voices"
RANDOM = np.random.default_rng(0)


def noise(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal(shape, np.float32)


def keep_for_calibration(feeds: list[Feed], folder: Path) -> None:
    (folder / "calibration").mkdir(exist_ok=True)
    for index, feed in enumerate(feeds):
        np.savez(folder / "calibration" / f"{index}.npz", allow_pickle=False, **feed)


def piper(voice: str, folder: Path) -> Feed:
    """Without noise, so that two runs give the same speech."""
    shutil.copyfile(hf_hub_download(VOICES, voice), folder / "model.onnx")
    ids = np.zeros((1, 61), np.int64)
    ids[:, ::2] = RANDOM.integers(14, 39, 31)
    return {"input": ids, "input_lengths": np.array([61]), "scales": np.array([0, 1, 0], np.float32)}


def phonemes() -> Feed:
    ids = np.array([[0, *RANDOM.integers(43, 69, 16), 0]])
    return {"input_ids": ids, "style": noise(1, 256) / 10, "speed": np.ones(1, np.float32)}


def kokoro(folder: Path) -> Feed:
    shutil.copyfile(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"), folder / "model.onnx")
    keep_for_calibration([phonemes() for _ in range(4)], folder)
    return phonemes()


def export(module: torch.nn.Module, x: np.ndarray, axes: dict[int, str], folder: Path) -> Feed:
    with torch.no_grad():
        path, example = str(folder / "model.onnx"), (torch.from_numpy(x),)
        torch.onnx.export(
            module.eval(), example, path, input_names=["x"], dynamic_axes={"x": axes}, opset_version=17, dynamo=False
        )
    return {"x": x}


def crops() -> list[np.ndarray]:
    """Five squares of 256 pixels from two photographs, in -1 to 1. The first overlaps no other."""
    pagoda, flower = (photo.transpose(2, 0, 1)[None] / np.float32(127.5) - 1 for photo in load_sample_images().images)
    corners = [(pagoda, 80, 60), (flower, 80, 190), (pagoda, 170, 380), (flower, 0, 0), (pagoda, 0, 330)]
    return [np.ascontiguousarray(photo[..., y : y + 256, x : x + 256]) for photo, y, x in corners]


@torch.no_grad()
def autoencoder(decodes: bool, folder: Path) -> Feed:
    vae, inputs = diffusers.AutoencoderKL.from_pretrained("stabilityai/sd-vae-ft-mse"), crops()
    if decodes:
        inputs = [vae.encode(torch.from_numpy(crop)).latent_dist.mean.numpy() for crop in inputs]
        # The middle of each: quantize_static holds every activation at once.
        keep_for_calibration([{"x": latent[..., 8:24, 8:24]} for latent in inputs[1:]], folder)
    parts = (vae.post_quant_conv, vae.decoder) if decodes else (vae.encoder, vae.quant_conv)
    return export(torch.nn.Sequential(*parts), inputs[0], {0: "batch", 2: "height", 3: "width"}, folder)


def resnet(folder: Path) -> Feed:
    model = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    return export(full_size.FirstOutput(model), noise(1, 3, 224, 224), {0: "batch"}, folder)


def unet(folder: Path) -> Feed:
    make, example = full_size.MODELS["sd15-unet"]
    full_size.export(make(), example, folder)
    step = np.array([500], np.float32)
    return {"sample": noise(1, 4, 64, 64), "timestep": step, "encoder_hidden_states": noise(1, 77, 768)}


MODELS: dict[str, Callable[[Path], Feed]] = {
    "vae-decoder": partial(autoencoder, True),
    "vae-encoder": partial(autoencoder, False),
    "piper": partial(piper, "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "piper-high": partial(piper, "en/en_GB/cori/high/en_GB-cori-high.onnx"),
    "kokoro": kokoro,
    "resnet50": resnet,
    "sd15-unet": unet,
}


def main(root: Path, names: list[str]) -> None:
    for name in names:
        if not (root / name / "feed.npz").exists():
            (root / name).mkdir(parents=True, exist_ok=True)
            np.savez(root / name / "feed.npz", allow_pickle=False, **MODELS[name](root / name))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or [name for name in MODELS if name != "sd15-unet"])
