"""What a model does with its last hidden state. Each takes the states and the [batch, length] mask."""

import numpy as np

END = 2**63 - 1
i64 = np.int64


def spread(g, mask):
    return mask.unsqueeze(2).cast(g.dtype)


def masked_mean(g, x, mask):
    keep = spread(g, mask)
    return (x * keep).reduce("Sum", 1, keepdims=0) / g.Max(keep.reduce("Sum", 1, keepdims=0), 1)


def expanded_mean(g, x, mask):
    keep = g.Expand(mask.unsqueeze(2), g.Shape(x)).cast(g.dtype)
    return (keep * x).reduce("Sum", 1, keepdims=0) / g.Max(keep.reduce("Sum", 1, keepdims=0), 1)


def masked_max(g, x, mask):
    return g.Where(g.Not(mask.cast(bool)).unsqueeze(2), -9, x).reduce("Max", 1, keepdims=0)


def last_real(g, x, mask):
    """As sentence-transformers pools a decoder: each sequence has its own position. Some count from the end."""
    places = (mask.cast(i64).reduce("Sum", 1) - i64(1)).unsqueeze(2)
    return g.GatherElements(x, places.expand(x.size(0), 1, x.size(2)), axis=1)


ONE_TOKEN = {
    "first": lambda g, x, mask: g.Gather(x, i64(0), axis=1),
    "last": lambda g, x, mask: g.Gather(x, i64(-1), axis=1),
    "first_slice": lambda g, x, mask: x.slice(1, 0, 1),
    "last_slice": lambda g, x, mask: x.slice(1, -1, END),
}

UNPADDED = {
    "masked_mean": masked_mean,
    "expanded_mean": expanded_mean,
    "masked_max": masked_max,
    "zeroed": lambda g, x, mask: g.Where(mask.cast(bool).unsqueeze(2), x, 0),
    "last_and_mean": lambda g, x, mask: g.Gather(x, i64(-1), axis=1) + masked_mean(g, x, mask),
}

# Padded tokens reach these outputs, some of them only padded tokens.
SEES_PADDING = {
    "plain_mean": lambda g, x, mask: x.reduce("Mean", 1, keepdims=0),
    "states": lambda g, x, mask: -x,
    "both_ends": lambda g, x, mask: g.Gather(x, i64(0), axis=1) - g.Gather(x, i64(-1), axis=1),
    "padding_sum": lambda g, x, mask: (x * (1 - spread(g, mask))).reduce("Sum", 1),
    "padding_chosen": lambda g, x, mask: g.Where(mask.cast(bool).unsqueeze(2), 0, x),
    "mask_added": lambda g, x, mask: (x + spread(g, mask)).reduce("Sum", 1),
    "softmax_over_tokens": lambda g, x, mask: masked_mean(g, g.Softmax(x, axis=1), mask),
    "running_sum": lambda g, x, mask: masked_mean(g, g.CumSum(x.cast(np.float32), i64(1)).cast(g.dtype), mask),
    "reversed": lambda g, x, mask: masked_mean(g, x.slice(1, -1, -END, -1), mask),
    "all_but_first": lambda g, x, mask: x.slice(1, 1, END),
}

HEADS = ONE_TOKEN | UNPADDED | SEES_PADDING | {"last_real": last_real}
