"""The links between a folder's models: how they are found, and that they are run."""

import json
import shutil

import exports
import numpy as np
import onnx
import oracle
import pytest
import verifying
from builder import Graph
from onnx import numpy_helper

BART = {
    "encoder": "bart-encoder.t457-sdpa",
    "first": "bart-decoder.t457-sdpa",
    "later": "bart-past.t457-sdpa",
    "merged": "bart-merged.t457-sdpa",
}


def save(folder, fixtures=(), **models):
    folder.mkdir(parents=True, exist_ok=True)
    for part in fixtures:
        shutil.copyfile(exports.load(fixtures[part]).model, folder / f"{part}.onnx")
    for part, model in models.items():
        onnx.save(model, folder / f"{part}.onnx")
    return folder


def run(folder, *flags):
    done = oracle.command("optimize", folder, "-o", folder.with_name("out"), "--report", "-", *flags)
    return done, json.loads(done.stdout)


def verified_chain(folder, *flags):
    done, report = run(folder, *verifying.WITH_LIBRARY, *flags)
    assert done.returncode == 0, done.stderr
    (chain,) = report["chains"]
    return chain["verification"]


def links_of(report):
    return {
        (link["from"].removesuffix(".onnx"), link["to"].removesuffix(".onnx"), link["kind"]): {
            pair["output"]: pair["input"] for pair in link["pairs"]
        }
        for link in report["links"]
    }


def named(model, inputs, outputs):
    values = [*model.graph.input, *model.graph.output]
    names = {value.name: name for value, name in zip(values, [*inputs.split(), *outputs.split()], strict=True)}
    for node in model.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    for value in values:
        value.name = names[value.name]
    return model


def projection(width, to, inputs, outputs, length="length"):
    g = Graph()
    return named(g.case(g.input(f"batch {length} {width}") @ g.weight(width, to)).model, inputs, outputs)


@pytest.mark.parametrize("flags", [(), ("--precision", "int8", "--input-type", "int32")], ids=["exact", "lossy"])
def test_an_encoder_and_its_decoders_are_linked_and_run(flags, tmp_path):
    done, report = run(save(tmp_path / "in", BART), *verifying.WITH_LIBRARY, *flags)
    assert done.returncode == 0, done.stderr
    caches = [value.name for value in onnx.load(tmp_path / "in/first.onnx").graph.output[1:]]
    cache = {name: name.replace("present", "past_key_values") for name in caches}
    assert links_of(report) == {
        ("encoder", "first", "state"): {"hidden": "encoder_hidden_states"},
        ("encoder", "merged", "state"): {"hidden": "encoder_hidden_states"},
        ("first", "later", "cache"): cache,
        ("later", "later", "cache"): {name: past for name, past in cache.items() if ".decoder." in name},
        ("merged", "merged", "cache"): cache,
    }
    (chain,) = report["chains"]
    assert chain["models"] == [f"{part}.onnx" for part in BART] and chain["verification"]["status"] == "passed"
    assert [step["label"] for step in chain["verification"]["inputs"]] == [
        "encoder.onnx",
        "first.onnx",
        "later.onnx, later step",
        "merged.onnx, first step",
        "merged.onnx, later step",
    ]


def test_the_first_model_takes_the_given_feeds(tmp_path):
    folder = save(tmp_path / "in", a=projection(4, 16, "x", "y"), b=projection(16, 8, "states", "z"))
    (tmp_path / "feeds/test_data_set_0").mkdir(parents=True)
    given = numpy_helper.from_array(np.ones((3, 17, 4), np.float32), "x")
    onnx.save_tensor(given, tmp_path / "feeds/test_data_set_0/input_0.pb")
    verification = verified_chain(folder, "--feeds", tmp_path / "feeds")
    assert verification["status"] == "passed" and verifying.shapes(verification) == [[3, 17, 4], [3, 17, 16]]


def assert_fails_only_together(folder, *flags):
    done, report = run(folder, *verifying.WITH_LIBRARY, *flags)
    assert [model["verification"]["status"] for model in report["models"]] == ["passed", "passed"]
    assert [chain["verification"]["status"] for chain in report["chains"]] == ["failed"]
    assert done.returncode and "one after another" in done.stderr and not folder.with_name("out").exists()
    return done.stderr


