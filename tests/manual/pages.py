"""The pages of the manual, and their code blocks as things to run."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from harness import PROGRAM, ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
GUIDES = {page.stem: page for page in PAGES if page.parent.name == "guides"}
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page):
    """The language and the code of each."""
    return BLOCK.findall(page.read_text())


def install(folder):
    """The environment of a user who has the command and the package beside this Python's onnxruntime."""
    package = shutil.copytree(ROOT / "python/onnxfuse", folder / "onnxfuse", ignore=shutil.ignore_patterns("bin"))
    (package / "bin").mkdir()
    (package / "bin/onnxfuse").symlink_to(PROGRAM)
    site = next(path for path in sys.path if Path(path, "onnxruntime").is_dir())
    path = os.pathsep.join([str(package / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    return os.environ | {"PATH": path, "PYTHONPATH": str(folder), "ONNXFUSE_RUNTIME_HOME": site}


def run_block(language, code, folder, environment):
    """Returns what it printed. A comment may say what that must show."""
    command = {"sh": ["bash", "-euc"], "python": [sys.executable, "-c"]}[language]
    done = subprocess.run([*command, code], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, f"{code}\n{done.stderr}"
    if promised := re.search(r'  # shows "(.*)"', code, re.MULTILINE):
        assert promised[1] in done.stdout, f"{code}\n{done.stdout}"
    return done.stdout + done.stderr


def summaries(printed):
    """The lines in which the command says what it made. Each must say that all of it was verified."""
    lines = re.findall(r"^.* nodes;.*$", printed, re.MULTILINE)
    assert all("passed" in line and not re.search("inconclusive|skipped", line) for line in lines), lines
    return lines
