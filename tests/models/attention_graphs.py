"""Attention in the many ways that exporters spell it."""

import math
from dataclasses import dataclass

import numpy as np
from builder import awkward_mask, ints

ZERO, ONE = np.int64(0), np.int64(1)
WIDTH = 16  # of the hidden states


class Masks:
    """Each public method applies one kind of mask to scores of [batch, heads, length, keys]."""

    def __init__(self, g, heads, rows, columns, key_dim):
        self.g, self.heads, self.rows, self.columns, self.key_dim = g, heads, rows, columns, key_dim
        self.lowest = float(np.finfo(g.dtype).min)

    def _padding(self, dtype=np.int64):
        return self.g.input(f"batch {self.key_dim}", dtype, awkward_mask).unsqueeze(1, 2)

    def _visible(self, shift=0):
        g = self.g
        own = g.Range(self.columns - self.rows + np.int64(shift), self.columns + np.int64(shift), ONE)
        return g.Not(g.Greater(g.Range(ZERO, self.columns, ONE), own.unsqueeze(1)))

    def _fill(self, fill):
        return self.lowest if fill is None else fill

    def padding_added(self, scores, fill=None):
        return scores + (1 - self._padding().cast(self.g.dtype)) * self._fill(fill)

    def padding_subtracted(self, scores, fill=None):
        return scores - (1 - self._padding().cast(self.g.dtype)) * -self._fill(fill)

    def padding_selected(self, scores, fill=None):
        return self.g.Where(self._padding().cast(bool), 0, self._fill(fill)) + scores

    def padding_inverted(self, scores, fill=None):
        inverted = 1 - self._padding().cast(self.g.dtype)
        return scores + self.g.Where(inverted.cast(bool), self._fill(fill), inverted)

    def padding_filled(self, scores, fill=None):
        return self.g.Where(self.g.Equal(self._padding(), ZERO), self._fill(fill), scores)

    def boolean_filled(self, scores, fill=None):
        return self.g.Where(self._padding(bool), scores, self._fill(fill))

    def causal_added(self, scores, fill=None):
        return scores + self.g.Where(self._visible(), 0, self._fill(fill))

    def causal_filled(self, scores, fill=None):
        return self.g.Where(self._visible(), scores, self._fill(fill))

    def causal_triangle(self, scores, fill=None):
        full = self.g.value(self._fill(fill)).expand(self.rows, self.columns)
        return scores + self.g.Trilu(full, self.columns - self.rows + ONE)

    def causal_and_padding(self, scores, fill=None):
        return scores + self.g.Where(self.g.And(self._visible(), self._padding(bool)), 0, self._fill(fill))

    def one_ahead(self, scores, fill=None):
        return self.g.Where(self._visible(1), scores, self._fill(fill))

    def strictly_causal(self, scores, fill=None):
        return self.g.Where(self._visible(-1), scores, self._fill(fill))

    def sliding(self, scores, fill=None):
        return self.g.Where(self.g.And(self._visible(), self.g.Not(self._visible(-2))), scores, self._fill(fill))

    def per_query(self, scores, fill=None):
        kept = self.g.input(f"batch length {self.key_dim}", bool, awkward_mask).unsqueeze(1)
        return self.g.Where(kept, scores, self._fill(fill))

    def per_head(self, scores, fill=None):
        kept = self.g.input(f"batch {self.heads} length {self.key_dim}", bool, awkward_mask)
        return self.g.Where(kept, scores, self._fill(fill))

    def padded_queries(self, scores, fill=None):
        return self.g.Where(self.g.input("batch 1 length 1", bool, awkward_mask), scores, self._fill(fill))

    def all_true(self, scores, fill=None):
        return self.g.Where(self.g.value(np.True_).expand(self.rows, self.columns), scores, self._fill(fill))

    def relative(self, scores, fill=None):
        return scores + self.g.input(f"{self.heads} length {self.key_dim}")

    def alibi(self, scores, fill=None):
        distance = self.g.Range(ZERO, self.columns, ONE).cast(self.g.dtype)
        return distance * self.g.weight(self.heads, 1, 1) + scores

    def clamp(self, scores, fill=None):
        return self.g.Max(scores, self._fill(fill))

    def halved(self, scores, fill=None):
        return scores * 0.5

    def shifted(self, scores, fill=None):
        return scores - scores.reduce("Max", -1)


