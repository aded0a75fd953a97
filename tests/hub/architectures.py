"""Tiny random-weight exports of architectures that the fixtures lack.

usage: architectures.py OUT_DIR [NAME...]   writes OUT_DIR/NAME.ATTENTION/model.onnx and feed*.npz
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import torch
import transformers

WIDTH, HEADS, VOCABULARY = 32, 4, 64
SIZES = [(2, 7), (3, 11), (1, 3)]
COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "num_hidden_layers": 2,
    "num_attention_heads": HEADS,
    "intermediate_size": 48,
    "max_position_embeddings": 40,
    "pad_token_id": 0,
    "use_cache": False,
}
IMAGE = {"image_size": 32, "patch_size": 4}
# name: (the class's stem, its kind of input, its settings)
FAMILIES = {
    "albert": ("Albert", "text", {"embedding_size": 16, "num_hidden_layers": 3}),
    "bloom": ("Bloom", "text", {}),
    "deberta": ("DebertaV2", "text", {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]}),
    "dinov2": ("Dinov2", "image", IMAGE),
    "falcon": ("Falcon", "text", {"multi_query": True}),
    "gpt-j": ("GPTJ", "text", {"rotary_dim": 4}),
    "gpt-neo": ("GPTNeo", "text", {"attention_types": [[["global", "local"], 1]], "num_layers": 2, "window_size": 4}),
    "modernbert": ("ModernBert", "text", {"local_attention": 4, "reference_compile": False}),
    "mpnet": ("MPNet", "text", {}),
    "mpt": ("Mpt", "text", {"max_seq_len": 40}),
    "opt": ("OPT", "text", {"ffn_dim": 48, "word_embed_proj_dim": WIDTH}),
    "swin": ("Swin", "image", IMAGE | {"embed_dim": 16, "depths": [2, 2], "num_heads": [2, 4], "window_size": 4}),
    "wav2vec2": ("Wav2Vec2", "audio", {"conv_dim": (8, 8), "conv_stride": (5, 2), "conv_kernel": (10, 3)}),
}


class Hidden(torch.nn.Module):
    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


class FlatBert(torch.nn.Module):
    """TensorFlow's BERT layer: activations stay [batch * length, width] outside attention."""

    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(VOCABULARY, WIDTH)
        self.q, self.k, self.v, self.o = (torch.nn.Linear(WIDTH, WIDTH) for _ in range(4))

    def forward(self, input_ids, attention_mask):
        batch, length = input_ids.shape
        flat = self.embed(input_ids).reshape(-1, WIDTH)
        q, k, v = (f(flat).reshape(batch, length, HEADS, -1).transpose(1, 2) for f in (self.q, self.k, self.v))
        rows = torch.ones(batch, length, 1) * attention_mask.reshape(batch, 1, length).float()
        scores = q @ k.transpose(2, 3) * 0.35 + (1 - rows[:, None]) * -10000
        context = (scores.softmax(-1) @ v).transpose(1, 2).reshape(batch * length, WIDTH)
        return ((self.o(context) + flat).reshape(batch, length, WIDTH),)


class JointQkv(torch.nn.Module):
    """The block of timm's vision transformers, with the fill of most hand-written code."""

    def __init__(self):
        super().__init__()
        self.embed, self.qkv = torch.nn.Embedding(VOCABULARY, WIDTH), torch.nn.Linear(WIDTH, 3 * WIDTH)

    def forward(self, input_ids, attention_mask):
        batch, length = input_ids.shape
        q, k, v = self.qkv(self.embed(input_ids)).reshape(batch, length, 3, HEADS, -1).permute(2, 0, 3, 1, 4).unbind()
        scores = (q * 0.35 @ k.transpose(-2, -1)).masked_fill(attention_mask[:, None, None] == 0, -1e9)
        return ((scores.softmax(-1) @ v).transpose(1, 2).reshape(batch, length, WIDTH),)


class TorchEncoder(torch.nn.Module):
    """torch.nn.TransformerEncoder, which keeps the length axis first inside."""

    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(VOCABULARY, WIDTH)
        layer = torch.nn.TransformerEncoderLayer(WIDTH, HEADS, 48, activation=torch.nn.SiLU(), batch_first=True)
        self.encoder = torch.nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)

    def forward(self, input_ids, attention_mask):
        return (self.encoder(self.embed(input_ids), src_key_padding_mask=attention_mask == 0),)


OWN = {"flat-bert": FlatBert, "joint-qkv": JointQkv, "torch-encoder": TorchEncoder}


def feed_for(kind, batch, length):
    if kind == "image":
        return {"pixel_values": torch.randn(batch, 3, 32, 32)}
    if kind == "audio":
        return {"input_values": torch.randn(batch, 40 * length)}
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[1:2, :2] = mask[1:2, 4:5] = mask[2:] = 0  # left padding, a hole, and a row of nothing else
    return {"input_ids": torch.randint(4, VOCABULARY, (batch, length)), "attention_mask": mask}


def build(name, attention):
    if name in OWN:
        return OWN[name](), "text"
    stem, kind, settings = FAMILIES[name]
    config = getattr(transformers, f"{stem}Config")(**(COMMON | settings), attn_implementation=attention)
    return getattr(transformers, f"{stem}Model")(config), kind


def variants(name):
    supports_sdpa = name in FAMILIES and getattr(transformers, f"{FAMILIES[name][0]}Model")._supports_sdpa
    return ["eager", "sdpa"] if supports_sdpa else ["eager"]


@torch.no_grad()
def export(folder, name, attention):
    torch.manual_seed(0)
    model, kind = build(name, attention)
    for parameter in model.parameters():  # zero biases and flat attention would hide a wrong fusion
        parameter.add_(torch.randn_like(parameter) * 0.15)
    # The tracer bakes the sizes into this one's Reshapes.
    sizes = SIZES[1:2] if name == "torch-encoder" else SIZES
    feeds = [feed_for(kind, *size) for size in sizes]
    axes = {key: {0: "batch"} if kind == "image" else {0: "batch", 1: "length"} for key in feeds[0]}
    folder.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        Hidden(model, list(axes)).eval(),
        tuple(feeds[0].values()),
        folder / "model.onnx",
        input_names=list(axes),
        output_names=["hidden"],
        dynamic_axes=axes if len(feeds) > 1 else None,
        opset_version=17,
        dynamo=False,
    )
    for index, feed in enumerate(feeds):
        np.savez(folder / f"feed{index}.npz", **{key: tensor.numpy() for key, tensor in feed.items()})


if __name__ == "__main__":
    warnings.filterwarnings("ignore")
    for name in sys.argv[2:] or [*FAMILIES, *OWN]:
        for attention in variants(name):
            export(Path(sys.argv[1]) / f"{name}.{attention}", name, attention)
