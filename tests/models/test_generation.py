"""The rules for a decoder's steps, and the option beams=shared."""

import json
import math
from collections import Counter

import numpy as np
import onnx
import oracle
import protos
import pytest
import runtime
import verifying
from attention_graphs import Attention
from builder import Graph
from decoder_graphs import FORCED, MASKS, WIDTH, Decoder, check_random
from onnx import helper, numpy_helper
from oracle import check

SHARED = ("--beams", "shared", *FORCED)


def scales(result):
    nodes = result.nodes("MultiHeadAttention")
    return {helper.get_attribute_value(a) for node in nodes for a in node.attribute if a.name == "scale"}


def readers_of_matrices(result):
    matrices = {tensor.name for tensor in result.model.graph.initializer if tensor.dims == [WIDTH, WIDTH]}
    return Counter(name for node in protos.nodes(result.model.graph) for name in node.input if name in matrices)


def cleanups(result):
    return [entry["rule"] for entry in result.report["cleanups"]]


def hinted(result):
    return "beams=shared" in [hint["option"] for hint in result.report["hints"]]


@pytest.mark.parametrize("steps", ["first", "later", "merged"])
def test_the_scale_goes_into_the_weights_of_every_step(steps):
    result = check(Decoder(steps, "none").case())
    assert scales(result) == {1} and not result.ops["Mul"]


def test_weights_that_make_keys_too_are_not_copied():
    result = check(Decoder("merged", "none", quirk="queries_share_weights").case())
    assert result.ops["Mul"] == 2  # in the later step


def test_a_joint_projection_leaves_the_scale_to_a_node():
    g = Graph()
    result = check(g.case(*Attention("split", cache="past").build(g)))
    assert scales(result) == {1} and result.ops["Mul"] == 1


@pytest.mark.parametrize(("cache", "target"), [("none", "cpu"), ("past", "cuda")])
def test_the_scale_stays_where_it_costs_nothing(cache, target):
    g = Graph()
    assert 1 not in scales(check(g.case(*Attention(cache=cache, cross=cache == "none").build(g)), target=target))


def grouped(g, **settings):
    attention = Attention(heads=6, key_heads=2, cache="past", **settings)
    return attention.build(g)


@pytest.mark.parametrize(
    ("mask", "guard"), [("causal_and_padding", False), ("causal_and_padding", True), ("per_head", False)]
)
def test_grouped_heads_are_reordered_in_their_weights(mask, guard):
    g = Graph()
    merged, *caches = grouped(g, masks=((mask, -math.inf if guard else None),), guard=guard)
    result = check(g.case(merged @ g.weight(48, 16), *caches))
    assert "head-order" in cleanups(result)


@pytest.mark.parametrize("reader", ["output", "channel_factor", "shared_weights"])
def test_heads_keep_their_order_where_it_shows(reader):
    g = Graph()
    (merged, *caches), weights = grouped(g), g.weight(48, 16)
    outputs = {
        "output": lambda: [merged @ weights, merged],
        "channel_factor": lambda: [(merged * g.input("batch length 48")) @ weights],
        "shared_weights": lambda: [merged @ weights, g.input("batch 48") @ weights],
    }[reader]()
    assert "head-order" not in cleanups(check(g.case(*outputs, *caches)))


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("steps", ["first", "merged"])
def test_equal_sources_are_projected_once(steps, mask):
    result = check(Decoder(steps, mask).case(), *FORCED)
    assert result.fused("equal-sources") == 1
    assert hinted(result) == (steps == "merged")  # a first step cannot tell whether its later step would follow


def test_self_attention_has_no_sources():
    g = Graph()
    result = check(g.case(*Attention(cache="present").build(g)), *SHARED)
    assert not result.fused("equal-sources") and not result.fused("shared-beams") and not hinted(result)


@pytest.mark.parametrize("quirk", ["", "first_is_doubled", "later_is_doubled", "first_reads_cache"])
def test_a_merged_decoder_reads_each_matrix_once(quirk):
    result = check(Decoder(quirk=quirk).case(), *FORCED)
    assert result.fused("one-body") == 1
    assert set(readers_of_matrices(result).values()) == {1}


def test_no_cache_is_copied_on_its_way_out():
    decoder = Decoder()
    result = check(decoder.case(), *FORCED)
    passed_on = {node.input[0] for node in result.nodes("Identity")}
    caches = {name for node in result.nodes("MultiHeadAttention") for name in (*node.input[1:3], *node.output[1:])}
    assert not passed_on & caches


def test_branches_with_a_random_operator_stay_apart():
    g = Graph()
    x, weights, branches = g.input(f"batch {WIDTH}"), g.weight(WIDTH, WIDTH), {}
    for name in ("then_branch", "else_branch"):
        body = g.body()
        branches[name] = body.returning(body.RandomNormalLike(body.adopt(x) @ weights))
    assert not oracle.optimize(g.case(g.If(g.input("1", bool), **branches)).model, *FORCED).fused("one-body")


def test_int8_layers_are_merged_too():
    result = oracle.optimize(Decoder().model, "--precision", "int8", "--force", "int8,one-body")
    apart = oracle.optimize(Decoder().model, "--precision", "int8", "--force", "int8", "--disable", "one-body")
    assert result.fused("one-body") and result.fused("int8")
    oracle.assert_same_outputs(apart.model, result.model, Decoder().case().feeds)


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("steps", ["first", "later", "merged"])
def test_beams_share_a_row_of_the_cache(steps, mask):
    decoder = Decoder(steps, mask)
    result = oracle.optimize(decoder.model, *SHARED)
    oracle.assert_valid(result.model)
    assert result.fused("shared-beams") == (2 if steps == "merged" else 1) and not hinted(result)
    decoder.assert_shared(result.model)


