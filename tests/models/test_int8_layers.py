"""precision=int8 on convolutions and recurrent layers."""

import layer_graphs
import numpy as np
import onnx
import onnxruntime
import oracle
import pytest
import runtime
from builder import Graph, below
from convolution_graphs import layer, line, square, stretch, upsample
from layer_graphs import FORCED, SIZES, assert_independent_of_batch, features, recurrent
from lossy import bits, check, cosine, lower, operands, outputs_of, row_errors
from verifying import shapes, verified

PRODUCT = "MatMulIntegerToFloat"
EIGHT = [{"batch": 2, "length": 8}]


def residual_network(g, channels, side, blocks=2):
    x = g.Relu(features(g, f"{side} {side}", channels))
    for _ in range(blocks):
        x = g.Relu(x + square(g, g.Relu(square(g, x, channels)), channels))
    return x


def scales_of(result):
    return [site["activation_scale"] for site in result.sites("int8-conv")]


@pytest.mark.parametrize("first", range(0, 24, 8))
def test_random_networks(first):
    results = []
    for seed in range(first, first + 8):
        print("seed", seed)
        results.append(layer_graphs.check(seed))
    assert sum(bool(result and 8 in bits(result)) for result in results) >= 4


@pytest.mark.parametrize("is_vocoded", [True, False])
def test_gated_layers_before_a_vocoder_keep_16_bits(is_vocoded):
    g = Graph()
    x = line(g, features(g, "length", 192), 192, 5)
    x = line(g, g.Tanh(x) * g.Sigmoid(x), 192, 5)
    result = check(g.case(stretch(g, x, 192, 2) if is_vocoded else x, sizes=EIGHT), "int8")
    assert (bits(result)[:2], result.ops[PRODUCT]) == (([16, 8], 1) if is_vocoded else ([8, 8], 2))


@pytest.mark.parametrize(("form", "channels"), [("tiles-4", 256), ("nine-products", 256), ("phases", 64)])
def test_a_wide_layer_in_float_gets_its_faster_form_from_the_stored_integers(tmp_path, form, channels):
    g = Graph()
    x = g.Tanh(features(g, "height width", channels))
    x = square(g, x if form == "tiles-4" else upsample(g, x), channels)
    case = g.case(g.InstanceNormalization(x, g.weight(channels), g.weight(channels)), sizes=SIZES)
    result = check(case, "int8")
    (site,) = result.sites("winograd") + result.sites("upsampled-conv")
    assert (site["form"], result.ops[PRODUCT], bits(result)) == (form, 0, [8])
    assert result.model.ByteSize() < 0.3 * case.model.ByteSize()
    assert not result.reasons("int8")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "loaded.onnx")
    onnxruntime.InferenceSession(result.model.SerializeToString(), options)
    loaded = onnx.load(options.optimized_model_filepath).graph
    assert not any(weights.data_type == onnx.TensorProto.INT8 for weights in loaded.initializer)
    assert result.ops["Gemm"] and "Gemm" not in {node.op_type for node in loaded.node}
    plain = lower(case.model, "int8", "--disable", "winograd,upsampled-conv")
    np.testing.assert_allclose(outputs_of(case, result)[1], outputs_of(case, plain)[1], atol=1e-3)


@pytest.mark.parametrize(
    ("rule", "channels", "n_convs"), [("block-conv", 64, 1), ("block-conv", 256, 1), ("lifted-convs", 32, 6)]
)
def test_a_vocoder_s_layers_in_float_get_their_faster_forms_too(rule, channels, n_convs):
    g = Graph()
    x = g.Transpose(g.Gather(g.weight(30, channels), g.input("batch length", np.int64, below(30))), perm=[0, 2, 1])
    x = g.Tile(x, np.int64([1, 1, 256]))
    for _ in range(n_convs):
        x = x + g.Conv(g.Tanh(x), g.weight(channels, channels, 11, scale=0.02), g.weight(channels), pads=[5, 5])
    case = g.case(x)
    result = check(case, "int8")
    assert (result.fused(rule), result.ops[PRODUCT]) == (1, 0) and "structure" not in result.reasons("int8")
    assert result.model.ByteSize() < 0.5 * case.model.ByteSize()
    plain = lower(case.model, "int8", "--disable", rule)
    np.testing.assert_allclose(outputs_of(case, result)[1], outputs_of(case, plain)[1], atol=1e-3)


