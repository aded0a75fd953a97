"""token-order and unstack: the Transposes around attention that works on [length, batch, width]."""

import pytest
from builder import CONTRIB, Graph
from oracle import EVERY_FUSION, TARGETS, check
from spellings import erf_gelu, length_first_attention


def swapped(x):
    return x.transpose(1, 0, 2)


def layer(g, x):
    x = g.LayerNormalization(x + length_first_attention(g, x), g.weight(16), g.weight(16))
    return x + erf_gelu(g, x @ g.weight(16, 16) + g.weight(1, 1, 16))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("build", [length_first_attention, lambda g, x: layer(g, layer(g, x))])
def test_no_transpose_is_left(build, target):
    g = Graph()
    result = check(g.case(swapped(build(g, swapped(g.input("batch length 16"))))), *EVERY_FUSION, target=target)
    assert not result.ops["Softmax"] and not result.ops["Transpose"] and not result.ops["Gather"]


def test_a_model_that_is_length_first_is_transposed_only_at_its_ends():
    g = Graph()
    result = check(g.case(layer(g, layer(g, g.input("length batch 16")))), *EVERY_FUSION)
    assert (result.fused("attention"), result.ops["Transpose"]) == (2, 2)


@pytest.mark.parametrize(
    ("between", "transposes"),
    [
        (lambda g, x: g.Softmax(x) * g.weight(4), 0),
        (lambda g, x: g.Concat(*reversed(x.split(2, 1, 3)), axis=-1), 0),
        (lambda g, x: x + g.input("4 1 4"), 1),
        (lambda g, x: x + g.weight(4, 4), 2),
        (lambda g, x: g.Softmax(x, axis=1), 2),
        (lambda g, x: g.Concat(x, x, axis=0), 2),
        (lambda g, x: g.weight(4, 4) @ x, 2),
        (lambda g, x: x @ g.weight(4, 4, 4), 2),
        (lambda g, x: g.LayerNormalization(x, g.weight(4), axis=2) + swapped(g.Relu(x)), 1),
    ],
)
def test_only_what_treats_each_token_alike_moves(between, transposes):
    g = Graph()
    assert check(g.case(swapped(between(g, swapped(g.input("4 4 4")))))).ops["Transpose"] <= transposes


def test_a_fused_skip_that_repeats_along_one_axis_keeps_its_order():
    g = Graph()
    x = swapped(g.input("length batch 16"))
    y = g.SkipLayerNormalization(x, g.input("1 1 16"), g.weight(16), g.weight(16), domain=CONTRIB)
    check(g.case(swapped(y), sizes=[{"batch": 3, "length": 1}]), *EVERY_FUSION)
