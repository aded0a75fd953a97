"""Inferred types, shapes and integer contents against ONNX Runtime's, for every value on every feed."""

import exports
import facts
import numpy as np
import oracle
import pytest
from builder import CONTRIB, Graph, below, ints
from onnx import TensorProto, numpy_helper

END = 2**63 - 1
i64 = np.int64
QUANTIZED_PAIRS = ("QLinearAdd", "QLinearMul")


@pytest.mark.parametrize("name", exports.NAMES)
def test_export(name):
    totals = facts.compare(exports.load(name))
    assert totals["types"] == totals["values"] > 0
    assert totals["ranks"] >= 0.95 * totals["values"]


@pytest.mark.parametrize("name", ["bart-past.t457-sdpa", "bert.t457-sdpa", "llama.t517-sdpa", "unet.t457-dynamo18"])
def test_fused_export(name):
    case = exports.load(name)
    case.model = oracle.optimize(case.model, "--force", "attention").model
    totals = facts.compare(case)
    assert totals["types"] == totals["values"] > 0


def floats(*values):
    return np.array(values, np.float32)


def unary(g, x):
    names = "Abs Acos Asin Atan Ceil Celu Cosh Elu Exp Floor HardSigmoid HardSwish IsInf LeakyRelu Log LogSoftmax Mish"
    names += " LpNormalization Round Selu Sign Sinh Softplus Softsign Tan Dropout Clip Trilu"
    names += " Acosh Asinh Atanh Hardmax MeanVarianceNormalization Shrink ThresholdedRelu"
    return [g.node(op, x) for op in names.split()] + [g.LRN(x, size=3), g.CumSum(x, i64(1))]


def reductions(g, x):
    kinds = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Min", "Prod", "Sum", "SumSquare")
    whole = [g.ReduceMax(x), g.ReduceSum(x, keepdims=0), g.ReduceSum(x, noop_with_empty_axes=1)]
    return whole + [x.reduce(kind, i % 3, -1, keepdims=i % 2) for i, kind in enumerate(kinds)]


def arithmetic(g, x):
    a, b = x.size(2), x.size(3)
    sizes = [a * b, a - b, -a, g.Abs(-a), g.Min(a, b), g.Max(a, b + i64(1)), (a * b) / b, (a + i64(3)) / i64(4)]
    truths = [g.Less(a, a + b), g.Equal(a, i64(-1)), g.GreaterOrEqual(a, i64(0)), g.LessOrEqual(a + i64(1), a)]
    others = [g.Mod(a, i64(4)), g.Size(x), g.ReduceProd(g.Shape(x)), g.Where(truths[1], a, b), a.cast(np.int32)]
    return [*sizes, *truths, *others, g.Or(*truths[:2]), g.And(*truths[:2]), g.Not(truths[0]), g.Xor(*truths[:2])]


def moved_shapes(g, x):
    shape = g.Shape(x)
    square = shape.reshape(2, 2)
    moved = [square.transpose(1, 0), g.Tile(square, ints(1, 2)), shape.expand(2, 4), shape.slice(0, -1, -END, -2)]
    return [*moved, *shape.split(0, 1, 3), g.Shape(x, start=-3, end=-1), g.Gather(square, ints(-1, 0), axis=1)]


def slices(g, x):
    bounds = [(1, END), (-3, END), (0, -1), (1, 3), (-END, 2), (5, 2), (0, END, 3), (x.size(3), END)]
    return [x.slice(2, *bound) for bound in bounds] + [x.slice(1, 6, 0, -2), x.slice(1, -1, -9, -3)]


def pools(g, x):
    return [
        *g.MaxPool(x, kernel_shape=[3, 2], strides=[2, 3], pads=[1, 1, 2, 1], outputs=2),
        g.AveragePool(x, kernel_shape=[2, 2], strides=[3, 2], auto_pad="SAME_UPPER"),
        g.GlobalAveragePool(x),
        g.GlobalMaxPool(x),
    ]


