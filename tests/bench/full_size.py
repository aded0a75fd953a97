"""Export the full-size benchmark models, with random weights, unless they are there already.

usage: full_size.py FOLDER
"""

import sys
import tempfile
from pathlib import Path

import diffusers
import onnx
import torch
import transformers

TOKENS = {"input_ids": torch.full((2, 9), 5), "attention_mask": torch.tensor([[1] * 9, [1] * 5 + [0] * 4])}
LATENTS = {
    "sample": torch.zeros(2, 4, 8, 8),
    "timestep": torch.ones(2),
    "encoder_hidden_states": torch.zeros(2, 77, 768),
}
AXES = {"sample": {0: "batch", 2: "height", 3: "width"}, "timestep": {0: "batch"}}
MINILM = transformers.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
MODELS = {
    "minilm-l6": (lambda: transformers.BertModel(MINILM), TOKENS),
    "bart-large-encoder": (lambda: transformers.BartModel(transformers.BartConfig()).encoder, TOKENS),
    "sd15-unet": (lambda: diffusers.UNet2DConditionModel(cross_attention_dim=768), LATENTS),
}


class FirstOutput(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *inputs):
        return self.model(*inputs)[0]


@torch.no_grad()
def export(model, inputs, folder):
    for vector in (p for p in model.parameters() if p.ndim == 1):
        vector.normal_(vector.mean().item(), 0.02)  # or the exporter would store equal ones once
    axes = {name: AXES.get(name, {0: "batch", 1: "seq"}) for name in inputs}
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        path = Path(scratch, "model.onnx")
        names = {"input_names": list(inputs), "output_names": ["out"], "dynamic_axes": axes}
        torch.onnx.export(
            FirstOutput(model).eval(), tuple(inputs.values()), str(path), **names, opset_version=17, dynamo=False
        )
        external = len(list(path.parent.iterdir())) > 1
        folder.mkdir(exist_ok=True)
        onnx.save(onnx.load(path), folder / path.name, save_as_external_data=external, location="model.onnx.data")


if __name__ == "__main__":
    root = Path(sys.argv[1])
    root.mkdir(parents=True, exist_ok=True)
    for name, (make, example) in MODELS.items():
        if not (root / name / "model.onnx").exists():
            export(make(), example, root / name)
