"""The attention rule: spellings, masks, caches, shared weights, and the sites that it must leave."""

import math

import numpy as np
import oracle
import protos
import pytest
from attention_graphs import JOINT, PRODUCTS, PROJECTIONS, SCALES, Attention
from builder import CONTRIB, SIZES, Graph, awkward_mask, below, ints

INF = math.inf


def check(case, target="cpu", **settings):
    return oracle.check(case, "--force", "attention", target=target, **settings)


def assert_fused(result, op=None, mask=None, count=1):
    assert (result.fused("attention"), result.ops["Softmax"]) == (count, 0), result.report["declined"]
    assert op is None or result.ops[op] == count
    assert mask is None or {site["mask"] for site in result.sites("attention")} == {mask}


def fuse(attention, target="cpu", opset=17, dtype=np.float32, tolerance=None):
    g = Graph(opset, dtype)
    return check(g.case(*attention.build(g)), target, tolerance=tolerance)


@pytest.mark.parametrize("product", PRODUCTS)
@pytest.mark.parametrize("projection", PROJECTIONS)
def test_projections(projection, product):
    result = fuse(Attention(projection, product), "cuda")
    assert result.ops == {"MultiHeadAttention" if projection == "none" else "Attention": 1}
    (site,) = result.sites("attention")
    assert (site["heads"], site["head_size"], site["mask"]) == (2, 8, "none")


@pytest.mark.parametrize("cache", ["none", "past"])
@pytest.mark.parametrize("scale", SCALES)
def test_scales(scale, cache):
    result = fuse(Attention(scale=scale, cache=cache, size=4))
    assert_fused(result)
    op = "Attention" if result.ops["Attention"] else "MultiHeadAttention"
    assert result.attributes(op)["scale"] == pytest.approx(1 if scale == "none" else 0.5)


@pytest.mark.parametrize("target", oracle.TARGETS)
@pytest.mark.parametrize(
    ("mask", "proved"),
    [
        ("padding_added", "bias"),
        ("padding_subtracted", "bias"),
        ("padding_selected", "key_padding"),
        ("padding_inverted", "key_padding"),
        ("padding_filled", "key_padding"),
        ("boolean_filled", "key_padding"),
        ("causal_added", "causal"),
        ("causal_filled", "causal"),
        ("causal_triangle", "causal"),
        ("causal_and_padding", "bias"),
        ("one_ahead", "bias"),
        ("strictly_causal", "bias"),
        ("sliding", "bias"),
        ("per_query", "bias"),
        ("per_head", "bias"),
        ("padded_queries", "bias"),
        ("all_true", "none"),
        ("relative", "bias"),
        ("alibi", "bias"),
        ("clamp", "none"),
        ("shifted", "none"),
    ],
)
def test_masks(mask, proved, target):
    attention = Attention(masks=[(mask, None)], cache="past" if target == "cpu" and proved != "key_padding" else "none")
    assert_fused(fuse(attention, target), mask=proved)


@pytest.mark.parametrize("guard", [False, True])
@pytest.mark.parametrize("fill", [None, -INF, -1e9])
@pytest.mark.parametrize("mask", ["padding_selected", "padding_filled", "causal_filled", "per_query", "per_head"])
def test_fills(mask, fill, guard):
    assert_fused(fuse(Attention(masks=[(mask, fill)], guard=guard, cross=mask != "causal_filled")))


@pytest.mark.parametrize("target", oracle.TARGETS)
@pytest.mark.parametrize(
    "masks",
    [
        [("causal_added", None), ("padding_selected", None)],
        [("causal_filled", None), ("padding_added", None)],
        [("padding_added", None), ("causal_filled", None)],
        [("causal_added", None), ("padding_added", None), ("clamp", None)],
        [("relative", None), ("padding_filled", -INF), ("clamp", None)],
        [("padding_filled", None), ("halved", None), ("alibi", None)],
        [("padding_selected", None), ("shifted", None)],
    ],
    ids=lambda masks: "+".join(name for name, _ in masks),
)
def test_several_masks(masks, target):
    assert_fused(fuse(Attention(masks=masks, cache="past", guard=True), target))


def test_a_row_that_is_shifted_back_from_the_lowest_float_keeps_its_later_bias():
    result = fuse(Attention(masks=[("padding_selected", None), ("shifted", None), ("relative", None)]))
    assert result.reasons("attention") == ["inexact"]


