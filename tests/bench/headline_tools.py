"""The contenders of the headline benchmark: how each makes its model from the original, and runs it on one thread."""

import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import ctranslate2
import generation
import nncf
import numpy as np
import onnxruntime as ort
import openvino
import transformers
from int8_layers import by_quantize_static
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers.optimizer import optimize_model
from pretrained import build_with_genai
from results import runner
from timing import Feed, load

BEAMS = 4
OPTIMUM_FILES = ("encoder_model.onnx", "decoder_model.onnx", "decoder_with_past_model.onnx")

Run = Callable[[], np.ndarray]
Bind = Callable[[Feed], Run]  # what it does to the feed is not timed


@dataclass(frozen=True)
class Tool:
    name: str
    how: str
    precision: str  # exact or int8
    start: Callable[[Path, Path], Bind]  # from the original's folder and its own
    suffix: str = ""  # of its own folder, which lies beside the original's
    make: Callable[[Path, Path], None] | None = None

    def folder(self, source: Path) -> Path:
        return source.with_name(f"{source.name}-{self.suffix}") if self.suffix else source


def in_onnxruntime(source: Path, folder: Path) -> Bind:
    session = load(folder / "model.onnx")
    outputs = [output.name for output in session.get_outputs()]
    # A decoder returns its KV cache too, as it must for the next step.
    index = outputs.index("sentence_embedding") if "sentence_embedding" in outputs else 0

    def bind(feed: Feed) -> Run:
        run = runner(session, outputs, feed)
        return lambda: run()[index]

    return bind


def with_cache_in_place(source: Path, folder: Path) -> Bind:
    """As onnxruntime-genai runs its builder's models: past and present share a buffer, so no step copies the cache."""
    session = load(folder / "model.onnx")

    def bind(feed: Feed) -> Run:
        binding, buffers = session.io_binding(), []
        binding.bind_output("logits")
        for name in (given.name for given in session.get_inputs()):
            if name.startswith("past_key_values"):
                buffers.append(ort.OrtValue.ortvalue_from_numpy(np.pad(feed[name], [(0, 0), (0, 0), (0, 1), (0, 0)])))
                binding.bind_ortvalue_input(name, buffers[-1])
                binding.bind_ortvalue_output(name.replace("past_key_values", "present"), buffers[-1])
            else:
                binding.bind_cpu_input(name, feed[name])

        def run(alive: object) -> np.ndarray:
            session.run_with_iobinding(binding)
            return binding.get_outputs()[0].numpy()

        return partial(run, buffers)

    return bind


def in_openvino(file: str, source: Path, folder: Path) -> Bind:
    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
    compiled = openvino.Core().compile_model(folder / file, "CPU", settings)
    output = next((each for each in compiled.outputs if "sentence_embedding" in each.names), compiled.outputs[0])

    def bind(feed: Feed) -> Run:
        taken = {given.any_name: feed[given.any_name] for given in compiled.inputs}
        return lambda: compiled(taken, share_inputs=True, share_outputs=True)[output].copy()

    return bind


def generating(start: Callable[..., generation.Generate], source: Path, folder: Path) -> Bind:
    generate = start(generation.MODELS[source.name], folder, transformers.AutoTokenizer.from_pretrained(source))
    return lambda feed: lambda: np.array(generate(BEAMS)[-generation.STEPS :])


def with_ctranslate2(
    precision: str, model: generation.Model, folder: Path, tokenizer: transformers.PreTrainedTokenizerBase
) -> generation.Generate:
    kind, steps = ctranslate2.models.Whisper if model.hears else ctranslate2.Translator, generation.STEPS
    loaded, source = kind(str(folder), compute_type=precision, intra_threads=1), generation.source_of(model, tokenizer)

    def transcribe(beams: int) -> list[int]:
        features = ctranslate2.StorageView.from_array(source["input_features"].numpy())
        prompt = tokenizer.convert_tokens_to_ids(generation.TASK_TOKENS)
        limits = {"max_length": 2 * steps, "suppress_tokens": [-1, tokenizer.eos_token_id]}  # it halves that length
        return list(loaded.generate(features, [prompt], beam_size=beams, **limits)[0].sequences_ids[0])

    def summarize(beams: int) -> list[int]:
        words = tokenizer.convert_ids_to_tokens(source["input_ids"][0])
        limits = {"min_decoding_length": steps, "max_decoding_length": steps}
        as_configured = {"no_repeat_ngram_size": 3, "length_penalty": 2, "target_prefix": [[tokenizer.bos_token]]}
        (found,) = loaded.translate_batch([words], beam_size=beams, **limits, **as_configured)
        return list(tokenizer.convert_tokens_to_ids(found.hypotheses[0]))

    return transcribe if model.hears else summarize


