"""Runs the program that the package carries."""

import json
import os
import re
import subprocess
import tempfile
import traceback
import warnings
from collections.abc import Iterable
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path

from onnxfuse.progress import Watcher, watching
from onnxfuse.results import Error, Report

PATH = Path(__file__).parent / "bin/onnxfuse"
EXIT_USAGE = 2
PREFIX = "onnxfuse: "  # of notices and errors


def environment() -> dict[str, str]:
    """Tells the program where this Python's onnxruntime is, without importing it."""
    runtime = find_spec("onnxruntime")
    if not (runtime and runtime.origin):
        return dict(os.environ)
    return {"ONNXFUSE_RUNTIME_HOME": str(Path(runtime.origin).parents[1]), **os.environ}


def follow(lines: Iterable[str], watcher: Watcher) -> list[str]:
    """Passes progress on, and returns the other lines."""
    messages = []
    for line in lines:
        if step := re.fullmatch(r"progress ([\d.]+) (.*)\n", line):
            watcher(step[2], float(step[1]))
        else:
            messages.append(line.rstrip())
    return messages


def warn(notice: str) -> None:
    """Warns at the line that called the package."""
    files = [Path(frame.filename) for frame in reversed(traceback.extract_stack())]
    own_frames = list(takewhile(lambda file: file.parent == Path(__file__).parent, files))
    warnings.warn(notice, stacklevel=len(own_frames) + 1)


def error_of(status: int, message: str, report: Report | None) -> Error:
    message = message.removeprefix(PREFIX)
    if status == EXIT_USAGE:
        return Error("invalid_option", message)
    if coded := re.fullmatch(r"(.*) \[(\w+)\]", message):
        return Error(coded[2], coded[1], report)
    return Error("internal_error", f"the program ended with status {status} {message}".rstrip())


def run(command: str, words: Iterable[str], progress: Watcher | bool | None) -> tuple[Report, str]:
    """Returns the JSON that the command prints, and its last message. Its notices become warnings."""
    with tempfile.TemporaryFile() as printed, watching(progress) as watcher:
        process = subprocess.Popen(
            [PATH, command, "--progress=lines", *words],
            stdin=subprocess.DEVNULL,
            stdout=printed,
            stderr=subprocess.PIPE,
            env=environment(),
            encoding="utf-8",
            errors="replace",
        )
        try:
            messages = follow(process.stderr or (), watcher)
        except BaseException:  # such as Ctrl-C: the program removes what it has half written
            process.terminate()
            raise
        finally:
            process.communicate()
        printed.seek(0)
        text = printed.read()
    last = messages[-1] if messages else ""
    for message in messages if process.returncode == 0 else messages[:-1]:
        if message.startswith(PREFIX):
            warn(message)
    if process.returncode != 0:
        raise error_of(process.returncode, last, json.loads(text) if text and process.returncode > 0 else None)
    return json.loads(text), last


def save(draft: Path, output: Path, original: Path, how: str) -> None:
    """Puts a model and its data file in place as `optimize` does; server/cli/save.c explains `how`."""
    command = [str(word) for word in (PATH, "save-result", draft, output, original, how)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode != 0:
        raise error_of(done.returncode, done.stderr.rstrip(), None)
