"""How fast the exact results of pretrained models run, at several batch sizes and sequence lengths.

usage: results.py ONNXFUSE FOLDER [ROW...]

FOLDER is filled by pretrained.py. A figure is the original's time over the result's. The error is that of the first
output that the result keeps, as a share of the original's largest value.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime as ort
from timing import Feed, load, processor, speedups

SECONDS_PER_POINT = 3
SHORT_PROMPT = 16


def sequences(lengths: list[int], session: ort.InferenceSession) -> Feed:
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    ids = np.random.default_rng(0).integers(1000, 9999, mask.shape) * mask
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * mask}


def tokens(new: int, past: int, session: ort.InferenceSession) -> Feed:
    """The cache repeats that of a short prompt: on random keys, rounding grows a hundredfold."""
    caches = [given for given in session.get_inputs() if given.name.startswith("past_key_values")]
    arrays = [np.zeros((1, given.shape[1], 0, given.shape[3]), np.float32) for given in caches]
    if past:
        _, *presents = session.run(None, tokens(SHORT_PROMPT, 0, session))
        arrays = [np.tile(present, (1, 1, past // SHORT_PROMPT, 1)) for present in presents]
    places, mask = np.arange(past, past + new)[None], np.ones((1, past + new), np.int64)
    feed = {"input_ids": 100 + places, "attention_mask": mask, "position_ids": places}
    return feed | {given.name: array for given, array in zip(caches, arrays, strict=True)}


BATCHES = {
    "1 × 16 tokens": partial(sequences, [16]),
    "1 × 128": partial(sequences, [128]),
    "8 × 128": partial(sequences, [128] * 8),
    "16 × 25": partial(sequences, [25] * 16),
    "8 × 16 to 128, padded": partial(sequences, list(range(16, 129, 16))),
}
PROMPT = {"prompt, 128 tokens": partial(tokens, 128, 0)}
STEPS = {f"decode, {past} cached": partial(tokens, 1, past) for past in (16, 512, 2048)}


@dataclass
class Row:
    model: str
    points: dict[str, Callable[[ort.InferenceSession], Feed]]
    flags: str = ""


ROWS = {
    "embedder": Row("embedder", BATCHES),
    "quantized": Row("quantized", BATCHES),
    "reranker": Row("reranker", BATCHES),
    "sentence": Row("embedder", BATCHES, "--outputs sentence_embedding"),
    "decoder": Row("smol", PROMPT | STEPS),
    "last-token": Row("smol", PROMPT, "--tokens last"),
}


def runner(session: ort.InferenceSession, outputs: list[str], feed: Feed) -> Callable[[], list[np.ndarray]]:
    """Inputs are narrowed to int32 for a peer that has changed their type."""
    types = {given.name: given.type for given in session.get_inputs()}
    taken = {
        name: feed[name].astype(np.int32) if kind == "tensor(int32)" else feed[name] for name, kind in types.items()
    }
    return partial(session.run, outputs, taken)


def error_of(wanted: np.ndarray, got: np.ndarray) -> float:
    """A result that keeps only the last token is compared with that one."""
    wanted = wanted[:, -got.shape[1] :]
    return float(np.abs(got - wanted).max() / np.abs(wanted).max())


def optimized(binary: str, original: Path, flags: str) -> ort.InferenceSession:
    with tempfile.TemporaryDirectory() as scratch:
        result = Path(scratch, "model.onnx")
        command = [binary, "optimize", original, "-o", result, "--verify", "off", *flags.split()]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return load(result)


def measure(binary: str, folder: Path, row: Row) -> None:
    model = folder / row.model / "model.onnx"
    original, result = load(model), optimized(binary, model, row.flags)
    outputs = [output.name for output in result.get_outputs()]
    gains, errors = [], []
    for feed_for in row.points.values():
        runs = [runner(session, outputs, feed_for(original)) for session in (original, result)]
        errors.append(error_of(*(run()[0] for run in runs)))
        gains.append(f"{speedups(runs, SECONDS_PER_POINT)[1]:.2f}")

    print(f"\n| Model | {' | '.join(row.points)} | Error |\n|{'---|' * (len(row.points) + 2)}")
    print(f"| {row.model} {row.flags} | {' | '.join(gains)} | {max(errors):.0e} |", flush=True)


def main(binary: str, folder: str, *names: str) -> None:
    print(f"ONNX Runtime {ort.__version__}, one thread of {processor()}")
    for name in names or ROWS:
        measure(binary, Path(folder), ROWS[name])


if __name__ == "__main__":
    main(*sys.argv[1:])
