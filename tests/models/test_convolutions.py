"""upsampled-conv, winograd, block-conv, lifted-convs and polyphase-conv."""

import numpy as np
import pytest
import runtime
from builder import Graph, below, ints
from convolution_graphs import (
    COORDINATES,
    FORCED,
    ROUNDINGS,
    RULES,
    layer,
    line,
    residual_blocks,
    square,
    stretch,
    upsample,
)
from onnx import numpy_helper
from oracle import check, command, optimize
from spellings import instance_groups
from verifying import WITH_LIBRARY

IMAGE, SIGNAL = "batch 8 height width", "batch 16 length"
SIZES = (
    {"batch": 2, "height": 9, "width": 14, "length": 700},
    {"batch": 1, "height": 3, "width": 3, "length": 41},
    {"batch": 3, "height": 8, "width": 7, "length": 97},
)
EXACT = 1e-5


def forms(result):
    """Of all the sites, by rule."""
    return [site.get("form", rule) for rule in RULES.split(",") for site in result.sites(rule)]


def forced(g, *outputs, rules=RULES, sizes=SIZES, flags=(), target="cpu"):
    return check(g.case(*outputs, sizes=sizes), "--force", rules, *flags, tolerance=EXACT, target=target)


def filled(g, x, value):
    return g.ConstantOfShape(g.Shape(x), value=numpy_helper.from_array(np.float32([value])))


def chosen(g, y, *flags):
    """The forms of a model that is too large to run for this."""
    return forms(optimize(g.model(y), *flags))


@pytest.mark.parametrize(
    ("opset", "shape", "attributes"),
    [
        (11, IMAGE, {"pads": [1, 1, 1, 1]}),
        (13, "batch 8 ?height ?width", {"bias": False}),
        (18, IMAGE, {"pads": [0, 2, 1, 0]}),
        (17, "2 8 8 6", {"auto_pad": "SAME_LOWER"}),
    ],
)
def test_winograd(opset, shape, attributes):
    g = Graph(opset)
    result = forced(g, layer(g, g.input(shape), 5, 8, 3, 3, **attributes), target="onnx")
    assert forms(result) == ["tiles-4"]


def test_sizes_stay_known_behind_the_tiles():
    g = Graph()
    x = g.input(IMAGE)
    y = square(g, square(g, x))
    result = forced(g, g.Equal(y.size(2), x.size(2)), y)
    assert forms(result) == ["tiles-4"] * 2 and "Equal" not in result.ops


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("coordinates", COORDINATES)
def test_only_a_resize_that_repeats_pixels_is_folded(coordinates, rounding):
    g = Graph()
    result = forced(g, square(g, upsample(g, g.input(IMAGE), coordinates, rounding)), rules="upsampled-conv")
    repeats = rounding.endswith("floor") if coordinates == "asymmetric" else "half" in coordinates and "_" in rounding
    assert (forms(result), result.ops["Resize"]) == ((["nine-products"], 0) if repeats else ([], 1))


def test_a_resize_by_sizes_is_folded_and_a_scale_that_only_rounds_to_them_is_not():
    g = Graph()
    x = g.input("2 8 4 4")
    by_sizes = g.Resize(x, None, None, ints(2, 8, 8, 8))
    stretched = upsample(g, x, scales=np.array([1, 1, 2.2, 2.2], np.float32))
    result = forced(g, square(g, by_sizes), square(g, stretched), rules="upsampled-conv")
    assert (forms(result), result.ops["Resize"]) == (["nine-products"], 1)


@pytest.mark.parametrize(
    ("taps", "dilation", "pads", "form"),
    [
        (3, 1, [1, 1], "blocks-8"),
        (5, 3, [12, 0], "blocks-8"),
        (7, 5, [0, 0], "blocks-16"),
        (11, 2, [3, 17], "blocks-24"),
        (16, 1, [7, 8], "blocks-32"),
    ],
)
def test_blocks(taps, dilation, pads, form):
    g = Graph(11 if taps == 3 else 17)
    y = layer(g, g.input(SIGNAL), 5, 16, taps, bias=taps != 5, dilations=[dilation], pads=pads)
    assert forms(forced(g, y, target="onnx")) == [form]


