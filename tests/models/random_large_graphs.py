"""Random transformer layers whose weights make values too large for float16's range or digits.

usage: random_large_graphs.py FIRST_SEED COUNT
"""

import sys

import lossy
import numpy as np
import onnx
import oracle
import runtime
from builder import Graph, below
from large_graphs import HEADS, WIDTH, rms_norm

INNER, WORDS = 48, 4
SIZES = [{"batch": 2, "length": 8}, {"batch": 1, "length": 1}]


class Generator:
    def __init__(self, seed):
        self.g = Graph(opset=(17, 18, 23)[seed % 3], seed=seed)
        self.table = np.sign(self.g.random(WORDS, WIDTH))

    def pick(self, *choices):
        return choices[self.g.rng.integers(len(choices))]

    def matrix(self, rows, columns, gain=1):
        return self.g.random(rows, columns, scale=gain * rows**-0.5)

    def norm(self, x):
        g = self.g
        return rms_norm(g, x) if self.pick(True, False) else g.LayerNormalization(x, 1 + g.random(WIDTH, scale=0.1))

    def linear(self, x, weights):
        g, (rows, columns) = self.g, weights.shape
        match self.pick("plain", "plain", "biased", "transposed", "gemm"):
            case "biased":
                return x @ weights + g.weight(columns, scale=0.1)
            case "transposed":
                return x @ g.value(weights.T.copy()).transpose(1, 0)
            case "gemm":
                return g.Gemm(x.reshape(-1, rows), weights.T.copy(), transB=1).reshape(x.size(0), x.size(1), columns)
        return x @ weights

    def gated(self, x):
        """One neuron points at the first token. At the other tokens it is off, and only ordinary weights count."""
        g, gain = self.g, self.pick(1, 20, 40, 50)
        gate, up = self.matrix(WIDTH, INNER), self.matrix(WIDTH, INNER)
        gate[:, 7] = up[:, 7] = gain * self.table[0] / WIDTH**0.5
        down = self.matrix(INNER, WIDTH)
        down[7, 3] = self.pick(0.01, 5, 20)
        if self.pick(True, False):
            gates, ups = self.linear(x, np.hstack([gate, up])).split(2, INNER, INNER)
        else:
            gates, ups = self.linear(x, gate), self.linear(x, up)
        return self.linear((g.Relu(gates) if self.pick(True, False) else gates * g.Sigmoid(gates)) * ups, down)

    def attention(self, x):
        g, size = self.g, WIDTH // HEADS
        q, k, v = (self.linear(x, self.matrix(WIDTH, WIDTH, gain)) for gain in (self.pick(1, 4, 20), 1, 1))
        k = k + g.weight(WIDTH, scale=self.pick(0.1, 30, 1000))
        q, k, v = (part.reshape(0, 0, HEADS, size).transpose(0, 2, 1, 3) for part in (q, k, v))
        scores = q @ k.transpose(0, 1, 3, 2) / size**0.5
        if self.pick(True, False):
            mask = g.input("batch length", np.int64, lambda rng, shape: np.broadcast_to(np.arange(shape[1]) < 6, shape))
            scores = scores + (1 - mask.cast(np.float32).unsqueeze(1, 2)) * self.pick(-1e9, np.finfo(np.float32).min)
        context = (g.Softmax(scores, axis=-1) @ v).transpose(0, 2, 1, 3).reshape(0, 0, WIDTH)
        return self.linear(context, self.matrix(WIDTH, WIDTH))

    def case(self):
        g = self.g
        stream = g.Gather(self.table, g.input("batch length", np.int64, below(WORDS)))
        gated, attention = self.gated, self.attention
        for layer in self.pick([gated], [attention], [gated, attention]):
            stream = stream + layer(self.norm(stream))
        return g.case(self.linear(self.norm(stream), self.matrix(WIDTH, WIDTH)), sizes=SIZES)


def with_halves_as_outputs(model):
    """The CPU provider computes in float32, and only rounds what it must return."""
    model = onnx.shape_inference.infer_shapes(model)
    graph = model.graph
    graph.output.extend(
        value for value in graph.value_info if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16
    )
    return model


def check(seed):
    generator = Generator(seed)
    case = generator.case()
    target = generator.pick("cuda", "onnx", "webgpu")
    result = lossy.check(case, "fp16", "--target", target, *generator.pick((), ("--disable", "attention")))
    exposed = with_halves_as_outputs(oracle.runnable(result.model, target))
    for outputs in runtime.run(exposed, case.feeds):
        assert all(np.isfinite(output).all() for output in outputs), "a float16 value overflows"
    error = lossy.row_errors(*lossy.outputs_of(case, result)).max()
    assert error < 0.05, error
    return result


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        try:
            check(seed)
        except (AssertionError, *runtime.ERRORS) as error:
            print(f"seed {seed}: {error!r}"[:300], flush=True)
