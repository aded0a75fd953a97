"""Tensors in and out: element types, storage fields, external data, and recipes larger than a tile."""

import copy

import numpy as np
import onnx
import oracle
import protos
import pytest
from builder import Graph
from onnx import TensorProto, helper, numpy_helper

NOT_NUMBERS = (TensorProto.UNDEFINED, TensorProto.STRING)
ELEMENT_TYPES = [name for name, number in TensorProto.DataType.items() if number not in NOT_NUMBERS]


def holding(tensors):
    """A model in which an unknown operator reads each initializer, and a Constant's copy of the second."""
    nodes = [helper.make_node("Constant", [], ["copy"], value=tensors[1])]
    nodes.append(helper.make_node("Keep", ["copy", *(tensor.name for tensor in tensors)], ["y"], domain="custom"))
    graph = helper.make_graph(nodes, "graph", [], [helper.make_tensor_value_info("y", 1, [])], tensors)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("custom", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def operands_of(result, op_type):
    (node,) = result.nodes(op_type)
    stored = protos.initializers(result.model.graph)
    return [numpy_helper.to_array(stored[name]) for name in node.input if name in stored]


def assert_identical(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


@pytest.mark.parametrize("type_name", ELEMENT_TYPES)
def test_every_element_type_in_every_field(type_name):
    """Odd counts leave the packed types a partial byte, and 4,501 elements of any type stay on disk."""
    element_type, rng = TensorProto.DataType.Value(type_name), np.random.default_rng(0)
    dtype, tensors = helper.tensor_dtype_to_np_dtype(element_type), []
    for shape in [(7,), (), (0, 3), (4501,)]:
        for raw in (False, True):
            array = rng.integers(-100 if dtype.kind == "i" else 0, 100, shape).astype(dtype)
            name = f"t{len(tensors)}"
            typed = helper.make_tensor(name, element_type, shape, array.flatten())
            tensors.append(numpy_helper.from_array(array, name) if raw else typed)
    result = oracle.optimize(holding(tensors))
    for actual, tensor in zip(operands_of(result, "Keep"), [tensors[1], *tensors], strict=True):
        assert_identical(actual, numpy_helper.to_array(tensor))
    assert oracle.optimize(result.files).files == result.files


def test_equal_bytes_of_other_types_or_shapes_stay_apart():
    zeros = [np.zeros(4, np.float32), np.zeros(4, np.int32), np.zeros((2, 2), np.float32), -np.zeros(4, np.float32)]
    result = oracle.optimize(holding([numpy_helper.from_array(array, f"t{i}") for i, array in enumerate(zeros)]))
    for actual, expected in zip(operands_of(result, "Keep")[1:], zeros, strict=True):
        assert_identical(actual, expected)
    assert len(result.model.graph.initializer) == 4


def test_an_element_type_of_the_future_passes_through():
    tensors = [TensorProto(name=f"t{n}", data_type=99, dims=[5], raw_data=b"abc" * n) for n in (1, 1000)]
    result = oracle.optimize(holding(tensors))
    assert {tensor.raw_data for tensor in result.model.graph.initializer} == {tensor.raw_data for tensor in tensors}


def test_string_and_sparse_initializers():
    g = Graph()
    words = g.value(np.array(["one", "twö", ""], object))
    values, places = numpy_helper.from_array(g.random(2), "sparse"), numpy_helper.from_array(np.array([1, 6]), "at")
    g.proto.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2, 4]))
    g.proto.node.append(helper.make_node("Identity", ["sparse"], ["dense"]))
    dense = g.adopt(onnx.ValueInfoProto(name="dense"))
    label = g.Constant(value_strings=["four"])
    case = g.case(g.Concat(g.Gather(words, g.input("length", np.int64)), label, axis=0), dense * g.input("2 4"))
    assert oracle.check(case).model.graph.sparse_initializer == case.model.graph.sparse_initializer


def set_external(tensor, **entries):
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))


def scatter(model, place):
    """The model's files, with the ith initializer's bytes after some padding in the file that `place(i)` names."""
    files = {}
    for index, tensor in enumerate(protos.initializers(model.graph).values()):
        location, padding, keys = place(index)
        start = files.get(location, b"") + b"\xff" * padding
        files[location] = start + tensor.raw_data
        known = {"offset": len(start), "length": len(tensor.raw_data), "checksum": "unchecked"}
        set_external(tensor, location=location, **{key: known[key] for key in keys})
    return files | {"model.onnx": model.SerializeToString()}


PLACES = {
    "one_file": lambda i: ("weights.bin", 0, ["offset", "length"]),
    "unaligned": lambda i: ("weights.bin", 1 + i % 3, ["length", "offset", "checksum"]),
    "no_length": lambda i: ("weights.bin", 5, ["offset"]),
    "many_files": lambda i: (f"tensor {i}", 0, []),
    "subfolders": lambda i: (f"./a/b{i % 2}/wéights", 0, ["offset", "length"]),
}


