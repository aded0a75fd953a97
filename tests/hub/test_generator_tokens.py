"""Results give the tokens of transformers' generate(), on small random models that Optimum exports."""

import itertools
import json
import random
import shutil

import numpy as np
import onnxruntime as ort
import oracle
import pytest
import torch
import transformers
from decoder_graphs import FORCED
from optimum.exporters.onnx import onnx_export_from_model
from optimum.onnxruntime import ORTModelForSeq2SeqLM

VOCABULARY, PAD, START = 60, 1, 3
COMMON = {"vocab_size": VOCABULARY, "pad_token_id": PAD, "bos_token_id": 0, "eos_token_id": 2}
SEQ2SEQ = COMMON | {"d_model": 32, "decoder_start_token_id": START}
LAYERS = {"layers": 2, "attention_heads": 4, "ffn_dim": 48}
BART = SEQ2SEQ | {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in LAYERS.items()}
LLAMA = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
CONFIGS = {
    "bart": transformers.BartConfig(**BART, init_std=0.2, forced_eos_token_id=None),
    "t5": transformers.T5Config(**SEQ2SEQ, d_kv=8, d_ff=48, num_layers=2, num_heads=4, tie_word_embeddings=False),
    "llama": transformers.LlamaConfig(**COMMON, **LLAMA, num_key_value_heads=2, initializer_range=0.2),
}


def random_settings(dice):
    tokens = range(4, VOCABULARY)
    optional = {
        "length_penalty": dice.choice([-0.5, 0.0, 0.6, 2.0]),
        "early_stopping": dice.choice([True, "never"]),
        "no_repeat_ngram_size": dice.randint(1, 3),
        "repetition_penalty": dice.choice([0.8, 1.4]),
        "forced_bos_token_id": 0,
        "forced_eos_token_id": 2,
        "suppress_tokens": dice.sample(tokens, 9),
        "begin_suppress_tokens": dice.sample(tokens, 20),
        "bad_words_ids": [[token] for token in dice.sample(tokens, 3)],
        "renormalize_logits": True,
    }
    ends = [2, *dice.sample(tokens, dice.choice([0, 3, 8]))]
    chosen = {name: value for name, value in optional.items() if dice.random() < 0.5}
    return chosen | {"eos_token_id": ends, "pad_token_id": PAD, "decoder_start_token_id": START}


def random_batch(dice, pads_left):
    rows = [[dice.randrange(4, VOCABULARY) for _ in range(dice.randint(1, 7))] for _ in range(3)]
    fills = [[PAD] * (max(map(len, rows)) - len(row)) for row in rows]
    ids = np.array([fill + row if pads_left else row + fill for row, fill in zip(rows, fills, strict=True)])
    return {"input_ids": ids, "attention_mask": (ids != PAD).astype(np.int64)}


def export(name, merged, tmp_path):
    """Into the folder "in". Returns the model itself."""
    torch.manual_seed(0)
    config, folder = CONFIGS[name], tmp_path / "in"
    has_encoder = config.is_encoder_decoder
    kind = transformers.AutoModelForSeq2SeqLM if has_encoder else transformers.AutoModelForCausalLM
    kind.from_config(config).save_pretrained(tmp_path / "torch")
    task = "text2text-generation-with-past" if has_encoder else "text-generation-with-past"
    onnx_export_from_model(kind.from_pretrained(tmp_path / "torch"), folder, task=task, do_validation=False)
    for step in ("decoder_model.onnx", "decoder_with_past_model.onnx") if merged else ():
        (folder / step).unlink()
    return kind.from_pretrained(tmp_path / "torch")


@pytest.mark.parametrize("name", ["bart", "t5"])
@pytest.mark.parametrize("merged", [False, True])
@pytest.mark.parametrize("beams", ["separate", "shared"])
def test_optimum_generates_the_same_tokens(name, merged, beams, tmp_path):
    model, dice = export(name, merged, tmp_path), random.Random(name)
    flags = ["--beams", beams, "--storage", "shared", *FORCED]
    done = oracle.command("optimize", tmp_path / "in", "-o", tmp_path / "out", "--report", "-", *flags)
    rules = {entry["rule"] for each in json.loads(done.stdout)["models"] for entry in each["fusions"]}
    assert {"one-body", "shared-beams" if beams == "shared" else "equal-sources"} <= rules
    optimized = ORTModelForSeq2SeqLM.from_pretrained(tmp_path / "out", use_merged=merged)
    for rows, count in itertools.product(([0, 1, 2], [0, 0, 1, 1], [0, 0, 1]), (1, 3)):
        batch = {key: torch.tensor(value[rows]) for key, value in random_batch(dice, pads_left=False).items()}
        expected = model.generate(**batch, num_beams=count, max_length=12)
        assert optimized.generate(**batch, num_beams=count, max_length=12).tolist() == expected.tolist()


@pytest.mark.parametrize(("name", "merged"), [("bart", False), ("bart", True), ("t5", False), ("llama", False)])
def test_random_settings_give_the_tokens_of_generate(name, merged, tmp_path):
    model, folder, out = export(name, merged, tmp_path), tmp_path / "in", tmp_path / "out"
    has_encoder = model.config.is_encoder_decoder
    dice = random.Random(name)
    for _ in range(20):
        settings = random_settings(dice)
        (folder / "generation_config.json").write_text(json.dumps(settings))
        shutil.rmtree(out, ignore_errors=True)
        done = oracle.command("optimize", folder, "-o", out, "--search", "on")
        assert done.returncode == 0, done.stderr
        session = ort.InferenceSession(out / "search.onnx")
        model.generation_config = transformers.GenerationConfig(**settings)
        for beams in (1, 2, 4):
            batch = random_batch(dice, pads_left=not has_encoder)
            limits = {"num_beams": beams, "max_length": dice.randint(10, 20), "min_length": dice.choice([0, 9])}
            expected = model.generate(**{key: torch.tensor(value) for key, value in batch.items()}, **limits)
            if has_encoder:
                feed = batch | {"decoder_input_ids": np.full((3, 1), START, np.int32)}
            else:
                feed = {f"decoder_{key}": np.int32(value) for key, value in batch.items()}
            (sequences,) = session.run(None, feed | {key: np.int32([value]) for key, value in limits.items()})
            assert sequences[:, 0].tolist() == expected.tolist(), (settings, limits)