def small_difference(weights):
    """The first model gives two halves that are nearly equal, and the second reads their difference."""
    g, h = Graph(), Graph()
    halves = g.input("batch length 64") @ np.concatenate([weights, weights + weights[::-1] * 0.01], axis=1)
    difference = h.Sub(*h.Split(h.input("batch length 128"), np.array([64, 64]), axis=-1, outputs=2))
    return {"a": named(g.case(halves).model, "x", "halves"), "b": named(h.case(difference).model, "halves", "y")}


def test_a_loss_that_only_the_next_model_feels_fails_the_folder(tmp_path):
    folder = save(tmp_path / "in", **small_difference(Graph().random(64, 64)))
    assert "'b.onnx: y'" in assert_fails_only_together(folder, "--precision", "int8")
    assert verified_chain(folder)["status"] == "passed"


def test_results_whose_types_no_longer_fit_fail_the_folder(tmp_path):
    g, h = Graph(), Graph()
    picks = named(g.case(g.ArgMax(g.input("batch length 8"), axis=-1, keepdims=0)).model, "x", "ids")
    lookup = named(h.case(h.Gather(h.weight(8, 4), h.input("batch length", np.int64))).model, "ids", "y")
    folder = save(tmp_path / "in", a=picks, b=lookup)
    assert "the result does not run" in assert_fails_only_together(folder, "--input-type", "int32")


def test_rounding_that_the_originals_amplify_fails_no_chain(tmp_path):
    g, h = Graph(), Graph()
    x = g.input("batch length 64")
    centred = x - x.reduce("Mean", -1)
    normal = centred * g.Reciprocal(g.Sqrt((centred * centred).reduce("Mean", -1) + 1e-5)) * g.weight(64)
    waves = h.Sin(h.input("batch length 64") * 2e4)
    folder = save(tmp_path / "in", a=named(g.case(normal).model, "x", "y"), b=named(h.case(waves).model, "y", "z"))
    verification = verified_chain(folder)
    assert verification["status"] != "failed" and "noise" in verification["detail"]


def test_a_link_that_the_originals_refuse_fails_nothing(tmp_path):
    folder = save(tmp_path / "in", a=projection(4, 16, "x", "y"), b=projection(16, 8, "states", "z", length=3))
    verification = verified_chain(folder, "--verify", "require")
    assert verification["status"] == "inconclusive" and "originals do not run as linked" in verification["detail"]


def test_a_model_that_has_not_passed_is_not_chained(tmp_path):
    g = Graph()
    noisy = named(verifying.rounding_amplifier(), "q k v", "noise other")
    reader = named(g.case(g.Relu(g.input("batch 2 length 8"))).model, "noise", "y")
    verification = verified_chain(save(tmp_path / "in", a=noisy, b=reader))
    assert verification["status"] == "inconclusive" and "'a.onnx' has not passed" in verification["detail"]


def test_models_that_read_each_other_run_once(tmp_path):
    folder = save(tmp_path / "in", a=projection(4, 16, "x", "y"), b=projection(16, 4, "y", "x"))
    verification = verified_chain(folder)
    assert verification["status"] == "passed" and len(verification["inputs"]) == 2


def test_variants_are_linked_with_their_own_kind(tmp_path):
    encoder, decoder = projection(4, 16, "x", "y"), projection(16, 16, "states", "z")
    _, report = run(save(tmp_path / "in", encoder=encoder, encoder_q8=encoder, decoder=decoder, decoder_q8=decoder))
    assert list(links_of(report)) == [("encoder", "decoder", "state"), ("encoder_q8", "decoder_q8", "state")]
    assert report["chains"] == []


def test_a_cache_without_telling_names_is_known_by_its_growth(tmp_path):
    g, h = Graph(), Graph()
    new = g.Unsqueeze(g.input("batch length 8"), np.array([1]))
    keys, values = g.input("batch 1 cached 8"), g.input("batch 1 cached 8")
    step = g.case(g.Concat(keys, new, axis=2), g.Concat(values, g.Neg(new), axis=2)).model
    image = h.case(h.Relu(h.input("batch 3 height 8"))).model
    folder = save(tmp_path / "in", step=named(step, "new k v", "a b"), image=named(image, "x", "y"))
    assert links_of(run(folder)[1]) == {("step", "step", "cache"): {"a": "k", "b": "v"}}


def test_outputs_keeps_the_cache_that_a_model_goes_on_from(tmp_path):
    folder = save(tmp_path / "in", {part: BART[part] for part in ("first", "later")})
    outputs = [value.name for value in onnx.load(folder / "later.onnx").graph.output]
    run(folder, "--outputs", outputs[0])
    assert [value.name for value in onnx.load(tmp_path / "out/later.onnx").graph.output] == outputs
