"""Models with random weights for gpu.py, spelled as PyTorch exports them. They need only NumPy and onnx."""

from collections.abc import Callable

import numpy as np
import onnx
from sites import CAUSAL_AND_PADDING, PADDING, model_of, numbers

ENCODER_NORM = "{result} = LayerNormalization({x}, gamma, beta)"
DECODER_NORM = """
    {result}_squares = Pow({x}, square)  {result}_mean = ReduceMean<axes=[-1]>({result}_squares)
    {result}_padded = Add({result}_mean, epsilon)  {result}_root = Sqrt({result}_padded)
    {result}_unit = Div({x}, {result}_root)  {result} = Mul(gamma, {result}_unit)"""
HEADS = """
    {name}_product = MatMul({x}, w{name})  {name}_split = Reshape({name}_product, split)
    {result} = Transpose<perm=[0,2,1,3]>({name}_split)"""
CACHED = """
    {name} = Concat<axis=2>(past_{name}, new_{name})  {name}_spaced = Unsqueeze({name}, two)
    {name}_spread = Expand({name}_spaced, repeats)  all_{name} = Reshape({name}_spread, all_heads)"""
# Each @ becomes the layer's number.
ATTENTION = """
    kt@ = Transpose<perm=[0,1,3,2]>(all_k@)  raw@ = MatMul(q@, kt@)  scores@ = Mul(raw@, scale)
    biased@ = Add(scores@, bias)  p@ = Softmax<axis=-1>(biased@)  context@ = MatMul(p@, all_v@)
    swapped@ = Transpose<perm=[0,2,1,3]>(context@)  merged@ = Reshape(swapped@, merge)
    attended@ = MatMul(merged@, wo@)  middle@ = Add(attended@, x@)"""
FEED_FORWARD = """
    wide@ = MatMul(normed@, wup@)  narrowed@ = Div(wide@, root2)  erf@ = Erf(narrowed@)  gate@ = Add(erf@, one)
    gated@ = Mul(wide@, gate@)  active@ = Mul(gated@, half)  down@ = MatMul(active@, wdown@)"""
RESIDUAL_BLOCK = """
    grouped@ = Reshape(x@, groups)  unit@ = InstanceNormalization(grouped@, ones, zeros)  sizes@ = Shape(x@)
    image@ = Reshape(unit@, sizes@)  scaled@ = Mul(image@, gamma)  shifted@ = Add(scaled@, beta)
    gate@ = Sigmoid(shifted@)  active@ = Mul(shifted@, gate@)  change@ = Conv<pads=[1,1,1,1]>(active@, w@)"""

RNG = np.random.default_rng(0)


def weight(*shape: int, terms: int) -> np.ndarray:
    return RNG.standard_normal(shape, np.float32) * np.float32(terms**-0.5)


def layer(index: int, is_decoder: bool) -> str:
    """A decoder's has a cache, grouped heads and an RMS norm."""
    norm = DECODER_NORM if is_decoder else ENCODER_NORM
    text = norm.format(x="x@", result="input@") + HEADS.format(name="q@", x="input@", result="q@")
    for name in ("k@", "v@"):
        text += HEADS.format(name=name, x="input@", result=f"new_{name}" if is_decoder else f"all_{name}")
        text += CACHED.format(name=name) * is_decoder
    if not index:
        mask = CAUSAL_AND_PADDING.replace("(q)", "(q0)").replace("(k)", "(k0)") if is_decoder else PADDING
        text += f"{mask} bias = Where(kept, zero, lowest)"
    text += f"{ATTENTION} {norm.format(x='middle@', result='normed@')} {FEED_FORWARD}"
    return f"{text} x{index + 1} = Add(down@, middle@) ".replace("@", str(index))


def transformer(layers: int, width: int, heads: int, key_heads: int) -> onnx.ModelProto:
    size, is_decoder = width // heads, key_heads < heads
    inputs = [f"float[B,S,{width}] x0", f"int64[B,{'T' if is_decoder else 'S'}] mask"]
    outputs = [f"float[B,S,{width}] x{layers}"]
    constants = {"gamma": 1 + weight(width, terms=100), "beta": weight(width, terms=100)}
    shapes = {"wq": width, "wk": key_heads * size, "wv": key_heads * size, "wo": width, "wup": 4 * width}
    for index in range(layers):
        constants |= {f"{name}{index}": weight(width, columns, terms=width) for name, columns in shapes.items()}
        constants[f"wdown{index}"] = weight(4 * width, width, terms=4 * width)
        for name in "kv" * is_decoder:
            inputs.append(f"float[B,{key_heads},P,{size}] past_{name}{index}")
            outputs.append(f"float[B,{key_heads},T,{size}] {name}{index}")
    constants |= numbers(np.float32, scale=size**-0.5, zero=0, lowest=np.finfo(np.float32).min)
    constants |= numbers(np.float32, square=2, epsilon=1e-6, root2=2**0.5, one=1, half=0.5)
    constants |= numbers(np.int64, split=[0, 0, -1, size], merge=[0, 0, width], all_heads=[0, heads, -1, size])
    constants |= numbers(np.int64, repeats=[1, 1, heads // key_heads, 1, 1], middle=[1, 2], two=[2], last=[-1])
    constants |= numbers(np.int64, length_axis=2, start=0, step=1)
    return model_of(inputs, outputs, "".join(layer(index, is_decoder) for index in range(layers)), constants)


def residual_blocks(layers: int, channels: int) -> onnx.ModelProto:
    """As in a UNet or a VAE."""
    body = "".join(f"{RESIDUAL_BLOCK} x{i + 1} = Add(x@, change@)".replace("@", str(i)) for i in range(layers))
    constants = {f"w{i}": weight(channels, channels, 3, 3, terms=9 * channels) for i in range(layers)}
    constants |= {"gamma": 1 + weight(channels, 1, 1, terms=100), "beta": weight(channels, 1, 1, terms=100)}
    constants |= numbers(np.float32, ones=[1] * 32, zeros=[0] * 32) | numbers(np.int64, groups=[0, 32, -1])
    image = f"float[B,{channels},H,W]"
    return model_of([f"{image} x0"], [f"{image} x{layers}"], body, constants)


# Each with the widths and the layers of the model that it is named for.
MODELS: dict[str, Callable[[], onnx.ModelProto]] = {
    "like-minilm": lambda: transformer(6, 384, 12, 12),
    "like-bart-large": lambda: transformer(12, 1024, 16, 16),
    "like-smollm2": lambda: transformer(30, 576, 9, 3),
    "like-unet-blocks": lambda: residual_blocks(8, 320),
}
TINY_MODELS: dict[str, Callable[[], onnx.ModelProto]] = {
    "encoder": lambda: transformer(1, 16, 2, 2),
    "decoder": lambda: transformer(2, 16, 2, 1),
    "blocks": lambda: residual_blocks(1, 64),
}
