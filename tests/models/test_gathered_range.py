"""ONNX Runtime's CUDA provider copies the bounds of a Range that only a Gather reads to the device and back."""

import exports
import numpy as np
import oracle
import protos
import pytest
from builder import Graph


def gathers_by_a_lone_range(result):
    nodes = list(protos.nodes(result.model.graph))
    readers = [[node.op_type for node in nodes if ramp.output[0] in node.input] for ramp in result.nodes("Range")]
    return ["Gather"] in readers


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("tokens", ["1", "length"])
def test_positions_are_shielded_on_cuda_alone(axis, tokens):
    g = Graph()
    start, count = g.input("batch past").size(1) - np.int64(2), g.input(f"batch {tokens}").size(1)
    case = g.case(g.Gather(g.weight(32, 32), g.Range(start, start + count, np.int64(1)), axis=axis))
    assert not gathers_by_a_lone_range(oracle.check(case, target="cuda"))
    assert not oracle.check(case).ops["Squeeze"]


def test_so_are_a_decoders_new_tokens_in_its_mask():
    model, flags = exports.load("llama.t517-sdpa").model, ("--target", "cuda", "--tokens", "unpadded")
    assert gathers_by_a_lone_range(oracle.optimize(model, *flags, "--disable", "gathered-range"))
    assert not gathers_by_a_lone_range(oracle.optimize(model, *flags))
