"""SplitToSequence and SequenceAt, as the dynamo exporter writes split, chunk and unbind."""

import numpy as np
import pytest
from attention_graphs import Attention
from builder import Graph, ints
from oracle import EVERY_FUSION, check

SPLITS = {
    "listed": ([ints(2, 1, 4)], {"axis": -1}),
    "chunks": ([np.int32(3)], {"axis": 2}),
    "single": ([], {"axis": 1}),
    "unbound": ([], {"axis": -2, "keepdims": 0}),
}


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize("name", SPLITS)
def test_parts_at_constant_places_come_from_a_split(name, opset):
    g, (lengths, attributes) = Graph(opset), SPLITS[name]
    sequence = g.SplitToSequence(g.input("batch 3 7"), *lengths, **attributes)
    result = check(g.case(*[g.Neg(g.SequenceAt(sequence, np.int64(place))) for place in (-1, 0, 2)]))
    assert (result.ops["Split"], result.ops["SplitToSequence"], result.ops["SequenceAt"]) == (1, 0, 0)


@pytest.mark.parametrize(
    "read",
    [
        lambda g, x: g.SequenceAt(g.SplitToSequence(x, axis=1), g.input("", np.int64)),
        lambda g, x: g.SequenceAt(g.SplitToSequence(x, axis=0), np.int64(-1)),
        lambda g, x: g.ConcatFromSequence(g.SplitToSequence(x, axis=1), axis=2),
    ],
)
def test_a_sequence_that_only_a_run_knows_stays(read):
    g = Graph()
    assert check(g.case(read(g, g.input("batch 3 7")))).ops["SplitToSequence"] == 1


def test_attention_after_a_sequence_is_fused():
    g = Graph(18)
    result = check(g.case(*Attention(projection="split", sequenced=True).build(g)), *EVERY_FUSION)
    assert result.fused("attention") == 1 and not result.ops["SplitToSequence"]