@pytest.mark.parametrize("place", PLACES)
def test_external_data(place):
    g = Graph()
    y = g.input("batch 24")
    for _ in range(20):
        y = g.Tanh(y @ g.weight(24, 24).transpose(1, 0) + g.weight(24)).reshape(-1, 24)
    case = g.case(y @ g.weight(24, 4000))
    inline = oracle.check(case)
    result = oracle.optimize(scatter(case.model, PLACES[place]))
    assert sorted(result.files) == ["model.onnx", "model.onnx.data"]
    assert len(result.files["model.onnx"]) < 20_000
    for actual, expected in zip(result.model.graph.initializer, inline.model.graph.initializer, strict=True):
        assert (actual.name, actual.raw_data) == (expected.name, expected.raw_data)
    largest = onnx.load_from_string(result.files["model.onnx"]).graph.initializer[-1]
    assert int({entry.key: entry.value for entry in largest.external_data}["offset"]) % 4096 == 0


def test_external_data_in_a_subgraph():
    g = Graph()
    x, first, second = g.input("batch 40"), g.body(), g.body()
    branches = [body.returning(body.adopt(x) @ body.weight(40, 40)) for body in (first, second)]
    case = g.case(g.If(g.Greater(x.size(0), np.int64(1)), then_branch=branches[0], else_branch=branches[1]))
    original = copy.deepcopy(case.model)
    result = oracle.optimize(scatter(case.model, PLACES["unaligned"]))
    oracle.assert_same_outputs(original, result.model, case.feeds)


def test_a_model_may_be_optimized_in_place(tmp_path):
    g = Graph()
    case = g.case(g.input("batch 300") @ g.weight(300, 300).transpose(1, 0))
    path = tmp_path / "model.onnx"
    onnx.save(copy.deepcopy(case.model), path, save_as_external_data=True, location="model.onnx.data")
    assert oracle.command("optimize", path, "-o", path).returncode == 0
    oracle.assert_same_outputs(case.model, onnx.load(path), case.feeds)


def distinct(dtype, *shape):
    """Elements that mostly differ, so that a misplaced one shows."""
    return (np.arange(np.prod(shape)) % 30011 - 15000).astype(dtype).reshape(shape)


@pytest.mark.parametrize(
    ("dtype", "shape", "perm"),
    [
        (np.float32, (257, 389), (1, 0)),
        (np.float32, (1531, 1409), (1, 0)),  # over 8 MiB, so it is read in strips
        (np.int16, (5, 331, 203), (0, 2, 1)),
        (np.int8, (601, 7, 73), (1, 2, 0)),
        (np.float64, (67, 59, 13), (1, 0, 2)),
    ],
)
def test_large_transposes(dtype, shape, perm):
    g, array = Graph(), distinct(dtype, *shape)
    result = oracle.optimize(g.model(g.Keep(g.value(array).transpose(*perm), domain="custom")))
    assert_identical(*operands_of(result, "Keep"), array.transpose(perm))


def test_a_transpose_that_would_take_a_read_for_every_few_bytes_is_left_to_the_runtime():
    g = Graph()
    assert oracle.optimize(g.model(g.value(np.zeros((3_000_000, 3), np.int8)).transpose(1, 0))).ops == {"Transpose": 1}


def test_large_recipes_stack():
    g, array = Graph(), distinct(np.float32, 300, 500)
    moved = g.value(array).transpose(1, 0).reshape(50, 10, 300).transpose(0, 2, 1).cast(np.float16)
    result = oracle.optimize(g.model(g.Keep(moved, domain="custom")))
    assert_identical(*operands_of(result, "Keep"), array.T.reshape(50, 10, 300).transpose(0, 2, 1).astype(np.float16))


def test_large_packed_projections():
    g = Graph()
    x, widths = g.input("batch length 509"), (172, 172, 260)
    weights = [distinct(np.float32, 509, width) + i / 4 for i, width in enumerate(widths)]
    products = [x @ weights[0], x @ g.value(weights[1].T.copy()).transpose(1, 0), x @ weights[2]]
    q, k, v = [y.reshape(0, 0, 4, n // 4).transpose(0, 2, 1, 3) for y, n in zip(products, widths, strict=True)]
    result = oracle.optimize(g.model(g.Softmax(q @ k.transpose(0, 1, 3, 2)) @ v), "--target", "cuda")
    assert_identical(operands_of(result, "Attention")[0], np.concatenate(weights, axis=1))


def test_large_scaled_rows_with_their_channels_last():
    g = Graph()
    weights, gamma = distinct(np.float32, 131, 67, 3, 5), (2.0 ** (np.arange(131) % 7 - 3)).astype(np.float32)
    zeros, ones = np.zeros(131, np.float32), np.ones(131, np.float32)
    y = g.BatchNormalization(g.Conv(g.input("batch 67 height width"), weights), gamma, zeros, zeros, ones, epsilon=0.0)
    scaled = weights * gamma[:, None, None, None]
    assert_identical(operands_of(oracle.optimize(g.model(y)), "Conv")[0], scaled)
    result = oracle.optimize(g.model(y), "--target", "cuda")
    assert_identical(operands_of(result, "NhwcConv")[0], scaled.transpose(0, 2, 3, 1))