@pytest.mark.parametrize(("shape", "kernel"), [("batch 8 length 1", (5, 1)), ("batch 8 1 length", (1, 5))])
def test_blocks_along_one_axis_of_an_image(shape, kernel):
    g = Graph()
    assert forms(forced(g, layer(g, g.input(shape), 6, 8, *kernel))) == ["blocks-8"]


@pytest.mark.parametrize("opset", [12, 18])
def test_lifted_convs_are_right_at_every_length(opset):
    g = Graph(opset)
    x = g.input(SIGNAL)
    inner = residual_blocks(g, x, 16, [(3, 1), (4, 3)])
    y = (inner + residual_blocks(g, x, 16, [(7, 2)])) / 2
    sizes = [{"batch": 1 + length % 2, "length": length} for length in (*range(1, 90), 1000)]
    result = forced(g, y, inner, rules="lifted-convs", sizes=sizes)
    assert [site["convs"] for site in result.sites("lifted-convs")] == [3]
    assert all(len(node.attribute[0].ints) == 2 for node in result.nodes("Conv"))


@pytest.mark.parametrize(
    ("opset", "stride", "attributes"),
    [(11, 8, {"pads": [4, 4]}), (17, 3, {"pads": [2, 0], "bias": False}), (21, 1, {})],
)
def test_polyphase(opset, stride, attributes):
    g = Graph(opset)
    y = stretch(g, g.input(SIGNAL), 16, stride, **attributes)
    result = forced(g, y, sizes=[*SIZES, {"batch": 1, "length": 1}], target="onnx")
    assert (forms(result), result.ops["ConvTranspose"]) == (["polyphase-conv"], 0)


def test_tuning_tries_polyphase():
    g = Graph()
    model = g.case(stretch(g, g.input("1 64 200"), 64, 4)).model
    candidates = optimize(model, *WITH_LIBRARY, "--tune", "on").report["tuning"]["candidates"]
    assert "polyphase-conv:polyphase" in [candidate["name"] for candidate in candidates]


@pytest.mark.parametrize(
    "attributes", [{"output_padding": [1]}, {"dilations": [2]}, {"auto_pad": "SAME_UPPER"}, {"output_shape": [12]}]
)
def test_other_transposed_convs_stay(attributes):
    g = Graph()
    assert forced(g, stretch(g, g.input("batch 16 5"), 16, 2, **attributes)).ops == {"ConvTranspose": 1}


@pytest.mark.parametrize(
    ("shape", "build", "rule"),
    [
        (IMAGE, square, "winograd"),
        (IMAGE, lambda g, x: square(g, upsample(g, x)), "upsampled-conv"),
        (SIGNAL, lambda g, x: line(g, x, 16, 7), "block-conv"),
        (SIGNAL, lambda g, x: g.Tanh(layer(g, line(g, x, 16, 7), 16, 16, 1)), "block-conv"),
        (SIGNAL, lambda g, x: line(g, x, 16, 7), "lifted-convs"),
        (SIGNAL, lambda g, x: stretch(g, x, 16, 4), "polyphase-conv"),
    ],
)
def test_a_batch_that_the_model_empties(shape, build, rule):
    g = Graph()
    x = g.input(shape)
    y = build(g, g.Compress(x, g.input("batch", bool, lambda rng, shape: np.arange(shape[0]) > 0), axis=0))
    assert forced(g, y, rules=rule).fused(rule) == 1


def test_a_conv_in_a_branch():
    g = Graph()
    x, then, otherwise = g.input(IMAGE), g.body(), g.body()
    branches = {"then_branch": then.returning(square(then, x)), "else_branch": otherwise.returning(otherwise.Neg(x))}
    assert forms(forced(g, g.If(g.Greater(x.size(0), np.int64(1)), **branches))) == ["tiles-4"]


