"""What folds into a Conv, the channels-last rules, unsigned-activations and one-hot-product."""

import numpy as np
import onnx
import pytest
from builder import Graph, below
from oracle import check, command
from spellings import BETWEEN_CONVS, GROUP_NORMS, batch_norm, conv, group_norm, instance_groups

IMAGE = "batch 8 height width"


@pytest.mark.parametrize(("opset", "bias"), [(7, True), (15, False)])
def test_batch_norm_folds_into_conv(opset, bias):
    g = Graph(opset)
    assert check(g.case(batch_norm(g, conv(g, g.input(IMAGE), bias=bias), epsilon=0.05))).ops == {"Conv": 1}


def test_many_batch_norms_after_a_grouped_1d_conv():
    g = Graph()
    y = g.Conv(g.input("batch 8 width"), g.weight(8, 4, 3), group=2)
    for _ in range(3):
        y = batch_norm(g, y)
    assert check(g.case(y)).ops == {"Conv": 1}


def conv_is_read(g, x):
    y = conv(g, x)
    return batch_norm(g, y), y


def weight_is_shared(g, x):
    weight = g.weight(8, 8, 3, 3)
    return batch_norm(g, g.Conv(x, weight)), g.Conv(-x, weight)


@pytest.mark.parametrize(
    ("build", "dtype", "reason"),
    [
        (conv_is_read, np.float32, "shared_value"),
        (weight_is_shared, np.float32, "shared_value"),
        (lambda g, x: [batch_norm(g, conv(g, x))], np.float16, "dtype"),
        (lambda g, x: [batch_norm(g, conv(g, x), mean=g.input("8"))], np.float32, "constant"),
        (lambda g, x: [batch_norm(g, g.Conv(x, g.input("8 8 1 1")))], np.float32, "constant"),
        (lambda g, x: batch_norm(g, conv(g, x), training_mode=1, outputs=3)[:1], np.float32, "attribute"),
    ],
)
def test_conv_batch_norm_declines(build, dtype, reason):
    g = Graph(dtype=dtype)
    assert check(g.case(*build(g, g.input(IMAGE)))).reasons("conv-batch-norm") == [reason]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("kernel", "attributes"),
    [
        ((6, 8, 1, 1), {}),
        ((6, 4, 3, 2), {"group": 2, "strides": [2, 1], "dilations": [1, 2], "pads": [0, 1, 2, 1]}),
        ((8, 1, 3, 3), {"group": 8, "auto_pad": "SAME_LOWER", "strides": [2, 2]}),
    ],
)
def test_nhwc_conv(kernel, attributes, dtype):
    g = Graph(dtype=dtype)
    case = g.case(g.Conv(g.input(IMAGE), g.weight(*kernel), None, **attributes))
    assert check(case, target="cuda").ops == {"NhwcConv": 1, "Transpose": 2}


def test_another_user_of_a_weight_keeps_the_original():
    g = Graph()
    x, weight = g.input(IMAGE), g.weight(8, 8, 3, 3)
    assert check(g.case(g.Conv(x, weight), g.ConvTranspose(x, weight)), target="cuda").ops["NhwcConv"] == 1


def test_nhwc_conv_declines_a_weight_that_can_be_overridden():
    g = Graph()
    weight = g.weight(8, 8, 1, 1)
    g.proto.input.append(onnx.helper.make_tensor_value_info(weight.name, onnx.TensorProto.FLOAT, [8, 8, 1, 1]))
    case = g.case(g.Conv(g.input(IMAGE), weight))
    case.feeds[1][weight.name] = g.random(8, 8, 1, 1)
    assert check(case, target="cuda").reasons("nhwc-conv") == ["constant"]


def test_nhwc_conv_leaves_other_ranks():
    g = Graph()
    assert check(g.case(g.Conv(g.input("batch 8 width"), g.weight(8, 8, 3))), target="cuda").ops == {"Conv": 1}


