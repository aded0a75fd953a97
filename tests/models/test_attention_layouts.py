"""Recognizing attention in other layouts, and with masks that replace scores or zero weights."""

import math

import numpy as np
import oracle
import pytest
from attention_layouts import MASKINGS, ORDERS, PRODUCTS, Layout
from builder import Graph, awkward_mask, below

# Scores beside an added 1e4 are rounded to 1e-3, in the original too.
BESIDE_TEN_THOUSAND = 2e-3


def check(case, **settings):
    return oracle.check(case, "--force", "attention", **settings)


def fused_site(layout, dtype=np.float32, **settings):
    g = Graph(dtype=dtype)
    result = check(g.case(layout.build(g)), **settings)
    assert result.fused("attention") == 1, result.report["declined"]
    return result, result.sites("attention")[0]


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("product", PRODUCTS)
def test_layouts(product, order):
    result, site = fused_site(Layout(product, order, "filled"))
    assert (site["heads"], site["head_size"], site["mask"]) == (2, 8, "key_padding")
    assert product == "one_key_head" or not result.ops["Transpose"]


@pytest.mark.parametrize(("order", "target"), [("bnqk", "cpu"), ("kbqn", "cuda")])
@pytest.mark.parametrize("masking", MASKINGS)
def test_maskings(masking, order, target):
    tolerance = BESIDE_TEN_THOUSAND if "added" in masking else None
    result, site = fused_site(
        Layout("einsum", order, masking, -1e9 if masking == "added" else -1e4), target=target, tolerance=tolerance
    )
    kinds = {"none": "none", "multiplied": "causal"} | dict.fromkeys(
        ("added", "filled", "spelled_out", "selected", "zeroed", "renormalized"), "key_padding"
    )
    assert site["mask"] == kinds.get(masking, "bias")
    assert any("underflow" in entry["detail"] for entry in result.report["assumptions"]) == ("renormalized" in masking)


@pytest.mark.parametrize("masking", ["filled", "zeroed"])
def test_float16(masking):
    fused_site(Layout(masking=masking), np.float16)


@pytest.mark.parametrize("masking", ["filled", "zeroed", "renormalized"])
@pytest.mark.parametrize("relative", ["first", "second"])
def test_relative_positions_are_the_bias(relative, masking):
    result, site = fused_site(Layout(masking=masking, relative=relative))
    assert site["mask"] == "bias"
    assert not result.ops["Expand"], "the positions were taken for the keys"


def operands(g, shape="batch 2 length 8", scale=1):
    return [g.input(shape, fill=lambda rng, size: rng.normal(0, scale, size)) for _ in range(3)]


def padding(g):
    return g.input("batch length", bool, awkward_mask).unsqueeze(1, 2)


def test_a_fill_of_ten_thousand_excludes_a_key_at_the_promised_bound():
    g = Graph()
    q, k, v = operands(g, "1 1 2 1")
    kept = g.input("1 2", bool).unsqueeze(1, 2)
    case = g.case(g.Softmax(g.Where(kept, q @ k.transpose(0, 1, 3, 2), -1e4)) @ v)
    for feed in case.feeds:
        feed |= {q.name: np.full((1, 1, 2, 1), 50, "f"), k.name: np.array([-100, 100], "f").reshape(1, 1, 2, 1)}
        feed[case.model.graph.input[3].name] = np.array([[True, False]])
    assert check(case).fused("attention") == 1


def test_filled_keys_count_where_padding_sinks_the_kept_ones():
    g = Graph()
    q, k, v = operands(g)
    visible = g.value(np.tri(9, dtype="f")).slice(0, 0, q.size(2)).slice(1, 0, q.size(2))
    sunk = (1 - g.input("batch 1 1 length", np.int64, below(3)).cast("f")) * -1e4
    weights = g.Softmax(q @ k.transpose(0, 1, 3, 2) * visible - 1e4 * (1 - visible) + sunk)
    assert check(g.case(weights @ v), tolerance=BESIDE_TEN_THOUSAND).fused("attention") == 1


def zeroed_by_another_mask(g, scores):
    return g.Where(padding(g), g.Softmax(g.Where(padding(g), scores, -1e38)), 0)


def zeroed_the_other_way(g, scores):
    kept = padding(g)
    return g.Where(kept, 0, g.Softmax(g.Where(kept, scores, -1e38)))


def zeroed_beside_an_added_mask(g, scores):
    kept = padding(g)
    return g.Where(kept, g.Softmax(g.Where(kept, scores + g.Where(padding(g), 0, -1e38), -1e38)), 0)


def zeroed_after_a_weak_fill(g, scores):
    kept = padding(g)
    return g.Where(kept, g.Softmax(g.Where(kept, scores, -1e4) * 1e-4), 0)


def renormalized(g, weights, axis=-1):
    kept = weights * padding(g).cast("f")
    sums = kept.reduce("Sum", axis)
    return kept / g.Where(g.Greater(sums, 0), sums, 1)


