"""The option search=on. `make test-hub` compares the same settings with transformers' generate()."""

import json
import shutil

import decoder_graphs
import exports
import numpy as np
import onnx
import oracle
import pytest
import runtime
import verifying
from builder import Graph, awkward_mask, below
from generator_folders import (
    END,
    PAD,
    VOCABULARY,
    make_folder,
)
from onnx import helper, numpy_helper

PLAIN = {"eos_token_id": END, "pad_token_id": PAD}
SUMMARY = PLAIN | {
    "decoder_start_token_id": END,
    "forced_bos_token_id": 0,
    "forced_eos_token_id": END,
    "no_repeat_ngram_size": 2,
    "length_penalty": 2.0,
    "early_stopping": True,
}
MANY_ENDS = {"eos_token_id": list(range(2, 14)), "pad_token_id": PAD}


def optimize(folder, *flags):
    done = oracle.command("optimize", folder, "-o", folder.with_name("out"), "--report", "-", *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def refusal(source, *flags):
    done = oracle.command("optimize", source, "-o", source.with_name("out"), "--search", "on", *flags)
    assert done.returncode == 1 and not source.with_name("out").exists()
    return done.stderr


def load_search(folder):
    session = runtime.session(onnx.load(folder / "search.onnx"), optimized=True)

    def generate(prompt, beams=3, longest=12, shortest=0, **inputs):
        limits = {"max_length": [longest], "min_length": [shortest], "num_beams": [beams], "decoder_input_ids": prompt}
        (sequences,) = session.run(None, inputs | {name: np.int32(value) for name, value in limits.items()})
        assert sequences.dtype == np.int32 and sequences.shape[:2] == (len(prompt), 1)
        return sequences[:, 0].tolist()

    return generate


def searcher(tmp_path, kind, config, *flags):
    optimize(make_folder(tmp_path, kind, config), "--search", "on", *flags)
    return load_search(tmp_path / "out")


def source(*rows):
    longest = max(map(len, rows))
    ids = np.array([[*row, *[PAD] * (longest - len(row))] for row in rows], np.int64)
    return {"input_ids": ids, "attention_mask": (ids != PAD).astype(np.int64)}


def padded(rows):
    return [row + [PAD] * (max(map(len, rows)) - len(row)) for row in rows]


@pytest.mark.parametrize(
    ("kind", "config", "flags"),
    [
        ("separate", SUMMARY, ()),
        ("eager", MANY_ENDS | {"length_penalty": 0.5, "renormalize_logits": True, "bad_words_ids": [[30]]}, ()),
        ("merged", MANY_ENDS | {"early_stopping": "never"}, ("--beams", "shared", "--storage", "shared")),
        ("merged", SUMMARY, decoder_graphs.FORCED),
        ("separate", SUMMARY, ("--precision", "int8", "--input-type", "int32", "--tolerance", "1")),
        ("separate", SUMMARY, ("--precision", "int4", "--tolerance", "1")),
        ("llama", MANY_ENDS | {"repetition_penalty": 1.5}, ("--tokens", "last")),
        ("gpt2", {"no_repeat_ngram_size": 1}, ("--target", "onnx", "--opset", "23")),
    ],
)
def test_it_gives_the_tokens_of_the_originals_loop(kind, config, flags, tmp_path):
    report = optimize(make_folder(tmp_path, kind, config), "--search", "on", *verifying.WITH_LIBRARY, *flags)["search"]
    assert report["verification"]["status"] == "passed", report
    assert report["path"] == "search.onnx" and len(report["models"]) == len(list(tmp_path.glob("in/*.onnx")))
    if "onnx" in flags:
        onnx.checker.check_model(tmp_path / "out/search.onnx", full_check=True)


def test_a_merged_decoder_is_no_first_step_for_another_file(tmp_path):
    folder = make_folder(tmp_path, "merged", PLAIN)
    onnx.save(decoder_graphs.Decoder("later").with_cache_names(), folder / "later.onnx")
    report = optimize(folder, "--search", "on", *verifying.WITH_LIBRARY)["search"]
    assert report["models"] == ["encoder.onnx", "merged.onnx"] and report["verification"]["status"] == "passed"


def test_a_search_that_leaves_the_originals_loop_is_refused(tmp_path):
    """This first step counts its rows. A caller's loop gives it one a beam, and the search one a source."""
    folder = make_folder(tmp_path, "separate", PLAIN)
    model = onnx.load(folder / "bart-decoder.onnx")
    graph = model.graph
    graph.initializer.append(numpy_helper.from_array(np.eye(16, VOCABULARY, 20, np.float32) * 50, "favoured"))
    graph.node.append(helper.make_node("Shape", ["result"], ["rows"], end=1))
    graph.node.append(helper.make_node("Gather", ["favoured", "rows"], ["bonus"]))
    graph.node.append(helper.make_node("Add", ["result", "bonus"], ["skewed"]))
    graph.output[0].name = "skewed"
    onnx.save(model, folder / "bart-decoder.onnx")
    assert "with num_beams 4 it generates different tokens" in refusal(folder, *verifying.WITH_LIBRARY)


@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize("flags", [(), ("--beams", "shared")], ids=["separate", "shared"])
def test_the_sources_of_a_batch_are_searched_each_by_itself(beams, flags, tmp_path):
    generate = searcher(tmp_path, "separate", MANY_ENDS, *flags)
    for texts in ([[5, 9, 33, 7], [40, 41], [8, 8, 8, 60, 3, 4]], [[5, 9], [5, 9], [5, 9]]):
        prompts = [[23], [40], [57]]
        alone = [generate([prompt], beams, **source(text))[0] for prompt, text in zip(prompts, texts, strict=True)]
        assert generate(prompts, beams, **source(*texts)) == padded(alone)
        assert len({tuple(row[1:]) for row in alone}) > 1


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_prompts_may_be_padded_on_the_left(kind, tmp_path):
    generate = searcher(tmp_path, kind, PLAIN | {"suppress_tokens": [END]})
    mask = np.int32([[0, 0, 1, 1], [1, 1, 1, 1]])
    short, whole = generate([[PAD, PAD, 7, 9], [4, 5, 6, 7]], decoder_attention_mask=mask)
    assert [short[2:], whole] == generate([[7, 9]], longest=10) + generate([[4, 5, 6, 7]])


def test_tokens_are_forced_and_ruled_out(tmp_path):
    allowed = {0, END, 10, 11, 12, 13, 14, 15}
    config = SUMMARY | {"suppress_tokens": sorted(set(range(VOCABULARY)) - allowed)}
    config |= {"forced_decoder_ids": [[2, None], [3, 50]], "begin_suppress_tokens": sorted(allowed - {13})}
    generate = searcher(tmp_path, "separate", config)
    for beams in (1, 4):
        (tokens,) = generate([[END]], beams, 16, 16, **source([5, 6, 7]))
        assert tokens[:2] == [END, 0] and tokens[3:5] == [50, 13] and tokens[15:] == [END]
        assert set(tokens[5:15]) <= allowed - {END}
        assert len(set(zip(tokens, tokens[1:], strict=False))) == 15
    assert generate([[END]], 0, **source([5])) == generate([[END]], 1, **source([5]))
    assert generate([[END, 0, 9]], longest=3, **source([5])) == [[END, 0, 9]]


def test_a_step_reads_one_row_of_the_encoders_cache_for_all_beams(tmp_path):
    optimize(make_folder(tmp_path, "separate", PLAIN), "--search", "on")
    graph = onnx.load(tmp_path / "out/search.onnx").graph
    (body,) = (node.attribute[0].g for node in graph.node if node.op_type == "Loop")
    makers = {name: node.op_type for node in graph.node for name in node.output}
    outer = [makers[node.input[1]] for node in body.node if "Attention" in node.op_type and node.input[1] in makers]
    assert len(outer) == 2 and "Gather" not in outer


def test_weights_are_stored_once(tmp_path):
    folder = make_folder(tmp_path, "separate", PLAIN)
    optimize(folder, "--storage", "shared")
    size = (tmp_path / "out/shared.onnx_data").stat().st_size
    shutil.rmtree(tmp_path / "out")
    optimize(folder, "--storage", "shared", "--search", "on")
    assert [(path.name, path.stat().st_size) for path in tmp_path.glob("out/*data")] == [("shared.onnx_data", size)]
    assert (tmp_path / "out/search.onnx").stat().st_mode == (tmp_path / "out/bart-past.onnx").stat().st_mode
    shutil.rmtree(tmp_path / "out")
    optimize(folder, "--search", "on")
    weights = [t.raw_data for t in onnx.load(tmp_path / "out/search.onnx").graph.initializer if len(t.dims) == 2]
    assert len(weights) == len(set(weights)) > 10


@pytest.mark.parametrize(
    "setting",
    [
        {"do_sample": True},
        {"num_beam_groups": 2},
        {"num_return_sequences": 2},
        {"return_timestamps": True},
        {"bad_words_ids": [[4, 5]]},
        {"suppress_tokens": [VOCABULARY]},
        {"forced_decoder_ids": [[1]]},
        {"eos_token_id": "2"},
        {"no_repeat_ngram_size": -1},
        {"a_setting_of_the_future": 3},
    ],
    ids=lambda setting: next(iter(setting)),
)
def test_a_setting_that_cannot_be_followed_is_named(setting, tmp_path):
    (name,) = setting
    assert f"{name} in generation_config.json cannot be followed" in refusal(make_folder(tmp_path, "gpt2", setting))


def test_settings_without_effect_are_accepted(tmp_path):
    config = {
        "do_sample": False,
        "temperature": 0.7,
        "num_beam_groups": 1,
        "stop_strings": None,
        "sequence_bias": [],
        "generation_kwargs": {},
        "_from_model_config": True,
    }
    assert optimize(make_folder(tmp_path, "gpt2", config), "--search", "on")["search"]["models"] == ["gpt2.onnx"]


def test_a_folder_that_cannot_generate_is_refused(tmp_path):
    folder = make_folder(tmp_path, "separate", PLAIN)
    assert "needs the model's whole folder" in refusal(folder / "bart-past.onnx")
    assert "tokens=first" in refusal(folder, "--tokens", "first")
    assert "fixed batch" in refusal(folder, "--dim", "batch=1")
    for text in ("{", "", "[]", "{}\0{"):
        (folder / "generation_config.json").write_text(text)
        assert "is no JSON object" in refusal(folder)
    (folder / "generation_config.json").write_text("{}" + " " * 2**20)
    assert "is larger than" in refusal(folder)
    (folder / "generation_config.json").unlink()
    assert "needs the model's generation_config.json" in refusal(folder)
    (folder / "generation_config.json").write_text("{}")
    shutil.copyfile(exports.load("bart-past.t457-sdpa").model, folder / "bart-past.onnx")
    assert "one output of logits" in refusal(folder)
    (folder / "bart-past.onnx").unlink()
    assert "needs a decoder that takes a key/value cache" in refusal(folder)


def test_a_decoder_that_takes_no_prompt_is_refused(tmp_path):
    assert "has a fixed length" in refusal(make_folder(tmp_path, "gpt2", PLAIN), "--dim", "seq=1")


def counting_step(is_later):
    """Its mask is only multiplied with. It votes for the token whose number is the count of real tokens so far."""
    g = Graph(17)
    ids = g.input("batch length", np.int64, below(VOCABULARY))
    mask = g.input("batch total" if is_later else "batch length", np.int64, awkward_mask)
    cache = g.Gather(np.ones((VOCABULARY, 1), np.float32), ids).unsqueeze(1)
    past = [g.input("batch 1 past 1")] if is_later else []
    cache = g.Concat(*past, cache, axis=2)
    count = (cache * mask.cast(np.float32).unsqueeze(1, 3)).reduce("Sum", 1, 2, keepdims=0).unsqueeze(1)
    model = g.model(g.Neg(g.Abs(count - np.arange(VOCABULARY, dtype=np.float32))), cache)
    return decoder_graphs.with_cache_names(model, past)


def test_a_mask_that_is_only_multiplied_with_is_a_mask(tmp_path):
    folder = tmp_path / "in"
    folder.mkdir()
    for name in ("first", "later"):
        onnx.save(counting_step(name == "later"), folder / f"{name}.onnx")
    (folder / "generation_config.json").write_text("{}")
    assert len(optimize(folder, "--search", "on")["search"]["models"]) == 2
    generate = load_search(tmp_path / "out")
    assert generate([[9, 9, 9]], 1, 6, decoder_attention_mask=np.int32([[0, 1, 1]])) == [[9, 9, 9, 2, 3, 4]]


def test_a_folder_that_has_the_file_gets_no_hint(tmp_path):
    folder = make_folder(tmp_path, "separate", PLAIN)
    (folder / "search.onnx.data").touch()
    assert "search=on" not in json.dumps(optimize(folder))
    shutil.rmtree(tmp_path / "out")
    assert "the folder has that file" in refusal(folder)


@pytest.mark.parametrize("obstacle", ["logits", "setting"])
def test_a_folder_that_would_be_refused_gets_no_hint(obstacle, tmp_path):
    folder = make_folder(tmp_path, "separate", PLAIN | ({"do_sample": True} if obstacle == "setting" else {}))
    if obstacle == "logits":
        model = onnx.load(folder / "bart-past.onnx")
        del model.graph.output[0]
        onnx.save(model, folder / "bart-past.onnx")
    assert ("do_sample" if obstacle == "setting" else "logits") in refusal(folder)
    assert "search=on" not in json.dumps(optimize(folder))


@pytest.mark.parametrize(("kind", "hinted"), [("separate", ["bart-past.onnx"]), ("llama", [])])
def test_it_is_hinted_at_where_there_is_an_encoder(kind, hinted, tmp_path):
    report = optimize(make_folder(tmp_path, kind, PLAIN))
    models = report.get("models", [report])
    assert [m["path"] for m in models if any(hint["option"] == "search=on" for hint in m["hints"])] == hinted
    assert "search" not in report and not (tmp_path / "out/search.onnx").exists()
