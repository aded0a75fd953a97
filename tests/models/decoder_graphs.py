"""The steps of an encoder-decoder's decoder, alone and merged under an If, and Ifs whose branches nearly agree."""

import copy
import math
import random
from dataclasses import dataclass

import numpy as np
import oracle
import runtime
from attention_graphs import Attention
from builder import Case, Graph, awkward_mask, below, element_type
from onnx import helper

WIDTH, HEADS, SIZE, VOCABULARY = 48, 3, 16, 20
ONE = np.int64(1)
LOWEST = float(np.finfo(np.float32).min)
# Which source each row of a batch repeats.
BATCHES = ([0], [0, 1, 2], [0, 0, 0, 0], [0, 0, 0, 1, 1, 1], [0, 0, 1], [0, 0, 0, 0, 1, 1], [0, 1, 0, 1])
MASKS = ("none", "padding", "bias", "per_head")
FORCED = ("--force", "equal-sources,one-body")  # these graphs are too small for either to pay


def split(x):
    return x.reshape(0, 0, HEADS, SIZE).transpose(0, 2, 1, 3)


@dataclass
class Decoder:
    steps: str = "merged"  # or "first", or "later"
    mask: str = "padding"
    layers: int = 2
    biased: bool = True
    opset: int = 17
    seed: int = 0
    quirk: str = ""

    def __post_init__(self):
        g = self.g = Graph(self.opset, seed=self.seed)
        self.tables = g.weight(VOCABULARY, WIDTH), g.weight(16, WIDTH)
        self.weights = [[self._linear() for _ in range(8)] for _ in range(self.layers)]
        self.slopes = g.weight(HEADS, 1, 1)
        self.ids = g.input("batch length", np.int64, below(VOCABULARY))
        self.padding = g.input("batch keys", np.int64, awkward_mask) if self.mask != "none" else None
        self.states = g.input(f"batch keys {WIDTH}") if self.steps != "later" else None
        count = 0 if self.steps == "first" else 2 * self.layers
        self.own = [g.input(f"batch {HEADS} past {SIZE}") for _ in range(count)]
        self.stored = [g.input(f"batch {HEADS} keys {SIZE}") for _ in range(count)]
        self.switch = g.input("1", bool) if self.steps == "merged" else None
        self.model = self._model()

    def _linear(self):
        return self.g.weight(WIDTH, WIDTH, scale=0.1), self.g.weight(WIDTH) if self.biased else None

    def _model(self):
        g = self.g
        if self.switch:
            branches = {"then_branch": g.body(), "else_branch": g.body()}
            protos = {name: b.returning(*self._step(b, name == "then_branch")) for name, b in branches.items()}
            outputs = g.If(self.switch, outputs=1 + 4 * self.layers, **protos)
        else:
            outputs = self._step(g, self.steps == "later")
        model = g.model(*outputs)
        for i, output in enumerate(model.graph.output):
            output.type.CopyFrom(helper.make_tensor_type_proto(element_type(np.float32), [None] * (4 if i else 3)))
        return model

    def _step(self, g, is_later):
        """The logits, the caches of self-attention, and those of the encoder's states."""
        ids = g.adopt(self.ids)
        past = g.adopt(self.own[0]).size(2) if is_later else g.value(np.int64(0))
        places = g.Range(past, past + ids.size(1), ONE)
        future = g.Greater(g.Range(np.int64(0), past + ids.size(1), ONE), places.unsqueeze(1))
        x = g.Gather(self.tables[0], ids) + g.Gather(self.tables[1], places)
        own, made = [], []
        for layer, weights in enumerate(self.weights):
            caches = [split(self._project(x, weights[i])) for i in (1, 2)]
            if is_later:
                caches = [g.Concat(self.own[2 * layer + i], caches[i], axis=2) for i in (0, 1)]
            own += caches
            x = x + self._project(self._attend(x, weights[0], *caches, g.Where(future, LOWEST, 0)), weights[3])
            if is_later:
                caches = [g.adopt(self.stored[2 * layer + i]) for i in (0, 1)]
                made += [g.Identity(np.zeros((0, HEADS, 1, SIZE), np.float32)) for _ in caches if self.switch]
            else:
                caches = [split(self._project(g.adopt(self.states), weights[i])) for i in (5, 6)]
                made += caches
            queries = weights[5 if self.quirk == "queries_share_weights" else 4]
            x = x + self._project(self._attend(x, queries, *caches, self._bias(g, places)), weights[7])
            x = self._quirk(x, caches[0], is_later)
        return [x @ g.Transpose(self.tables[0]), *own, *made]

    def _quirk(self, x, keys, is_later):
        step = "later" if is_later else "first"
        if self.quirk == f"{step}_reads_cache":
            return x + keys.reduce("Sum", 1, 2, 3, keepdims=0).unsqueeze(1, 2) * 0.01
        if self.quirk == f"{step}_is_doubled":
            return x + x
        return x

    def _bias(self, g, places):
        if self.mask == "none":
            return None
        padding = g.adopt(self.padding).unsqueeze(1, 2)
        if self.mask == "padding":
            return g.Where(padding.cast(bool), 0, LOWEST)
        by_place = padding.cast(np.float32) * places.cast(np.float32).unsqueeze(1)
        return by_place * self.slopes if self.mask == "per_head" else by_place

    @staticmethod
    def _project(x, linear):
        weights, bias = linear
        return x @ weights + bias if bias else x @ weights

    def _attend(self, x, linear, keys, values, bias):
        scores = split(self._project(x, linear)) @ keys.transpose(0, 1, 3, 2) * SIZE**-0.5
        weights = x.graph.Softmax(scores + bias if bias else scores, axis=-1)
        return (weights @ values).transpose(0, 2, 1, 3).reshape(0, 0, WIDTH)

    def feed(self, sources, is_later, length=2, keys=5):
        """The masks of a run's rows differ. A first step gets a cache of nonsense, as Optimum gives it."""
        feed = self.g.feed({"batch": len(sources), "length": length, "keys": keys, "past": 3})
        for repeated in [self.states, *self.stored]:
            if repeated:
                feed[repeated.name] = feed[repeated.name][sources]
        if self.switch:
            feed[self.switch.name] = np.array([is_later])
            unread = [self.states] if is_later else self.stored
            feed |= {x.name: feed[x.name][:, :1] if is_later else feed[x.name][:, :, :1] for x in unread}
        return feed

    def _runs(self):
        kinds = {"merged": (False, True), "first": (False,), "later": (True,)}[self.steps]
        for is_later in kinds:
            for i, sources in enumerate(BATCHES):
                yield sources, is_later, self.feed(sources, is_later, length=1 + i % 3)
            if self.mask == "none":
                yield [0], is_later, self.feed([0], is_later, keys=0)

    def case(self):
        return Case(self.model, [feed for _, _, feed in self._runs()])

    def shared_runs(self):
        """The feeds and the outputs of a result under beams=shared."""
        original, feeds, runs = runtime.session(self.model), [], []
        for sources, is_later, feed in self._runs():
            beams = math.gcd(len(sources), *(i for i in range(1, len(sources)) if sources[i] != sources[i - 1]))
            outputs, made = original.run(None, feed), slice(-2 * self.layers, None)
            if is_later:
                feed |= {cache.name: feed[cache.name][::beams] for cache in self.stored}
            else:
                outputs[made] = [cache[::beams] for cache in outputs[made]]
            feeds.append(feed)
            runs.append(outputs)
        return feeds, runs

    def assert_shared(self, result):
        feeds, expected = self.shared_runs()
        runtime.assert_same_runs(expected, runtime.run(result, feeds, optimized=True))

    def with_cache_names(self):
        return with_cache_names(self.model, [*self.own, *self.stored])