def test_a_wide_layer_after_an_instance_norm_computes_in_float():
    g = Graph()
    x = g.InstanceNormalization(features(g, "height width", 256), g.weight(256), g.weight(256))
    result = lower(g.model(square(g, x * g.Sigmoid(x), 256)), "int8")
    assert (result.ops[PRODUCT], result.fused("winograd")) == (0, 1)


def test_a_wide_network_computes_in_integers_with_the_channels_last():
    g = Graph()
    result = check(g.case(residual_network(g, 96, 8), sizes=EIGHT), "int8")
    assert (result.ops[PRODUCT], result.ops["Transpose"], scales_of(result)) == (4, 2, ["image"] * 4)
    assert result.report["work"]["in_float"] < 0.01


def test_a_narrow_network_computes_in_float_from_integers():
    g = Graph()
    case = g.case(residual_network(g, 16, 8), sizes=EIGHT)
    result = check(case, "int8")
    assert (result.ops[PRODUCT], bits(result), result.report["work"]["in_float"]) == (0, [8] * 4, 1)
    assert result.model.ByteSize() < 0.4 * case.model.ByteSize()


def test_the_smallest_layers_that_stay_in_float_get_16_bits():
    g = Graph()
    small = layer(g, features(g, "8 8"), 24, 16, 1, 1)
    case = g.case(small, layer(g, small, 16, 12, 5, 5, group=2), sizes=EIGHT)
    result = check(case, "int8")
    assert bits(result) == [16, 8]
    np.testing.assert_allclose(*outputs_of(case, result), atol=1e-3)


def test_the_sides_of_an_image_are_known_as_before():
    g = Graph()
    x = g.Relu(features(g, "height width"))
    small = g.Relu(square(g, g.Relu(square(g, x, 16, strides=[2, 2])), 16))
    case = g.case(layer(g, g.Concat(x, upsample(g, small), axis=1), 16, 32, 3, 3))
    work = check(case, "int8", *FORCED).report["work"]
    assert work["after"] == work["before"] and work["in_float"] < 0.02


def test_the_frames_of_a_waveform_are_known_as_before():
    g = Graph()
    x = g.Relu(layer(g, g.input("batch 1 length"), 256, 1, 10, strides=[5]))
    for _ in range(2):
        x = g.Relu(layer(g, x, 256, 256, 3, strides=[2]))
    result = check(g.case(x, sizes=[{"batch": 2, "length": 99}]), "int8")
    assert scales_of(result) == ["patch"] * 2 and result.report["work"]["after"] == result.report["work"]["before"]


@pytest.mark.parametrize(("taps", "channels"), [((3, 3), 16), ((1, 1), 33), ((5,), 701)])
def test_the_rounding_errors_of_kernels_and_filters_cancel(taps, channels):
    g = Graph()
    array = g.random(40, channels, *taps) * g.rng.uniform(0.01, 9, (40, 1, *[1] * len(taps))).astype(np.float32)
    array[7], array[:, 3] = 0, 0
    case = g.case(g.Conv(g.Relu(features(g, " ".join(["6"] * len(taps)), channels)), array), sizes=EIGHT)
    _, steps, _, scales, *_ = operands(check(case, "int8", *FORCED), PRODUCT)
    scales = scales * (255 if len(taps) == 1 else 1)  # these hold the activations' step too
    errors = steps.reshape(-1, channels, 40) - array.reshape(40, channels, -1).transpose(2, 1, 0) / scales
    assert np.abs(errors).max() < 1 and not errors[:, 3].any()
    assert np.abs(errors.sum((0, 1))).max() < 0.8 and np.quantile(np.abs(errors.sum(0)), 0.9) < 0.6
    assert np.abs(steps[:-1:2].astype(int) + steps[1::2]).max() <= 128


@pytest.mark.parametrize("sign", [1, -1])
def test_a_convolution_does_not_saturate(sign):
    g = Graph()
    weights = sign * g.rng.uniform(0.9, 1, (24, 16, 3, 3)).astype(np.float32)
    case = g.case(g.Conv(g.Relu(features(g, "5 5") * 0 + 1), weights), sizes=EIGHT)
    result = lower(case.model, "int8", *FORCED)
    assert result.ops[PRODUCT] == 1
    np.testing.assert_allclose(*outputs_of(case, result), rtol=1e-3)