@pytest.mark.parametrize("mask", ["padding_added", "padding_selected"])
def test_an_added_ten_thousand_keeps_the_scores_of_a_padded_row(mask):
    # Scores beside 1e4 are rounded to 1e-3, in the original too.
    assert_fused(fuse(Attention(masks=[(mask, -1e4)]), tolerance=2e-3))


@pytest.mark.parametrize("mask", ["padding_added", "padding_selected", "padding_inverted", "padding_filled"])
def test_mask_entries_other_than_zero_and_one(mask):
    g = Graph()
    case = g.case(*Attention(masks=[(mask, -3 if mask == "padding_added" else None)]).build(g))
    for feed in case.feeds:
        name = case.model.graph.input[1].name
        feed[name] = below(4, -2)(g.rng, feed[name].shape)
    assert_fused(check(case))


@pytest.mark.parametrize(
    ("masks", "dtype"),
    [
        ([("padding_filled", -1e3)], np.float32),
        ([("causal_filled", 0)], np.float32),
        ([("clamp", -0.5)], np.float32),
        ([("padding_filled", -1e4), ("relative", None)], np.float16),
        ([("padding_filled", -1e3)], np.float16),
    ],
)
def test_fills_that_cannot_be_added_are_declined(masks, dtype):
    assert fuse(Attention(masks=masks), dtype=dtype).reasons("attention") == ["inexact"]


@pytest.mark.parametrize("target", oracle.TARGETS)
@pytest.mark.parametrize(
    "attention",
    [
        Attention(upcast=True),
        Attention(masks=[("padding_selected", None)]),
        Attention(masks=[("padding_filled", None)], upcast=True),
        Attention(masks=[("padding_filled", -INF)], guard=True),
        Attention(masks=[("causal_filled", None)], cache="past"),
        Attention(masks=[("causal_and_padding", -INF)], guard=True, cache="past", key_heads=1),
    ],
)
def test_float16(attention, target):
    assert_fused(fuse(attention, target, dtype=np.float16))


@pytest.mark.parametrize(("cross", "inputs", "products"), [(False, 1, 1), (True, 2, 2)])
def test_float16_projections_are_interleaved_for_cuda(cross, inputs, products):
    result = fuse(Attention("unbiased", cross=cross), "cuda", dtype=np.float16)
    (node,) = result.nodes("MultiHeadAttention")
    assert (len(node.input), result.ops["MatMul"]) == (inputs, products)


@pytest.mark.parametrize("masks", [[], [("causal_filled", None)], [("causal_and_padding", None)]], ids=len)
@pytest.mark.parametrize("product", ["matmul", "bmm"])
@pytest.mark.parametrize("cache", ["present", "past"])
def test_the_cache_is_folded_in(cache, product, masks):
    result = fuse(Attention(product=product, cache=cache, masks=masks))
    assert_fused(result, "MultiHeadAttention")
    assert result.nodes("MultiHeadAttention")[0].output[1:] == [value.name for value in result.model.graph.output[1:]]


@pytest.mark.parametrize(
    "attention",
    [
        Attention(cache="stored", masks=[("padding_selected", None)]),
        Attention(cache="stored", masks=[("causal_filled", None)]),
        Attention(cross=True, masks=[("causal_filled", None)]),
        Attention(cross=True, cache="past", masks=[("causal_filled", None)]),
        Attention(value_size=4),
        Attention(value_size=4, cache="past"),
        Attention(heads=4, key_heads=2, cache="past", masks=[("causal_added", None)]),
        Attention(heads=4, key_heads=1, cache="present"),
        Attention(heads=4, key_heads=2, product="bmm"),
        Attention(heads=1, product="bmm", masks=[("padding_filled", None)]),
        Attention(size=1),
        *[Attention(joint, cache="past") for joint in JOINT],
    ],
)
def test_other_shapes(attention):
    assert_fused(fuse(attention))


@pytest.mark.parametrize(
    "attention", [Attention(cross=True), Attention(cache="stored"), Attention("none", cross=True, cache="past")]
)
def test_no_new_keys(attention):
    g = Graph()
    attention.constant_shapes = True
    assert_fused(check(g.case(*attention.build(g), sizes=[SIZES[0] | {"keys": 0}])))


@pytest.mark.parametrize("opset", [7, 9, 11, 13])
def test_old_opsets(opset):
    g = Graph(opset)
    q, k, v = [(g.input("batch length 16")).reshape(0, 0, 2, 8).transpose(0, 2, 1, 3) for _ in range(3)]
    scores = q @ k.transpose(0, 1, 3, 2) + g.input("batch 1 1 length")
    result = check(g.case(g.Softmax(scores, axis=3) @ v))
    if opset < 8:
        assert result.reasons("attention") == ["opset"]
    else:
        assert_fused(result)