def convert_for_ctranslate2(source: Path, folder: Path) -> None:
    converter = ctranslate2.converters.TransformersConverter(generation.MODELS[source.name].repository)
    converter.convert(str(folder), force=True)


def quantize_in_place(model: Path) -> None:
    """With 7 bits, which cannot saturate without VNNI. Convs stay in float, which is faster than ConvInteger."""
    operators = ["MatMul", "Attention", "Gather", "EmbedLayerNormalization", "LSTM"]
    options = {"DefaultTensorType": 1}  # float, for the operators that ONNX's shape inference does not know
    quantize_dynamic(model, model, operators, per_channel=True, reduce_range=True, extra_options=options)


def quantize_matmuls(model: Path, result: Path) -> None:
    """On a copy, since the quantizer writes a temporary model beside its input."""
    quantize_in_place(shutil.copyfile(model, result))


def quantize_export(source: Path, folder: Path) -> None:
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.onnx"), dirs_exist_ok=True)
    for name in OPTIMUM_FILES:
        quantize_matmuls(source / name, folder / name)


def on_files(make: Callable[[Path, Path], None]) -> Callable[[Path, Path], None]:
    return lambda source, folder: make(source / "model.onnx", folder / "model.onnx")


def optimizer(model_type: str, heads: int, width: int) -> list[Tool]:
    def optimize(model: Path, result: Path) -> None:
        optimize_model(str(model), model_type, heads, width, opt_level=0).save_model_to_file(str(result))

    def optimize_and_quantize(model: Path, result: Path) -> None:
        optimize(model, result)
        quantize_in_place(result)

    both = "optimizer, quantize_dynamic"
    return [
        Tool("ORT", "optimizer", "exact", in_onnxruntime, "ort", on_files(optimize)),
        Tool("ORT", both, "int8", in_onnxruntime, "ort-dynamic", on_files(optimize_and_quantize)),
    ]


def with_nncf(samples: Callable[[Path], list[Feed]], is_transformer: bool) -> Tool:
    def quantize(source: Path, folder: Path) -> None:
        model, kind = openvino.Core().read_model(source / "model.onnx"), nncf.ModelType.TRANSFORMER
        feeds = [{given.any_name: feed[given.any_name] for given in model.inputs} for feed in samples(source)]
        quantized = nncf.quantize(model, nncf.Dataset(feeds), model_type=kind if is_transformer else None)
        openvino.save_model(quantized, folder / "model.xml", compress_to_fp16=False)

    return Tool("OpenVINO", "NNCF", "int8", partial(in_openvino, "model.xml"), "nncf", quantize)


def builder(precision: str, its_name: str) -> Tool:
    def build(source: Path, folder: Path) -> None:
        build_with_genai(folder, its_name)

    return Tool("genai", "model builder", precision, with_cache_in_place, f"genai-{its_name}", build)


def ctranslate2_at(precision: str, its_name: str) -> Tool:
    start = partial(generating, partial(with_ctranslate2, its_name))
    return Tool("CTranslate2", its_name, precision, start, "ct2", convert_for_ctranslate2)


def onnxfuse(program: Path, library: Path, precision: str, options: str) -> Tool:
    searches = "search=on" in options

    def optimize(source: Path, folder: Path) -> None:
        paths = [source, "-o", folder] if searches else [source / "model.onnx", "-o", folder / "model.onnx"]
        flags = [f"--{option}" for option in options.split()] + ["--precision=int8"] * (precision == "int8")
        calibration = [f"--feeds={source / 'calibration'}", f"--ort-library={library}"]
        flags += calibration if "calibrate=on" in options else ["--verify=off"]
        subprocess.run([program, "optimize", *paths, *flags], check=True)

    start = partial(generating, generation.with_search) if searches else in_onnxruntime
    return Tool("onnxfuse", options, precision, start, f"onnxfuse-{precision}", optimize)


IN_OPTIMUM = partial(generating, generation.with_optimum)
ORIGINAL = Tool("original", "", "exact", in_onnxruntime)
ORIGINAL_IN_OPTIMUM = Tool("original", "", "exact", IN_OPTIMUM)
OPENVINO = Tool("OpenVINO", "float32", "exact", partial(in_openvino, "model.onnx"))
DYNAMIC = Tool("ORT", "quantize_dynamic", "int8", in_onnxruntime, "dynamic", on_files(quantize_matmuls))
DYNAMIC_IN_OPTIMUM = Tool("ORT", "quantize_dynamic", "int8", IN_OPTIMUM, "dynamic", quantize_export)
STATIC = Tool("ORT", "quantize_static", "int8", in_onnxruntime, "static", on_files(by_quantize_static))
