"""Attention with a learned score that belongs to no key."""

import math

import numpy as np
import pytest
from attention_graphs import SINKS, Attention
from builder import Graph
from oracle import EVERY_FUSION, TARGETS, check


def fused(attention, target="cpu", dtype=np.float32):
    g = Graph(dtype=dtype)
    return check(g.case(*attention.build(g)), *EVERY_FUSION, target=target)


@pytest.mark.parametrize("sink", SINKS)
@pytest.mark.parametrize("target", TARGETS)
def test_a_sink_becomes_a_key(sink, target):
    result = fused(Attention(sink=sink, masks=[("causal_triangle", None)]), target)
    assert result.ops["Softmax"] == 0 and [site["sink"] for site in result.sites("attention")] == ["key"]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"masks": [("padding_filled", -math.inf)]},
        {"masks": [("padding_added", None), ("causal_filled", -1e9)]},
        {"masks": [("sliding", None)], "cache": "past", "heads": 4, "key_heads": 2},
        {"cross": True, "scale": "both", "masks": [("relative", None), ("halved", None)]},
    ],
)
def test_a_sink_beside_masks_and_caches(settings):
    """A row with no key left gives all to its sink, and the keys' bias counts."""
    assert fused(Attention(sink="last", **settings)).ops["Softmax"] == 0


def test_a_sink_in_float16():
    assert fused(Attention(sink="shifted", masks=[("causal_filled", None)]), "cuda", np.float16).ops["Softmax"] == 0


@pytest.mark.parametrize("mask", [("padding_filled", -1.0), ("shifted", None), ("clamp", -0.5)])
def test_a_step_that_changes_the_sinks_share_is_declined(mask):
    assert fused(Attention(sink="last", masks=[mask])).reasons("attention") == ["inexact"]


def test_dropping_a_keys_weight_is_no_sink():
    g = Graph()
    q, k, v = (g.input("batch 2 length 8") for _ in range(3))
    joined = g.Concat(q @ k.transpose(0, 1, 3, 2), g.input("batch 2 length 1"), axis=3)
    assert check(g.case(g.Softmax(joined, axis=-1).slice(3, 1, 2**63 - 1) @ v), *EVERY_FUSION).ops["Softmax"] == 1