def attend(g, q, k, v, before=lambda scores: scores, after=lambda weights: weights, **softmax):
    return after(g.Softmax(before(q @ k.transpose(0, 1, 3, 2)), **softmax)) @ v


def operands(g, *shapes):
    return [g.input(shape) for shape in shapes or ["batch 2 length 8"] * 3]


@pytest.mark.parametrize(
    ("shapes", "bias"),
    [
        (["1 2 length 8", "batch 2 keys 8", "batch 2 keys 8"], "length keys"),
        (["batch 2 length 8", "1 1 keys 8", "2 keys 8"], "keys"),
        (["1 2 length 8", "1 2 keys 8", "1 2 keys 8"], "batch 1 1 keys"),
        (["batch 1 length 8", "batch 1 keys 8", "batch 1 keys 8"], "3 length keys"),
        (["batch 3 2 length 8", "batch 3 2 keys 8", "batch 3 2 keys 8"], "3 1 length keys"),
        (["batch 3 2 length 8", "batch 3 1 keys 8", "batch 3 1 keys 8"], "batch 1 1 1 keys"),
        (["length 8", "keys 8", "keys 4"], ""),
        (["batch length 8", "batch keys 8", "batch keys 8"], "batch 1 keys"),
    ],
)
def test_broadcasts(shapes, bias):
    g = Graph()
    q, k, v = operands(g, *shapes)
    rank = len(shapes[1].split())
    assert_fused(check(g.case(g.Softmax(q @ k.transpose(*range(rank - 2), rank - 1, rank - 2) + g.input(bias)) @ v)))


def test_a_scale_for_each_head():
    g = Graph()
    assert_fused(check(g.case(attend(g, *operands(g), lambda scores: scores * g.weight(2, 1, 1)))))


def test_a_stored_triangle_is_causal():
    g = Graph()
    q, k, v = [g.input("batch length 2 8").transpose(0, 2, 1, 3) for _ in range(3)]
    kept = g.value(np.tri(16, dtype=bool)).slice(0, 0, q.size(2)).slice(1, 0, q.size(2))
    result = check(g.case(attend(g, q, k, v, lambda scores: g.Where(kept, scores, -INF))))
    assert_fused(result, mask="causal")


def test_a_stored_triangle_with_one_flaw_is_not():
    g = Graph()
    q, k, v = [g.input("batch 16 2 8").transpose(0, 2, 1, 3) for _ in range(3)]
    kept = np.tri(16, dtype=bool)
    kept[15, 3] = False
    assert_fused(check(g.case(attend(g, q, k, v, lambda scores: g.Where(kept, scores, -INF)))), mask="bias")


def test_a_mask_that_is_longer_than_the_keys():
    g = Graph()
    q, k, v = operands(g, "batch 2 length 8", "batch 2 4 8", "batch 2 4 8")
    kept = g.input("batch 9", bool, awkward_mask).slice(1, 0, 4).unsqueeze(1, 2)
    assert_fused(check(g.case(attend(g, q, k, v, lambda scores: g.Where(kept, scores, -1e38)))), mask="key_padding")


@pytest.mark.parametrize(
    "rearrange",
    [
        lambda g, mask: mask.transpose(1, 0),
        lambda g, mask: mask.slice(1, -1, -9, -1),
        lambda g, mask: g.Gather(mask, ints(1, 0, 2, 3)),
        lambda g, mask: mask.slice(0, 1, 2),
        lambda g, mask: g.Concat(mask.slice(1, 1, 4), mask.slice(1, 0, 1), axis=1),
    ],
)
def test_a_rearranged_padding_mask(rearrange):
    g = Graph()
    q, k, v = operands(g, *["4 2 4 8"] * 3)
    kept = rearrange(g, g.input("4 4", bool, awkward_mask)).unsqueeze(1, 2)
    assert_fused(check(g.case(attend(g, q, k, v, lambda scores: g.Where(kept, scores, -1e38)))))


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        (lambda g: {"before": lambda scores: g.Tanh(scores / 5) * 5}, "structure"),
        (lambda g: {"before": lambda scores: scores * g.input("length length")}, "structure"),
        (lambda g: {"after": lambda weights: weights * g.input("2 1 1")}, "structure"),
        (lambda g: {"before": lambda scores: scores * -0.5}, "attribute"),
        (lambda g: {"axis": 2}, "attribute"),
        (lambda g: {"before": lambda scores: scores.cast(np.float16).cast(np.float32)}, "dtype"),
        (lambda g: {"before": lambda scores: scores + scores}, "shared_value"),
        (lambda g: {"before": lambda scores: g.Where(g.Greater(scores, 0), scores, -1e38)}, "shared_value"),
        (lambda g: {"before": lambda scores: scores + g.input("batch 1 ? length")}, "shape_unknown"),
    ],
)
def test_declines(steps, reason):
    g = Graph()
    assert check(g.case(attend(g, *operands(g), **steps(g)))).reasons("attention") == [reason]


