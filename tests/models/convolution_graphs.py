"""Convolutions that have faster forms, for their tests and for the random graphs."""

import math

import numpy as np
from oracle import FAST_CONVS

RULES = ",".join(FAST_CONVS)
FORCED = ("--force", RULES)
DOUBLED = np.array([1, 1, 2, 2], np.float32)
NOTHING = np.zeros(0, np.float32)
COORDINATES = ("asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners")
ROUNDINGS = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")


def layer(g, x, *shape, bias=True, **attributes):
    """A Conv with weights of this shape, which keep the size of its input's values."""
    weights = g.weight(*shape, scale=math.prod(shape[1:]) ** -0.5)
    return g.Conv(x, weights, *[g.weight(shape[0])] * bias, **attributes)


def square(g, x, channels=8, **attributes):
    return layer(g, x, channels, channels, 3, 3, **{"pads": [1] * 4} | attributes)


def line(g, x, channels, taps, dilation=1, **attributes):
    """It keeps the length."""
    padding = dilation * (taps - 1)
    pads = [padding // 2, padding - padding // 2]
    return layer(g, x, channels, channels, taps, **{"pads": pads, "dilations": [dilation]} | attributes)


def upsample(g, x, coordinates="asymmetric", rounding="floor", scales=DOUBLED):
    return g.Resize(x, NOTHING, scales, coordinate_transformation_mode=coordinates, nearest_mode=rounding)


def stretch(g, x, channels, stride, bias=True, **attributes):
    """A vocoder's upsampling layer."""
    weights = g.weight(channels, channels, 2 * stride, scale=channels**-0.5)
    return g.ConvTranspose(x, weights, *[g.weight(channels)] * bias, strides=[stride], **attributes)


def residual_blocks(g, x, channels, kernels):
    """As in a vocoder. A kernel is its taps and its dilation."""
    for taps, dilation in kernels:
        x = x + line(g, g.LeakyRelu(x, alpha=0.1), channels, taps, dilation)
    return x


def random_image_layer(g, dice, x):
    """From 8 channels to 8, on sides of at least 4 and to such sides."""
    if dice.random() < 0.35:
        x = upsample(g, x, *dice.choice([(), (dice.choice(COORDINATES), dice.choice(ROUNDINGS))]))
    group, dilation = dice.choice([1] * 5 + [2]), dice.choice([1] * 5 + [2])
    pads = dice.choice([[dilation] * 4] * 2 + [[dice.randint(dilation, 3) for _ in range(4)], [0, 2 * dilation] * 2])
    pads[2] = max(pads[2], 2 * dilation - pads[0])
    y = layer(g, x, 8, 8 // group, 3, 3, bias=dice.random() < 0.7, group=group, dilations=[dilation] * 2, pads=pads)
    return dice.choice([y.__add__, y.__mul__])(g.weight(*dice.choice([(), (8, 1, 1)]))) if dice.random() < 0.3 else y


def random_signal_layer(g, dice, x):
    """From 16 channels to 16, and to no shorter a length."""
    taps, dilation = dice.choice([2, 3, 3, 4, 5, 7, 9, 11, 16, 17, 18]), dice.choice([1, 1, 2, 3, 5])
    if dice.random() < 0.4:
        return residual_blocks(g, x, 16, [(taps, dilation), (3, 1)])
    if dice.random() < 0.25:
        stride = dice.randint(1, 4)
        return stretch(
            g, x, 16, stride, dice.random() < 0.7, pads=[dice.randint(0, stride), 0][:: dice.choice([1, -1])]
        )
    group, padding = dice.choice([1] * 5 + [2]), dilation * (taps - 1)
    before = dice.randint(0, padding)
    attributes = {"group": group, "dilations": [dilation], "pads": [before, padding - before + dice.choice([0, 0, 1])]}
    return layer(g, x, 16, 16 // group, taps, bias=dice.random() < 0.7, **attributes)


def with_pauses(rng, shape):
    """Next to a pause, a Conv without a bias needs lone blocks."""
    return rng.normal(size=shape) * (np.arange(shape[-1]) % 50 < 20)


def random_model(g, dice):
    """The result of a few such layers, with whatever might hide a part of it between them."""
    is_image = dice.random() < 0.5
    images, signals = ["batch 8 height width", "batch 8 height+1 9"], ["batch 16 length", "batch 16 length+130"]
    x = g.input(dice.choice(images if is_image else signals), fill=None if is_image else with_pauses)
    for _ in range(dice.choice([1, 2, 3])):
        x = (random_image_layer if is_image else random_signal_layer)(g, dice, x)
        x = dice.choice([g.Relu, g.Tanh, g.Identity, lambda y: y * g.Sigmoid(y), lambda y: g.Max(y, -1)])(x)
    return x