def convolutions(g, x):
    return [
        g.Conv(x, g.weight(4, 4, 2, 2), group=2, strides=[2, 3], dilations=[2, 1], pads=[0, 1, 2, 0]),
        g.Conv(x, g.weight(4, 8, 3, 3), strides=[3, 2], auto_pad="SAME_LOWER"),
        g.Conv(x, g.weight(4, 8, 3, 3), auto_pad="VALID"),
        g.ConvTranspose(x, g.weight(8, 3, 3, 2), group=2, strides=[2, 3], pads=[1, 0, 0, 1], output_padding=[1, 0]),
        g.ConvInteger(g.Abs(x).cast(np.uint8), np.ones((2, 8, 2, 2), np.uint8)),
    ]


def quantization(g, x):
    quantized, scale, zero = g.DynamicQuantizeLinear(x, outputs=3)
    rows = x.transpose(0, 2, 3, 1)
    return [
        g.DequantizeLinear(quantized, scale, zero),
        g.QuantizeLinear(x, 0.1),
        g.QuantizeLinear(x, 0.1, np.int8(1)),
        g.MatMulInteger(quantized.transpose(0, 2, 3, 1), np.ones((8, 3), np.int8)),
        g.DynamicQuantizeMatMul(rows, np.ones((8, 3), np.int8), 0.1, domain=CONTRIB),
    ]


def static_quantization(g, x):
    scale, zero = np.float32(0.1), np.uint8(3)
    image = g.QuantizeLinear(x, scale, zero)
    rows, matrix = g.Flatten(image.transpose(0, 2, 3, 1), axis=3), (np.ones((8, 3), np.int8), scale, np.int8(0))
    pooled = g.QLinearGlobalAveragePool(image, scale, zero, scale, zero, domain=CONTRIB)
    return [
        g.QLinearConv(image, scale, zero, np.ones((2, 8, 2, 2), np.int8), *matrix[1:], scale, zero, strides=[2, 1]),
        g.QLinearMatMul(rows, scale, zero, *matrix, scale, zero),
        g.QGemm(rows, scale, zero, *matrix, domain=CONTRIB),
        g.QGemm(rows, scale, zero, *matrix, None, scale, zero, domain=CONTRIB),
        *(g.node(op, pooled, scale, zero, image, scale, zero, scale, zero, domain=CONTRIB) for op in QUANTIZED_PAIRS),
        g.QLinearSigmoid(image, scale, zero, scale, zero, domain=CONTRIB),
    ]


def recurrent_layers(g, x):
    steps = x.reduce("Mean", 3, keepdims=0).transpose(2, 0, 1)
    both = {"direction": "bidirectional", "hidden_size": 3}
    codes = [np.ones((1, width, 12), np.int8) for width in (8, 3)]
    scales = [floats(0.1), np.zeros(1, np.int8)] * 2
    return [
        *g.LSTM(steps, g.weight(2, 12, 8), g.weight(2, 12, 3), outputs=3, **both),
        *g.GRU(steps, g.weight(1, 9, 8), g.weight(1, 9, 3), hidden_size=3, outputs=2),
        *g.RNN(steps, g.weight(2, 3, 8), g.weight(2, 3, 3), outputs=2, **both),
        *g.DynamicQuantizeLSTM(steps, *codes, *[None] * 5, *scales, hidden_size=3, outputs=3, domain=CONTRIB),
    ]


def spectra(g, x):
    signal, short = x.reshape(0, -1, 1), x.reduce("Mean", 2, 3).squeeze(3)
    return [
        *(g.STFT(samples, i64(3), g.weight(4)) for samples in (signal, short)),
        g.STFT(short, i64(2), None, i64(5), onesided=0),
        g.DFT(signal),
        g.DFT(signal, i64(10), onesided=1),
    ]


