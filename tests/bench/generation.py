"""How fast BART, Whisper and T5 generate through Optimum, before and after onnxfuse, under each of its options.

usage: generation.py ONNXFUSE FOLDER [MODEL...]

Exports that are in FOLDER already are used. A figure is the original's time over the contender's: the least of a few
rounds, in the CPU time of one thread. The end token is forbidden, so that all take the same number of steps.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
import torch
import transformers
from optimum.exporters.onnx import main_export
from optimum.onnxruntime import ORTModelForSeq2SeqLM, ORTModelForSpeechSeq2Seq
from timing import processor

STEPS, SOURCE_TOKENS, ROUNDS = 48, 512, 2
SPEECH = "speech.npy"  # beside the exports, at 16 kHz
ARTICLE = (
    "summarize: A storm closed the harbour for three days last week, and the fishing fleet stayed at the quay. "
    "The owners now ask the county to lengthen the breakwater, which would cost two million and take a year. "
)
TASK_TOKENS = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
SHARED = "--storage shared --beams shared"
SEARCH = "--storage shared --search on --precision int8"
OPTIONS = ("", SHARED, f"{SHARED} --precision int8", SEARCH)

Generate = Callable[[int], list[int]]  # from the number of beams to the tokens


@dataclass
class Model:
    repository: str
    hears: bool = False
    is_merged: bool = True  # by the exporter
    avoids_merged: bool = False
    beams: tuple[int, ...] = (1, 4)


MODELS = {
    "whisper-tiny": Model("openai/whisper-tiny", hears=True),
    "flan-t5-small": Model("google/flan-t5-small", avoids_merged=True),  # Optimum cannot run its merged decoder
    "bart-large-cnn": Model("facebook/bart-large-cnn", is_merged=False, beams=(4,)),
}


def synthesize_speech(path: Path) -> None:
    import real_inputs

    real_inputs.Packages.home = path.with_name(".packages").absolute()
    np.save(path, np.concatenate(real_inputs.waves(real_inputs.EVALUATION)))


def prepare(model: Model, export: Path) -> None:
    task = "automatic-speech-recognition" if model.hears else "text2text-generation"
    if not export.exists():
        main_export(
            model.repository, export, f"{task}-with-past", do_validation=False, no_post_process=not model.is_merged
        )
    if model.hears and not export.with_name(SPEECH).exists():
        synthesize_speech(export.with_name(SPEECH))


def source_of(model: Model, tokenizer: Any) -> dict[str, torch.Tensor]:
    if model.hears:
        export = Path(tokenizer.name_or_path)
        extract = transformers.AutoFeatureExtractor.from_pretrained(export)
        return dict(extract(np.load(export.with_name(SPEECH)), sampling_rate=16000, return_tensors="pt"))
    return dict(tokenizer(ARTICLE * 12, truncation=True, max_length=SOURCE_TOKENS, return_tensors="pt"))


def one_thread() -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return options


def with_search(model: Model, folder: Path, tokenizer: Any) -> Generate:
    session = ort.InferenceSession(folder / "search.onnx", one_thread())
    start = transformers.GenerationConfig.from_pretrained(folder).decoder_start_token_id
    prompt = tokenizer.convert_tokens_to_ids(TASK_TOKENS) if model.hears else [start]
    length = np.array([len(prompt) + STEPS], np.int32)
    feed = {name: tensor.numpy() for name, tensor in source_of(model, tokenizer).items()}
    feed |= {"decoder_input_ids": np.array([prompt], np.int32), "min_length": length, "max_length": length}
    return lambda beams: session.run(None, feed | {"num_beams": np.array([beams], np.int32)})[0][0, 0].tolist()


def with_optimum(model: Model, folder: Path, tokenizer: Any) -> Generate:
    kind = ORTModelForSpeechSeq2Seq if model.hears else ORTModelForSeq2SeqLM
    use_merged = (folder / "decoder_model_merged.onnx").exists() and not model.avoids_merged
    loaded = kind.from_pretrained(folder, session_options=one_thread(), use_merged=use_merged)
    settings = {"min_new_tokens": STEPS, "max_new_tokens": STEPS, **source_of(model, tokenizer)}
    settings |= {"language": "en", "task": "transcribe"} if model.hears else {}
    return lambda beams: loaded.generate(num_beams=beams, **settings)[0].tolist()


def race(contenders: dict[str, Generate], beams: int) -> dict[str, str]:
    """A star marks a result whose tokens are not the original's."""
    seconds, tokens = dict.fromkeys(contenders, np.inf), {}
    for _ in range(ROUNDS):
        for name, generate in contenders.items():
            start = time.process_time()
            tokens[name] = generate(beams)
            seconds[name] = min(seconds[name], time.process_time() - start)
    stars = {name: "*" * (tokens[name][-STEPS:] != tokens["original"][-STEPS:]) for name in contenders}
    return {name: f"{seconds['original'] / seconds[name]:.2f}{stars[name]}" for name in contenders}


def measure(binary: str, root: Path, name: str, scratch: Path) -> None:
    model, export = MODELS[name], root / name
    prepare(model, export)
    tokenizer = transformers.AutoTokenizer.from_pretrained(export)
    contenders = {"original": with_optimum(model, export, tokenizer)}
    for index, flags in enumerate(OPTIONS):
        result = scratch / str(index)
        command = [binary, "optimize", str(export), "-o", str(result), "--verify", "off", *flags.split()]
        subprocess.run(command, check=True, capture_output=True)
        contenders[f"onnxfuse {flags}"] = (with_search if flags == SEARCH else with_optimum)(model, result, tokenizer)

    columns = [race(contenders, beams) for beams in model.beams]
    print(f"\n| {name} | {' | '.join(f'{beams} beams' for beams in model.beams)} |\n|{'---|' * (len(columns) + 1)}")
    for row in list(contenders)[1:]:
        print(f"| {row} | {' | '.join(column[row] for column in columns)} |", flush=True)


def main(binary: str, folder: str, *names: str) -> None:
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    print(f"ONNX Runtime {ort.__version__}, one thread of {processor()}")
    for name in names or MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            measure(binary, Path(folder), name, Path(scratch))


if __name__ == "__main__":
    main(*sys.argv[1:])
