"""Runs onnxfuse under a lossy precision, with the original in ONNX Runtime as the reference."""

from pathlib import Path

import numpy as np
import onnx
import oracle
import protos
import runtime
from onnx import helper, numpy_helper

TARGET = {"int8": "cpu", "int4": "cpu", "fp16": "cuda"}
COSINE = {"int8": 0.99, "int4": 0.95, "fp16": 0.999}


def cosine(a, b):
    a, b = a.astype(np.float64).ravel(), b.astype(np.float64).ravel()
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def likeness(expected, actual):
    """The cosine of the centred rows: the part that all of a vocabulary's logits share says nothing of their order."""
    finite = np.isfinite(expected)
    expected, actual = (np.where(finite, array, 0).astype(np.float64) for array in (expected, actual))
    if expected.ndim and np.ptp(expected, axis=-1).any():
        expected, actual = centred(expected), centred(actual)
    return cosine(expected, actual)


def row_errors(expected, actual):
    return np.linalg.norm(actual - expected, axis=-1) / np.linalg.norm(expected, axis=-1)


def lower(model, precision, *flags):
    return oracle.optimize(model, "--target", TARGET[precision], "--precision", precision, "--verify", "off", *flags)


def check(case, precision, *flags):
    original = onnx.load(case.model) if isinstance(case.model, Path) else case.model
    result = lower(case.model, precision, *flags)
    oracle.assert_valid(result.model)
    oracle.assert_same_interface(original, result.model)
    assert lower(result.files, precision, *flags).files == result.files
    expected, runnable = (
        runtime.run(original, case.feeds),
        oracle.runnable(result.model, result.report["options"]["target"]),
    )
    for optimized in (False, True):
        for index, outputs in enumerate(runtime.run(runnable, case.feeds, optimized)):
            for wanted, got in zip(expected[index], outputs, strict=True):
                assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
                assert np.isfinite(got).all()
                assert not wanted[np.isfinite(wanted)].any() or likeness(wanted, got) >= COSINE[precision]
    return result


def stored(result):
    return {name: numpy_helper.to_array(tensor) for name, tensor in protos.initializers(result.model.graph).items()}


def matrices(result):
    """The element type of each stored weight."""
    return sorted(str(array.dtype) for array in stored(result).values() if array.ndim > 1 and array.size > 256)


def operands(result, op_type):
    (node,) = result.nodes(op_type)
    return [stored(result).get(name) for name in node.input]


def types_read_by(result, op_type):
    """The element type of the first input of each such node."""
    graph = onnx.shape_inference.infer_shapes(result.model).graph
    types = {value.name: value.type.tensor_type.elem_type for value in [*graph.input, *graph.value_info]}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    return [str(helper.tensor_dtype_to_np_dtype(types[node.input[0]])) for node in result.nodes(op_type)]


def outputs_of(case, result):
    return runtime.run(case.model, case.feeds)[0][0], runtime.run(result.model, case.feeds)[0][0]


def bits(result):
    return [matrix["bits"] for matrix in result.report["matrices"]]


def normed(g, width):
    """Activations that are no raw input."""
    ids = g.input("batch length", np.int64, lambda rng, shape: rng.integers(0, 8, shape))
    return g.LayerNormalization(g.Gather(g.weight(8, width), ids), np.ones(width, np.float32))


def language_model(g, width=64, words=4100, tied=True):
    """One pre-norm layer. As in a trained model, the vocabulary has a large common part, and gamma outliers."""
    gamma = np.where(np.arange(width) == 5, 12, 1).astype(np.float32)
    table = g.value(g.random(words, width, scale=0.1) + g.random(width, scale=0.5))
    stream = g.Gather(table, g.input("batch length", np.int64, lambda rng, shape: rng.integers(-words, words, shape)))
    hidden = g.Relu(g.LayerNormalization(stream, np.ones(width, np.float32)) @ g.weight(width, 2 * width, scale=0.1))
    stream = stream + hidden @ g.weight(2 * width, width, scale=0.1)
    head = table.transpose(1, 0) if tied else g.random(width, words, scale=0.1) + g.random(width, 1, scale=0.5)
    return g.LayerNormalization(stream, gamma) @ head


def centred(logits):
    return logits - logits.mean(-1, keepdims=True)