@pytest.mark.parametrize("other", [0, 1e6, np.nan])
@pytest.mark.parametrize("activation", ["Relu", "Neg"])
def test_no_image_depends_on_its_batch(activation, other):
    g = Graph()
    x = g.node(activation, features(g, "height width"))
    case = g.case(layer(g, g.node(activation, square(g, x, 16)), 16, 16, 1, 1), sizes=SIZES[:1])
    result = lower(case.model, "int8", *FORCED)
    assert scales_of(result) == ["image", "image" if activation == "Relu" else "patch"]
    for array in case.feeds[0].values():
        array[1:] *= other
    assert_independent_of_batch(result.model, case.feeds[0], [0], [0])


@pytest.mark.parametrize("opset", [11, 17])
def test_an_image_of_zeros_and_no_image_at_all(opset):
    g = Graph(opset)
    case = g.case(square(g, features(g, "5 5"), 16), sizes=EIGHT)
    feeds = [{name: np.zeros((count, 16, 5, 5), np.float32) for name in case.feeds[0]} for count in (2, 0)]
    runtime.assert_same_runs(
        runtime.run(case.model, feeds), runtime.run(lower(case.model, "int8", *FORCED).model, feeds)
    )


@pytest.mark.parametrize("opset", [11, 17])
def test_a_request_without_images_of_any_size(opset):
    g = Graph(opset)
    first = -g.input("requests 4")  # so that the images are not the batch
    sizes = [{"requests": 1, "batch": count, "length": 5} for count in (2, 0)]
    case = g.case(first, square(g, features(g, "height width"), 16), sizes=sizes)
    assert check(case, "int8", *FORCED).ops[PRODUCT] == 1


def test_the_quiet_part_of_a_signal_keeps_its_digits():
    g = Graph()
    loudness = np.where(np.arange(20) < 5, 1e4, 1).astype(np.float32)
    case = g.case(line(g, features(g, "20") * loudness, 16, 3, bias=False).transpose(0, 2, 1), sizes=EIGHT)
    result = lower(case.model, "int8", *FORCED)
    assert result.ops[PRODUCT] == 1 and row_errors(*outputs_of(case, result)).max() < 0.04


def test_a_convolution_between_norms_of_each_image_computes_in_float():
    g = Graph()
    x, ones = features(g, "8 8", 128), np.ones(128, np.float32)
    for activation in (lambda x: x * g.Sigmoid(x), g.Relu):
        x = g.InstanceNormalization(square(g, activation(x), 128), ones, ones)
    result = check(g.case(x, sizes=EIGHT), "int8")
    assert (result.ops[PRODUCT], bits(result)) == (1, [8, 8])


def test_the_first_layers_stay_in_float():
    g = Graph()
    x = layer(g, g.input("batch 32 8 8"), 32, 32, 3, 3)
    for taps in (1, 3, 1, 1):
        x = layer(g, g.Relu(x), 32, 32, taps, taps)
    result = check(g.case(x, sizes=EIGHT), "int8", *FORCED)
    assert result.reasons("int8-conv") == ["range"] * 3
    assert [matrix["shape"][2] for matrix in result.report["matrices"]] == [3, 1]


def test_a_convolution_of_embeddings_is_no_first_layer():
    g = Graph()
    x = g.Gather(g.weight(9, 16), g.input("batch length", np.int64, below(9))).transpose(0, 2, 1)
    assert check(g.case(line(g, x, 16, 3)), "int8", *FORCED).ops[PRODUCT] == 1


def test_a_convolution_before_a_log_stays_in_float():
    g = Graph()
    case = g.case(g.Log(g.Abs(square(g, features(g, "5 5"), 16))), sizes=EIGHT)
    result = check(case, "int8", *FORCED)
    assert result.reasons("int8-conv").count("range") == 1 and not bits(result)


def test_keep_float_names_a_convolutions_weights():
    g = Graph()
    case = g.case(residual_network(g, 16, 8, blocks=1), sizes=EIGHT)
    first, second = lower(case.model, "int8").report["matrices"]
    assert first["role"] == "convolution"
    for name, expected in ((first["name"], [32, 8]), (second["outputs"][0], [8, 32])):
        result = lower(case.model, "int8", "--keep-float", name)
        assert bits(result) == expected and not result.report["warnings"]


def test_weights_that_are_needed_in_float_or_not_finite_stay():
    g = Graph()
    x, shared, broken = features(g, "5 5"), g.weight(16, 16, 3, 3), g.random(16, 16, 3, 3)
    broken[0, 0, 0, 0] = np.inf
    result = lower(g.case(g.Conv(x, shared), x.reduce("Mean", 0, 2, 3) * shared, g.Conv(x, broken)).model, "int8")
    assert bits(result) == [32, 32] and {"shared_value", "range"} <= set(result.reasons("int8-conv"))