@pytest.mark.parametrize(
    ("dtype", "build"),
    [
        (np.float32, lambda g, x: square(g, x, strides=[1, 2])),
        (np.float32, lambda g, x: square(g, x, dilations=[2, 1])),
        (np.float32, lambda g, x: square(g, x, pads=[3, 1, 1, 1])),
        (np.float32, lambda g, x: layer(g, x, 8, 4, 3, 3, group=2)),
        (np.float32, lambda g, x: layer(g, x, 8, 8, 3, 1)),
        (np.float32, lambda g, x: g.Conv(x, g.input("8 8 3 3"))),
        (np.float16, square),
    ],
)
def test_other_convs_stay(dtype, build):
    g = Graph(dtype=dtype)
    assert forced(g, build(g, g.input(IMAGE))).ops == {"Conv": 1}


def spoilt(fault):
    """A fill with one fault in the last row."""

    def fill(rng, shape):
        values = rng.normal(size=shape)
        values[:, 0, -1, 1] = fault
        return values

    return fill


def early_rows(rng, shape):
    return np.broadcast_to(np.arange(shape[2])[:, None] < shape[2] - 2, shape)


HIDDEN = {
    "crop": (np.nan, lambda g, y: y.slice(2, 0, -2)),
    "where": (np.inf, lambda g, y: g.Where(g.input("batch 1 height width", bool, early_rows), y, 0)),
    "mask": (1e30, lambda g, y: y * g.input("batch 1 height width", fill=early_rows)),
    "saturation": (np.inf, lambda g, y: g.Tanh(y)),
    "depthwise": (np.inf, lambda g, y: g.Tanh(layer(g, y, 8, 1, 1, 1, group=8))),
    "rectifiers": (np.inf, lambda g, y: g.Relu(-g.Relu(y))),
    "stride": (np.nan, lambda g, y: layer(g, y, 8, 8, 1, 1, strides=[6, 1])),
}


@pytest.mark.parametrize("way", HIDDEN)
@pytest.mark.parametrize("upsampled", [False, True])
def test_no_tile_spreads_what_the_model_hides(way, upsampled):
    g, (fault, hide) = Graph(), HIDDEN[way]
    x = g.input("batch 8 half half" if upsampled else IMAGE, fill=spoilt(1 if upsampled else fault))
    case = g.case(
        hide(g, square(g, upsample(g, x) if upsampled else x)),
        sizes=[{"batch": 2, "half": 5, "height": 10, "width": 10, "length": 1}],
    )
    assert np.isfinite(runtime.run(case.model, case.feeds)[0][0]).all()
    result = check(case, *FORCED)
    assert (forms(result), result.reasons("winograd")) == ((["phases"], []) if upsampled else ([], ["inexact"]))


@pytest.mark.parametrize(
    "source",
    [
        lambda g: g.Relu(instance_groups(g, g.input(IMAGE)) * g.weight(8, 1, 1)),
        lambda g: g.input(IMAGE, np.uint8, below(256)).cast(np.float32) / 255,
    ],
)
def test_a_crop_is_no_obstacle_where_no_single_position_can_be_spoilt(source):
    g = Graph()
    assert forms(forced(g, square(g, source(g)).slice(2, 0, -2))) == ["tiles-4"]


@pytest.mark.parametrize(
    "between",
    [
        lambda g, x: 1 / x,
        lambda g, x: g.Where(g.Greater(x, 0), x, -1e9),
        lambda g, x: g.Concat(x, filled(g, x.slice(2, 0, 1), -1e9), axis=2),
        lambda g, x: instance_groups(g, x) + g.input(IMAGE),
    ],
)
def test_a_fault_may_come_from_within(between):
    g = Graph()
    x = between(g, g.input(IMAGE, np.uint8, below(9, 1)).cast(np.float32))
    assert forced(g, square(g, x).slice(2, 0, -2)).reasons("winograd") == ["inexact"]