@pytest.mark.parametrize(("dtype", "silu"), [(np.float32, 0), (np.float32, 1), (np.float16, 1)])
@pytest.mark.parametrize("spelling", GROUP_NORMS)
def test_group_norm(spelling, dtype, silu):
    g = Graph(21, dtype)
    y = GROUP_NORMS[spelling](g, g.input(IMAGE))
    result = check(g.case(y * g.Sigmoid(y) if silu else y), target="cuda")
    assert result.ops == {"GroupNorm": 1, "Transpose": 2}
    assert result.attributes("GroupNorm")["activation"] == silu


@pytest.mark.parametrize("shape", ["batch 8 width", "batch 8 2 height width"])
def test_group_norm_of_other_ranks(shape):
    g = Graph()
    y = instance_groups(g, g.input(shape)) * g.weight(8, *[1] * (len(shape.split()) - 2))
    assert check(g.case(y), target="cuda").ops["GroupNorm"] == 1


def test_group_norm_leaves_a_scale_along_the_width_and_a_quick_gelu():
    g = Graph()
    x = g.input("batch 8 8 8")
    y = group_norm(g, x)
    result = check(g.case(instance_groups(g, x) * g.weight(8), y * g.Sigmoid(y * 1.702)), target="cuda")
    assert (result.ops["GroupNorm"], result.ops["Mul"], result.ops["QuickGelu"]) == (2, 1, 1)


def groups_are_read(g):
    x = g.input(IMAGE)
    normal = g.InstanceNormalization(x.reshape(0, 2, -1), g.weight(2), g.weight(2))
    return g.Reshape(normal, g.Shape(x)), normal


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (groups_are_read, "shared_value"),
        (lambda g: [instance_groups(g, g.input("batch 6 height width"))], "shape"),
        (lambda g: [instance_groups(g, g.input("batch 2056 2 2"))], "shape"),
        (lambda g: [instance_groups(g, g.input("batch height 4 4"))], "shape_unknown"),
        (lambda g: [instance_groups(g, g.input(IMAGE), scale=g.input("2"))], "constant"),
    ],
)
def test_group_norm_declines(build, reason):
    g = Graph()
    assert check(g.case(*build(g)), target="cuda").reasons("group-norm") == [reason]


def test_cpu_says_in_one_entry_what_cuda_would_add():
    g = Graph()
    result = check(g.case(conv(g, group_norm(g, conv(g, g.input(IMAGE))))))
    (entry,) = [entry for entry in result.report["declined"] if entry["reason"] == "target"]
    assert "1 GroupNorm" in entry["detail"] and "2 NhwcConv" in entry["detail"]


@pytest.mark.parametrize(("dtype", "sum_goes_on"), [(np.float32, False), (np.float16, True)])
@pytest.mark.parametrize(
    "add",
    [
        lambda g, x: conv(g, x) + x,
        lambda g, x: conv(g, x, bias=False) + conv(g, x),
        lambda g, x: g.input("batch 8").unsqueeze(2, 3) + conv(g, x),
    ],
)
def test_skip_group_norm(add, dtype, sum_goes_on):
    g = Graph(dtype=dtype)
    total = add(g, g.input(IMAGE))
    result = check(g.case(group_norm(g, total), *[conv(g, total, bias=False)] * sum_goes_on), target="cuda")
    assert result.ops["SkipGroupNorm"] == 1
    assert all(len(node.input) == 2 for node in result.nodes("NhwcConv"))


@pytest.mark.parametrize("skip", ["1 8 1 1", "batch 1 1 1"])
def test_skip_group_norm_declines_other_broadcasts(skip):
    g = Graph()
    y = group_norm(g, conv(g, g.input(IMAGE)) + g.input(skip))
    assert check(g.case(y), target="cuda").reasons("skip-group-norm") == ["shape"]


@pytest.mark.parametrize("opset", [9, 13, 18])
@pytest.mark.parametrize("between", BETWEEN_CONVS)
def test_layout_carries_through(between, opset):
    g = Graph(opset)
    y = conv(g, BETWEEN_CONVS[between](g, conv(g, g.input(IMAGE))))
    assert check(g.case(y), target="cuda").ops["Transpose"] == 2


