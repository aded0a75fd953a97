"""Random models with one part that no lossy precision may touch, beside an ordinary network that it must.

usage: sensitive_graphs.py FIRST_SEED COUNT
"""

import sys

import lossy
import numpy as np
import oracle
import runtime
from builder import SIZES, Graph, below

WIDTH, TAPS, BANDS = 32, 64, 33
TOLERANCE = {"int8": 0.05, "int4": 0.3, "fp16": 0.01}  # of the ordinary network, as a share of its result's length


class Generator:
    """Each kind gives the sensitive part's results, and rows of WIDTH features for the ordinary network."""

    def __init__(self, seed):
        self.g = Graph(opset=(13, 17, 18, 21)[seed % 4], seed=seed)
        self.rng = self.g.rng

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def matrix(self, rows, columns):
        return self.g.random(rows, columns, scale=rows**-0.5)

    def norm(self, x):
        g = self.g
        centred = x - x.reduce("Mean", -1)
        return centred / g.Sqrt((centred**2).reduce("Mean", -1) + 1e-5) * g.weight(WIDTH, scale=1)

    def tokens(self):
        g = self.g
        return g.Gather(g.weight(40, WIDTH, scale=1), g.input("batch length", np.int64, below(40)))

    def in_branch(self, function, x):
        """Sometimes, the same from inside an If."""
        if self.rng.random() < 0.75:
            return function(self.g, x)
        bodies = {name: self.g.body() for name in ("then_branch", "else_branch")}
        branches = {name: body.returning(function(body, body.adopt(x))) for name, body in bodies.items()}
        return self.g.If(self.g.input("", bool), **branches)

    def spectrum(self):
        """Of one loud tone over quiet noise, as floats or as 16-bit samples."""
        g, (dtype, loudness) = self.g, self.pick((np.float32, 1), (np.float32, 3e4), (np.int16, 3e4))

        def tone(rng, shape):
            return loudness * (np.sin(np.arange(shape[-1]) * np.pi / 4) + rng.normal(0, 1e-3, shape))

        angles = 2 * np.pi * np.outer(np.arange(TAPS), np.arange(BANDS)) / TAPS
        bases = [wave(angles).astype(np.float32) for wave in (np.cos, np.sin)]
        if self.pick(True, False):
            frames = g.input(f"batch length {TAPS}", dtype, tone).cast(np.float32)
            parts = [frames @ basis for basis in bases]
        else:
            audio = g.input("batch 1 256", dtype, tone).cast(np.float32)
            if self.pick(True, False):
                audio = g.Conv(audio, np.float32([[[-0.97, 1]]]))
            parts = [g.Conv(audio, basis.T[:, None].copy(), strides=[32]).transpose(0, 2, 1) for basis in bases]
        square = self.pick(lambda x: x * x, lambda x: x**2, g.Abs)
        power = square(parts[0]) + square(parts[1])
        filters = np.eye(BANDS, WIDTH, dtype=np.float32) + np.eye(BANDS, WIDTH, -1, dtype=np.float32)
        power = self.pick(power, g.Sqrt(power))
        if self.pick(True, False):
            return power @ filters
        return g.MatMul(filters.T.copy(), power.transpose(0, 2, 1)).transpose(0, 2, 1)

    def log_mel(self):
        floor = self.pick(lambda g, x: g.Max(x, 1e-10), lambda g, x: x + 1e-6, lambda g, x: x * 1e4 + 1)
        features = self.in_branch(lambda g, x: g.Log(floor(g, x)), self.spectrum())
        return [features], features

    def root_mel(self):
        features = self.spectrum() ** 0.1
        return [features], features

    def log_of_a_layer(self):
        g = self.g
        hidden = g.Relu(self.tokens() @ self.matrix(WIDTH, WIDTH)) @ self.matrix(WIDTH, WIDTH)
        features = self.in_branch(lambda g, x: g.Log(g.Abs(x) + 1e-6), hidden)
        return [features], features

    def lengths(self):
        g = self.g
        hidden = self.norm(g.Tanh(self.tokens() @ self.matrix(WIDTH, WIDTH)) @ self.matrix(WIDTH, WIDTH))
        return hidden, g.Sigmoid(hidden @ self.matrix(WIDTH, WIDTH)) * 50

    def durations(self):
        hidden, lengths = self.lengths()
        rounding = self.pick("Ceil", "Floor", "Round", None)
        return [self.in_branch(lambda g, x: g.node(rounding, x) if rounding else x.cast(np.int32), lengths)], hidden

    def sizes(self):
        g, (hidden, lengths) = self.g, self.lengths()
        counts = self.pick(g.Greater(lengths, 25.0).cast(np.int64), g.ArgMax(lengths, axis=-1))
        total = g.ReduceSum(counts, keepdims=0)
        made = self.pick(g.Range(np.int64(0), total, np.int64(1)), g.ConstantOfShape(total.unsqueeze(0)))
        return [made], hidden

    def columns(self):
        """They vary little beside their means, and some pass the end of float16."""
        g = self.g
        means = (10 ** self.rng.uniform(1, 5.5, WIDTH)).astype(np.float32)
        deviations = means * np.float32(2e-3)
        x = g.input(f"batch {WIDTH}", fill=lambda rng, shape: rng.normal(means, deviations, shape))
        weights, ones = self.matrix(WIDTH, WIDTH), np.ones(WIDTH, np.float32)
        folded = weights / deviations[:, None]
        spread = np.linalg.norm(weights * deviations[:, None], axis=0)
        features = self.pick(
            lambda: (x - means) / deviations,
            lambda: x * (1 / deviations) + -means / deviations,
            lambda: g.BatchNormalization(x, ones, 0 * ones, means, deviations**2),
            lambda: x @ folded + -means @ folded,
            lambda: g.Gemm(x, folded.T.copy(), -means @ folded, transB=1),
            lambda: g.BatchNormalization(x @ weights, ones, 0 * ones, means @ weights, spread**2),
        )()
        return [features], features

    def classifier(self, features):
        g = self.g
        weights = [g.value(self.matrix(WIDTH, WIDTH)) for _ in range(2)]
        logits = g.Relu(features @ weights[0]) @ weights[1] * 0.1
        ending = self.pick(
            lambda: g.LogSoftmax(logits, axis=-1),
            lambda: g.Log(g.Softmax(logits, axis=-1) + 1e-9),
            lambda: g.Log(g.Sigmoid(logits)),
            lambda: g.Log(g.Exp(logits) + 1),
            lambda: g.Log(g.Relu(logits) + 1),
        )
        return ending(), [weight.name for weight in weights]


KINDS = ("log_mel", "root_mel", "log_of_a_layer", "durations", "sizes", "columns")


def check(seed, precision):
    generator = Generator(seed)
    exact, features = getattr(generator, KINDS[seed % len(KINDS)])()
    scores, ordinary = generator.classifier(features)
    case = generator.g.case(*exact, scores, sizes=SIZES[:1])
    result = lossy.lower(case.model, precision)
    oracle.assert_valid(result.model)
    assert lossy.lower(result.files, precision).files == result.files
    narrowed = {matrix["name"] for matrix in result.report["matrices"] if matrix["bits"] < 32}
    assert narrowed == set(ordinary), narrowed
    (expected,) = runtime.run(case.model, case.feeds)
    (actual,) = runtime.run(oracle.runnable(result.model, lossy.TARGET[precision]), case.feeds)
    for wanted, got in zip(expected[:-1], actual[:-1], strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-3)
    assert np.linalg.norm(actual[-1] - expected[-1]) < TOLERANCE[precision] * np.linalg.norm(expected[-1])


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        for precision in lossy.TARGET:
            print(seed, precision, flush=True)
            check(seed, precision)
