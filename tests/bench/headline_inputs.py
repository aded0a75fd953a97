"""The inputs of the headline benchmark, and how close the outputs for them are. The first input is the timed one."""

from difflib import SequenceMatcher
from pathlib import Path

import numpy as np
from int8_layers import feeds_in
from precision import TEXT, empty_cache
from timing import Feed, load
from tokenizers import Encoding, Tokenizer

SEQUENCE, CACHED, FEEDS = 128, 512, 8
WORDS, WORDS_APART, QUERY_WORDS = TEXT.split(), 17, 8
MOST_DECIBELS = 150  # equal outputs would have infinitely many

Outputs = list[np.ndarray]


def tokenizer_of(source: Path) -> Tokenizer:
    tokenizer = Tokenizer.from_file(str(source / "tokenizer.json"))
    tokenizer.no_padding()
    return tokenizer


def passage(index: int, words: int = SEQUENCE) -> str:
    return " ".join(WORDS[index * WORDS_APART :][:words])


def padded(encodings: list[Encoding]) -> Feed:
    for encoding in encodings:
        encoding.pad(SEQUENCE)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return {name: np.array([getattr(each, field) for each in encodings]) for name, field in fields.items()}


def pairs(source: Path, first: int = 0) -> list[Feed]:
    """A query and a passage. Every other query is from its own passage."""
    tokenizer = tokenizer_of(source)
    tokenizer.enable_truncation(SEQUENCE)
    texts = [(passage(i if i % 2 else i + FEEDS, QUERY_WORDS), passage(i)) for i in range(first, first + FEEDS)]
    return [padded([tokenizer.encode(*pair)]) for pair in texts]


def ragged_batch(source: Path, first: int = 0) -> list[Feed]:
    tokenizer, encodings = tokenizer_of(source), []
    for index, length in enumerate(range(16, SEQUENCE + 1, 16), first):
        tokenizer.enable_truncation(length)
        encodings.append(tokenizer.encode(passage(index)))
    return [padded(encodings)]


def decode_steps(source: Path) -> list[Feed]:
    """Successive tokens of one text, each with the original's KV cache for those before it."""
    ids, cache = np.array([tokenizer_of(source).encode(TEXT).ids]), empty_cache(source / "model.onnx")

    def feed(start: int, end: int) -> Feed:
        mask, positions = np.ones((1, end), np.int64), np.arange(start, end)[None]
        return {"input_ids": ids[:, start:end], "attention_mask": mask, "position_ids": positions}

    _, *presents = load(source / "model.onnx").run(None, feed(0, CACHED + FEEDS) | cache)
    return [
        feed(past, past + 1) | {name: kept[:, :, :past].copy() for name, kept in zip(cache, presents, strict=True)}
        for past in range(CACHED, CACHED + FEEDS)
    ]


def stored_feed(source: Path) -> list[Feed]:
    return [dict(np.load(source / "feed.npz"))]


def photographs(source: Path) -> list[Feed]:
    return feeds_in(source / "evaluation")[::2][: 2 * FEEDS]


def calibration_samples(source: Path) -> list[Feed]:
    return feeds_in(source / "calibration")


def decibels(wanted: Outputs, got: Outputs) -> float:
    """The outputs' power over that of their error."""
    signal = sum(np.sum(np.square(each, dtype=float)) for each in wanted)
    noise = sum(np.sum(np.square(a - b, dtype=float)) for a, b in zip(wanted, got, strict=True))
    return float(10 * np.log10(signal / max(noise, signal / 10 ** (MOST_DECIBELS / 10))))


def decibels_of_logits(wanted: Outputs, got: Outputs) -> float:
    """Softmax ignores a row's mean."""
    return decibels(*([each - each.mean(-1, keepdims=True) for each in side] for side in (wanted, got)))


def same_duration(wanted: Outputs, got: Outputs) -> float:
    """In percent. Kokoro's oscillator turns any change of rounding into other samples, and another spectrum."""
    return 100 * min(wanted[0].size, got[0].size) / max(wanted[0].size, got[0].size)


def same_tokens(wanted: Outputs, got: Outputs) -> float:
    """In percent, once both sequences are aligned."""
    return 100 * SequenceMatcher(None, wanted[0].tolist(), got[0].tolist(), autojunk=False).ratio()
