"""Calibrated results from plans that are measured here, and random networks for them, each made from one seed.

usage: calibrated_graphs.py FIRST_SEED COUNT
"""

import json
import random
import sys
import tempfile

import lossy
import numpy as np
import onnx
import oracle
import runtime
from builder import Graph
from convolution_graphs import layer

SIZES = [{"batch": 3, "height": 9, "width": 8, "length": 1}]


def inner_images(case):
    """On the first feed, by name."""
    exposed = onnx.ModelProto.FromString(case.model.SerializeToString())
    names = [node.output[0] for node in exposed.graph.node]
    del exposed.graph.output[:]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    arrays = case.feeds[0] | dict(zip(names, runtime.run(exposed, case.feeds)[0], strict=True))
    return {name: array for name, array in arrays.items() if array.ndim > 3}


def choice(kind, name, numbers):
    return {"kind": kind, "name": name, "numbers": " ".join(map(str, np.ravel(numbers)))}


def measured_choices(case, factors_of=None):
    """Ranges from the least to the largest element. `factors_of(channels)` gives an image's factors."""
    by_channel = {name: array.swapaxes(0, 1).reshape(array.shape[1], -1) for name, array in inner_images(case).items()}
    convs = [node for node in case.model.graph.node if node.op_type == "Conv"]
    choices = [choice("means", conv.output[0], by_channel[conv.input[0]].mean(1)) for conv in convs]
    for name, rows in by_channel.items():
        factors = factors_of(len(rows)) if factors_of else np.ones(len(rows))
        choices += [choice("factors", name, factors)] * bool(factors_of)
        choices.append(choice("range", name, [f(rows / factors[:, None]) for f in (np.min, np.max)]))
    return choices


def with_plan(run, model, choices, *flags):
    """What `run`, such as oracle.optimize, gives for a plan of these choices."""
    plan = oracle.optimize(model, "--precision", "int8", *flags, program=oracle.ONNXFUSE_AGAIN).report["plan"]
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump(plan | {"choices": plan["choices"] + choices}, file)
        file.flush()
        return run(model, "--plan", file.name)


def decibels(case, result, optimized=True):
    """Of the worst output."""
    pairs = zip(*(runtime.run(model, case.feeds, optimized)[0] for model in (case.model, result.model)), strict=True)
    return min(10 * np.log10(np.sum(a**2) / max(np.sum((a - b) ** 2), 1e-30)) for a, b in pairs)


def check(case, *flags, factors_of=None, least=22):
    result = with_plan(oracle.optimize, case.model, measured_choices(case, factors_of), *flags)
    oracle.assert_valid(result.model)
    oracle.assert_same_interface(case.model, result.model)
    assert min(decibels(case, result, optimized) for optimized in (False, True)) > least
    return result


class Generator:
    def __init__(self, seed, opsets=(11, 12, 13, 17, 21, 23)):
        self.dice = random.Random(seed)
        self.g = Graph(self.pick(*opsets), seed=seed)
        self.n_sides = self.pick(2, 2, 2, 3)

    def pick(self, *choices):
        return self.dice.choice(choices)

    def conv(self, x, channels=16, stride=1):
        """To 16 channels."""
        taps, group = self.pick(1, 3), self.pick(1, 1, 1, 2, 16) if channels == 16 else 1
        dilation, sides = self.pick(1, 1, 2), self.n_sides
        attributes = {"dilations": [dilation] * sides, "strides": [stride] * sides, "group": group}
        attributes["pads"] = [dilation * (taps // 2)] * 2 * sides
        return layer(self.g, x, 16, channels // group, *[taps] * sides, bias=self.pick(True, False), **attributes)

    def activation(self, x):
        g = self.g
        return self.pick(g.Relu, g.Relu, g.Identity, g.Tanh, lambda y: g.Clip(y, 0, 2), lambda y: g.Clip(y, -1, 1))(x)

    def block(self, x):
        g, branch = self.g, self.activation(self.conv(x))
        return self.pick(
            lambda: self.activation(x + self.conv(branch)),
            lambda: self.activation(self.conv(x, stride=2) + self.conv(branch, stride=2)),
            lambda: self.activation(branch + g.GlobalAveragePool(x)),
            lambda: g.MaxPool(branch, kernel_shape=[3] * self.n_sides, pads=[1] * 2 * self.n_sides),
            lambda: self.conv(g.Concat(branch, self.activation(self.conv(x)), axis=1), 32),
        )()

    def case(self):
        channels = self.pick(3, 4, 16)
        x = self.g.input(f"batch {channels} height width" + " 4" * (self.n_sides - 2))
        images = [self.activation(self.conv(x, channels))]
        for _ in range(self.dice.randint(1, 3)):
            images.append(self.block(images[-1]))
        return self.g.case(images[-1], *self.dice.sample(images[:-1], self.pick(0, 1)), sizes=SIZES)


def check_seed(seed):
    generator = Generator(seed)
    factors_of = generator.pick(None, lambda channels: np.linspace(1, 0.6, channels))
    result = check(generator.case(), factors_of=factors_of)
    assert lossy.lower(result.files, "int8").files == result.files
    return result


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        try:
            check_seed(seed)
        except (AssertionError, *runtime.ERRORS) as error:
            print(f"seed {seed}: {error!r}"[:300], flush=True)