MASKS = [name for name in vars(Masks) if not name.startswith("_")]
PROJECTIONS = ("separate", "unbiased", "gemm", "split", "sliced", "gathered", "interleaved", "none")
JOINT = PROJECTIONS[3:7]
PRODUCTS = ("matmul", "bmm", "einsum")
SCALES = ("divided", "multiplied", "query", "both", "from_shape", "none")
REPEATS = ("expanded", "tiled", "expanded_before_transpose")
SINKS = ("last", "first", "shifted")
CACHES = ("none", "present", "past", "stored")


@dataclass
class Attention:
    projection: str = "separate"
    product: str = "matmul"
    scale: str = "divided"
    masks: tuple = ()  # of (a name in MASKS, its fill or None for the lowest float)
    cache: str = "none"
    cross: bool = False
    heads: int = 2
    key_heads: int | None = None
    repeat: str = "expanded"  # of the key heads
    size: int = 8
    value_size: int | None = None
    guard: bool = False  # rows of NaN become zeros
    upcast: bool = False  # the Softmax is in float32
    constant_shapes: bool = False
    sink: str | None = None  # where each head's learned score stands beside its keys': one of SINKS
    sequenced: bool = False  # a split projection goes through SplitToSequence

    def build(self, g, x=None):
        """The merged result, then any present keys and values. `self.inner` names the values on the way."""
        self.g, self.x = g, x or g.input(f"batch length {WIDTH}")
        self.key_dim = "keys" if self.cross or self.cache == "stored" else "length"
        q, k, v = self._joint() if self.projection in JOINT else self._separate()
        if self.cache == "past":
            pasts = [g.input(f"batch {self._key_heads} past {size}") for size in (self.size, self._value_size)]
            k, v = g.Concat(pasts[0], k, axis=2), g.Concat(pasts[1], v, axis=-2)
            self.key_dim = "past+" + self.key_dim
        self.inner = {"query": q, "key": k, "value": v}
        result = self._attend(q, self._repeat(k, self.size), self._repeat(v, self._value_size))
        sizes = (0, 0) if self.constant_shapes else (self.x.size(0), self.x.size(1))
        merged = result.reshape(*sizes, self.heads * self._value_size)
        return [merged, k, v] if self.cache in ("present", "past") else [merged]

    @property
    def _key_heads(self):
        return self.key_heads or self.heads

    @property
    def _value_size(self):
        return self.value_size or self.size

    def _project(self, x, width):
        g = self.g
        if self.projection == "none":
            return g.input(f"batch {'length' if x is self.x else self.key_dim} {width}")
        if self.projection == "gemm":
            flat = g.Gemm(x.reshape(-1, WIDTH), g.weight(width, WIDTH), g.weight(width), transB=1)
            return flat.reshape(x.size(0), x.size(1), width)
        product = x @ g.weight(WIDTH, width)
        return product if self.projection == "unbiased" else g.weight(width) + product

    def _split_heads(self, value, heads, size):
        sizes = (0, 0) if self.constant_shapes else (value.size(0), -1)
        return value.reshape(*sizes, heads, size).transpose(0, 2, 1, 3)

    def _separate(self):
        g, sizes = self.g, (self.size, self._value_size)
        q = self._split_heads(self._project(self.x, self.heads * self.size), self.heads, self.size)
        if self.cache == "stored":
            return q, *[g.input(f"batch {self._key_heads} keys {size}") for size in sizes]
        source = g.input(f"batch keys {WIDTH}") if self.cross else self.x
        return q, *[self._split_heads(self._project(source, self._key_heads * n), self._key_heads, n) for n in sizes]

    def _joint(self):
        g, width = self.g, self.heads * self.size
        whole = self._project(self.x, 3 * width)
        if self.projection == "gathered":
            stacked = whole.reshape(0, 0, 3, self.heads, self.size).transpose(2, 0, 3, 1, 4)
            return [g.Gather(stacked, np.int64(i)) for i in range(3)]
        if self.projection == "interleaved":
            return self._split_heads(whole, self.heads, 3 * self.size).split(-1, *[self.size] * 3)
        if self.projection == "split" and self.sequenced:
            sequence = g.SplitToSequence(whole, ints(width, width, width), axis=-1)
            return [self._split_heads(g.SequenceAt(sequence, np.int64(i)), self.heads, self.size) for i in range(3)]
        sliced = self.projection == "sliced"
        parts = (
            [whole.slice(2, i * width, (i + 1) * width) for i in range(3)] if sliced else whole.split(2, *[width] * 3)
        )
        return [self._split_heads(part, self.heads, self.size) for part in parts]

    def _repeat(self, value, size):
        if self._key_heads in (self.heads, 1) and (self.product == "matmul" or self._key_heads == self.heads):
            return value
        batch, keys, group = value.size(0), value.size(2), self.heads // self._key_heads
        if self.repeat == "expanded_before_transpose":
            spread = value.transpose(0, 2, 1, 3).unsqueeze(3).expand(batch, keys, self._key_heads, group, size)
            return spread.reshape(batch, keys, self.heads, size).transpose(0, 2, 1, 3)
        if self.repeat == "tiled":
            spread = self.g.Tile(value.unsqueeze(2), ints(1, 1, group, 1, 1))
        else:
            spread = value.unsqueeze(2).expand(batch, self._key_heads, group, keys, size)
        return spread.reshape(batch, self.heads, keys, size)

    def _scores(self, q, k):
        g, factor = self.g, 1 / math.sqrt(self.size)
        if self.scale == "from_shape":
            factor = 1 / g.Sqrt(g.Gather(g.Shape(q), ints(3)).cast(np.float32)).cast(g.dtype)
        if self.scale in ("query", "both"):
            q, k = (q * factor, k) if self.scale == "query" else (q * factor**0.5, factor**0.5 * k)
        if self.product == "einsum":
            scores = g.Einsum(q.transpose(0, 2, 1, 3), k, equation="bqhd,bhkd->bhqk")
        elif self.product == "bmm":
            flat = self._flatten(q) @ self._flatten(k).transpose(0, 2, 1)
            scores = flat.reshape(q.size(0), self.heads, q.size(2), k.size(2))
        else:
            scores = q @ k.transpose(0, 1, 3, 2)
        if self.scale in ("multiplied", "from_shape"):
            return factor * scores
        return scores / math.sqrt(self.size) if self.scale == "divided" else scores

    def _flatten(self, value):
        return value.reshape(self.x.size(0) * np.int64(self.heads), -1, value.size(3))

    def _softmax_with_sink(self, scores, q):
        g, first = self.g, self.sink == "first"
        sinks = g.weight(self.heads, 1, 1, scale=2).expand(q.size(0), self.heads, q.size(2), 1)
        joined = g.Concat(*((sinks, scores) if first else (scores, sinks)), axis=-1)
        joined = joined - joined.reduce("Max", -1) if self.sink == "shifted" else joined
        return g.Softmax(joined, axis=-1).slice(3, *((1, 2**63 - 1) if first else (0, -1)))

    def _attend(self, q, k, v):
        """The result as [batch, length, heads, size]."""
        g, scores = self.g, self._scores(q, k)
        masks = Masks(g, self.heads, q.size(2), k.size(2), self.key_dim)
        for name, fill in self.masks:
            scores = getattr(masks, name)(scores, fill)
        self.inner["scores"] = scores
        if self.sink:
            return (self._softmax_with_sink(scores, q) @ v).transpose(0, 2, 1, 3)
        scores = self._flatten(scores) if self.product == "bmm" else scores
        weights = g.Softmax(scores.cast(np.float32) if self.upcast else scores, axis=-1)
        weights = weights.cast(g.dtype) if self.upcast else weights
        self.inner["weights"] = weights
        weights = g.Where(g.IsNaN(weights), 0, weights) if self.guard else weights
        if self.product == "einsum":
            return g.Einsum(weights, v, equation="bhqk,bhkd->bqhd")
        if self.product == "bmm":
            return (weights @ self._flatten(v)).reshape(q.size(0), self.heads, -1, v.size(3)).transpose(0, 2, 1, 3)
        return (weights @ v).transpose(0, 2, 1, 3)