@pytest.mark.parametrize(
    ("bias", "use", "words"),
    [
        (True, lambda g, y: g.Log(y * y + 1e-9), "a Log"),
        (True, lambda g, y: g.Ceil(g.Exp(y)), "an integer"),
        (True, lambda g, y: g.Sin(g.CumSum(y, np.int64(2))), "a phase"),
        (False, lambda g, y: g.LayerNormalization(y.transpose(0, 2, 1), g.weight(16)), "to zeros"),
        (False, lambda g, y: g.Equal(y, 0), "to zeros"),
        (False, lambda g, y: g.NonZero(y), "to zeros"),
        (False, lambda g, y: g.Shrink(y, lambd=0.0, bias=1.0), "to zeros"),
        (False, lambda g, y: g.ArgMax(y, axis=1), "ranked"),
        (False, lambda g, y: g.Hardmax(y, axis=1), "ranked"),
        (True, lambda g, y: g.TopK(y, ints(30), outputs=2)[1], "ranked"),
        (True, lambda g, y: g.MaxPool(y, kernel_shape=[2], outputs=2)[1], "ranked"),
        (True, lambda g, y: g.Equal(g.MaxPool(y, kernel_shape=[3], pads=[1, 1]), y), "ranked"),
    ],
)
def test_no_block_shares_its_rounding_with_a_quiet_value_that_matters(bias, use, words):
    g = Graph()
    x = g.input(SIGNAL, np.int32, lambda rng, shape: rng.integers(-9, 9, shape) * (np.arange(shape[2]) < 20))
    result = forced(g, use(g, line(g, x.cast(np.float32), 16, 7, bias=bias)), rules="block-conv")
    (declined,) = [entry for entry in result.report["declined"] if entry["rule"] == "block-conv"]
    assert words in declined["detail"]


@pytest.mark.parametrize(("padding", "expected"), [(0, []), (1, ["tiles-4"] * 2)])
def test_a_blank_image_stays_blank_through_instance_norms(padding, expected):
    g = Graph()
    x = g.input("batch 8 13 15", fill=lambda rng, shape: np.full(shape, 3))
    for _ in range(2):
        x = g.InstanceNormalization(square(g, x, pads=[padding] * 4), g.weight(8), g.weight(8))
    assert forms(forced(g, x)) == expected


