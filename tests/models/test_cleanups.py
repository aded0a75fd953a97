"""Normalization: duplicate, no-op, fold, constant-if, view, reshape and shape-math."""

import itertools

import numpy as np
import onnx
import protos
import pytest
from builder import SIZES, Graph, below, ints
from oracle import check, optimize

END = 2**63 - 1
i64 = np.int64


def test_duplicates_merge_whatever_the_order_of_their_operands():
    g = Graph()
    x, y = g.input("batch 4"), g.input("batch 4")
    assert check(g.case(g.Relu(x * y) / (g.Relu(y * x) + 1))).ops == {"Mul": 1, "Relu": 1, "Add": 1, "Div": 1}


def test_what_only_looks_alike_stays_apart():
    g = Graph()
    x, y = g.input("4 4"), g.input("4 4")
    pairs = [x - y, y - x, g.Softmax(x, axis=0), g.Softmax(x, axis=1), g.Elu(x, alpha=0.5), g.Elu(x, alpha=0.6)]
    assert check(g.case(*pairs)).ops == {"Sub": 2, "Softmax": 2, "Elu": 2}


def test_random_operators_are_neither_merged_nor_folded():
    g = Graph()
    ones = np.ones(8, np.float32)
    drops = [g.Dropout(ones, 0.5, np.True_) for _ in range(2)]
    case = g.case(g.RandomNormalLike(ones) - g.RandomNormalLike(ones), drops[0] - drops[1])
    assert optimize(case.model).ops == {"RandomNormalLike": 2, "Dropout": 2, "Sub": 2}


def test_outputs_that_turn_out_to_be_one_value_keep_their_names():
    g = Graph()
    x = g.input("batch length")
    equal = [g.Relu(x), g.Relu(x), g.Relu(x), x.size(1), x.size(1), x.size(1), g.Neg(1), g.Neg(1), g.Neg(1)]
    assert check(g.case(*equal, g.Identity(x), x)).ops["Relu"] == 1


NO_OPS = [
    lambda g, x: g.Identity(g.Dropout(x, 0.3)),
    lambda g, x: (1 * (0 + x) - 0) / 1 * 1,
    lambda g, x: x**1,
    lambda g, x: x.cast(np.float64).cast(np.float32),
    lambda g, x: g.CastLike(x, 0),
    lambda g, x: x.slice(1, 0, END).slice(2, -4, 9),
    lambda g, x: g.Pad(x, ints(0, 0, 0, 0, 0, 0)),
    lambda g, x: g.Tile(x.expand(1, 4), ints(1, 1, 1)),
    lambda g, x: g.Reshape(x, g.Shape(x)),
    lambda g, x: g.Sum(g.Concat(x, axis=1)),
    lambda g, x: g.Where(np.True_, x, 3),
    lambda g, x: x.transpose(1, 2, 0).transpose(2, 0, 1),
    lambda g, x: x.unsqueeze(1).transpose(1, 0, 2, 3).squeeze(0),
]


@pytest.mark.parametrize("build", NO_OPS)
def test_no_op(build):
    g = Graph()
    assert check(g.case(g.Relu(build(g, g.input("batch length 4"))))).ops == {"Relu": 1}


@pytest.mark.parametrize(
    "build",
    [
        lambda g, x: 0 - x,
        lambda g, x: 1 / x,
        lambda g, x: x + np.zeros((1, 1, 1, 1), np.float32),
        lambda g, x: x.cast(np.float16).cast(np.float32),
        lambda g, x: x.cast(np.int32).cast(np.float32),
        lambda g, x: x.slice(2, -1, -END, -1),
        lambda g, x: x.slice(1, 0, 4),
        lambda g, x: g.Pad(x, ints(0, 0, 1, 0, 0, -1)),
        lambda g, x: g.Where(np.False_, x, 3),
        lambda g, x: x.transpose(0, 2, 1).reshape(0, -1, 4),
        lambda g, x: g.Einsum(x, equation="abc->acb"),
    ],
)
def test_near_no_op(build):
    g = Graph()
    assert check(g.case(g.Relu(build(g, g.input("batch length 4"))))).ops.total() > 1


def test_synonyms_are_respelled():
    g = Graph()
    x, y = g.input("batch 4"), g.input("4")
    case = g.case(g.Sum(x, y), g.Sum(x, y, x), g.CastLike(x, i64(0)))
    assert check(case).ops == {"Add": 1, "Sum": 1, "Cast": 1}


@pytest.mark.parametrize(
    ("attributes", "leading_axes", "count"),
    [({}, (0, 1), 1), ({}, (1, 0), 0), ({"alpha": 2.0}, (0, 1), 0), ({"beta": 2.0}, (0, 1), 0)],
)
def test_flat_gemm(attributes, leading_axes, count):
    g = Graph()
    x = g.input("batch length 4")
    flat = g.Gemm(x.reshape(-1, 4), g.weight(4, 6), g.weight(6), **attributes)
    assert check(g.case(flat.reshape(*map(x.size, leading_axes), 6))).fused("flat-gemm") == count


