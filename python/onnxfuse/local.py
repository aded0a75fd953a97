"""Jobs on this machine."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from onnxfuse import program
from onnxfuse.arguments import Inputs, Option, PathLike, Source, option_pairs, path_of, plan_path, save_inputs
from onnxfuse.doubts import warn_of_doubts
from onnxfuse.progress import Watcher
from onnxfuse.results import Report, Result


def flags_of(options: Mapping[str, Option], inputs: Inputs | None, scratch: Path) -> list[str]:
    feeds = inputs if isinstance(inputs, str | os.PathLike | None) else save_inputs(inputs, scratch / "feeds")
    plan = plan_path(options.get("plan"), scratch)
    return [f"--{name}={value}" for name, value in option_pairs({"feeds": feeds, **options, "plan": plan})]


def run_optimize(source: Path, destination: PathLike, flags: list[str], progress: Watcher | bool | None) -> Result:
    words = [*flags, "--report=-", f"--output={Path(destination)}", "--", str(source)]
    result = Result(Path(destination), *program.run("optimize", words, progress))
    warn_of_doubts(result.report, has_inputs=any(flag.startswith("--feeds=") for flag in flags))
    return result


def optimize(
    source: Source,
    destination: PathLike,
    *,
    inputs: Inputs | None = None,
    progress: Watcher | bool | None = None,
    **options: Option,
) -> Result:
    """Optimizes a model or an export folder into `destination`, and verifies it with the installed onnxruntime.

    `inputs`, for verification and calibration, are a dictionary of arrays, a .npz file, a folder of such files, or a list of these.
    `options` are the job options, such as precision="int8", dim={"batch": 1} or disable=["gelu"]. `plan` takes
    an earlier result's report, and reproduces that result. Raises `Error`.
    """
    with tempfile.TemporaryDirectory(prefix="onnxfuse-") as folder:
        scratch = Path(folder)
        flags = flags_of(options, inputs, scratch)
        return run_optimize(path_of(source, scratch / "source"), destination, flags, progress)


def verify(
    original: Source,
    result: Source,
    *,
    inputs: Inputs | None = None,
    progress: Watcher | bool | None = None,
    **options: Option,
) -> Report:
    """Runs two models and returns how they compare. Raises `Error`, with that as its report, unless they agree.

    `options` are those that `result` was made with.
    """
    with tempfile.TemporaryDirectory(prefix="onnxfuse-") as folder:
        scratch = Path(folder)
        models = [str(path_of(original, scratch / "original")), str(path_of(result, scratch / "result"))]
        return program.run("verify", [*flags_of(options, inputs, scratch), "--", *models], progress)[0]