def with_cache_names(model, caches):
    """A copy in which those inputs are "past_0" and so on, and the outputs after the first "present_0" and so on."""
    model = copy.deepcopy(model)
    graph, inputs = model.graph, {value.name: value for value in model.graph.input}
    for i, cache in enumerate(caches):
        graph.node.insert(0, helper.make_node("Identity", [f"past_{i}"], [cache.name]))
        inputs[cache.name].name = f"past_{i}"
    for i, output in enumerate(graph.output[1:]):
        graph.node.append(helper.make_node("Identity", [output.name], [f"present_{i}"]))
        output.name = f"present_{i}"
    return model


def random_decoder(dice):
    quirks = ["", "", "queries_share_weights", "first_reads_cache", "later_reads_cache", "first_is_doubled"]
    return Decoder(
        steps=dice.choice(["merged", "merged", "first", "later"]),
        mask=dice.choice(MASKS),
        layers=dice.randint(1, 3),
        biased=dice.random() < 0.5,
        opset=dice.choice([12, 13, 17, 20]),
        seed=dice.randrange(1000),
        quirk=dice.choice(quirks),
    )


def random_groups(dice):
    """Query heads that share key heads, between two projections."""
    g, key_heads, size = (
        Graph(dice.choice([13, 17]), seed=dice.randrange(1000)),
        dice.randint(1, 3),
        dice.choice([4, 8]),
    )
    heads = key_heads * dice.randint(2, 3)
    masks = tuple(
        (mask, None) for mask in dice.sample(["causal_added", "padding_added", "per_head"], dice.randint(0, 2))
    )
    attention = Attention(heads=heads, key_heads=key_heads, size=size, value_size=size, cache="past", masks=masks)
    merged, *caches = attention.build(g)
    if dice.random() < 0.3:
        merged *= g.input("batch length 1")
    return g.case(merged @ g.weight(heads * size, 16), *caches)


