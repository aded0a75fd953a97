"""Real checkpoints decode the same tokens once their encoder, first step and cached step are optimized."""

import json
import subprocess
import wave

import numpy as np
import onnxruntime as ort
import oracle
import pytest
import torch
import transformers

ARTICLE = (
    "The town council voted on Tuesday to rebuild the old stone bridge over the river, which has been closed to "
    "traffic since a flood damaged two of its arches last spring. Engineers said that the work will take eighteen "
    "months and cost about four million euros, half of which will come from a regional fund. Until then a ferry will "
    "carry pedestrians and cyclists across every twenty minutes. Shop owners on the far bank, who say that they have "
    "lost a third of their trade, welcomed the decision but asked for lower rents while the work goes on."
)
SHORT_ARTICLE = ARTICLE[: ARTICLE.index(" Until then")]
SPEECH = "The weather will be cold and wet tomorrow, so please take a warm coat."
MAX_TOKENS = 60
SAMPLE_RATE = 16000


class Encoder(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.encoder = model.get_encoder()

    def forward(self, *inputs):
        return self.encoder(*inputs)[0]


def causal_mask(tokens, past):
    """Whisper's own is traced with its sizes baked in."""
    seen = past[0].shape[2] if past else 0
    keys = torch.arange(seen + tokens.shape[1])
    return torch.where(keys[None] <= keys[seen:, None], 0.0, torch.finfo(torch.float32).min)[None, None]


class Decoder(torch.nn.Module):
    """Takes no cache at the first step and returns both kinds; later it returns only self-attention's."""

    def __init__(self, model, masked):
        super().__init__()
        self.decoder, self.head, self.masked = model.get_decoder(), model.get_output_embeddings(), masked

    def forward(self, tokens, memory, mask, *past):
        own, cross = transformers.DynamicCache(), transformers.DynamicCache()
        for cache, flat in ((own, past[: len(past) // 2]), (cross, past[len(past) // 2 :])):
            for layer in range(len(flat) // 2):
                cache.update(flat[2 * layer], flat[2 * layer + 1], layer)
        extra = {"encoder_attention_mask": mask} if self.masked else {"attention_mask": causal_mask(tokens, past)}
        cache = transformers.EncoderDecoderCache(own, cross)
        hidden = self.decoder(tokens, encoder_hidden_states=memory, past_key_values=cache, use_cache=True, **extra)[0]
        kept = [own] if past else [own, cross]
        return self.head(hidden), *(t for part in kept for layer in part.layers for t in (layer.keys, layer.values))


def export(module, inputs, axes, output_names, path):
    dynamic = {name: axes(name) for name in [*inputs, *output_names]}
    names = {"input_names": list(inputs), "output_names": output_names}
    torch.onnx.export(module, tuple(inputs.values()), path, **names, dynamic_axes=dynamic, dynamo=False)


def cache_names(prefix, kind, layers):
    return [f"{prefix}.{kind}.{i}" for i in range(2 * layers)]


def decoder_axes(name):
    if name.startswith(("past.", "present.")):
        return {0: "batch", 2: "source" if ".cross." in name else name.split(".")[0]}
    return {0: "batch", 1: "source" if name in ("memory", "mask") else "target"}


@torch.no_grad()
def export_all(model, inputs, folder):
    masked, layers = "attention_mask" in inputs, model.config.decoder_layers
    encoder, decoder = Encoder(model).eval(), Decoder(model, masked).eval()
    source_axes = {0: "batch", 1: "source"} if masked else {0: "batch"}
    export(encoder, inputs, lambda _: source_axes, ["memory"], folder / "encoder.onnx")
    memory = encoder(*inputs.values())
    first = {"tokens": torch.ones(len(memory), 3, dtype=torch.int64), "memory": memory}
    first["mask"] = torch.ones(memory.shape[:2], dtype=torch.int64)
    own, cross = cache_names("present", "own", layers), cache_names("present", "cross", layers)
    export(decoder, first, decoder_axes, ["logits", *own, *cross], folder / "first.onnx")
    past_names = cache_names("past", "own", layers) + cache_names("past", "cross", layers)
    step = first | {"tokens": first["tokens"][:, :1]} | dict(zip(past_names, decoder(*first.values())[1:], strict=True))
    one_token = lambda name: {0: "batch"} if name in ("tokens", "logits") else decoder_axes(name)  # noqa: E731
    export(decoder, step, one_token, ["logits", *own], folder / "step.onnx")


def run(session, values):
    outputs = session.run(None, {i.name: values[i.name] for i in session.get_inputs()})
    return {o.name.replace("present", "past"): v for o, v in zip(session.get_outputs(), outputs, strict=True)}


def greedy(folder, inputs, prompt, end):
    encoder, first, step = (ort.InferenceSession(folder / f"{part}.onnx") for part in ("encoder", "first", "step"))
    values = {name: tensor.numpy() for name, tensor in inputs.items()}
    values |= run(encoder, values) | {"mask": values.get("attention_mask")}
    tokens = values["tokens"] = np.tile(prompt, (len(values["memory"]), 1))
    while tokens.shape[1] < MAX_TOKENS and not (tokens[:, 1:] == end).any(axis=1).all():
        values |= run(first if tokens.shape[1] == len(prompt) else step, values)
        values["tokens"] = values["logits"][:, -1:].argmax(-1)
        tokens = np.concatenate([tokens, values["tokens"]], axis=1)
    return tokens.tolist()


def same_tokens(model, inputs, prompt, folder):
    """Returns the tokens, which must not depend on whether the models were optimized."""
    original, optimized, report = folder / "original", folder / "optimized", folder / "report.json"
    original.mkdir()
    export_all(model, inputs, original)
    flags = ["--force", "attention", "--tokens", "last", "--verify", "off", "--report", report]
    done = oracle.command("optimize", original, "-o", optimized, *flags)
    assert done.returncode == 0, done.stderr
    for entry in json.loads(report.read_text())["models"]:
        assert entry["before"]["ops"]["Softmax"] and "Softmax" not in entry["after"]["ops"], entry["declined"]
    expected = greedy(original, inputs, prompt, model.config.eos_token_id)
    assert greedy(optimized, inputs, prompt, model.config.eos_token_id) == expected
    return expected


@pytest.mark.filterwarnings("ignore")
def test_bart_writes_the_same_summaries(tmp_path):
    name = "facebook/bart-large-cnn"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.BartForConditionalGeneration.from_pretrained(name)
    inputs = dict(tokenizer([ARTICLE, SHORT_ARTICLE], padding=True, return_tensors="pt"))
    tokens = same_tokens(model, inputs, [model.config.decoder_start_token_id, tokenizer.bos_token_id], tmp_path)
    summaries = tokenizer.batch_decode(tokens, skip_special_tokens=True)
    print(len(tokens[0]), summaries)
    assert all("bridge" in summary for summary in summaries)


def speak(text, path):
    subprocess.run(["espeak-ng", "-s", "140", "-w", path, text], check=True)
    with wave.open(str(path)) as sound:
        samples, rate = np.frombuffer(sound.readframes(sound.getnframes()), np.int16) / 32768, sound.getframerate()
    return np.interp(np.arange(0, len(samples), rate / SAMPLE_RATE), np.arange(len(samples)), samples)


@pytest.mark.filterwarnings("ignore")
def test_whisper_writes_the_same_transcript(tmp_path):
    name = "openai/whisper-tiny"
    processor = transformers.WhisperProcessor.from_pretrained(name)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    sound = speak(SPEECH, tmp_path / "speech.wav")
    inputs = {"input_features": processor(sound, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features}
    prompt = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    (tokens,) = same_tokens(model, inputs, processor.tokenizer.convert_tokens_to_ids(prompt), tmp_path)
    transcript = processor.decode(tokens, skip_special_tokens=True)
    print(len(tokens), transcript)
    assert "tomorrow" in transcript