@pytest.mark.parametrize(
    ("pair", "sources"),
    [
        ((1, 1 + 2**-23), 2),
        ((0, 1e-45), 2),
        ((0.0, -0.0), 1),
        ((1, math.nan), 2),
        ((math.nan, 1), 2),
        ((1, math.inf), 2),
    ],
    ids=["one_bit", "denormal", "signed_zero", "nan_after", "nan_before", "infinity"],
)
def test_only_equal_rows_are_one_source(pair, sources):
    decoder = Decoder("first")
    feed = decoder.feed([0, 0], is_later=False)
    feed[decoder.states.name][:, -1, -1] = pair
    ((expected, *_),) = runtime.run(decoder.model, [feed])
    ((logits, *caches),) = runtime.run(oracle.optimize(decoder.model, *SHARED).model, [feed])
    assert len(caches[-1]) == sources
    runtime.assert_close(expected[np.isfinite(pair)], logits[np.isfinite(pair)], "logits")


@pytest.mark.parametrize("quirk", ["first_reads_cache", "later_reads_cache"])
def test_no_step_shares_beams_if_one_cannot(quirk):
    result = check(Decoder(quirk=quirk).case(), *SHARED)
    assert not result.fused("shared-beams") and "structure" in result.reasons("shared-beams")


def test_beams_are_shared_only_once():
    result = oracle.optimize(Decoder("later").model, *SHARED)
    assert oracle.optimize(result.files, *SHARED).files == result.files


def test_random_steps_and_branches():
    results = [check_random(seed) for seed in range(32)]
    rules = Counter(
        entry["rule"] for result in results for entry in result.report["fusions"] + result.report["cleanups"]
    )
    assert all(rules[rule] >= 2 for rule in ("query-scale", "head-order", "equal-sources", "one-body", "shared-beams"))


def save_steps(folder, first, later):
    """With the names by which a folder's caches are linked."""
    folder.mkdir()
    for decoder in (first, later):
        onnx.save(decoder.with_cache_names(), folder / f"{decoder.steps}.onnx")
    return folder


def test_the_steps_of_a_folder_share_beams_together(tmp_path):
    folder = save_steps(tmp_path / "in", Decoder("first"), Decoder("later"))
    done = oracle.command("optimize", folder, "-o", tmp_path / "out", "--report", "-", *SHARED)
    assert done.returncode == 0, done.stderr
    assert all("shared-beams" in [entry["rule"] for entry in m["fusions"]] for m in json.loads(done.stdout)["models"])


def test_a_later_step_may_share_beams_alone(tmp_path):
    folder = save_steps(tmp_path / "in", Decoder("first", quirk="first_reads_cache"), Decoder("later"))
    assert oracle.command("optimize", folder, "-o", tmp_path / "out", *SHARED).returncode == 0


def test_a_first_step_may_not_and_gets_no_hint(tmp_path):
    folder = save_steps(tmp_path / "in", Decoder("first"), Decoder("later", quirk="later_reads_cache"))
    done = oracle.command("optimize", folder, "-o", tmp_path / "out", *SHARED)
    assert done.returncode == 1 and "'first.onnx' and 'later.onnx' cannot both share" in done.stderr
    assert not (tmp_path / "out").exists()
    done = oracle.command("optimize", folder, "-o", tmp_path / "out", "--report", "-")
    assert done.returncode == 0 and "beams=shared" not in done.stdout


@pytest.mark.parametrize(
    ("flags", "moved", "hints"),
    [((), False, 1), (("--storage", "shared"), False, 0), ((), True, 0)],
    ids=["apart", "shared", "in_two_directories"],
)
def test_shared_storage_is_hinted_at_where_steps_repeat_their_weights(flags, moved, hints, tmp_path):
    folder = save_steps(tmp_path / "in", Decoder("first"), Decoder("later"))
    if moved:
        (folder / "other").mkdir()
        (folder / "later.onnx").rename(folder / "other/later.onnx")
    done = oracle.command("optimize", folder, "-o", tmp_path / "out", "--report", "-", *flags)
    options = [hint["option"] for model in json.loads(done.stdout)["models"] for hint in model["hints"]]
    assert options.count("storage=shared") == hints


def test_verification_repeats_the_rows_that_beams_share(tmp_path):
    decoder = Decoder("first")
    onnx.save(decoder.model, tmp_path / "model.onnx")
    (tmp_path / "test_data_set_0").mkdir()
    for i, (name, array) in enumerate(decoder.feed([0, 0, 1, 1], is_later=False).items()):
        onnx.save_tensor(numpy_helper.from_array(array, name), tmp_path / f"test_data_set_0/input_{i}.pb")
    result = oracle.optimize(tmp_path / "model.onnx", *SHARED, *verifying.WITH_LIBRARY)
    verification = result.report["verification"]
    assert result.fused("shared-beams") and verification["status"] == "passed"
    assert [4, 5, WIDTH] in verification["inputs"][0]["shapes"].values()


def test_the_mask_of_a_sound_gives_no_size_to_its_states():
    """Optimum names the two lengths alike in Speech2Text's decoder, though the encoder keeps one frame in four."""
    g = Graph()
    mask, states = g.input("batch keys", np.int64), g.input("batch keys 8")
    lengths = mask.reduce("Sum", 1, keepdims=1) / np.int64(4)
    is_real = g.Less(g.Range(np.int64(0), states.size(1), np.int64(1)), lengths)
    case = g.case(states * is_real.cast(np.float32).unsqueeze(2))
    case.feeds = [{mask.name: np.ones((2, 12), np.int64), states.name: np.ones((2, 3, 8), np.float32)}]
    check(case)