def no_data(value):
    """A fill that has the value at a few positions of its last row."""

    def fill(rng, shape):
        values = rng.normal(size=shape) * 2
        values[-1, 0, ..., [0, shape[-1] // 3, -1]] = value
        return values

    return fill


@pytest.mark.parametrize(
    ("opset", "taps", "dilation", "bias", "dtype", "value"),
    [
        (11, 3, 1, True, np.float32, -9999),
        (13, 7, 3, False, np.float32, 1e30),
        (18, 11, 5, True, np.int16, -32768),
        (18, 16, 1, True, np.float32, 1e20),
    ],
)
def test_no_block_lends_an_outliers_rounding_to_its_neighbours(opset, taps, dilation, bias, dtype, value):
    g = Graph(opset)
    x = g.input(SIGNAL, dtype, no_data(value)).cast(np.float32)
    weights = g.random(16, 16, taps, scale=0.05)
    weights[:, 0] += np.sign(weights[:, 0]) * 0.05  # so that the outlier saturates all of its own outputs
    y = g.Conv(x, weights, *[g.weight(16)] * bias, dilations=[dilation], pads=[taps // 2 * dilation] * 2)
    y = g.Conv(y, np.eye(16, dtype=np.float32)[..., None] + g.random(16, 16, 1, scale=0.01))
    result = forced(g, g.Tanh(y), rules="block-conv", sizes=[SIZES[0], {"batch": 1, "length": 300}])
    assert result.fused("block-conv") == 1


@pytest.mark.parametrize(
    "fill",
    [
        lambda g, x, mask: g.Where(mask, -9999, x),
        lambda g, x, mask: g.Concat(x, filled(g, x.slice(2, 0, 1), -9999), axis=2),
        lambda g, x, mask: x + mask.cast(np.float32) * -1e9,
        lambda g, x, mask: g.Pad(x, ints(0, 0, 1, 0, 0, 1), np.float32(-9999)),
    ],
)
def test_an_outlier_may_come_from_within(fill):
    g = Graph()
    mask = g.input("batch 1 length", bool, lambda rng, shape: rng.random(shape) < 0.02)
    x = fill(g, g.Tanh(g.input(SIGNAL)), mask)
    y = g.Conv(x, np.abs(g.random(16, 16, 7, scale=0.05)), g.weight(16), pads=[3, 3])
    y = g.Conv(y, np.eye(16, dtype=np.float32)[..., None] + g.random(16, 16, 1, scale=0.01))
    assert forced(g, g.Tanh(y), rules="block-conv", sizes=SIZES[:1]).fused("block-conv") == 1


@pytest.mark.parametrize(
    ("before", "after", "is_feared"),
    [
        (None, lambda g, y: g.Tanh(y), True),
        (None, lambda g, y: g.LayerNormalization(y, g.weight(40)), True),
        (None, lambda g, y: y * g.Sigmoid(y), False),
        (None, lambda g, y: g.Tanh(g.InstanceNormalization(y, g.weight(16), g.weight(16))), False),
        (lambda g, x: g.Tanh(x), lambda g, y: g.Tanh(y), False),
        (lambda g, x: g.Clip(x, -6, 6), lambda g, y: g.Tanh(y), False),
        (lambda g, x: g.Clip(x, -6), lambda g, y: g.Tanh(y), True),
        (lambda g, x: x / g.Sqrt((x * x).reduce("Mean", 2) + 1e-5), lambda g, y: g.Tanh(y), False),
    ],
)
def test_outliers_count_only_where_they_can_come_and_be_evened_out(before, after, is_feared):
    g = Graph()
    signal, image = (before(g, x) if before else x for x in map(g.input, ("batch 16 40", "batch 16 9 40")))
    outputs = [
        after(g, layer(g, y, 16, 16, *[1] * n)) for n, y in ((1, line(g, signal, 16, 7)), (2, square(g, image, 16)))
    ]
    result = forced(g, *outputs, rules="winograd,block-conv", target="onnx")
    assert (result.fused("block-conv"), result.ops["NonZero"]) == (1, is_feared)
    assert result.reasons("winograd") == ["inexact"] * is_feared


def test_no_tile_spreads_an_infinite_weight():
    g = Graph()
    weights = g.random(8, 8, 3, 3, scale=0.02)
    weights[7, 0, 1, 1] = np.inf
    x = g.input(IMAGE, np.uint8, below(9, 1)).cast(np.float32)
    assert forced(g, g.Tanh(g.Conv(x, weights))).reasons("winograd") == ["inexact"]


def test_a_sine_as_an_activation_is_no_phase():
    g = Graph()
    y = line(g, g.input(SIGNAL), 16, 7)
    assert forms(forced(g, y + g.Sin(y) ** 2, rules="block-conv")) == ["blocks-16"]


def stretched(g, channels, times=8):
    """A signal of a length that only a run knows, which the graph itself then multiplies."""
    frames = g.Compress(g.input("batch 1 frames"), g.input("frames", bool), axis=2)
    return g.ConvTranspose(g.Conv(frames, g.weight(1, 1, 1)), g.weight(1, channels, times), strides=[times])


def small_map(g):
    """A 32nd of a picture of unknown size."""
    return g.Sigmoid(layer(g, g.input("batch 3 height width"), 256, 3, 1, 1, strides=[32, 32]))


def bottom_of_a_unet(g):
    """The Concat teaches that the sides are multiples of 8, and the wide Conv works on an eighth of them."""
    x = g.input("batch 4 height width")
    y = square(g, g.Sigmoid(layer(g, x, 256, 4, 8, 8, strides=[8, 8])), 256)
    return g.Concat(x, upsample(g, y, scales=np.array([1, 1, 8, 8], np.float32)), axis=1)


def rectified_chain(g):
    x = g.Relu(layer(g, g.input("1 8 28 28"), 128, 8, 1, 1))
    return layer(g, g.Relu(square(g, x, 128)), 8, 128, 1, 1)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda g: square(g, g.input("batch 256 height width"), 256), ["tiles-4"]),
        (lambda g: square(g, g.input("batch 64 height width"), 64), []),
        (lambda g: square(g, g.input("1 256 4 4"), 256), []),
        (lambda g: square(g, small_map(g), 256), []),
        (rectified_chain, []),
        (lambda g: square(g, g.Resize(g.input("1 256 8 8"), None, g.input("4")), 256), []),
        (bottom_of_a_unet, []),
        (lambda g: square(g, upsample(g, g.input("batch 256 height width")), 256), ["nine-products"]),
        (lambda g: square(g, upsample(g, g.input("batch 64 height width")), 64), ["phases"]),
        (lambda g: square(g, upsample(g, g.input(IMAGE))), []),
        (lambda g: line(g, stretched(g, 128), 128, 11), ["blocks-32"]),
        (lambda g: line(g, g.input("batch 128 length"), 128, 11), []),
        (lambda g: stretch(g, g.input("1 256 4000"), 256, 4), []),
        (lambda g: residual_blocks(g, stretched(g, 32), 32, [(3, 1)]), []),
        (lambda g: residual_blocks(g, stretched(g, 32, 256), 32, [(7, 1), (7, 3)]), ["lifted-convs"]),
        (lambda g: residual_blocks(g, g.input("1 32 30000"), 32, [(7, 1), (7, 3)]), ["lifted-convs"]),
    ],
)
def test_a_form_is_taken_where_it_pays(build, expected):
    g = Graph()
    assert chosen(g, build(g)) == expected


@pytest.mark.parametrize("flags", [("--target", "cuda"), ("--precision", "int8"), ("--dim", "side=4")])
def test_options_that_leave_a_wide_conv_alone(flags):
    g = Graph()
    assert chosen(g, square(g, g.input("1 256 side side"), 256), *flags) == []


def test_the_largest_side_overflows_nothing():
    g = Graph()
    y = square(g, square(g, g.input(f"1 8 {2**63 - 1} 3")), pads=[2] * 4)
    assert optimize(g.model(y), *FORCED).fused("winograd") == 2


PLANE = 32 * 32 * 4


@pytest.mark.parametrize(
    ("planes", "expected", "added"),
    [
        (54, ["tiles-4", "tiles-4"], 54),
        (53, ["tiles-2", "tiles-4"], 34),
        (14, ["tiles-2", "tiles-2"], 14),
        (13, ["tiles-2"], 7),
        (0, [], 0),
    ],
)
def test_growth_goes_first_to_the_larger_image(planes, expected, added):
    g = Graph()
    small, large = (square(g, g.input(f"batch 32 {side} {side}"), 32) for side in (9, 15))
    result = forced(g, small, large, flags=("--max_growth", planes * PLANE))
    assert (forms(result), result.report["growth"]) == (expected, added * PLANE)
    assert result.reasons("winograd") == ["not_profitable"] * (2 - len(expected))
    if len(expected) == 1:
        assert result.nodes("Conv")[0].output == [small.name]


def test_a_weight_that_stays_counts_in_full():
    g = Graph()
    x, weights = g.input("batch 32 height width"), g.weight(32, 32, 3, 3)
    result = forced(g, g.Conv(x, weights), g.Conv(x, weights, strides=[2, 2]))
    assert result.report["growth"] == 36 * PLANE


@pytest.mark.parametrize(
    ("shape", "kernel", "added"), [("batch 32 height width", (3, 3), 36 - 9), ("batch 32 length", (11,), 35 - 11)]
)
def test_convs_that_share_weights_share_the_transformed_ones(shape, kernel, added):
    g = Graph()
    weights = g.weight(32, 32, *kernel)
    result = forced(g, *(g.Conv(g.input(shape), weights) for _ in range(3)))
    assert (len(forms(result)), result.report["growth"]) == (3, added * PLANE)


@pytest.mark.parametrize("size", ["", "-1", "much", "1e3", "9999TiB"])
def test_max_growth_is_a_size(size, tmp_path):
    done = command("optimize", tmp_path / "model.onnx", "-o", tmp_path / "out.onnx", f"--max_growth={size}")
    assert done.returncode and "such as 0, 500MB or 2GiB" in done.stderr