def detection(g, x):
    corners = g.Abs(x).reshape(-1, 2)
    boxes = g.Concat(corners, corners + 1, axis=1)
    images = g.ConstantOfShape(g.sizes(boxes.size(0)), value=numpy_helper.from_array(ints(0)))
    return [
        g.RoiAlign(x, boxes, images, output_height=2, output_width=3),
        g.NonMaxSuppression(boxes.unsqueeze(0), boxes.reduce("Max", 1).reshape(1, 1, -1), ints(5), floats(0.5)),
        g.GridSample(x, x.slice(1, 0, 2).transpose(0, 3, 2, 1)),
        g.Compress(boxes, g.Greater(boxes.reduce("Max", 1, keepdims=0), 1), axis=0),
        g.Compress(boxes, np.array([True, False, True])),
    ]


def draws(g, x):
    return [
        g.RandomNormalLike(x),
        g.RandomUniformLike(x, dtype=TensorProto.DOUBLE),
        g.RandomNormal(shape=[2, 3]),
        g.Multinomial(g.Flatten(x), sample_size=2),
        g.EyeLike(g.Flatten(x), dtype=TensorProto.INT64),
    ]


def products(g, x):
    rows = g.Flatten(x.transpose(0, 2, 3, 1), axis=3)
    return [
        x.transpose(0, 2, 3, 1) @ g.weight(8),
        g.weight(8) @ x.transpose(0, 2, 1, 3),
        g.Gemm(rows, rows, transA=1),
        g.Gemm(rows, g.weight(3, 8), transB=1),
        g.Einsum(x, x, equation="bchw, bdhw -> wcd"),
    ]


def indexing(g, x):
    picks = g.input("batch 3 2", i64, below(2))
    return [
        g.Gather(x, picks, axis=-3),
        g.GatherElements(x, picks.unsqueeze(1), axis=1),
        g.GatherND(x, picks, batch_dims=1),
        g.OneHot(picks, i64(5), floats(0, 1), axis=1),
        g.ScatterElements(x, picks.unsqueeze(1), picks.unsqueeze(1).cast(np.float32), axis=1),
        g.ArgMax(x, axis=2, keepdims=0),
        g.ArgMin(x, axis=-1),
        *g.TopK(x, ints(3), axis=1, outputs=2),
    ]


def reshaping(g, x):
    return [
        x.reshape(0, -1),
        x.reshape(-1, x.size(3), 2),
        g.Flatten(x, axis=0),
        g.Flatten(x, axis=-1),
        g.Transpose(x),
        x.unsqueeze(-1, 1).squeeze(1),
        g.Tile(x, g.sizes(1, x.size(2), 2, 1)),
        g.DepthToSpace(x, blocksize=2),
        g.Pad(x, ints(0, 1, 2, -1, 0, 0, 3, 0)),
        g.Pad(x, ints(1, 2), None, ints(-2)),
        *g.Split(x, axis=1, num_outputs=3, outputs=3),
        *g.Split(x, axis=3, num_outputs=2, outputs=2),
    ]


def creation(g, x):
    return [
        g.Range(i64(0), x.size(2), i64(3)),
        g.Range(x.size(2), i64(1), i64(-2)),
        g.Range(x.size(2), x.size(3), i64(1)),
        g.ConstantOfShape(g.Shape(x)),
        g.CastLike(x, i64(0)),
    ]


def resizing(g, x):
    by_scales = [g.Resize(x, None, floats(1, 1.5, *scales)) for scales in [(2, 3), (0.5, 0.25)]]
    return [*by_scales, g.Resize(x, None, None, g.sizes(x.size(0), 8, 3, x.size(2)))]


def broadcasts(g, x):
    column, row = g.input("batch 1 height 1"), g.input("width")
    return [g.Mean(column, row, x), g.Sum(column, row), g.Min(row, column), g.PRelu(x, row), column ** i64(2)]


def branches(g, x):
    then, otherwise = g.body(), g.body()
    bodies = {"then_branch": then.returning(then.Relu(x)), "else_branch": otherwise.returning(otherwise.Neg(x))}
    return [g.If(g.Greater(x.size(0), i64(1)), **bodies)]


