"""Random convolutional and recurrent networks under precision=int8, each made from one seed.

usage: layer_graphs.py FIRST_SEED COUNT
"""

import random
import sys

import lossy
import numpy as np
import runtime
from builder import Graph
from convolution_graphs import layer

FORCED = ("--force", "int8-conv,int8-recurrent")
SIDES = {1: "length", 2: "height width", 3: "length height 3"}
SIZES = [{"batch": batch, "length": side, "height": side + 1, "width": 7} for batch, side in ((3, 9), (1, 6))]
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def features(g, sides, channels=16):
    """An image after the first layers, which stay in float."""
    x, ones = g.input(f"batch {channels} {sides}"), np.ones((channels, 1, *[1] * len(sides.split())), g.dtype)
    for _ in range(4):
        x = g.Conv(x, ones, group=channels)
    return x


def recurrent(g, kind, x, *, width=32, channels=32, direction="forward", rest=(), **attributes):
    """All of the layer's results. `rest` are the inputs after the bias."""
    ways, rows = 2 if direction == "bidirectional" else 1, GATES[kind] * width
    weights = [g.weight(ways, rows, terms, scale=terms**-0.5) for terms in (channels, width)]
    attributes |= {"hidden_size": width, "direction": direction, "outputs": 3 if kind == "LSTM" else 2}
    return g.node(kind, x, *weights, g.weight(ways, 2 * rows), *rest, **attributes)


def assert_independent_of_batch(model, feed, input_axes, output_axes):
    """The first of a batch gets the same bits alone."""
    alone = {name: np.take(array, [0], axis) for (name, array), axis in zip(feed.items(), input_axes, strict=True)}
    together, apart = runtime.run(model, [feed, alone], optimized=True)
    for whole, part, axis in zip(together, apart, output_axes, strict=True):
        np.testing.assert_array_equal(np.take(whole, [0], axis), part)


class Generator:
    def __init__(self, seed):
        self.dice = random.Random(seed)
        self.g = Graph(self.pick(11, 13, 14, 17, 18, 21, 23), self.pick(*[np.float32] * 7, np.float16), seed)
        self.n_sides = self.pick(1, 2, 2, 2, 3)

    def pick(self, *choices):
        return self.dice.choice(choices)

    def conv(self, x, channels=16, keeps_size=False):
        """To 16 channels, and to no side of 0."""
        taps = [self.pick(1, 1, 2, 3, 3) for _ in range(self.n_sides)]
        dilations, group = [self.pick(1, 1, 2) for _ in taps], self.pick(1, 1, 1, 1, 2)
        reaches = [dilation * (count - 1) for count, dilation in zip(taps, dilations, strict=True)]
        before = [self.dice.randint(0, reach) for reach in reaches]
        after = [reach - pad + (not keeps_size) * self.pick(0, 1) for reach, pad in zip(reaches, before, strict=True)]
        strides = [1 if keeps_size else self.pick(1, 1, 2, 3) for _ in taps]
        attributes = {"dilations": dilations, "strides": strides, "pads": before + after, "group": group}
        return layer(self.g, x, 16, channels // group, *taps, bias=self.pick(True, False), **attributes)

    def activation(self, x):
        g = self.g
        return self.pick(g.Relu, g.Tanh, g.Identity, lambda y: y * g.Sigmoid(y), lambda y: g.Clip(y, 0, 6))(x)

    def block(self, x):
        g, ones = self.g, [1] * self.n_sides
        return self.pick(
            lambda: self.activation(self.conv(x)),
            lambda: self.activation(x + self.conv(self.activation(self.conv(x, keeps_size=True)), keeps_size=True)),
            lambda: self.conv(g.Concat(self.conv(x, keeps_size=True), x, axis=1), 32),
            lambda: self.conv(g.Concat(self.conv(x, keeps_size=True), x, axis=-1)),
            lambda: self.conv(x) * g.Sigmoid(layer(g, g.GlobalAveragePool(x), 16, 16, *ones)),
            lambda: g.PRelu(self.conv(x), g.weight(16, *ones)) + g.weight(1),
            lambda: g.MaxPool(g.Relu(self.conv(x)), kernel_shape=[2] * self.n_sides, pads=[0] * self.n_sides + ones),
            lambda: g.ConvTranspose(x, g.weight(16, 16, *[2] * self.n_sides, scale=0.25), strides=[2] * self.n_sides),
        )()

    def convolutional(self):
        x, outputs = features(self.g, SIDES[self.n_sides]), []
        for _ in range(self.pick(1, 2, 3)):
            x = self.block(x)
            outputs += [x] * self.pick(0, 0, 1)
        return self.g.case(*{value.name: value for value in [x, *outputs]}.values(), sizes=SIZES)

    def recurrent(self):
        g, direction = self.g, self.pick("forward", "reverse", "bidirectional")
        ways, batch, kind = 1 + (direction == "bidirectional"), self.pick("batch", "1"), self.pick("LSTM", *GATES)
        x = g.input(f"length {batch} 32")
        lengths = g.input(batch, np.int32, lambda rng, shape: rng.integers(1, 6, shape))
        rest = [self.pick(lengths, None), *[self.pick(g.input(f"{ways} {batch} 32"), None) for _ in range(2)]]
        rest = [*rest, self.pick(g.weight(ways, 96), None)] if kind == "LSTM" else rest[:2]
        results = recurrent(g, kind, x, direction=direction, rest=rest, **self.pick({}, {"clip": 2.0}))
        kept = self.dice.sample(results, self.dice.randint(1, len(results)))
        names = g.proto.node[-1].output
        names[:] = [name if any(name == value.name for value in kept) else "" for name in names]
        return g.case(*kept, sizes=SIZES)


def check(seed):
    """The result, or None for a graph that ONNX Runtime itself does not run."""
    generator = Generator(seed)
    try:
        case = generator.recurrent() if seed % 4 == 3 else generator.convolutional()
    except runtime.ERRORS:
        return None
    tiled = ("--force", "winograd,upsampled-conv")
    return lossy.check(case, "int8", *generator.pick(FORCED, FORCED, FORCED, tiled, (), ("--target", "onnx")))


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        try:
            check(seed)
        except (AssertionError, *runtime.ERRORS) as error:
            print(f"seed {seed}: {error!r}"[:300], flush=True)
