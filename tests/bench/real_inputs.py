"""Real inputs for sampled_models.py: photographs, printed pages, speech and files.

Each function makes one part, CALIBRATION or EVALUATION. No photograph, sentence or file is in both.
"""

import json
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageDraw, ImageFont
from scipy.signal import resample_poly
from sklearn.datasets import load_sample_image
from timing import load

CALIBRATION, EVALUATION = range(2)
VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
VOICE_RATE, SPEECH_RATE = 22050, 16000
SCIKIT_IMAGE = "scikit-image==0.26.0"
PHOTOGRAPHS = (
    ("astronaut.png", "china.jpg", "rocket.jpg", "camera.png", "ihc.png", "gravel.png"),
    ("chelsea.png", "flower.jpg", "coffee.png", "motorcycle_right.png", "coins.png", "brick.png"),
)
SENTENCES = (
    (
        "A cold wind blew across the empty market square.",
        "Add two eggs and stir until the batter is smooth.",
        "The library will be closed for repairs in August.",
        "My brother keeps bees behind the old garage.",
        "Which platform does the night express leave from?",
        "They carried the piano up five flights of stairs.",
        "Thick fog delayed the ferry for several hours.",
        "You can pay by card at the second counter.",
    ),
    (
        "The baker lights his ovens long before sunrise.",
        "Somebody has left a green umbrella in the hall.",
        "We walked along the beach until it grew dark.",
        "How many chairs do we need for the wedding?",
        "Her first novel was translated into twelve languages.",
        "The mechanic promised to call back on Thursday.",
        "Wild geese gather on the lake every autumn.",
        "Switch off the lamp when you go to bed.",
    ),
)

Sample = tuple[np.ndarray, ...]  # a model's inputs, in their order


class Packages:
    """Installs a package for its data or for one function, each in a folder of its own and without its dependencies."""

    home = Path()

    @classmethod
    def folder(cls, requirement: str) -> Path:
        folder = cls.home / requirement.replace("==", "-")
        if not folder.exists():
            flags = ["--quiet", "--no-deps", "--no-compile", "--target", str(folder)]
            subprocess.run([sys.executable, "-m", "pip", "install", *flags, requirement], check=True)
        return folder

    @classmethod
    def make_importable(cls, *requirements: str) -> None:
        sys.path += [str(cls.folder(requirement)) for requirement in requirements]


def photograph(name: str) -> Image.Image:
    bundled = Packages.folder(SCIKIT_IMAGE) / "skimage" / "data" / name
    return Image.open(bundled).convert("RGB") if bundled.exists() else Image.fromarray(load_sample_image(name))


def crops(part: int, count: int, side: int) -> Iterator[Image.Image]:
    random = np.random.default_rng(part)
    for name in np.resize(PHOTOGRAPHS[part], count):
        whole = photograph(name)
        length = round(min(whole.size) * random.uniform(0.6, 1))
        left, top = (int(random.integers(extent - length + 1)) for extent in whole.size)
        yield whole.crop((left, top, left + length, top + length)).resize((side, side))


def as_batch(image: Image.Image, mean: object = 0.5, deviation: object = 0.5) -> Sample:
    normalized = (np.asarray(image) / 255 - np.array(mean)) / np.array(deviation)
    return (np.ascontiguousarray(np.moveaxis(normalized, -1, 0)[None], np.float32),)


def photographs(part: int, count: int, side: int, mean: object = 0.5, deviation: object = 0.5) -> list[Sample]:
    return [as_batch(crop, mean, deviation) for crop in crops(part, count, side)]


def pages(part: int, count: int, width: int, n_lines: int) -> list[Sample]:
    """Lines of print. A pale photograph is the paper."""
    line_height, random, samples = 48, np.random.default_rng(part), []
    words = " ".join(SENTENCES[part]).split()
    for crop in crops(part, count, width):
        page = crop.crop((0, 0, width, line_height * n_lines)).point(lambda level: 190 + level // 4)
        for line in range(n_lines):
            first, size, ink = (int(number) for number in random.integers((0, 19, 0), (len(words) - 4, 26, 80)))
            text, font = " ".join(words[first : first + 4]), ImageFont.load_default(size)
            left = random.uniform(2, max(2, width - font.getlength(text)))
            ImageDraw.Draw(page).text((left, line_height * line + 10), text, (ink, ink, ink), font)
        samples.append(as_batch(page))
    return samples


def phonemes(part: int) -> list[Sample]:
    """The sentences as Piper's voices take them. Without noise, two runs give the same speech."""
    Packages.make_importable("piper-tts==1.8.0")
    phonemizer = import_module("piper.phonemize_espeak").EspeakPhonemizer()
    to_ids = import_module("piper.phoneme_ids").phonemes_to_ids
    table = json.loads(Path(hf_hub_download(VOICE[0], f"{VOICE[1]}.json")).read_text())["phoneme_id_map"]
    spelled = [to_ids(phonemizer.phonemize("en-us", sentence)[0], table) for sentence in SENTENCES[part]]
    return [(np.array([ids]), np.array([len(ids)]), np.array([0, 1, 0], np.float32)) for ids in spelled]


@cache
def waves(part: int) -> list[np.ndarray]:
    """The sentences spoken, over a faint hiss as of a microphone."""
    voice, random = load(Path(hf_hub_download(*VOICE))), np.random.default_rng(part)
    names = [value.name for value in voice.get_inputs()]
    spoken = (voice.run(None, dict(zip(names, sample, strict=True)))[0].ravel() for sample in phonemes(part))
    resampled = (resample_poly(wave, SPEECH_RATE, VOICE_RATE) for wave in spoken)
    return [(wave + random.normal(0, 0.002, len(wave))).astype(np.float32) for wave in resampled]


def utterances(part: int) -> list[Sample]:
    return [(((wave - wave.mean()) / wave.std())[None],) for wave in waves(part)[:4]]


def audio_chunks(part: int) -> list[Sample]:
    """For a voice detector that streams: eight chunks of each sentence, from its first sample to its last."""
    length, state = 576, np.zeros((2, 1, 128), np.float32)
    return [
        (wave[None, start : start + length], state, np.array(SPEECH_RATE))
        for wave in waves(part)
        for start in np.linspace(0, len(wave) - length, 8, dtype=int)
    ]


def file_ends(part: int) -> list[Sample]:
    """The first and last bytes of files of several types."""
    length, samples = 1024, []
    for suffix in ("py", "pyi", "so", "png", "jpg", "txt", "npz"):
        paths = sorted(Packages.folder(SCIKIT_IMAGE).rglob(f"*.{suffix}"))
        contents = [data for data in map(Path.read_bytes, paths) if len(data) >= 2 * length]
        samples += [(np.array([[*data[:length], *data[-length:]]], np.int32),) for data in contents[part::2][:4]]
    return samples
