"""The tiny random-weight models from the real exporters, in tests/fixtures/exports."""

from pathlib import Path

import numpy as np
from builder import Case

FOLDER = Path(__file__).resolve().parents[1] / "fixtures/exports"
NAMES = sorted(path.name for path in FOLDER.iterdir())


def load_folder(folder):
    return Case(folder / "model.onnx", [dict(np.load(path)) for path in sorted(folder.glob("feed*.npz"))])


def load(name):
    return load_folder(FOLDER / name)
