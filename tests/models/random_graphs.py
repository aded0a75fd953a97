"""Random valid graphs around the fusable patterns, each made from one seed.

As a script, `random_graphs.py FIRST COUNT` checks that many seeds against ONNX Runtime.
"""

import math
import random
import sys
from collections import Counter

import attention_graphs
import attention_layouts
import convolution_graphs
import corners
import decoder_graphs
import numpy as np
import onnx
import oracle
import protos
import runtime
import spellings
import task_heads
from builder import SIZES, Case, Graph, Value, awkward_mask, below
from onnx import numpy_helper

WIDTH = attention_graphs.WIDTH
END = 2**63 - 1
i64 = np.int64


class Generator:
    """The blocks of a sequence model keep [batch, length, WIDTH], and those of an image model 8 channels."""

    def __init__(self, seed):
        self.dice = random.Random(seed)
        self.half = self.chance(0.1)
        self.g = Graph(self.pick(11, 13, 14, 17, 18, 20, 23), np.float16 if self.half else np.float32, seed)
        self.outputs = []
        self.forced = ["padded-tokens", "idle-mask"]
        self.later_dice = random.Random(f"added {seed}")  # so that a new block leaves most seeds their graphs
        self.spelling_dice = random.Random(f"spelled {seed}")
        self.guard_share = self.pick(0, 0, 0.5, 1)

    def pick(self, *choices):
        return self.dice.choice(choices)

    def chance(self, probability):
        return self.dice.random() < probability

    def broadcastable(self, *shape):
        """A weight that is usually a plain vector."""
        return self.g.weight(*self.pick(*[shape] * 6, (1,), (), (1, 1, *shape)))

    def norm(self, x):
        g, gamma = self.g, self.broadcastable(WIDTH)
        if g.opset >= 17 and self.chance(0.3):
            return g.LayerNormalization(x, g.weight(WIDTH), g.weight(WIDTH), epsilon=spellings.EPSILON)
        if self.chance(0.4):
            return self.pick(*spellings.RMS_NORMS.values())(g, x, gamma)
        spelling = self.pick(*[name for name in spellings.LAYER_NORMS if g.opset >= 12 or name != "moments"])
        return spellings.LAYER_NORMS[spelling](g, x, gamma, self.broadcastable(WIDTH))

    def linear(self, x):
        if self.chance(0.35):
            einsums = spellings.EINSUM_LINEARS if self.g.opset >= 12 and not self.half else {}
            return self.pick(*(spellings.LINEARS | einsums).values())(self.g, x)
        return x @ self.g.weight(WIDTH, WIDTH) + self.broadcastable(WIDTH)

    def activation(self, x):
        return self.pick(*spellings.ACTIVATIONS.values())[1](self.g, self.linear(x))

    def residual(self, x):
        shape = self.pick("batch length", "1 length", "length", "batch 1")
        return self.norm(self.linear(x) + (x if self.chance(0.6) else self.g.input(f"{shape} {WIDTH}")))

    def embedding(self):
        g, total = self.g, None
        shapes = [
            "batch length",
            *self.dice.choices(["batch length", "1 length", "length", "batch 1"], k=self.pick(1, 2)),
        ]
        for shape in self.dice.sample(shapes, len(shapes)):
            looked_up = g.Gather(g.weight(9, WIDTH, scale=1), g.input(shape, self.pick(i64, np.int32), below(9, -9)))
            total = looked_up if total is None else total + looked_up
        return self.norm(total)

    def tied_head(self, x):
        """Looks tokens up, scores them with a copy of the table, which may be off, and mixes the table's rows."""
        g, table = self.g, self.g.random(40, WIDTH, scale=0.2)
        looked_up = g.Gather(table, g.input("batch length", i64, below(40)))
        return (x + looked_up) @ g.value(table.T * g.dtype.type(g.rng.choice([1, 1, 2]))) @ g.value(table)

    def masks(self):
        names = [name for name in attention_graphs.MASKS if self.g.opset >= 14 or name != "causal_triangle"]
        fills = (None,) * 3 + (-math.inf,) + (() if self.half else (-1e9, -1e30))
        chosen = [(self.pick(*names), self.pick(*fills)) for _ in range(self.pick(0, 1, 1, 1, 2, 2, 3))]
        # Multiplying 0 by an infinite fill would leave nothing but NaN to compare.
        return [(name, None if name in ("padding_added", "padding_subtracted") else fill) for name, fill in chosen]

    def attention(self, x):
        heads = self.pick(1, 2, 2, 4)
        projection = self.pick(*attention_graphs.PROJECTIONS)
        apart = projection not in attention_graphs.JOINT
        spec = attention_graphs.Attention(
            projection=projection,
            product=self.pick(*attention_graphs.PRODUCTS[: 3 if self.g.opset >= 12 and not self.half else 2]),
            scale=self.pick(*attention_graphs.SCALES),
            masks=self.masks(),
            cache=self.pick("none", *attention_graphs.CACHES[: 4 if apart else 3]),
            cross=apart and self.chance(0.25),
            heads=heads,
            key_heads=self.pick(heads, heads, 1, max(heads // 2, 1)) if apart else heads,
            repeat=self.pick(*attention_graphs.REPEATS),
            size=self.pick(1, 4, 8, 8) if apart else WIDTH // heads,
            value_size=WIDTH // heads,
            guard=self.chance(self.guard_share),
            upcast=self.half and self.chance(0.5),
            constant_shapes=self.chance(0.3),
            sink=self.spelling_dice.choice([None] * 20 + [*attention_graphs.SINKS]),
            sequenced=self.spelling_dice.random() < 0.5,
        )
        y, *presents = spec.build(self.g, x)
        self.outputs += presents if self.chance(0.8) else presents[:1]
        return self.g.Where(self.g.IsNaN(y), 0, y) if self.chance(0.05) else y

    def laid_out_attention(self, x):
        if self.g.opset < 13:  # a Softmax then runs over all axes from its own on
            return self.attention(x)
        masking = self.pick(*attention_layouts.MASKINGS[: 4 if self.half else None])
        # Beside an added -10000 scores are rounded to 1e-3, which is beyond the tolerance.
        fills = (-6e4,) if self.half else (-1e9, -1e30) + (-1e4, -math.inf) * ("added" not in masking)
        layout = attention_layouts.Layout(
            product=self.pick(*attention_layouts.PRODUCTS[: 3 if self.half else None]),
            order=self.pick(*attention_layouts.ORDERS),
            masking=masking,
            fill=self.pick(*fills),
            relative=self.pick(None, None, "first", "second"),
        )
        return layout.build(self.g, x)

    def rotary(self, x):
        g = self.g
        if self.chance(0.5):
            spelling, rows = self.pick(*spellings.ROTATIONS), self.pick("batch length 1", "1 length 1", "1 length 2")
            return spellings.rotate(g, x.reshape(0, 0, 2, 8), spelling, self.pick(2, 4, 6, 8), rows).reshape(
                0, 0, WIDTH
            )
        heads = x.reshape(0, 0, 2, 8).transpose(0, 2, 1, 3)
        cos, sin = self.pick(*spellings.ANGLES.values())(g)
        return (heads * cos + spellings.rotate_half(g, heads) * sin).transpose(0, 2, 1, 3).reshape(0, 0, WIDTH)

    def length_first(self, x):
        x = x.transpose(1, 0, 2)
        for _ in range(self.pick(1, 2, 3)):
            attention = [lambda x: x + spellings.length_first_attention(self.g, x)] * 2
            x = self.pick(*attention, self.norm, self.activation, lambda x: x - x.reduce("Max", 0))(x)
        return x.transpose(1, 0, 2)

    def views(self, x):
        """Cuts the elements into factors, and regroups and reorders those at random."""
        y, factors = x, [x.size(0), x.size(1), *map(i64, self.pick((2, 8), (4, 1, 4), (2, 2, 4)))]
        for _ in range(self.pick(1, 2, 3)):
            cuts = sorted(self.dice.sample(range(1, len(factors)), self.pick(1, 2, 3)))
            axes = [factors[first:end] for first, end in zip([0, *cuts], [*cuts, None], strict=True)]
            sizes = [math.prod(axis[1:], start=axis[0]) for axis in axes]
            if self.chance(0.5):
                sizes[self.dice.randrange(len(sizes))] = -1
            perm = self.dice.sample(range(len(axes)), len(axes))
            y, factors = y.reshape(*sizes).transpose(*perm), [factor for axis in perm for factor in axes[axis]]
            if self.chance(0.3):
                self.dice.shuffle(factors)
        return y.reshape(x.size(0), x.size(1), WIDTH)

    def size(self, tensors, depth):
        """A random expression in the sizes of these tensors."""
        g = self.g
        if depth == 0:
            return (
                g.value(i64(self.pick(-2, -1, 0, 1, 2, 3)))
                if self.chance(0.3)
                else self.pick(*tensors).size(self.pick(0, 1, 1))
            )
        a, b, divisor = (
            self.size(tensors, depth - 1),
            self.size(tensors, self.pick(0, depth - 1)),
            i64(self.pick(2, 3, -2)),
        )
        forms = [lambda: a + b, lambda: a - b, lambda: a * b, lambda: a / divisor, lambda: g.Mod(a, divisor)]
        forms += [lambda: g.Where(g.node(self.pick("Less", "Equal", "Greater"), a, b), a, -b), lambda: g.Abs(a)]
        return self.pick(*forms, *[lambda: g.node(self.pick("Min", "Max"), a, b)] * (g.opset >= 12))()

    def shape_math(self, x):
        g = self.g
        past = g.input(f"batch past {WIDTH}")
        tensors = [x, past, g.Concat(past, x, axis=1)]
        for _ in range(2):
            bounds = [self.size(tensors, self.pick(0, 1)), self.pick(END, self.size(tensors, self.pick(0, 1)))]
            tensors.append(self.pick(*tensors).slice(1, *bounds, self.pick(1, 1, 2)))
        steps = g.Range(self.size(tensors, 0), self.size(tensors, 1), i64(self.pick(1, 2, -1)))
        self.outputs += [self.size(tensors, 2), g.Shape(tensors[-1]), g.Shape(steps)]
        return x

    def branch(self, x):
        outer, outputs, bodies = self.g, self.outputs, {}
        for name in ("then_branch", "else_branch"):
            self.g, self.outputs = outer.body(), []
            self.g.input = lambda *arguments, body=self.g: body.adopt(outer.input(*arguments))
            block = self.pick(self.norm, self.activation, self.attention, self.views)
            bodies[name] = self.g.returning(block(self.g.adopt(x)))
        self.g, self.outputs = outer, outputs
        return outer.If(outer.Greater(x.size(0), i64(self.pick(0, 1, 3))), **bodies)

    def sequence_model(self):
        x = self.embedding() if self.chance(0.15) else self.g.input(f"batch length {WIDTH}")
        blocks = [self.norm, self.activation, self.residual, self.rotary, self.views, self.shape_math, self.branch]
        for _ in range(1 if self.half else self.pick(1, 2, 3)):
            x = self.pick(*blocks, *[self.attention] * 5, *[self.laid_out_attention] * 2, self.length_first)(x)
        if not self.half and self.later_dice.random() < 0.2:
            x = self.later_dice.choice(list(corners.blocks(self.g.opset).values()))(self.g, x)
        return self.tied_head(x) if self.g.rng.random() < 0.1 else x

    def task_head(self, x):
        """Half of the sequence models end in a head, which may or may not let padded tokens reach the output."""
        if self.chance(0.5):
            return x
        mask = self.g.input("batch length", self.pick(i64, np.int32), awkward_mask)
        head = self.pick(*self.pick(task_heads.ONE_TOKEN, task_heads.UNPADDED, task_heads.SEES_PADDING).values())
        head = task_heads.last_real if self.later_dice.random() < 0.15 else head
        return head(self.g, self.linear(x), mask)

    def image_model(self):
        g = self.g
        if not self.half and self.later_dice.random() < 0.4:
            self.forced.append(self.later_dice.choice([convolution_graphs.RULES] * 2 + ["lifted-convs,winograd"]))
            return convolution_graphs.random_model(g, self.later_dice)
        x = g.input("batch 8 height width")
        norms = [build for name, build in spellings.GROUP_NORMS.items() if g.opset >= 21 or name != "standard"]
        blocks = [
            lambda x: spellings.conv(g, x, bias=self.chance(0.7)),
            lambda x: spellings.batch_norm(g, spellings.conv(g, x)),
            lambda x: self.pick(*norms)(g, x),
            lambda x: self.pick(*norms)(g, spellings.conv(g, x) + self.pick(x, g.input("batch 8 1 1"))),
            lambda x: x * g.Sigmoid(x),
            *[lambda x: self.pick(*spellings.BETWEEN_CONVS.values())(g, x)] * 3,
        ]
        for _ in range(2 if self.half else self.pick(2, 4, 6)):
            x = self.pick(*blocks)(x)
        return x

    def add_readers(self):
        """Inner values become outputs, or have their shapes read."""
        names = [name for node in self.g.proto.node for name in node.output]
        for name in self.dice.sample(names, min(len(names), self.pick(0, 0, 1, 2))):
            value, reader = Value(self.g, name), self.pick(None, "Shape", "Identity")
            self.outputs.append(self.g.node(reader, value) if reader else value)

    def disturb(self, graph):
        for node in protos.nodes(graph):
            if node.op_type in ("Add", "Mul", "And", "Equal") and self.chance(0.2):
                node.input.reverse()
            if node.op_type == "Softmax" and self.chance(0.03):
                node.attribute[0].i = -2
        for tensor in protos.initializers(graph).values():
            array = numpy_helper.to_array(tensor)
            if array.dtype.kind == "f" and not array.ndim and 0 < abs(array) < 2 and self.chance(0.03):
                tensor.CopyFrom(numpy_helper.from_array(array * array.dtype.type(0.9), tensor.name))

    def redeclare(self, case):
        """Some dimensions lose their names, or all of one name become fixed."""
        fixed = self.pick((), (), (), ("batch",), ("length",), ("batch", "length", "keys", "past", "height", "width"))
        sizes = self.dice.sample(SIZES, len(SIZES))
        sizes = [entry | {name: sizes[0][name] for name in fixed} for entry in sizes]
        case.feeds, forgetful = [self.g.feed(entry) for entry in sizes], self.chance(0.2)
        for value in case.model.graph.input:
            for dim, size in zip(value.type.tensor_type.shape.dim, case.feeds[0][value.name].shape, strict=True):
                if set(dim.dim_param.split("+")) <= set(fixed):
                    dim.dim_value = size
                elif dim.dim_param and forgetful and self.chance(0.5):
                    dim.Clear()

    def case(self):
        result = self.image_model() if self.chance(0.2) else self.task_head(self.sequence_model())
        self.add_readers()
        self.disturb(self.g.proto)
        case = self.g.case(*{value.name: value for value in [result, *self.outputs]}.values())
        self.redeclare(case)
        return case


def widened(model):
    """The same float16 graph in float32."""
    half, model = onnx.TensorProto.FLOAT16, onnx.ModelProto.FromString(model.SerializeToString())
    attributes = [attribute for node in protos.nodes(model.graph) for attribute in node.attribute]
    for tensor in [*protos.initializers(model.graph).values(), *(attribute.t for attribute in attributes)]:
        if tensor.data_type == half:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == half:
            attribute.i = onnx.TensorProto.FLOAT
    for graph in (model.graph, *(attribute.g for attribute in attributes)):
        for value in (*graph.input, *graph.output):
            if value.type.tensor_type.elem_type == half:
                value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return model


def with_rounded_scores(model):
    """The CPU provider computes a chain of float16 nodes in float32. This one rounds before each Softmax."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    bodies = [attribute.g for node in protos.nodes(model.graph) for attribute in node.attribute]
    for graph in (*bodies, model.graph):
        for index in reversed([i for i, node in enumerate(graph.node) if node.op_type == "Softmax"]):
            softmax = graph.node[index]
            scores, half, rounded = softmax.input[0], f"{softmax.output[0]}/half", f"{softmax.output[0]}/rounded"
            softmax.input[0] = rounded
            graph.node.insert(index, onnx.helper.make_node("Cast", [half], [rounded], to=onnx.TensorProto.FLOAT))
            graph.node.insert(index, onnx.helper.make_node("Cast", [scores], [half], to=onnx.TensorProto.FLOAT16))
    return model


def rounding_decides(model, feed, outputs):
    """Whether the float16 original itself depends on where a runtime rounds.

    It does beside an added -65504, which keeps a row's scores or loses them, and in a difference of equal rows.
    """
    wide_feed = {name: array.astype(np.float32) if array.dtype == np.float16 else array for name, array in feed.items()}
    return any(
        np.abs(exact - output).max(initial=0) > runtime.TOLERANCE[output.dtype] / 2 * np.abs(exact).max(initial=0)
        for wide in (widened(model), with_rounded_scores(widened(model)))
        for exact, output in zip(runtime.run(wide, [wide_feed])[0], outputs, strict=True)
        if output.dtype == np.float16
    )


def cancels(model, feed):
    """Whether the original's own first output is off by half the tolerance once each weight is off by an ulp."""
    nudged, rng = onnx.ModelProto.FromString(model.SerializeToString()), np.random.default_rng(0)
    for tensor in protos.initializers(nudged.graph).values():
        if tensor.data_type == onnx.TensorProto.FLOAT and len(tensor.dims) >= 2:
            array = numpy_helper.to_array(tensor)
            moved = np.nextafter(array, rng.choice(np.float32([-np.inf, np.inf]), array.shape))
            tensor.CopyFrom(numpy_helper.from_array(moved, tensor.name))
    output, other = (runtime.run(each, [feed])[0][0] for each in (model, nudged))
    return np.abs(other - output).max(initial=0) > runtime.TOLERANCE[output.dtype] / 2 * np.abs(output).max(initial=0)


def check(seed):
    """The result, or None for a graph that ONNX Runtime itself does not run."""
    if seed % 25 == 13:
        return decoder_graphs.check_random(seed)
    generator = Generator(seed)
    try:
        case = generator.case()
        onnx.checker.check_model(case.model)
        runs = runtime.run(case.model, case.feeds)
    except runtime.ERRORS:
        return None
    case.feeds = [
        feed
        for feed, outputs in zip(case.feeds, runs, strict=True)
        if np.isfinite(outputs[0]).all() and not (generator.half and rounding_decides(case.model, feed, outputs))
    ]
    # A float32 output of a float16 model has float16's rounding in it.
    settings = {"target": generator.pick(*oracle.TARGETS), "tolerance": runtime.TOLERANCE[np.dtype(generator.g.dtype)]}
    flags = generator.pick((), oracle.EVERY_FUSION)
    flags += generator.pick((), (), ("--runtime", "1.17"), ("--opset", max(23, generator.g.opset)))
    if generator.chance(0.5 if "--opset" in flags else 0.1):
        settings["target"] = "onnx"
    flags += ("--force", ",".join(generator.forced))
    try:
        return oracle.check(case, *flags, **settings) if case.feeds else None
    except AssertionError:
        steady = [feed for feed in case.feeds if not cancels(case.model, feed)]
        if generator.half or len(steady) == len(case.feeds):
            raise
    return oracle.check(Case(case.model, steady), *flags, **settings) if steady else None


def main(first, count):
    totals = Counter()
    for seed in range(first, first + count):
        try:
            result = check(seed)
        except Exception as error:
            print(f"seed {seed}: {' '.join(str(error).split())}"[:300], flush=True)
            totals["wrong"] += 1
            continue
        totals["checked" if result else "not runnable"] += 1
        totals.update(entry["rule"] for entry in (result.report["fusions"] if result else []))
    print(dict(totals))
    return bool(totals["wrong"])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
