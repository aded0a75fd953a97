"""einsum, flat-gemm and head-bias: however a projection is spelled, it becomes a MatMul and a vector."""

import numpy as np
import pytest
from builder import Graph
from oracle import check
from spellings import EINSUM_LINEARS, LINEARS


@pytest.mark.parametrize("spelling", LINEARS | EINSUM_LINEARS)
def test_a_projection(spelling):
    g = Graph()
    result = check(g.case((LINEARS | EINSUM_LINEARS)[spelling](g, g.input("batch length 16"))))
    assert result.ops["MatMul"] == 1 and set(result.ops) <= {"MatMul", "Add"}


def test_an_einsum_whose_result_has_the_heads_first():
    g = Graph()
    y = g.Einsum(g.input("batch length 16"), g.weight(16, 2, 8), equation="bsd,dnh->bnsh")
    assert check(g.case(y)).ops == {"MatMul": 1, "Reshape": 1, "Transpose": 1}


@pytest.mark.parametrize(
    ("equation", "weight", "reasons"),
    [
        ("bnd,nde->bne", (4, 4, 4), []),
        ("bnd,de->be", (4, 4), []),
        ("bdd,de->be", (4, 4), []),
        ("bnd,de->bne", (1, 4), []),
        ("bnd,e->bnde", (4,), []),
        ("bnd,fedn->bef", (2, 3, 4, 4), ["shape"]),
    ],
)
def test_einsums_that_are_no_projection_stay(equation, weight, reasons):
    g = Graph()
    result = check(g.case(g.Einsum(g.input("batch 4 4"), g.weight(*weight), equation=equation)))
    assert (result.ops, result.reasons("einsum")) == ({"Einsum": 1}, reasons)


def test_a_tied_weight_is_not_stored_twice():
    g = Graph()
    x, table = g.input("batch length 16"), g.weight(40, 16)
    flat = g.Gemm(x.reshape(-1, 16), table, transB=1).reshape(x.size(0), x.size(1), 40)
    result = check(g.case(g.Einsum(x, table, equation="bsd,vd->bsv"), flat))
    assert (result.ops["MatMul"], result.reasons("einsum")) == (0, ["shared_value"])


@pytest.mark.parametrize("shape", [(4, 1, 1), (4, 4, 1), (4,), (4, 1, 4)])
def test_a_bias_that_is_not_one_for_each_column_stays(shape):
    g = Graph()
    y = (g.input("batch 4 16") @ g.weight(16, 16)).reshape(0, 0, 4, 4) + g.weight(*shape)
    assert [node.op_type for node in check(g.case(y)).model.graph.node] == ["MatMul", "Reshape", "Add"]


@pytest.mark.parametrize(("before", "scale"), [(lambda g, x: x, 1), (lambda g, x: g.Relu(x), 0.5)])
@pytest.mark.parametrize("perm", [(1, 0, 2), (1, 2, 0)])
@pytest.mark.parametrize("spelling", ["tensordot", *EINSUM_LINEARS])
def test_a_float16_product_of_a_transposed_batch_still_loads(spelling, perm, before, scale):
    """ONNX Runtime crashes on the plain form."""
    g = Graph(dtype=np.float16)
    x = before(g, g.input("16 16 16")).transpose(*perm) * scale
    assert check(g.case((LINEARS | EINSUM_LINEARS)[spelling](g, x))).ops["MatMul"] == 1


@pytest.mark.parametrize("other", ["16", "16 16", "2 1 16 16"])
@pytest.mark.parametrize("is_first", [True, False])
def test_a_float16_transpose_that_loses_its_other_reader_still_loads(other, is_first):
    g = Graph(dtype=np.float16)
    x, y = g.input("16 batch 16").transpose(1, 0, 2), g.input(other)
    check(g.case(x @ y if is_first else y @ x, x.size(0)))


def test_both_float16_operands_may_be_transposed():
    g = Graph(dtype=np.float16)
    check(g.case(g.input("4 2 3 4").transpose(1, 2, 0, 3) @ g.input("4 3 4").transpose(1, 0, 2)))