@pytest.mark.parametrize(
    ("weigh", "reason"),
    [
        (zeroed_by_another_mask, "inexact"),
        (zeroed_the_other_way, "inexact"),
        (zeroed_beside_an_added_mask, "inexact"),
        (zeroed_after_a_weak_fill, "inexact"),
        (lambda g, scores: g.Softmax(scores) * padding(g).cast("f"), "inexact"),
        (lambda g, scores: g.Softmax(scores) * g.input("batch 1 1 length", np.int64, below(3)).cast("f"), "structure"),
        (lambda g, scores: renormalized(g, g.Softmax(g.Where(padding(g), scores, -1e38))), "inexact"),
        (lambda g, scores: renormalized(g, g.Softmax(scores), axis=-2), "attribute"),
        (lambda g, scores: g.Softmax(scores * padding(g).cast("f")), "inexact"),
        (lambda g, scores: g.Softmax(scores - scores.reduce("Max", -2)), "attribute"),
        (
            lambda g, scores: g.Softmax(
                g.Reshape(scores.reshape(0, -1, 2, scores.size(3)).transpose(0, 2, 1, 3), g.Shape(scores))
            ),
            "structure",
        ),
        (lambda g, scores: g.Softmax(g.Where(padding(g), scores, -math.pi)), "inexact"),
    ],
)
def test_declines(weigh, reason):
    g = Graph()
    q, k, v = operands(g)
    assert check(g.case(weigh(g, q @ k.transpose(0, 1, 3, 2)) @ v)).reasons("attention") == [reason]


@pytest.mark.parametrize("multiplies", [False, True])
def test_a_product_with_zero_leaves_the_nan_for_a_later_test(multiplies):
    g = Graph()
    (q, k, v), kept = operands(g), padding(g)
    weights = g.Softmax(g.Where(kept, q @ k.transpose(0, 1, 3, 2), -math.inf))
    y = (weights * kept.cast("f") if multiplies else g.Where(kept, weights, 0)) @ v
    assert check(g.case(g.Where(g.IsNaN(y), 7, y))).fused("attention") == 1


def test_a_mask_whose_batch_has_another_name():
    g = Graph()
    q, k, v = operands(g)
    bias = g.input("?batch 1 1 length")
    case = g.case(g.Softmax(q @ k.transpose(0, 1, 3, 2) + bias) @ v)
    case.feeds[0][bias.name] = case.feeds[0][bias.name][:1]
    case.feeds[2] |= {operand.name: case.feeds[2][operand.name][:1] for operand in (q, k, v)}
    assert check(case).fused("attention") == 1


@pytest.mark.parametrize("target", oracle.TARGETS)
def test_projections_share_the_expand_to_such_a_batch(target):
    g = Graph()
    x, bias = g.input("batch length 16"), g.input("?batch 1 1 length")
    q, k, v = ((x @ g.weight(16, 16) + g.weight(16)).reshape(0, 0, 2, 8).transpose(0, 2, 1, 3) for _ in range(3))
    case = g.case((g.Softmax(q @ k.transpose(0, 1, 3, 2) + bias) @ v).transpose(0, 2, 1, 3))
    case.feeds[0][bias.name] = case.feeds[0][bias.name][:1]
    case.feeds[2][x.name] = case.feeds[2][x.name][:1]
    result = check(case, target=target)
    assert (result.fused("attention"), result.ops["Transpose"], result.ops["Expand"]) == (1, 0, 2)


@pytest.mark.parametrize(("queries", "factors"), [("length 8", "2 1 1"), ("2 length 8", "batch 2 1 1")])
def test_a_scale_for_each_row_may_have_more_axes_than_the_queries(queries, factors):
    g = Graph()
    q, k, v = g.input(queries), g.input("batch 2 keys 8"), g.input("batch 2 keys 8")
    scores = q @ k.transpose(0, 1, 3, 2) * g.input(factors)
    assert check(g.case(g.Softmax(scores, axis=-1) @ v)).fused("attention") == 1


@pytest.mark.parametrize("way", ["padded", "multiplied"])
def test_a_mask_that_looks_like_a_position_term_outweighs_a_mild_fill(way):
    g = Graph(10 if way == "padded" else 17)
    q, k, v = (g.input("batch 2 4 8") for _ in range(3))
    is_late = np.arange(4) >= 2
    if way == "padded":
        term = g.Pad(q @ g.weight(8, 2), pads=[0] * 7 + [2], value=-1e9)
    else:
        late = g.input("batch 1 1 4", np.float32, lambda _, shape: np.broadcast_to(is_late, shape))
        term = g.Einsum(late, np.array([-1e9], np.float32), equation="bhqk,h->bhqk")
    kept = g.input("batch 1 1 4", bool, lambda _, shape: np.broadcast_to(is_late, shape))
    check(g.case(g.Softmax(g.Where(kept, q @ k.transpose(0, 1, 3, 2) + term, -1e4), axis=3) @ v))
