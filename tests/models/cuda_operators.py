"""The operators that only the CUDA provider has, spelled out so that a CPU can run them.

Each also asserts the limits of its kernel, which the spelled-out form would not notice.
"""

import numpy as np
import onnx
import protos
from builder import CONTRIB, Graph, Value
from onnx import helper, numpy_helper

CHANNELS_FIRST, CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


class Speller:
    def __init__(self, graph, constants, result_type):
        self.g, self.constants, self.result_type = graph, constants, result_type

    def constant(self, value):
        assert value.name in self.constants, f"{value.name} must be an initializer"
        return numpy_helper.to_array(self.constants[value.name])

    def NhwcConv(self, x, weights, *bias, **attributes):
        assert None not in bias, "an empty third input is dereferenced"
        kernel = self.constant(weights).transpose(CHANNELS_FIRST)
        return [self.g.Conv(x.transpose(*CHANNELS_FIRST), kernel, *bias, **attributes).transpose(*CHANNELS_LAST)]

    def GroupNorm(self, x, gamma, beta, *, groups, activation, epsilon=1e-5, channels_last=1):
        g, scale = self.g, self.constant(gamma)
        assert channels_last == 1 and scale.dtype == self.constant(beta).dtype == np.float32
        assert len(scale) % (2 * groups) == 0 and len(scale) // groups <= 512
        grouped = x.cast(np.float32).reshape(0, -1, groups, len(scale) // groups)
        centered = grouped - grouped.reduce("Mean", 1, 3)
        normal = centered / g.Sqrt((centered * centered).reduce("Mean", 1, 3) + epsilon)
        y = g.Reshape(normal, g.Shape(x)) * gamma + beta
        return [(y * g.Sigmoid(y) if activation else y).cast(self.result_type)]

    def SkipGroupNorm(self, x, gamma, beta, skip, bias=None, **attributes):
        # Reshaping to x's batch fails where the skip would have to be broadcast over it.
        total = x + skip.reshape(x.size(0), -1, skip.size(2), x.size(3))
        total = total if bias is None else total + bias
        return [*self.GroupNorm(total, gamma, beta, **attributes), total]

    def BiasSplitGelu(self, x, bias):
        (width,) = self.constant(bias).shape
        assert width in (2560, 5120, 6144, 10240, 12288)
        gated, gate = (x.transpose(0, 1, 2) + bias).split(2, width // 2, width // 2)
        return [gated * self.g.Gelu(gate, domain=CONTRIB)]

    def BiasAdd(self, x, bias, skip):
        assert self.constant(bias).shape in ((320,), (640,), (1280,))
        return [x.transpose(0, 1, 2) + bias + self.g.Reshape(skip, self.g.Shape(x))]

    def MultiHeadAttention(self, query, packed=None, **attributes):
        """Packed QKV is [batch, length, heads, 3, size] in the query, and packed KV the same with 2 in the key."""
        source, count = (query, 3) if packed is None else (packed, 2)
        parts = [self.g.Gather(source, np.int64(i), axis=3).reshape(0, 0, -1) for i in range(count)]
        return [self.g.MultiHeadAttention(*[query, *parts][-3:], domain=CONTRIB, **attributes)]


def is_cuda_only(node):
    if node.op_type == "MultiHeadAttention":
        return not any(node.input[2:3])
    return node.domain == CONTRIB and hasattr(Speller, node.op_type)


def assert_cuda_takes(node):
    """Combinations that the CPU kernel runs and the CUDA kernel refuses or gets wrong."""
    given = [index for index, name in enumerate(node.input) if name]
    if node.domain == CONTRIB and node.op_type in ("Attention", "MultiHeadAttention"):
        mask = 3 if node.op_type == "Attention" else 4
        assert not (mask in given and 5 in given), "a padding mask beside a bias"


def spell_out(model):
    """A copy of the model for the CPU provider."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    constants = protos.initializers(model.graph)
    for index, graph in reversed(list(enumerate(protos.graphs(model.graph)))):
        g = Graph(protos.opset_of(model), prefix=f"spelled{index}_")
        types = {value.name: value.type.tensor_type.elem_type for value in [*graph.value_info, *graph.output]}
        for node in graph.node:
            assert_cuda_takes(node)
            if is_cuda_only(node):
                result_type = helper.tensor_dtype_to_np_dtype(types.get(node.output[0]) or onnx.TensorProto.FLOAT)
                _spell_node(Speller(g, constants, result_type), node)
            else:
                g.proto.node.append(node)
        del graph.node[:]
        graph.node.extend(g.proto.node)
        graph.initializer.extend(g.proto.initializer)
    return model


def _spell_node(speller, node):
    inputs = [Value(speller.g, name) if name else None for name in node.input]
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    results = getattr(speller, node.op_type)(*inputs, **attributes)
    for name, result in zip(node.output, results, strict=False):
        speller.g.proto.node.append(helper.make_node("Identity", [result.name], [name]))
