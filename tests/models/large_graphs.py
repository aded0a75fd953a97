"""Layers whose weights make values that are too large for float16's range or digits, as trained ones do."""

import numpy as np
from builder import Graph, below

WIDTH, HEADS = 32, 2
SIZES = [{"batch": 2, "length": 8}]


def rms_norm(g, x):
    return x / g.Sqrt(g.Pow(x, 2.0).reduce("Mean", -1) + 1e-6) * (1 + g.random(WIDTH, scale=0.1))


def embedded(g, table):
    return g.Gather(table, g.input("batch length", np.int64, below(len(table))))


def gated_layer(gain, down_gain):
    """One neuron points at the first token, as in T5. It gives about 32 * gain ** 2 there, before `down_gain`."""
    g = Graph()
    table = np.sign(g.random(4, WIDTH))
    gate, up, down = g.random(WIDTH, 48, scale=0.2), g.random(WIDTH, 48, scale=0.2), g.random(48, WIDTH, scale=0.2)
    gate[:, 7] = up[:, 7] = gain * table[0] / WIDTH**0.5
    down[7, 3] = down_gain
    stream = embedded(g, table)
    x = rms_norm(g, stream)
    stream = stream + (g.Relu(x @ gate) * (x @ up)) @ down
    stream = stream + g.Relu(rms_norm(g, stream) @ g.weight(WIDTH, 48)) @ g.weight(48, WIDTH)
    return g.case(rms_norm(g, stream) @ g.weight(WIDTH, WIDTH), sizes=SIZES)


def attention(gain=1, offset=0, value_gain=1):
    """The scores are about `gain`. An offset of the keys leaves the Softmax as it was, as in Pythia."""
    g = Graph()
    x = rms_norm(g, embedded(g, g.random(16, WIDTH)))
    q, k, v = (x @ g.weight(WIDTH, WIDTH, scale=size / WIDTH**0.5) for size in (gain, 1, value_gain))
    k = k * (1 + g.random(WIDTH, scale=0.1)) + g.weight(WIDTH, scale=offset) if offset else k
    q, k, v = (part.reshape(0, 0, HEADS, WIDTH // HEADS).transpose(0, 2, 1, 3) for part in (q, k, v))
    context = g.Softmax(q @ k.transpose(0, 1, 3, 2) / (WIDTH // HEADS) ** 0.5, axis=-1) @ v
    return g.case(context.transpose(0, 2, 1, 3).reshape(0, 0, WIDTH) @ g.weight(WIDTH, WIDTH), sizes=SIZES)


def head(offset):
    """Logits that differ by about 1, around about 30 times the offset."""
    g = Graph()
    x = rms_norm(g, embedded(g, 1 + g.random(16, WIDTH, scale=0.2)))
    return g.case(x @ (offset + g.random(WIDTH, 64, scale=0.2)).astype(np.float16).astype(np.float32), sizes=SIZES)