def matrix(g):
    return g.weight(3, 4, scale=3)


CONSTANT_EXPRESSIONS = [
    lambda g: g.Sqrt(g.Abs(matrix(g))) * g.weight(4) - g.Reciprocal(g.weight(3, 1)),
    lambda g: g.Min(g.Floor(matrix(g)), g.Ceil(matrix(g))) ** 2,
    lambda g: g.Where(g.Xor(g.Less(matrix(g), 0), g.GreaterOrEqual(g.weight(4), 0)), 1, matrix(g)),
    lambda g: matrix(g).cast(np.int32),
    lambda g: matrix(g).cast(np.float16),
    lambda g: matrix(g).cast(bool),
    lambda g: g.Div(ints(7, -7, 7, -7), ints(2, 2, -2, -2)),
    lambda g: g.Mod(ints(7, -7, 7, -7), ints(3, 3, -3, -3)),
    lambda g: g.Mod(ints(7, -7, 7, -7), ints(3, 3, -3, -3), fmod=1),
    lambda g: g.Mod(matrix(g), 1.5, fmod=1),
    lambda g: g.Add(ints(2**62), ints(1)),
    lambda g: g.Range(i64(9), i64(-4), i64(-3)),
    lambda g: g.Trilu(matrix(g), i64(-1), upper=0) + g.Trilu(matrix(g), i64(2)),
    lambda g: g.ConstantOfShape(ints(2, 3), value=onnx.numpy_helper.from_array(np.array([7], np.int8))),
    lambda g: g.Concat(matrix(g), g.weight(3, 2), axis=-1).slice(1, -2, -9, -2),
    lambda g: g.Gather(matrix(g), ints(-1, 0, 2, 2).reshape(2, 2), axis=1),
    lambda g: g.weight(2, 3, 4, 2).transpose(3, 1, 0, 2),
    lambda g: g.Tile(g.weight(2, 1), ints(2, 3)).expand(2, 1, 1),
    lambda g: matrix(g).split(1, 1, 3)[1].unsqueeze(0),
    lambda g: g.Constant(value_floats=[1.0, 2.0]) * g.Constant(value_int=3).cast(np.float32),
]


@pytest.mark.parametrize("build", CONSTANT_EXPRESSIONS)
def test_fold(build):
    g = Graph()
    assert not check(g.case(build(g)), tolerance=1e-6).ops


@pytest.mark.parametrize(
    "build",
    [
        lambda g: g.Add(np.array([200], np.uint8), np.array([100], np.uint8)),
        lambda g: g.Mul(ints(2**62), ints(4)),
        lambda g: g.value(ints(2**40 + 5)).cast(np.int32),
        lambda g: g.value(1e6).cast(np.float16),
        lambda g: g.weight(200, 1) * g.weight(1, 200),
        lambda g: g.ConstantOfShape(ints(200, 200)),
        lambda g: g.value(np.ones(4000, np.int8)).cast(np.float32),
    ],
)
def test_fold_leaves_overflow_and_swelling(build):
    g = Graph()
    assert check(g.case(build(g))).ops.total() == 1


def test_fold_does_not_copy_a_shared_weight():
    g = Graph()
    x, weight = g.input("batch 64"), g.weight(64, 64)
    assert check(g.case(x @ weight @ weight.transpose(1, 0))).ops["Transpose"] == 1


def test_an_initializer_that_is_an_input_is_no_constant():
    g = Graph()
    factor = g.value(1)
    g.proto.input.append(onnx.helper.make_tensor_value_info(factor.name, onnx.TensorProto.FLOAT, []))
    case = g.case(g.input("batch 4") * factor, -factor)
    case.feeds[0][factor.name] = np.array(3, np.float32)
    assert check(case).ops == {"Mul": 1, "Neg": 1}


def branch(g, condition, then, otherwise):
    first, second = g.body(), g.body()
    return g.If(condition, then_branch=first.returning(then(first)), else_branch=second.returning(otherwise(second)))


@pytest.mark.parametrize(
    ("condition", "ops"),
    [
        (lambda g, x: np.True_, {"Relu": 1}),
        (lambda g, x: g.Equal(x.size(1), i64(5)), {"Neg": 1}),
        (lambda g, x: g.Greater(g.Size(g.Shape(x)), i64(1)), {"Relu": 1}),
    ],
)
def test_constant_if(condition, ops):
    g = Graph()
    x = g.input("batch 4")
    assert check(g.case(branch(g, condition(g, x), lambda b: b.Relu(x), lambda b: b.Neg(x)))).ops == ops


