"""Blocks on [batch, length, 16] that meet an empty input, a NaN, an infinity or a coarse mask, and yet end finite."""

import math

import numpy as np
from builder import awkward_mask

WIDTH, HEADS = 16, 2
LOWEST = float(np.finfo(np.float32).min)
i64 = np.int64


def project(g, x, bias=True):
    product = x @ g.weight(WIDTH, WIDTH)
    return product + g.weight(WIDTH) if bias else product


def attend(g, q, k, v, mask=lambda scores: scores):
    q, k, v = (x.reshape(0, 0, HEADS, WIDTH // HEADS).transpose(0, 2, 1, 3) for x in (q, k, v))
    weights = g.Softmax(mask(q @ k.transpose(0, 1, 3, 2)), axis=3)
    return (weights @ v).transpose(0, 2, 1, 3).reshape(0, 0, WIDTH)


def filled(g, mask, fill=LOWEST):
    return lambda scores: g.Where(mask.cast(bool).unsqueeze(1, 2), scores, fill)


def padding_mask(g):
    return g.input("batch length", i64, awkward_mask)


# "past" is 0 in one of the feeds.
TESTS_FOR_NONE = {
    "greater": lambda g, n: g.Greater(n, i64(0)).cast(i64),
    "equal": lambda g, n: g.Equal(n, i64(0)).cast(i64),
    "less": lambda g, n: g.Less(n * i64(3), i64(1)).cast(i64),
    "truth": lambda g, n: n.cast(bool).cast(i64),
    "sliced": lambda g, n: g.Range(i64(0), n, i64(1)).slice(0, 0, 1).size(0),
    "at_least_one": lambda g, n: g.Max(n, i64(1)),
    "at_most_one": lambda g, n: g.Min(n, i64(1)),
}


def optional_rows(g, x, test):
    """A second input that a request may leave empty."""
    images = g.input(f"past {WIDTH}")
    summary = (images @ g.weight(WIDTH, WIDTH)).reduce("Sum", 0)
    return x + summary + TESTS_FOR_NONE[test](g, images.size(0)).cast(g.dtype)


# Each is a NaN or infinite for a row of zeros, unless it is given an epsilon.
POLES = {
    "divided": lambda g, k, epsilon: k / (k.reduce("L2", -1) + epsilon),
    "reciprocal": lambda g, k, epsilon: k * g.Reciprocal(k.reduce("L1", -1) + epsilon),
    "power": lambda g, k, epsilon: k * ((k * k).reduce("Sum", -1) + epsilon) ** -0.5,
    "logarithm": lambda g, k, epsilon: g.Log(g.Abs(k) + epsilon) * 0.1,
    "root": lambda g, k, epsilon: g.Sqrt(g.Abs(k) + (epsilon or -1e-30)),
}


def pole_in_keys(g, x, pole, epsilon=0.0):
    """The fill hides what the pole makes of the padding."""
    mask = padding_mask(g)
    keys = POLES[pole](g, project(g, x * mask.unsqueeze(2).cast(g.dtype), bias=False), epsilon)
    return attend(g, project(g, x), keys, project(g, x), filled(g, mask))


# Each is a NaN or infinite where the mask is 0, or in a text of nothing but padding.
def far_maximum(g, k, mask):
    """Many paths lead back from the keys before one reaches the fill."""
    for _ in range(6):
        k = k + g.Tanh(k)
    return k + g.Where(mask.cast(bool), k, -math.inf).reduce("Max", 1)


MASKED_AWAY = {
    "far_maximum": far_maximum,
    "weights": lambda g, k, mask: (e := g.Exp(k + (1 - mask) * -1e4)) / e.reduce("Sum", -1),
    "log_sigmoid": lambda g, k, mask: g.Log(g.Sigmoid(k + (1 - mask) * -1e4)),
    "standardized": lambda g, k, mask: g.MeanVarianceNormalization(k * mask, axes=[2]),
    "maximum": lambda g, k, mask: k + g.Where(mask.cast(bool), k, -math.inf).reduce("Max", 1),
}


def masked_keys(g, x, how):
    mask = padding_mask(g)
    keys = MASKED_AWAY[how](g, project(g, x), mask.unsqueeze(2).cast(g.dtype))
    return attend(g, project(g, x), keys, project(g, x), filled(g, mask))


ROW_FACTORS = {
    "log_of_count": lambda g, scores, count: scores * g.Log(count),
    "over_count": lambda g, scores, count: scores / count,
}


def pole_in_row_factor(g, x, factor):
    mask = padding_mask(g)
    count = mask.cast(g.dtype).reduce("Sum", 1).unsqueeze(2, 3)
    operands = (project(g, x) for _ in range(3))
    return attend(g, *operands, lambda scores: filled(g, mask)(ROW_FACTORS[factor](g, scores, count)))


NAN_TESTS = {
    "is_nan": lambda g, y: g.Not(g.IsNaN(y)),
    "equal": lambda g, y: g.Equal(y, y),
    "less": lambda g, y: g.Less(g.Abs(y), 1e30),
    "greater": lambda g, y: g.Greater(y, -1e30),
}


def replaced_dead_rows(g, x, test):
    y = attend(g, *(project(g, x) for _ in range(3)), filled(g, padding_mask(g), -math.inf))
    return g.Where(NAN_TESTS[test](g, y), y, 0)


# Each gives a number for a NaN.
SWALLOWERS = {
    "thresholded": lambda g, y: g.ThresholdedRelu(y, alpha=-9.0),
    "shrunk": lambda g, y: g.Shrink(y, lambd=0.0),
    "counted": lambda g, y: g.NonZero(y - y).size(1).cast(g.dtype),
}


def swallowed_dead_rows(g, x, swallower):
    y = attend(g, *(project(g, x) for _ in range(3)), filled(g, padding_mask(g), -math.inf))
    return x + SWALLOWERS[swallower](g, y)


def coarse_mask(g, x, fill=-1e9):
    """In a row with no key left, the scores are rounded to a grid that the keys' bias shifts them across."""
    mask = padding_mask(g).unsqueeze(1, 2).cast(g.dtype)
    keys = project(g, x, bias=False) + g.weight(WIDTH, scale=12)
    return attend(g, project(g, x), keys, project(g, x), lambda scores: scores + (1 - mask) * fill)


def empty_memory(g, x):
    memory = g.input(f"batch past {WIDTH}")
    return x + attend(g, project(g, x), project(g, memory), project(g, memory))


def optional_images(g, x):
    patches = g.input(f"past 3 {WIDTH}")
    return x + attend(g, *(project(g, patches) for _ in range(3))).reduce("Sum", 0, 1)


INFINITIES = {
    "underflow": lambda g, y, zeros: g.Log(g.Sigmoid(y - (1 - zeros) * 1e4)),
    "logarithm": lambda g, y, zeros: g.Log(g.Sigmoid(y) * zeros),
    "quotient": lambda g, y, zeros: -g.Sigmoid(y) / zeros,
}


def infinite_token(g, x, infinity):
    """A sequence's probability, of which the last real token is impossible."""

    def last_is_zero(_, shape):
        return np.arange(shape[1])[:, None] != np.full((shape[0], 1, 1), shape[1] // 2)

    mask = g.input("batch length", i64, lambda _, shape: np.broadcast_to(np.arange(shape[1]) <= shape[1] // 2, shape))
    logs = INFINITIES[infinity](g, project(g, project(g, x)), g.input("batch length 1", fill=last_is_zero))
    return x + g.Exp((logs * mask.unsqueeze(2).cast(g.dtype)).reduce("Sum", 1))


def swapped_integer_product(g, x):
    """The batch and the length are swapped around a product of two stacks of square matrices."""
    a, b = (g.input("4 4 4", np.uint8, lambda rng, shape: rng.integers(0, 9, shape)) for _ in range(2))
    product = g.MatMulInteger(a.transpose(1, 0, 2), b.transpose(1, 0, 2)).cast(g.dtype).transpose(1, 0, 2)
    return x + product.reshape(4, WIDTH).slice(0, 1, 2) * 0.01


def blocks(opset):
    """Every corner as a function of the graph and its input, by name."""

    def each(block, variants):
        return {f"{block.__name__}-{name}": lambda g, x, name=name: block(g, x, name) for name in variants}

    return (
        each(optional_rows, [name for name in TESTS_FOR_NONE if opset >= 12 or not name.startswith("at_")])
        | each(pole_in_keys, POLES)
        | each(masked_keys, MASKED_AWAY)
        | each(pole_in_row_factor, ROW_FACTORS)
        | each(replaced_dead_rows, NAN_TESTS)
        | each(swallowed_dead_rows, SWALLOWERS)
        | each(infinite_token, INFINITIES)
        | {block.__name__: block for block in (coarse_mask, empty_memory, optional_images, swapped_integer_product)}
    )
