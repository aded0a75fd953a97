"""Fidelity, size and speed of the lossy results of pretrained models, beside the peers'.

usage: precision.py ONNXFUSE FOLDER [PART...]

FOLDER is filled by pretrained.py. The parts are the keys of PARTS; the default is all. A speed is the original's time
over the result's. The text is from Python's own manual. Calibration gets other chapters of it. A peer whose model is
missing is left out.
"""

import logging
import os
import pydoc_data.topics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from pretrained import build_with_genai
from results import BATCHES, PROMPT, STEPS, runner, tokens
from timing import Feed, load, processor, speedups
from tokenizers import Tokenizer

SECONDS_PER_POINT = 3
PASSAGES, PASSAGE_TOKENS, SINGLE_STEPS = 4, 256, 16
SENTENCES = 64
TEXT = " ".join((pydoc_data.topics.topics["objects"] + pydoc_data.topics.topics["execmodel"]).split())
SAMPLES = 12
OTHER_TOPICS = ("compound", "formatstrings", "debugger", "import")
BUILDERS = {"int8": ("int8",), "int4": ("int4", "algo_config=k_quant_mixed")}
BUILT = {"int8": "smol-genai-int8", "int4": "smol-genai-int4-mixed"}

Models = dict[str, Path]


def optimize(binary: str, source: Path, scratch: Path, precision: str, *flags: str) -> Path:
    result = scratch / f"{precision}.onnx"
    command = [binary, "optimize", source, "-o", result, "--verify", "off", "--precision", precision, *flags]
    subprocess.run(command, check=True, capture_output=True)
    return result