@pytest.mark.parametrize(
    ("opset", "between", "transposes"),
    [
        (13, lambda g, x: g.Softmax(x, axis=1), 2),
        (13, lambda g, x: g.Resize(x, None, None, g.sizes(x.size(0), 8, x.size(2) * np.int64(2), 5)), 2),
        (13, lambda g, x: x.slice(-1, -1, -(2**62), -1), 2),
        (11, lambda g, x: g.Softmax(x, axis=2), 4),
        (13, lambda g, x: g.MaxPool(x, kernel_shape=[2, 2]), 4),
        (13, lambda g, x: g.Resize(x, None, np.array([1, 1, 2, 2], np.float32), mode="linear"), 4),
    ],
)
def test_layout_of_operators_that_depend_on_their_form(opset, between, transposes):
    g = Graph(opset)
    y = conv(g, between(g, conv(g, g.input(IMAGE))))
    assert check(g.case(y), target="cuda").ops["Transpose"] == transposes


def test_shapes_and_outputs_inside_a_region_keep_their_layout():
    g = Graph()
    inner = g.Relu(conv(g, g.input(IMAGE)))
    result = check(g.case(conv(g, inner), g.Shape(inner), inner), target="cuda")
    assert result.ops["Transpose"] == 3


def test_the_summary_does_not_count_what_only_another_target_could_fuse(tmp_path):
    g = Graph()
    x = conv(g, g.input(IMAGE))
    gate = g.Sigmoid(x)
    (tmp_path / "model.onnx").write_bytes(g.case(x * gate, gate).model.SerializeToString())
    done = command("optimize", tmp_path / "model.onnx", "-o", tmp_path / "out.onnx")
    assert "; 1 declined" in done.stderr


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("shape", [(), (8, 1, 1), (1, 8, 1, 1)])
def test_constants_fold_into_conv(shape, bias):
    g = Graph()
    y = g.weight(*shape) * conv(g, g.input(IMAGE), bias=bias) + g.weight(*shape)
    assert check(g.case(y * g.weight(*shape))).ops == {"Conv": 1}


@pytest.mark.parametrize(
    "build",
    [
        lambda g, y: [y * g.weight(8)],
        lambda g, y: [y * g.weight(8, 1, 1, 1)],
        lambda g, y: [y * g.weight(1, 1, 1, 1, 1)],
        lambda g, y: [y * np.inf],
        lambda g, y: [y * 2, y],
    ],
)
def test_constants_that_do_not_fold_into_conv(build):
    g = Graph()
    assert check(g.case(*build(g, conv(g, g.input("8 8 8 8"))))).ops["Mul"] == 1


def test_a_factor_that_would_overflow_the_weights_does_not_fold():
    g = Graph()
    mask = g.input(IMAGE, fill=lambda rng, shape: rng.integers(0, 2, shape) / 64)
    y = g.Conv(mask, np.full((8, 8, 1, 1), 2, np.float32)) * np.finfo(np.float32).min
    assert check(g.case(y)).ops["Mul"] == 1


STEP, FILTER_STEPS, FILTER_ZEROS = np.float32(2**-11), np.full(16, 2**-11, np.float32), np.zeros(16, np.int8)
ACTIVATION = np.float32(1 / 16), np.int8(-3)
BY_CHANNEL = np.linspace(0.03, 0.1, 16, dtype=np.float32), np.arange(16, dtype=np.int8)


def requantized(g, x, parameters=ACTIVATION, **attributes):
    return g.DequantizeLinear(g.QuantizeLinear(x, *parameters, **attributes), *parameters, **attributes)


def codes(g, largest=127):
    return g.rng.integers(-largest, largest + 1, (16, 16, 3, 3)).astype(np.int8)


def quantized_weights(g, largest=127):
    return g.DequantizeLinear(codes(g, largest), FILTER_STEPS, FILTER_ZEROS, axis=0)