def test_a_convolutions_weights_stored_in_float16():
    g = Graph()
    weights = g.value(g.random(16, 16, 3, 3).astype(np.float16)).cast(np.float32)
    assert bits(check(g.case(g.Conv(features(g, "5 5"), weights)), "int8")) == [8]


def test_the_summary_says_what_stays_in_float(tmp_path):
    g = Graph()
    y = g.input("batch length 8") @ g.weight(8, 64) @ g.weight(64, 24)  # the first is too narrow to quantize
    (tmp_path / "model.onnx").write_bytes(g.case(y).model.SerializeToString())
    for precision, says in (("int8", True), ("keep", False)):
        flags = ("-o", tmp_path / "result.onnx", "--precision", precision, "--verify", "off")
        assert (
            "; 25% of the work in float" in oracle.command("optimize", tmp_path / "model.onnx", *flags).stderr
        ) == says


@pytest.mark.parametrize(("width", "kernels"), [(32, 2), (256, 1)])
def test_no_sequence_of_an_lstm_depends_on_its_batch(width, kernels):
    """A narrow one that streams has a second kernel, which spares a lone sequence the Scan."""
    g = Graph()
    x, state, cell = g.input("length batch 32"), g.input(f"2 batch {width}"), g.input(f"2 batch {width}")
    case = g.case(*recurrent(g, "LSTM", x, width=width, direction="bidirectional", rest=(None, state, cell)))
    result = check(case, "int8")
    assert (result.ops["LSTM"], result.ops["DynamicQuantizeLSTM"], bits(result)) == (0, kernels, [8, 8])
    for array in case.feeds[0].values():
        array[:, 1:] *= 100
    assert_independent_of_batch(result.model, case.feeds[0], [1, 1, 1], [2, 1, 1])


@pytest.mark.parametrize(
    ("batch", "width", "in_integers"), [("batch", 128, False), ("batch", 192, True), (1, 32, False), (1, 64, True)]
)
def test_an_lstm_computes_in_integers_only_where_it_gains(batch, width, in_integers):
    g = Graph()
    case = g.case(*recurrent(g, "LSTM", g.input(f"length {batch} {width}"), width=width, channels=width))
    result = check(case, "int8")
    assert result.ops["DynamicQuantizeLSTM" if in_integers else "LSTM"] == 1 and max(bits(result)) < 32


def test_an_lstm_does_not_saturate():
    g = Graph()
    x = g.input("4 1 64", fill=lambda rng, shape: np.ones(shape))
    weights = [g.rng.uniform(0.009, 0.01, (1, 128, terms)).astype(np.float32) for terms in (64, 32)]
    case = g.case(g.LSTM(x, *weights, hidden_size=32))
    result = lower(case.model, "int8", *FORCED)
    assert (result.ops["DynamicQuantizeLSTM"], result.ops["Scan"]) == (1, 0)
    np.testing.assert_allclose(*outputs_of(case, result), rtol=0.01)


@pytest.mark.parametrize(("kind", "channels"), [("GRU", 32), ("RNN", 32), ("LSTM", 8)])
def test_other_recurrent_layers_compute_in_float_from_integers(kind, channels):
    g = Graph()
    case = g.case(*recurrent(g, kind, g.input(f"length batch {channels}"), channels=channels))
    result = check(case, "int8")
    assert result.ops[kind] == 1 and max(bits(result)) < 32 and cosine(*outputs_of(case, result)) > 0.9999


def test_an_lstm_on_columns_of_unlike_scales_stays_in_float():
    g = Graph()
    weights = g.random(1, 128, 32) * np.logspace(0, -4, 32, dtype=np.float32)
    result = check(g.case(g.LSTM(g.input("length batch 32"), weights, g.weight(1, 128, 32), hidden_size=32)), "int8")
    assert result.reasons("int8-recurrent") == ["range"] and not bits(result)


def test_a_lossy_classifier_is_verified_on_whole_pictures():
    g = Graph()
    x = g.Relu(g.Conv(g.input("batch 3 height width"), g.weight(16, 3, 4, 4), strides=[4, 4]))
    model = g.model(g.Flatten(g.GlobalAveragePool(x)) @ g.weight(16, 32))
    exact, lossy = (shapes(verified(model, "--precision", precision)) for precision in ("keep", "int8"))
    assert min(shape[2] for shape in exact) < 64 and min(min(shape[2:]) for shape in lossy) > 200
