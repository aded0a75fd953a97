"""Fetch the pretrained models of the precision benchmark. usage: precision_models.py FOLDER

Each goes to FOLDER/NAME/model.onnx, beside tokens.npz: the text of sentences.txt as that model's token ids.
Needs torch and transformers.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download

SENTENCES = Path(__file__).with_name("sentences.txt").read_text().splitlines()
MINILM, BART = "Xenova/all-MiniLM-L6-v2", "facebook/bart-large-cnn"


class Encoder(torch.nn.Module):
    def __init__(self, encoder):
        super().__init__()
        self.encoder = encoder

    def forward(self, input_ids, attention_mask):
        return self.encoder(input_ids=input_ids, attention_mask=attention_mask)[0]


def download_minilm(path):
    shutil.copyfile(hf_hub_download(MINILM, "onnx/model.onnx"), path)


def export_bart_encoder(path):
    encoder = Encoder(transformers.BartModel.from_pretrained(BART).encoder).eval()
    mask = torch.tensor([[1, 1, 1, 1], [1, 1, 0, 0]])
    inputs, output = ["input_ids", "attention_mask"], "last_hidden_state"
    axes = {name: {0: "batch", 1: "sequence"} for name in [*inputs, output]}
    with torch.no_grad():
        torch.onnx.export(
            encoder,
            (mask + 4, mask),
            path,
            input_names=inputs,
            output_names=[output],
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )


def save_tokens(repository, path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    sentences = tokenizer(SENTENCES, padding=True, return_tensors="np")
    passage = tokenizer(" ".join(SENTENCES), truncation=True, max_length=128, return_tensors="np")
    np.savez(path, sentences=sentences["input_ids"], mask=sentences["attention_mask"], passage=passage["input_ids"])


def main():
    for name, repository, fetch in [
        ("all-MiniLM-L6-v2", MINILM, download_minilm),
        ("bart-large-encoder", BART, export_bart_encoder),
    ]:
        folder = Path(sys.argv[1]) / name
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / "tokens.npz").exists():
            fetch(folder / "model.onnx")
        save_tokens(repository, folder / "tokens.npz")


if __name__ == "__main__":
    main()