def quantized_block(g, weights, parameters=ACTIVATION, between=lambda x: x):
    """A residual block in QDQ form with int8 activations, whose input has two readers."""
    x = requantized(g, g.input("batch 16 height width") * 4, parameters)
    return requantized(g, x + requantized(g, g.Conv(between(x), weights, pads=[1] * 4)))


@pytest.mark.parametrize(("largest", "stored"), [(64, onnx.TensorProto.INT8), (127, onnx.TensorProto.UINT8)])
def test_shared_int8_activations_become_uint8_and_do_not_saturate(largest, stored):
    g = Graph()
    result = check(g.case(quantized_block(g, quantized_weights(g, largest))))
    assert result.fused("unsigned-activations") == 1
    assert [tensor.data_type for tensor in result.model.graph.initializer if len(tensor.dims) == 4] == [stored]


@pytest.mark.parametrize("target", ["cuda", "onnx"])
def test_other_targets_keep_int8_activations(target):
    g = Graph()
    y = quantized_block(g, quantized_weights(g, 64))
    assert check(g.case(y), target=target).fused("unsigned-activations") == 0


UNFIT_WEIGHTS = {
    "float": lambda g: codes(g) * STEP,
    "quantized in the graph": lambda g: requantized(g, codes(g) * STEP, (FILTER_STEPS, FILTER_ZEROS), axis=0),
    "transposed": lambda g: g.DequantizeLinear(codes(g), STEP, np.int8(0)).transpose(1, 0, 2, 3),
    "input": lambda g: g.DequantizeLinear(g.input("16 16 3 3", np.int8, below(128, -127)), STEP, np.int8(0)),
    "scales by input channel": lambda g: g.DequantizeLinear(codes(g, 64), BY_CHANNEL[0] / 99, FILTER_ZEROS, axis=1),
    "several zero points": lambda g: g.DequantizeLinear(codes(g, 64), FILTER_STEPS, BY_CHANNEL[1], axis=0),
}


@pytest.mark.parametrize("weights", UNFIT_WEIGHTS)
def test_a_layer_that_could_go_wrong_in_integers_keeps_its_int8_activations(weights):
    g = Graph()
    assert check(g.case(quantized_block(g, UNFIT_WEIGHTS[weights](g)))).fused("unsigned-activations") == 0


@pytest.mark.parametrize(("factor", "converted"), [(1, 1), (300, 0)])
def test_a_quantized_bias_needs_the_scale_of_the_sums(factor, converted):
    g = Graph()
    x = requantized(g, g.input("batch 16 height width") * 4)
    bias = g.DequantizeLinear(np.arange(16, dtype=np.int32) * 99, FILTER_STEPS * ACTIVATION[0] * factor, axis=0)
    y = x + requantized(g, g.Conv(x, quantized_weights(g), bias, pads=[1] * 4))
    assert check(g.case(y)).fused("unsigned-activations") == converted


def test_activations_with_a_scale_for_each_channel_stay_int8():
    g = Graph()
    assert check(g.case(quantized_block(g, quantized_weights(g), BY_CHANNEL))).fused("unsigned-activations") == 0


def test_a_layer_behind_a_pool_does_not_saturate():
    g = Graph()
    y = quantized_block(g, quantized_weights(g), between=lambda x: g.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4))
    tensors = check(g.case(y)).model.graph.initializer
    assert [tensor.data_type for tensor in tensors if len(tensor.dims) == 4] == [onnx.TensorProto.UINT8]


@pytest.mark.parametrize(
    ("dtype", "numbers", "products"),
    [(np.int32, range(9), 0), (np.int64, range(9), 0), (np.int64, range(1, 10), 1)],
)
def test_a_one_hot_product_is_a_lookup(dtype, numbers, products):
    g = Graph(11)
    ids = g.input("batch length 1", dtype, below(12, -3))
    one_hot = g.Equal(np.array(numbers, dtype), ids).cast(np.float32)
    assert check(g.case(one_hot @ g.weight(9, 40))).ops["MatMul"] == products
