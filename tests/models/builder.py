"""Small ONNX graphs written as Python expressions.

g = Graph(opset=17)
x = g.input("batch length 16")
case = g.case(x * g.Sigmoid(x @ g.weight(16, 16)))
"""

import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import runtime
from onnx import helper, numpy_helper

# One feed for each; a dimension that is not listed takes the size of "length".
SIZES = (
    {"batch": 3, "length": 5, "keys": 7, "past": 4, "height": 6, "width": 4},
    {"batch": 1, "length": 1, "keys": 2, "past": 6, "height": 4, "width": 8},
    {"batch": 4, "length": 4, "keys": 4, "past": 0, "height": 8, "width": 8},
)
CONTRIB = "com.microsoft"


@dataclass
class Case:
    """A model, or the path of one, and the inputs to try it on."""

    model: onnx.ModelProto | Path
    feeds: list[dict[str, np.ndarray]]


def element_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def ints(*values):
    return np.array(values, np.int64)


def _binary(op, reflected=False):
    def method(self, other):
        return self.graph.node(op, *((other, self) if reflected else (self, other)))

    return method


class Value:
    __array_ufunc__ = None  # so that `array * value` comes here

    def __init__(self, graph, name):
        self.graph, self.name = graph, name

    __add__, __radd__ = _binary("Add"), _binary("Add", True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", True)
    __matmul__, __pow__ = _binary("MatMul"), _binary("Pow")

    def __neg__(self):
        return self.graph.Neg(self)

    def cast(self, dtype):
        return self.graph.Cast(self, to=element_type(dtype))

    def transpose(self, *perm):
        return self.graph.Transpose(self, perm=perm)

    def reshape(self, *sizes, **attributes):
        return self.graph.Reshape(self, self.graph.sizes(*sizes), **attributes)

    def expand(self, *sizes):
        return self.graph.Expand(self, self.graph.sizes(*sizes))

    def size(self, axis):
        """The length of an axis at run time, as an int64 scalar."""
        return self.graph.Gather(self.graph.Shape(self), np.int64(axis))

    def unsqueeze(self, *axes):
        return self._with_list("Unsqueeze", "axes", axes, input_from=13)

    def squeeze(self, *axes):
        return self._with_list("Squeeze", "axes", axes, input_from=13)

    def reduce(self, kind, *axes, keepdims=1):
        return self._with_list(f"Reduce{kind}", "axes", axes, 13 if kind == "Sum" else 18, keepdims=keepdims)

    def split(self, axis, *sizes):
        return self._with_list("Split", "split", sizes, input_from=13, axis=axis, outputs=len(sizes))

    def slice(self, axis, start, end, step=1):
        g = self.graph
        if g.opset < 10:
            return g.Slice(self, axes=[axis], starts=[start], ends=[end])
        return g.Slice(self, g.sizes(start), g.sizes(end), ints(axis), ints(step))

    def _with_list(self, op, name, values, input_from, **attributes):
        if self.graph.opset >= input_from:
            return self.graph.node(op, self, ints(*values), **attributes)
        return self.graph.node(op, self, **{name: values}, **attributes)


class Graph:
    """Any capitalized attribute is an operator: g.Softmax(x, axis=-1), g.Gelu(x, domain=CONTRIB).

    An operand may be a Value, None for an omitted one, a numpy array or scalar, or a Python number, which takes
    the graph's float type.
    """

    def __init__(self, opset=17, dtype=np.float32, seed=0, prefix="v"):
        self.opset, self.dtype, self.rng = opset, np.dtype(dtype), np.random.default_rng(seed)
        self.proto = onnx.GraphProto(name="graph")
        self.domains = set()
        self._names = (f"{prefix}{i}" for i in itertools.count())
        self._fills = {}

    def __getattr__(self, op):
        if not op[0].isupper():
            raise AttributeError(op)
        return lambda *operands, **attributes: self.node(op, *operands, **attributes)

    def node(self, op, *operands, outputs=1, domain="", **attributes):
        names = [next(self._names) for _ in range(outputs)]
        inputs = ["" if operand is None else self.value(operand).name for operand in operands]
        self.proto.node.append(helper.make_node(op, inputs, names, f"{op}_{names[0]}", domain=domain, **attributes))
        self.domains.add(domain)
        values = [Value(self, name) for name in names]
        return values[0] if outputs == 1 else values

    def value(self, operand):
        if isinstance(operand, Value):
            return operand
        array = np.asarray(operand, None if isinstance(operand, np.ndarray | np.generic) else self.dtype)
        self.proto.initializer.append(numpy_helper.from_array(array, next(self._names)))
        return Value(self, self.proto.initializer[-1].name)

    def random(self, *shape, scale=1.0):
        return np.asarray(self.rng.normal(0, scale, shape), self.dtype)

    def weight(self, *shape, scale=0.3):
        return self.value(self.random(*shape, scale=scale))

    def sizes(self, *sizes):
        """A rank-1 int64 tensor of numbers and of scalars that are computed at run time."""
        if not any(isinstance(size, Value) for size in sizes):
            return ints(*sizes)
        parts = [self.adopt(size).unsqueeze(0) if isinstance(size, Value) else ints(size) for size in sizes]
        return self.Concat(*parts, axis=0)

    def input(self, shape, dtype=None, fill=None):
        """`shape` is like "batch past+length 16 ?", or None for no declared shape. `fill(rng, shape)` makes the data.

        A declared "?" or "?keys" is anonymous, and is fed as "length" or "keys".
        """
        name, dtype = next(self._names), np.dtype(dtype or self.dtype)
        words = ("batch length 16" if shape is None else shape).split()
        dims = [int(word) if word.isdigit() else None if word[0] == "?" else word for word in words]
        self.proto.input.append(helper.make_tensor_value_info(name, element_type(dtype), dims))
        if shape is None:
            self.proto.input[-1].type.tensor_type.ClearField("shape")
        self._fills[name] = (words, dtype, fill or _default_fill(dtype))
        return Value(self, name)

    def body(self):
        """A graph for an If, Loop or Scan. Use adopt() on an outer value before computing with it there."""
        body = Graph(self.opset, self.dtype)
        body.rng, body.domains, body._names = self.rng, self.domains, self._names
        return body

    def adopt(self, value):
        return Value(self, value.name)

    def returning(self, *outputs):
        """The GraphProto, with outputs whose types are left to inference."""
        del self.proto.output[:]
        self.proto.output.extend(onnx.ValueInfoProto(name=self.value(output).name) for output in outputs)
        return self.proto

    def model(self, *outputs):
        opsets = [helper.make_opsetid(domain, 1) for domain in sorted(self.domains - {""})]
        opsets.insert(0, helper.make_opsetid("", self.opset))
        return helper.make_model(self.returning(*outputs), opset_imports=opsets, ir_version=10)

    def feed(self, sizes):
        def length(word):
            parts = word.lstrip("?").split("+")
            return sum(int(part) if part.isdigit() else sizes.get(part, sizes["length"]) for part in parts)

        return {
            name: np.asarray(fill(self.rng, tuple(map(length, words)))).astype(dtype)
            for name, (words, dtype, fill) in self._fills.items()
        }

    def case(self, *outputs, sizes=SIZES):
        """The model with one feed for each entry of `sizes`. A run tells the outputs' types and ranks."""
        case = Case(self.model(*outputs), [self.feed(entry) for entry in sizes])
        results = runtime.session(case.model).run(None, case.feeds[0])
        for declared, result in zip(case.model.graph.output, results, strict=True):
            declared.type.CopyFrom(helper.make_tensor_type_proto(element_type(result.dtype), [None] * result.ndim))
        return case


def _default_fill(dtype):
    if dtype.kind in "iub":
        return lambda rng, shape: rng.integers(0, 2, shape)
    return lambda rng, shape: rng.normal(size=shape)


def below(limit, start=0):
    """A fill of whole numbers."""
    return lambda rng, shape: rng.integers(start, limit, shape)


def awkward_mask(rng, shape):
    """A fill whose first rows have holes, no key at all, left padding and right padding."""
    mask = rng.integers(0, 2, shape)
    rows = mask.reshape(shape[0], -1, shape[-1])
    rows[:1, :, -1:] = 1
    rows[1:2] = 0
    rows[2:3] = np.arange(shape[-1]) >= shape[-1] // 2
    rows[3:4] = np.arange(shape[-1]) <= shape[-1] // 2
    return mask
