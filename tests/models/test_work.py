"""The report's `work`: multiplications at a batch of 1, with 128 for every other size that is open."""

import numpy as np
import oracle
import pytest
from attention_graphs import Attention
from builder import CONTRIB, Graph

LENGTH = 128
COUNTS = {
    "matrix": (lambda g: g.input("batch length 8") @ g.weight(8, 24), LENGTH * 8 * 24),
    "transposed gemm": (lambda g: g.Gemm(g.input("8 3"), g.weight(8, 24), transA=1), 3 * 8 * 24),
    "grouped convolution": (
        lambda g: g.Conv(g.input("batch 4 height width"), g.weight(6, 2, 3, 3), group=2, strides=[2, 2]),
        6 * 63 * 63 * 2 * 9,
    ),
    "transposed convolution": (
        lambda g: g.ConvTranspose(g.input("batch 4 10"), g.weight(4, 6, 4), strides=[2]),
        4 * 10 * 6 * 4,
    ),
    "equation": (lambda g: g.Einsum(g.input("2 3 5"), g.input("2 7 5"), equation="bik,bjk->jbi"), 2 * 3 * 5 * 7),
    "recurrent": (
        lambda g: g.LSTM(g.input("9 2 8"), g.weight(1, 16, 8), g.weight(1, 16, 4), hidden_size=4),
        9 * 2 * 16 * (8 + 4),
    ),
    "fused attention": (
        lambda g: g.MultiHeadAttention(*[g.input("batch length 16")] * 3, num_heads=2, domain=CONTRIB),
        2 * LENGTH * LENGTH * 16,
    ),
    "folded at load": (lambda g: g.input("3 64") + g.weight(3, 64) @ g.weight(64, 64), 0),
}


def work_of(g, *outputs, flags=()):
    return oracle.optimize(g.case(*outputs).model, "--verify", "off", *flags).report["work"]


@pytest.mark.parametrize("name", COUNTS)
def test_each_kind_of_product_is_counted(name):
    (build, count), g = COUNTS[name], Graph()
    assert work_of(g, build(g)) == {"before": count, "after": count, "in_float": 1}


@pytest.mark.parametrize("flags", [(), ("--force", "attention"), ("--target", "onnx", "--opset", "23")])
def test_fusing_attention_keeps_the_count(flags):
    g = Graph()
    work = work_of(g, *Attention().build(g), flags=flags)
    assert work["before"] == work["after"] > 0


def test_a_pinned_size_and_an_unread_token_count():
    g = Graph()
    y = g.Gather(g.input("batch length 8") @ g.weight(8, 24), np.int64(0), axis=1)
    assert work_of(g, y, flags=("--dim", "length=5")) == {"before": 5 * 8 * 24, "after": 8 * 24, "in_float": 1}


def test_the_share_that_stays_in_float():
    g = Graph()
    y = g.input("batch length 8") @ g.weight(8, 64) @ g.weight(64, 24)  # the first is too narrow to quantize
    assert work_of(g, y, flags=("--precision", "int8"))["in_float"] == 0.25