def test_what_a_branch_implies_holds_only_inside_it():
    g = Graph()
    x = g.input("batch length")
    single = g.Equal(x.size(0), i64(1))
    y = branch(g, single, lambda b: b.adopt(x).squeeze(0), lambda b: b.adopt(x).reduce("Sum", 0, keepdims=0))
    assert check(g.case(y, g.Shape(x), x.transpose(1, 0))).ops["If"] == 1


def test_an_if_on_an_empty_cache_stays():
    g = Graph()
    past, x = g.input("batch past 4"), g.input("batch length 4")
    joined = branch(g, g.Equal(past.size(1), i64(0)), lambda b: b.Neg(x), lambda b: b.Concat(past, x, axis=1))
    assert check(g.case(joined)).ops["If"] == 1


@pytest.mark.parametrize("second", list(itertools.permutations(range(3))))
def test_chains_of_views_keep_at_most_one_transpose(second):
    g = Graph()
    y = g.input("batch length 6").reshape(0, 0, 2, 3).transpose(0, 2, 1, 3).reshape(0, 2, -1).transpose(*second)
    assert check(g.case(y)).ops["Transpose"] == 1


def test_views_that_cut_across_each_other_stay():
    g = Graph()
    y = g.input("batch 2 3").transpose(0, 2, 1).reshape(0, 2, 3).transpose(0, 2, 1)
    assert check(g.case(y)).ops["Transpose"] == 2


def test_a_transpose_of_unit_axes_is_a_reshape():
    g = Graph()
    assert not check(g.case(g.input("batch 1 length 1").transpose(0, 2, 3, 1))).ops["Transpose"]


def target_of(result):
    (node,) = result.nodes("Reshape")
    return onnx.numpy_helper.to_array(protos.initializers(result.model.graph)[node.input[1]]).tolist()


@pytest.mark.parametrize("opset", [10, 18])
@pytest.mark.parametrize(
    ("sizes", "target"),
    [
        (lambda x, other: (x.size(0), x.size(1), 2, 4), [0, 0, 2, 4]),
        (lambda x, other: (other.size(0), -1, 2, x.size(2) / i64(2)), [0, 0, 2, 4]),
        (lambda x, other: (x.size(0) * x.size(1), 8), [-1, 8]),
        (lambda x, other: (x.graph.Shape(x).slice(0, 0, 1).squeeze(0), -1), [0, -1]),
    ],
)
def test_reshape_gets_a_constant_target(sizes, target, opset):
    g = Graph(opset)
    x, other = g.input("batch length 8"), g.input("batch length")
    result = check(g.case(x.reshape(*sizes(x, other))))
    assert (result.ops, target_of(result)) == ({"Reshape": 1}, target)


@pytest.mark.parametrize("allowzero", [0, 1])
def test_reshape_of_an_empty_cache(allowzero):
    g = Graph()
    past = g.input("batch past 8")
    split = past.reshape(past.size(0) * i64(2), past.size(1), 4, allowzero=allowzero)
    assert check(g.case(split, g.Concat(past, g.input("batch length 8"), axis=1))).ops["Reshape"] == 1


def test_reshape_to_swapped_sizes_is_declined():
    g = Graph()
    x = g.input("batch length keys 2")
    assert check(g.case(x.reshape(x.size(2), x.size(0), x.size(1), 2))).reasons("reshape") == ["shape_unknown"]


def test_anonymous_sizes_are_all_distinct():
    g = Graph()
    x, other = g.input("?batch ?length 2"), g.input("?length ?batch")
    case = g.case(x.reshape(other.size(0), other.size(1), 2))
    for value in case.model.graph.input:
        for dim in value.type.tensor_type.shape.dim[:2]:
            dim.dim_param = "?"
    assert check(case).ops["Reshape"] == 1


def test_stale_value_info_is_not_believed():
    g = Graph()
    inner = g.Relu(g.input("batch length"))
    case = g.case(inner.size(1), sizes=SIZES[:1])
    case.model.graph.value_info.append(onnx.helper.make_tensor_value_info(inner.name, 1, ["batch", 99]))
    assert check(case).ops == {"Shape": 1, "Gather": 1}


def test_each_size_is_computed_once():
    g = Graph()
    x = g.input("batch length 8")
    later = [g.Relu(x), g.Tanh(x).transpose(1, 0, 2)]
    lengths = [later[0].size(1), later[1].size(0), g.Size(x) / (x.size(0) * i64(8))]
    result = check(g.case(g.Concat(*[g.Range(i64(i), n, i64(1)) for i, n in enumerate(lengths)], axis=0)))
    assert result.ops == {"Shape": 1, "Gather": 1, "Range": 3, "Concat": 1}


def test_sizes_that_depend_on_data_are_not_confused():
    g = Graph()
    found = [g.NonZero(g.input("batch 9", i64, below(2))) for _ in range(2)]
    assert check(g.case(found[0].size(1) - found[1].size(1))).ops["NonZero"] == 2