def calibrate(binary: str, source: Path, scratch: Path) -> Path:
    """On passages as long as the measured ones, and from other chapters."""
    tokenizer = Tokenizer.from_file(str(source.parent / "tokenizer.json"))
    texts = [tokenizer.encode(" ".join(pydoc_data.topics.topics[topic].split())).ids for topic in OTHER_TOPICS]
    passages = [
        ids[start:][:PASSAGE_TOKENS]
        for ids in texts
        for start in range(0, SAMPLES // len(texts) * PASSAGE_TOKENS, PASSAGE_TOKENS)
    ]
    (samples := scratch / "samples").mkdir()
    for index, passage in enumerate(passages):
        np.savez(samples / f"{index}.npz", input_ids=[passage])
    library = next(Path(ort.__file__).parent.glob("capi/libonnxruntime.so*"))
    result, flags = (
        scratch / "calibrated.onnx",
        ["--calibrate", "on", "--feeds", str(samples), "--ort-library", str(library)],
    )
    subprocess.run(
        [binary, "optimize", source, "-o", result, "--precision", "int4", *flags], check=True, capture_output=True
    )
    return result


def megabytes(model: Path) -> float:
    return sum(path.stat().st_size for path in model.parent.glob(f"{model.name}*")) / 1e6


def print_table(title: str, rows: dict[str, dict[str, str]]) -> None:
    columns = list(next(iter(rows.values())))
    print(f"\n| {title} | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for name, row in rows.items():
        print(f"| {name} | {' | '.join(row.values())} |", flush=True)


def speed_table(title: str, models: Models, points: dict[str, Callable[[ort.InferenceSession], Feed]]) -> None:
    sessions = [load(path) for path in models.values()]
    rows: dict[str, dict[str, str]] = {name: {} for name in list(models)[1:]}
    for point, feed_for in points.items():
        runs = [runner(session, [], feed_for(sessions[0])) for session in sessions]
        for row, gain in zip(rows.values(), speedups(runs, SECONDS_PER_POINT)[1:], strict=True):
            row[point] = f"{gain:.2f}"
    print_table(title, rows)


def predict(session: ort.InferenceSession, passage: list[int], cache: Feed) -> np.ndarray:
    """Log-probabilities after each token: a prompt, and then single steps on the model's own cache."""
    outputs = ["logits", *(name.replace("past_key_values", "present") for name in cache)]
    ends, rows = range(len(passage) - SINGLE_STEPS, len(passage) + 1), []
    for start, end in zip([0, *ends], ends, strict=False):
        feed = {"input_ids": np.array([passage[start:end]]), "position_ids": np.arange(start, end)[None]}
        logits, *present = runner(session, outputs, feed | cache | {"attention_mask": np.ones((1, end), np.int64)})()
        cache = dict(zip(cache, present, strict=True))
        rows.append(logits[0])
    shifted = np.concatenate(rows)
    shifted -= shifted.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def empty_cache(original: Path) -> Feed:
    """The builder's models do not declare its sizes."""
    return {name: value for name, value in tokens(0, 0, load(original)).items() if name.startswith("past_key_values")}


def predictions(model: Path, ids: list[int], cache: Feed) -> np.ndarray:
    session, starts = load(model), range(0, PASSAGES * PASSAGE_TOKENS, PASSAGE_TOKENS)
    return np.concatenate([predict(session, ids[start : start + PASSAGE_TOKENS], cache) for start in starts])


def decoders(name: str, binary: str, folder: Path, scratch: Path) -> Models:
    models = {"the original": folder / name / "model.onnx"}
    for precision in ("int8", "int4"):
        models[f"precision={precision}"] = optimize(binary, models["the original"], scratch, precision)
        peer = folder / BUILT[precision] / "model.onnx"
        if name == "smol" and peer.exists():
            models[f"the builder's {' '.join(BUILDERS[precision])}"] = peer
    return models | {"precision=int4 calibrate=on": calibrate(binary, models["the original"], scratch)}


def decoder_fidelity(name: str, binary: str, folder: Path, scratch: Path) -> None:
    models = decoders(name, binary, folder, scratch)
    ids = Tokenizer.from_file(str(folder / name / "tokenizer.json")).encode(TEXT).ids
    cache = empty_cache(models["the original"])
    truth, rows = predictions(models.pop("the original"), ids, cache), {}
    for label, model in models.items():
        got = predictions(model, ids, cache)
        rows[label] = {
            "MB": f"{megabytes(model):.0f}",
            "KL": f"{(np.exp(truth) * (truth - got)).sum(-1).mean():.4f}",
            "Same next token": f"{(truth.argmax(-1) == got.argmax(-1)).mean():.0%}",
        }
    print_table(f"{name}, {megabytes(folder / name / 'model.onnx'):.0f} MB", rows)


def decoder_speed(binary: str, folder: Path, scratch: Path) -> None:
    speed_table("smol", decoders("smol", binary, folder, scratch), PROMPT | STEPS)


def token_states(model: Path, sentences: list[list[int]]) -> np.ndarray:
    session, states = load(model), []
    for ids in map(np.atleast_2d, sentences):
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        states.append(runner(session, ["token_embeddings"], feed)()[0][0])
    joined = np.concatenate(states)
    return joined / np.linalg.norm(joined, axis=-1, keepdims=True)


def encoder(binary: str, folder: Path, scratch: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    source = folder / "embedder" / "model.onnx"
    quantize_dynamic(source, scratch / "peer.onnx")
    models = {
        "precision=int8": optimize(binary, source, scratch, "int8"),
        "quantize_dynamic": scratch / "peer.onnx",
        "precision=int4": optimize(binary, source, scratch, "int4"),
    }
    half = {"precision=fp16, run on the CPU": optimize(binary, source, scratch, "fp16", "--target", "cuda")}
    tokenizer = Tokenizer.from_file(str(folder / "embedder" / "tokenizer.json"))
    tokenizer.no_padding()
    sentences = [tokenizer.encode(sentence).ids for sentence in TEXT.split(". ")[:SENTENCES]]
    truth, rows = token_states(source, sentences), {}
    for label, model in (models | half).items():
        cosines = (truth * token_states(model, sentences)).sum(-1)
        size = megabytes(model) / megabytes(source)
        rows[label] = {"Size": f"{size:.3f}", "Mean cosine": f"{cosines.mean():.4f}", "Lowest": f"{cosines.min():.3f}"}
    print_table("embedder", rows)
    speed_table("embedder", {"the original": source} | models, BATCHES)


def quantize_with_onnxruntime(source: Path, result: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, accuracy_level=4)
    quantizer.process()
    quantizer.model.save_model_to_file(str(result))


def cpu_seconds() -> float:
    """Of all threads and finished children."""
    return sum(os.times()[:4])


def conversion(binary: str, folder: Path, scratch: Path) -> None:
    source, rows = folder / "smol" / "model.onnx", {}
    makers = {
        "precision=int8": partial(optimize, binary, source, scratch, "int8"),
        "precision=int4": partial(optimize, binary, source, scratch, "int4"),
        "MatMulNBitsQuantizer": partial(quantize_with_onnxruntime, source, scratch / "peer.onnx"),
        "the builder's k_quant_mixed": partial(build_with_genai, scratch / "built", *BUILDERS["int4"], home=folder),
    }
    for name, make in makers.items():
        start = cpu_seconds()
        make()
        rows[name] = {"CPU seconds": f"{cpu_seconds() - start:.1f}"}
    print_table("Converting smol", rows)


PARTS = {
    "smol": partial(decoder_fidelity, "smol"),
    "smol-speed": decoder_speed,
    "gpt2": partial(decoder_fidelity, "gpt2"),
    "pythia": partial(decoder_fidelity, "pythia"),
    "embedder": encoder,
    "conversion": conversion,
}


def main(binary: str, folder: str, *names: str) -> None:
    logging.disable(logging.WARNING)
    print(f"ONNX Runtime {ort.__version__}, one thread of {processor()}")
    for name in names or PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[name](binary, Path(folder), Path(scratch))


if __name__ == "__main__":
    main(*sys.argv[1:])
