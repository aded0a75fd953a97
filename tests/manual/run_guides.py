"""usage: run_guides.py FOLDER [GUIDE...]

Runs every block of each guide, in order, in an empty folder and with the pretrained models that it names. Only Stable
Diffusion is a small pipeline with random weights, in a folder of the real one's name.
"""

import json
import shutil
import sys
from pathlib import Path
from pydoc_data.topics import topics

import diffusers
import transformers
from pages import GUIDES, blocks, install, run_block, summaries
from PIL import Image
from sklearn.datasets import load_sample_image


def save_photographs(folder):
    """Overlapping parts of scikit-learn's two, and one of them whole."""
    (folder / "photos").mkdir()
    for name in ("china", "flower"):
        pixels = load_sample_image(f"{name}.jpg")
        for left in (0, 100, 200):
            Image.fromarray(pixels[:, left : left + len(pixels)]).save(folder / f"photos/{name}-{left}.jpg")
    Image.fromarray(load_sample_image("china.jpg")).save(folder / "building.jpg")


def save_prompts(folder):
    """Passages from Python's manual."""
    (folder / "prompts").mkdir()
    for name in ("assignment", "binary", "calls", "class", "exceptions", "for", "function", "import"):
        (folder / f"prompts/{name}.txt").write_text(topics[name][:1000])


def save_pipeline(folder):
    (folder / "vocab.json").write_text(json.dumps({"<|startoftext|>": 0, "<|endoftext|>": 1}))
    (folder / "merges.txt").write_text("")
    text = transformers.CLIPTextConfig(2, 32, 64, num_hidden_layers=2, num_attention_heads=4)
    pipeline = diffusers.StableDiffusionPipeline(
        vae=diffusers.AutoencoderKL(block_out_channels=[128]),
        text_encoder=transformers.CLIPTextModel(text),
        tokenizer=transformers.CLIPTokenizer(folder / "vocab.json", folder / "merges.txt", model_max_length=77),
        unet=diffusers.UNet2DConditionModel(
            16, block_out_channels=[32] * 4, layers_per_block=1, cross_attention_dim=32
        ),
        scheduler=diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )
    pipeline.save_pretrained(folder / "stable-diffusion-v1-5/stable-diffusion-v1-5")


def run_guide(name, folder):
    shutil.rmtree(folder, ignore_errors=True)
    environment = install(folder / "site")
    if name == "chat":
        save_prompts(folder)
    if name == "images":
        save_photographs(folder)
        save_pipeline(folder)
    for language, code in blocks(GUIDES[name]):
        for summary in summaries(run_block(language, code, folder, environment)):
            print(f"{name}: {summary}", flush=True)
    shutil.rmtree(folder)


if __name__ == "__main__":
    for guide in sys.argv[2:] or GUIDES:
        run_guide(guide, Path(sys.argv[1], guide).resolve())