GROUPS = [unary, reductions, arithmetic, moved_shapes, slices, pools, convolutions, quantization, products, indexing]
GROUPS += [reshaping, creation, resizing, broadcasts, branches, static_quantization, recurrent_layers]


@pytest.mark.parametrize("build", GROUPS)
def test_every_size_is_predicted(build):
    g = Graph(19)
    case = g.case(*build(g, g.input("batch 8 height width")))
    totals = facts.compare(case)
    assert totals["types"] == totals["ranks"] == totals["values"]
    assert totals["sizes predicted"] == totals["sizes"]
    oracle.check(case)


@pytest.mark.parametrize("build", [spectra, detection, draws])
def test_facts_go_on_past_sizes_that_only_a_run_tells(build):
    g = Graph(19)
    case = g.case(*build(g, g.input("batch 8 height width")))
    totals = facts.compare(case)
    assert totals["types"] == totals["ranks"] == totals["values"]


def test_two_draws_stay_two():
    g = Graph()
    x = g.input("batch 8")
    model = g.case(
        g.RandomNormalLike(x) - g.RandomNormalLike(x), g.RandomUniform(shape=[2]) + g.RandomUniform(shape=[2])
    ).model
    result = oracle.optimize(model)
    assert (result.ops["RandomNormalLike"], result.ops["RandomUniform"]) == (2, 2)


def last_of_cache(g, x):
    """x[-0:] is all of x."""
    past = g.input("batch 8 past width")
    return g.Concat(past, x, axis=2).slice(2, -past.size(2), END)


@pytest.mark.parametrize(
    "build",
    [
        lambda g, x: g.NonZero(g.Relu(x)),
        lambda g, x: g.Shape(g.Squeeze(x)),
        lambda g, x: g.Shape(g.Squeeze(x), start=np.iinfo(np.int64).min),
        lambda g, x: g.SpaceToDepth(x, blocksize=2),
        lambda g, x: g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1),
        lambda g, x: g.ConvTranspose(x, g.weight(8, 1, 3, 3), strides=[2, 2], auto_pad="SAME_UPPER"),
        lambda g, x: g.Resize(x, None, floats(1.7, 0.6), axes=[3, 2]),
        lambda g, x: g.Einsum(x, equation="...hw->...wh"),
        lambda g, x: x.slice(2, x.size(3) - i64(6), END),
        lambda g, x: x.slice(2, -1, 1, -1),
        lambda g, x: x.reshape(g.Min(x.size(0) - i64(1), i64(2)), -1),
        lambda g, x: (x.size(2) - x.size(3)) / i64(3),
        lambda g, x: g.Mod(x.size(2) - x.size(3), i64(3)),
        last_of_cache,
        lambda g, x: g.Concat(np.zeros((1, 8, 0, 1), np.float32), x, axis=2).size(0),
    ],
)
def test_what_is_not_predicted_is_not_guessed(build):
    g = Graph(19)
    case = g.case(build(g, g.input("batch 8 height width")))
    assert facts.compare(case)["values"] > 0
    oracle.check(case)


@pytest.mark.parametrize(
    ("step", "attributes", "is_predicted"),
    [
        (lambda body, row: body.Relu(row), {}, True),
        (lambda body, row: row.transpose(1, 0), {"scan_input_directions": [1]}, True),
        (lambda body, row: body.NonZero(body.Exp(row)), {}, False),
        (lambda body, row: body.Relu(row), {"scan_input_axes": [1]}, False),
        (lambda body, row: body.Relu(row), {"scan_output_axes": [2]}, False),
    ],
)
def test_a_scan_stacks_its_steps(step, attributes, is_predicted):
    g = Graph()
    x, body = g.input("batch length 8"), g.body()
    y = g.Scan(x, body=body.returning(step(body, body.input("? ?"))), num_scan_inputs=1, **attributes)
    result = oracle.check(g.case(y, y.size(1) * y.size(2) - x.size(1) * i64(8)))
    assert (not result.ops["Shape"]) == is_predicted