@pytest.mark.parametrize(
    ("g", "shape", "settings", "reason"),
    [
        (Graph(dtype=np.float64), "batch 2 length 8", {}, "dtype"),
        (Graph(), "batch 2 length keys", {}, "shape_unknown"),
        (Graph(), "1 1025 2 2", {}, "shape"),
        (Graph(11), "batch 2 length 8", {"axis": 2}, "attribute"),
        (Graph(11), "batch 2 length 8", {}, "attribute"),
    ],
)
def test_declines_by_type_and_shape(g, shape, settings, reason):
    case = g.case(attend(g, *operands(g, shape, shape, shape), **settings))
    assert check(case, "cuda").reasons("attention") == [reason]


@pytest.mark.parametrize("value", ["scores", "weights"])
def test_declines_where_the_scores_are_read(value):
    g, attention = Graph(), Attention()
    result = check(g.case(*attention.build(g), attention.inner[value]))
    (entry,) = [entry for entry in result.report["declined"] if entry["rule"] == "attention"]
    assert entry["reason"] == "shared_value"
    assert "output_attentions" in entry["hint"]


@pytest.mark.parametrize("cache", ["none", "past"])
@pytest.mark.parametrize("value", ["query", "key", "value"])
def test_operands_may_have_other_readers(value, cache):
    g, attention = Graph(), Attention(cache=cache)
    assert_fused(check(g.case(*attention.build(g), -attention.inner[value])), "MultiHeadAttention")


def test_a_mask_that_is_made_from_the_present_keys():
    g = Graph()
    q, k, v = operands(g)
    k, v = [g.Concat(g.input("batch 2 past 8"), fresh, axis=2) for fresh in (k, v)]
    bias = k.reduce("Max", 3).transpose(0, 1, 3, 2)
    assert_fused(check(g.case(attend(g, q, k, v, lambda scores: scores + bias), k, v)))


def test_a_classifier_is_no_site():
    g = Graph()
    assert check(g.case(g.Softmax(g.input("batch 16") @ g.weight(16, 4)))).report["declined"] == []


def test_a_standard_attention_node_stays():
    g = Graph(23)
    assert check(g.case(g.Attention(*operands(g)))).ops == {"Attention": 1}


def shared_layer(g, x, weights):
    q, k, v = [(x @ weight).reshape(0, 0, 2, 32).transpose(0, 2, 1, 3) for weight in weights]
    return attend(g, q, k, v).transpose(0, 2, 1, 3).reshape(0, 0, 64)


