"""The recipes of the manual, as things to run."""

import re
import shlex
from dataclasses import dataclass

from harness import ROOT


@dataclass
class Recipe:
    export: list[str]
    preparation: str | None  # a script between the two
    optimize: list[str]  # without the program's name
    script: str | None


def read_recipes():
    """By the folder that each exports to."""
    manual = (ROOT / "docs/recipes.md").read_text()
    python = r"\n\n```python\n([^`]*)```"
    found = re.findall(rf"```sh\n(.*)\n(?:```{python}\n\n```sh\n)?onnxfuse (.*)\n```(?:{python})?", manual)
    return {
        export.split()[-1]: Recipe(shlex.split(export), preparation, shlex.split(line), script)
        for export, preparation, line, script in found
    }
