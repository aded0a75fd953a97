"""usage: run_recipes.py LIBRARY FOLDER [NAME...]

Runs each recipe that has a script, with its pretrained model. Exports that are in FOLDER already are used.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from harness import PROGRAM
from PIL import Image
from recipes import read_recipes
from sklearn.datasets import load_sample_image


def save_photographs():
    """Overlapping parts of scikit-learn's two, and one of them whole."""
    Path("photos").mkdir(exist_ok=True)
    for name in ("china", "flower"):
        pixels = load_sample_image(f"{name}.jpg")
        for left in (0, 100, 200):
            Image.fromarray(pixels[:, left : left + len(pixels)]).save(f"photos/{name}-{left}.jpg")
    Image.fromarray(load_sample_image("china.jpg")).save("building.jpg")


def main(library, folder, *names):
    os.environ["ONNXFUSE_ORT_LIBRARY"] = os.path.abspath(library)
    os.makedirs(folder, exist_ok=True)
    os.chdir(folder)
    save_photographs()
    for name, recipe in read_recipes().items():
        if not recipe.script or (names and name not in names):
            continue
        if not Path(name).exists():
            subprocess.run([Path(sys.executable).parent / recipe.export[0], *recipe.export[1:]], check=True)
        if recipe.preparation:
            subprocess.run([sys.executable, "-c", recipe.preparation], check=True)
        shutil.rmtree(recipe.optimize[recipe.optimize.index("-o") + 1], ignore_errors=True)
        subprocess.run([PROGRAM, *recipe.optimize], check=True)
        printed = subprocess.check_output([sys.executable, "-c", recipe.script], text=True)
        print(printed)
        assert recipe.script.rpartition("# ")[2].strip() in printed, "the script's last comment says what it prints"


if __name__ == "__main__":
    main(*sys.argv[1:])
