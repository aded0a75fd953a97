"""Which guards on a mask are proved to leave no row of -inf, seen by whether a later layer may hide its NaN."""

import math

import oracle
import pytest
from builder import Graph, awkward_mask


def row_is_nan(g, rows, axis=-1):
    return g.IsNaN(rows.reduce("Sum", axis))


def shifted(mask, axis=-1):
    return mask - mask.reduce("Max", axis)


def guarded(g, mask):
    return g.Where(row_is_nan(g, shifted(mask)), 0, mask)


def other_mask(g):
    return g.Where(g.input("batch 1 length length", bool, awkward_mask), 0, -math.inf)


GUARDS = {
    "sound": guarded,
    "negated": lambda g, mask: g.Where(g.Not(row_is_nan(g, shifted(mask))), mask, 0),
    "halved": lambda g, mask: guarded(g, mask) * 0.5,
}
LOOK_ALIKES = {
    "unshifted": lambda g, mask: g.Where(g.Not(row_is_nan(g, mask)), mask, 0),
    "by_columns": lambda g, mask: g.Where(g.Not(row_is_nan(g, shifted(mask, -2), -2)), mask, 0),
    "of_another_mask": lambda g, mask: g.Where(g.Not(row_is_nan(g, shifted(other_mask(g)))), mask, 0),
    "wrong_way_round": lambda g, mask: g.Where(row_is_nan(g, shifted(mask)), mask, 0),
    "replaced_by_a_dead_row": lambda g, mask: g.Where(g.Not(row_is_nan(g, shifted(mask))), mask, -math.inf),
    "masked_again": lambda g, mask: guarded(g, mask) + guarded(g, other_mask(g)),
    "transposed": lambda g, mask: guarded(g, mask).transpose(0, 1, 3, 2),
}


@pytest.mark.parametrize("target", oracle.TARGETS)
@pytest.mark.parametrize("name", GUARDS | LOOK_ALIKES)
def test_a_guard_on_the_mask(name, target):
    g = Graph()
    q, k, v = (g.input("batch 2 length 8") for _ in range(3))
    keys = k.transpose(0, 1, 3, 2)
    first = g.Softmax(q @ keys + (GUARDS | LOOK_ALIKES)[name](g, other_mask(g))) @ v
    weights = g.Softmax(first @ keys)
    result = oracle.check(g.case(g.Where(g.IsNaN(weights), 0, weights) @ v), "--force", "attention", target=target)
    assert result.fused("attention") == (2 if name in GUARDS else 1)