def stored_weights(result):
    return sum(math.prod(tensor.dims) // (64 * 64) for tensor in protos.initializers(result.model.graph).values())


@pytest.mark.parametrize(("other_user", "op"), [(False, "Attention"), (True, "MultiHeadAttention")])
def test_shared_layers_store_their_weights_once(other_user, op):
    g = Graph()
    x, weights = g.input("batch length 64"), [g.weight(64, 64, scale=0.05) for _ in range(3)]
    for _ in range(3):
        x = shared_layer(g, x, weights)
    result = check(g.case(x @ weights[1] if other_user else x), "cuda")
    assert_fused(result, op, count=3)
    assert stored_weights(result) == 3


def test_layers_share_one_expanded_mask():
    g = Graph()
    (x, k, v), bias = operands(g), g.input("batch 1 1 length")
    for _ in range(3):
        x = attend(g, x, k, v, lambda scores: scores + bias)
    result = check(g.case(x))
    assert_fused(result, count=3)
    assert result.ops["Expand"] == 1


def test_a_branch_reads_no_size_from_the_inputs_that_it_ignores():
    g = Graph()
    unused, x, use_cache = g.input("batch keys 64"), g.input("batch length 64"), g.input("", bool)
    k, v, bias = g.input("batch 2 keys 32"), g.input("batch 2 keys 32"), g.input("batch 1 length 1")
    weights, cached, first = [g.weight(64, 64, scale=0.05) for _ in range(3)], g.body(), g.body()
    q = cached.adopt(x).reshape(0, 0, 2, 32).transpose(0, 2, 1, 3)
    y = attend(cached, q, cached.adopt(k), v, lambda scores: scores + bias).transpose(0, 2, 1, 3).reshape(0, 0, 64)
    branches = {
        "then_branch": cached.returning(shared_layer(cached, y, weights)),
        "else_branch": first.returning(shared_layer(first, first.adopt(unused), weights)),
    }
    case = g.case(g.If(use_cache, **branches))
    for feed, taken in zip(case.feeds, (True, False, True), strict=True):
        feed[use_cache.name] = np.array(taken)
        dummies = {unused.name: (1, 1, 64)} if taken else {k.name: (7, 2, 0, 32), x.name: (7, 1, 64)}
        feed |= {name: np.zeros(shape, np.float32) for name, shape in dummies.items()}
    result = check(case, "cuda")
    assert_fused(result, count=3)
    assert stored_weights(result) == 3


def test_a_fused_operator_before_the_site_passes_its_shape_on():
    g = Graph()
    x = g.MultiHeadAttention(*operands(g, *["batch length 16"] * 3), num_heads=2, domain=CONTRIB)
    assert_fused(check(g.case(*Attention().build(g, x))))


@pytest.mark.parametrize("target", oracle.TARGETS)
def test_the_guard_zeroes_rows_that_a_bias_makes_infinite(target):
    assert_fused(fuse(Attention(masks=[("padding_selected", INF)], guard=True), target), mask="bias")


@pytest.mark.parametrize("divides", [False, True])
@pytest.mark.parametrize("shape", ["2 1 1", "batch 1 length 1", ""])
def test_factors_for_heads_or_rows_move_onto_the_query(shape, divides):
    g = Graph()
    q, k, v = (g.input("batch 2 length 8") for _ in range(3))
    factors = g.input(shape, fill=lambda rng, size: rng.uniform(0.5, 2, size))
    scores = q @ k.transpose(0, 1, 3, 2)
    scores = scores / factors if divides else factors * scores
    assert_fused(check(g.case(g.Softmax(scores + g.input("batch 1 1 length")) @ v)))


def test_factors_for_keys_stay():
    g = Graph()
    q, k, v = (g.input("batch 2 length 8") for _ in range(3))
    result = check(g.case(g.Softmax(q @ k.transpose(0, 1, 3, 2) * g.input("batch 1 1 length")) @ v))
    assert result.reasons("attention") == ["structure"]


def test_channels_first_values_times_the_transposed_weights():
    g = Graph()
    q, k, v = g.input("batch 8 length"), g.input("batch 8 keys"), g.input("batch 8 keys")
    weights = g.Softmax(q.transpose(0, 2, 1) @ k * 0.3)
    assert_fused(check(g.case(v @ weights.transpose(0, 2, 1))))


@pytest.mark.parametrize("mask", ["padding_selected", "padding_filled", "causal_and_padding"])
@pytest.mark.parametrize("fill", [-INF, None])
def test_a_later_test_for_nan_still_finds_the_dead_rows(mask, fill):
    g = Graph()
    (y,) = Attention(masks=[(mask, fill)]).build(g)
    assert check(g.case(g.Where(g.IsNaN(y), 7, y))).fused("attention") == 1


@pytest.mark.parametrize(
    ("first", "second", "fused"),
    [
        (Attention(masks=[("padding_filled", -INF)]), Attention(cross=True, guard=True), 1),
        (Attention(masks=[("causal_added", -INF)]), Attention(cross=True, guard=True), 2),
        (Attention(masks=[("causal_and_padding", -INF)], guard=True), Attention(cross=True, guard=True), 2),
        (Attention(masks=[("causal_and_padding", -INF)]), Attention(cross=True, masks=[("padding_filled", None)]), 1),
        (Attention(masks=[("causal_and_padding", -INF)]), Attention(cross=True, masks=[("padding_filled", -INF)]), 2),
        (Attention(masks=[("causal_and_padding", -INF)]), Attention(masks=[("padding_filled", None)]), 2),
        (Attention(masks=[("causal_and_padding", None)]), Attention(cross=True, masks=[("padding_filled", None)]), 2),
    ],
)
def test_a_layer_that_hides_the_nan_of_an_earlier_one(first, second, fused):
    g = Graph()
    case = g.case(*second.build(g, *first.build(g)))
    assert check(case).fused("attention") == fused