def random_branches(dice):
    """Both branches throw the same dice, but for a few throws: those pick other operands, weights and operators."""
    g = Graph(dice.choice([13, 17]), seed=dice.randrange(1000))
    inputs = [g.input(f"batch length {WIDTH}") for _ in range(2)]
    switch, inner = g.input("1", bool), g.input("1", bool)
    weights = [g.weight(WIDTH, WIDTH, scale=0.1) for _ in range(6)]
    seed, count, n_outputs, slips = dice.random(), dice.randint(4, 24), dice.randint(1, 4), dice.choice([0, 0.05, 0.2])

    def nested(b, x, y):
        bodies = b.body(), b.body()
        return b.If(
            inner, then_branch=bodies[0].returning(bodies[0].Neg(x)), else_branch=bodies[1].returning(bodies[1].Abs(y))
        )

    def branch():
        b, shared = g.body(), random.Random(seed)
        values = [b.adopt(x) for x in inputs]

        def pick(choices):
            usual = choices[int(shared.random() * len(choices))]
            return dice.choice(choices) if dice.random() < slips else usual

        for _ in range(count):
            x, y, matrix = pick(values[-2:]), pick(values), pick(weights)
            steps = [
                lambda x, y, matrix: x @ matrix,
                lambda x, y, matrix: b.Tanh(x @ matrix),
                lambda x, y, matrix: x @ b.Transpose(matrix),
                lambda x, y, matrix: x + y,
                lambda x, y, matrix: x - b.Sigmoid(y),
                lambda x, y, matrix: b.Concat(*x.split(2, 8, WIDTH - 8)[::-1], axis=2),
                lambda x, y, matrix: b.LeakyRelu(x, alpha=dice.choice([0.1, 0.2])),
                lambda x, y, matrix: nested(b, x, y),
            ]
            values.append(pick(steps)(x, y, matrix))
        return b.returning(*[b.Identity(value) for value in (values[-1], *[pick(values) for _ in range(n_outputs)])])

    case = g.case(*g.If(switch, outputs=1 + n_outputs, then_branch=branch(), else_branch=branch()))
    case.feeds = [feed | {switch.name: np.array([on])} for feed in case.feeds for on in (False, True)]
    return case


def check_random(seed):
    dice = random.Random(seed)
    if dice.random() < 0.6:
        return oracle.check(dice.choice([random_branches, random_branches, random_groups])(dice), *FORCED)
    decoder = random_decoder(dice)
    if dice.random() < 0.4:
        result = oracle.optimize(decoder.model, "--beams", "shared", *FORCED)
        if result.fused("shared-beams"):
            decoder.assert_shared(result.model)
            return result
    return oracle.check(decoder.case(), *FORCED)
