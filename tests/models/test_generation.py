"""The rules for a decoder's steps, and the option beams=shared."""

import math
import random
from collections import Counter

import numpy as np
import oracle
import protos
import pytest
import runtime
from attention_graphs import Attention
from builder import Graph
from decoder_graphs import BATCHES, FORCED, MASKS, WIDTH, Decoder, random_branches, random_decoder
from onnx import helper
from oracle import check

SHARED = ("--beams", "shared", *FORCED)


def scales(result):
    nodes = result.nodes("MultiHeadAttention")
    return {helper.get_attribute_value(a) for node in nodes for a in node.attribute if a.name == "scale"}


def readers_of_matrices(result):
    matrices = {tensor.name for tensor in result.model.graph.initializer if tensor.dims == [WIDTH, WIDTH]}
    return Counter(name for node in protos.nodes(result.model.graph) for name in node.input if name in matrices)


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


@pytest.mark.parametrize("mask", ["causal_and_padding", "per_head", "padding_added"])
@pytest.mark.parametrize("guard", [False, True])
def test_grouped_heads_are_reordered_in_their_weights(mask, guard):
    g = Graph()
    merged, *caches = grouped(g, masks=((mask, -math.inf if guard else None),), guard=guard)
    result = check(g.case(merged @ g.weight(48, 16), *caches))
    assert result.report["cleanups"]["head-order"] == 1


@pytest.mark.parametrize("reader", ["output", "channel_factor", "shared_weights"])
def test_heads_keep_their_order_where_it_shows(reader):
    g = Graph()
    (merged, *caches), weights = grouped(g), g.weight(48, 16)
    outputs = {
        "output": lambda: [merged @ weights, merged],
        "channel_factor": lambda: [(merged * g.input("batch length 48")) @ weights],
        "shared_weights": lambda: [merged @ weights, g.input("batch 48") @ weights],
    }[reader]()
    assert "head-order" not in check(g.case(*outputs, *caches)).report["cleanups"]


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("steps", ["first", "merged"])
def test_equal_sources_are_projected_once(steps, mask):
    result = check(Decoder(steps, mask).case(), *FORCED)
    assert result.fused("equal-sources") == 1 and hinted(result)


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


def run_length(sources):
    return math.gcd(len(sources), *(i for i in range(1, len(sources)) if sources[i] != sources[i - 1]))


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("steps", ["first", "later", "merged"])
def test_beams_share_a_row_of_the_cache(steps, mask):
    decoder = Decoder(steps, mask)
    result = oracle.optimize(decoder.model, *SHARED)
    oracle.assert_valid(result.model)
    assert result.fused("shared-beams") == (2 if steps == "merged" else 1) and not hinted(result)
    original, shared = runtime.session(decoder.model), runtime.session(result.model, optimized=True)
    for i, sources in enumerate(BATCHES):
        beams = run_length(sources)
        for is_later in {"first": [False], "later": [True], "merged": [False, True]}[steps]:
            feed = decoder.feed(sources, is_later, length=1 + i % 3)
            expected = original.run(None, feed)
            if is_later:
                feed |= {cache.name: feed[cache.name][::beams] for cache in decoder.stored}
            else:
                expected[-2 * decoder.layers :] = [cache[::beams] for cache in expected[-2 * decoder.layers :]]
            runtime.assert_same_runs([expected], [shared.run(None, feed)], None)


def test_rows_that_differ_in_one_bit_are_two_sources():
    decoder = Decoder("first")
    feed = decoder.feed([0, 0], is_later=False)
    states = feed[decoder.states.name]
    states[1, -1, -1] = np.nextafter(states[1, -1, -1], np.float32(9))
    assert len(runtime.run(oracle.optimize(decoder.model, *SHARED).model, [feed])[0][-1]) == 2


@pytest.mark.parametrize("quirk", ["first_reads_cache", "later_reads_cache"])
def test_no_step_shares_beams_if_one_cannot(quirk):
    result = check(Decoder(quirk=quirk).case(), *SHARED)
    assert not result.fused("shared-beams") and "structure" in result.reasons("shared-beams")


def test_beams_are_shared_only_once():
    result = oracle.optimize(Decoder("later").model, *SHARED)
    assert oracle.optimize(result.files, *SHARED).files == result.files


@pytest.mark.parametrize("make", [random_decoder, random_branches])
def test_random_steps_and_branches(make):
    results = [check(make(random.Random(seed)), *FORCED) for seed in range(16)]
    assert sum(result.fused("one-body") for result in results) >= 4
