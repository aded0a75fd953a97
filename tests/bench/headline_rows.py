"""The rows of the headline benchmark: a model, its workload, onnxfuse's options and the peers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import headline_inputs as inputs
import headline_tools as tools
from headline_tools import DYNAMIC, OPENVINO, STATIC, Tool
from timing import Feed


@dataclass(frozen=True)
class Measure:
    unit: str
    closeness: Callable[[inputs.Outputs, inputs.Outputs], float]
    exact_from: float
    needs_verify: bool = False  # it says too little, so `onnxfuse verify` checks the exact result too


VALUES = Measure("dB", inputs.decibels, 80)
LOGITS = Measure("dB", inputs.decibels_of_logits, 80)
SPEECH = Measure("% of duration", inputs.same_duration, 100, needs_verify=True)
TOKENS = Measure("%", inputs.same_tokens, 100)


@dataclass(frozen=True)
class Row:
    label: str
    workload: str
    family: str  # the benchmark whose folder has the model
    feeds: Callable[[Path], list[Feed]]
    measure: Measure
    peers: list[Tool]
    options: str = ""
    int8_options: str | None = ""  # further ones; None where int8 makes no sense
    original: Tool = tools.ORIGINAL


def encoder(label: str, workload: str, feeds: Callable[..., list[Feed]], options: str = "") -> Row:
    nncf = tools.with_nncf(partial(feeds, first=3 * inputs.FEEDS), is_transformer=True)
    peers = [*tools.optimizer("bert", 12, 384), OPENVINO, DYNAMIC, nncf]
    return Row(label, workload, "pretrained", feeds, VALUES, peers, options)


def generator(label: str, workload: str) -> Row:
    peers = [tools.ctranslate2_at("exact", "float32"), tools.ctranslate2_at("int8", "int8"), tools.DYNAMIC_IN_OPTIMUM]
    options, original = "search=on storage=shared", tools.ORIGINAL_IN_OPTIMUM
    return Row(label, workload, "seq2seq", lambda source: [{}], TOKENS, peers, options, original=original)


NNCF = tools.with_nncf(inputs.calibration_samples, is_transformer=False)
NNCF_FOR_TRANSFORMERS = tools.with_nncf(inputs.calibration_samples, is_transformer=True)

# By the name of the model's folder.
ROWS = {
    "reranker": encoder("MiniLM reranker", "batch 1 × 128 tokens", inputs.pairs),
    "embedder": encoder(
        "MiniLM embedder", "batch 8 × 16–128 tokens, padded", inputs.ragged_batch, "outputs=sentence_embedding"
    ),
    "smol": Row(
        "SmolLM2 chat",
        "decode, 512 cached tokens",
        "pretrained",
        inputs.decode_steps,
        LOGITS,
        [
            *tools.optimizer("gpt2", 9, 576),  # as Optimum tells it for a Llama
            tools.builder("exact", "fp32"),
            tools.builder("int8", "int8"),
            OPENVINO,
        ],
    ),
    "bart-large-cnn": generator("BART-large-CNN", "512 tokens to 48, 4 beams"),
    "whisper-tiny": generator("whisper-tiny", "30 s to 48 tokens, 4 beams"),
    "vae-decoder": Row(
        "Diffusion VAE",
        "decoding 256 × 256 pixels",
        "convolutional",
        inputs.stored_feed,
        VALUES,
        [OPENVINO, STATIC, NNCF],
    ),
    "sd15-unet": Row(
        "Diffusion UNet",
        "64 × 64 latent, random weights",
        "convolutional",
        inputs.stored_feed,
        VALUES,
        [OPENVINO],
        int8_options=None,
    ),
    "kokoro": Row(
        "Kokoro voice", "16 phonemes", "convolutional", inputs.stored_feed, SPEECH, [OPENVINO], int8_options=None
    ),
    "piper-high": Row(
        "Piper voice",
        "high quality, 31 phonemes",
        "convolutional",
        inputs.stored_feed,
        SPEECH,
        [OPENVINO, DYNAMIC, STATIC],
    ),
    "resnet50": Row(
        "ResNet-50",
        "one image",
        "zoo",
        inputs.photographs,
        LOGITS,
        [OPENVINO, STATIC, NNCF],
        int8_options="calibrate=on",
    ),
    "vit": Row(
        "ViT-base",
        "one image",
        "zoo",
        inputs.photographs,
        LOGITS,
        [*tools.optimizer("vit", 12, 768), OPENVINO, DYNAMIC, STATIC, NNCF_FOR_TRANSFORMERS],
    ),
}
