"""Python values, as the files and the options that the program takes."""

from __future__ import annotations

import copy
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from onnx import ModelProto

PathLike: TypeAlias = "str | os.PathLike[str]"
Source: TypeAlias = "PathLike | ModelProto"
InputSet: TypeAlias = "Mapping[str, ArrayLike] | PathLike"
Inputs: TypeAlias = "InputSet | Iterable[InputSet]"
Option: TypeAlias = "PathLike | float | Mapping[str, object] | Iterable[str] | None"

DATA_SET = r"test_data_set_\d+"
SIZE_THRESHOLD = 1024  # bytes from which a tensor is external, in ONNX Runtime's optimizer and here


def option_pairs(options: Mapping[str, Option]) -> Iterator[tuple[str, str]]:
    for name, value in options.items():
        if isinstance(value, bool):
            yield name, ("require" if name == "verify" else "on") if value else "off"
        elif isinstance(value, Mapping):
            yield from ((name, f"{key}={size}") for key, size in value.items())
        elif isinstance(value, os.PathLike):
            yield name, os.fspath(value)
        elif isinstance(value, Iterable) and not isinstance(value, str):
            yield name, ",".join(value)
        elif value is not None:
            yield name, str(value)


def plan_path(plan: Option, folder: Path) -> Path | None:
    """A plan or a report that is no file yet is saved in `folder`."""
    if isinstance(plan, Mapping):
        (folder / "plan.json").write_text(json.dumps(plan))
        return folder / "plan.json"
    if not isinstance(plan, str | os.PathLike | None):
        raise TypeError(f"expected a plan, a report or the path of one, not {type(plan).__name__}")
    return None if plan is None else Path(plan)


def save_with_data_file(
    model: ModelProto, path: Path, size_threshold: int = SIZE_THRESHOLD, convert_attribute: bool = False
) -> None:
    """The data file is named afterwards: onnx refuses a name that a file in the working directory has."""
    import onnx
    from onnx import external_data_helper

    model = copy.deepcopy(model)
    external_data_helper.convert_model_to_external_data(
        model, size_threshold=size_threshold, convert_attribute=convert_attribute
    )
    for tensor in external_data_helper._get_all_tensors(model):
        if external_data_helper.uses_external_data(tensor) and tensor.HasField("raw_data"):
            external_data_helper.set_external_data(tensor, f"{path.name}.data")
    onnx.save(model, path, format="protobuf")


def path_of(source: Source, folder: Path) -> Path:
    """A ModelProto is saved in `folder`, and is left as it was."""
    if isinstance(source, str | os.PathLike):
        return Path(source)
    import onnx

    if not isinstance(source, onnx.ModelProto):
        raise TypeError(f"expected a path or an onnx.ModelProto, not {type(source).__name__}")
    folder.mkdir()
    path = folder / "model.onnx"
    if sum(len(tensor.raw_data) for tensor in source.graph.initializer) < onnx.checker.MAXIMUM_PROTOBUF * 0.9:
        onnx.save(source, path)
    else:
        save_with_data_file(source, path)
    return path


def is_npz_name(name: str) -> bool:
    return name.lower().endswith(".npz")


def sets_at(path: Path) -> list[Path]:
    """What `--feeds` takes this path for."""
    if not path.is_dir():
        return [path]
    sets = [entry for entry in path.iterdir() if is_npz_name(entry.name) or re.fullmatch(DATA_SET, entry.name)]
    return sorted((entry for entry in sets if not entry.name.startswith("._")), key=lambda it: (len(it.name), it.name))


def sets_of(inputs: Inputs) -> Iterator[Mapping[str, ArrayLike] | Path]:
    entries: Iterable[InputSet] = [inputs] if isinstance(inputs, Mapping | str | os.PathLike) else inputs
    for entry in entries:
        yield from [entry] if isinstance(entry, Mapping) else sets_at(Path(entry))


def save_arrays(arrays: Mapping[str, ArrayLike], folder: Path) -> None:
    """As ONNX's test data, which unlike a .npz file can hold bfloat16 and arrays of Python's strings."""
    import numpy
    import onnx

    folder.mkdir()
    for index, (name, array) in enumerate(arrays.items()):
        tensor = onnx.numpy_helper.from_array(numpy.asarray(array), name)
        (folder / f"input_{index}.pb").write_bytes(tensor.SerializeToString())


def save_inputs(inputs: Inputs, folder: Path) -> Path:
    """Makes `folder` one that `--feeds` takes. A file keeps its name, after a number that keeps the order."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, given in enumerate(sets_of(inputs)):
        if isinstance(given, Mapping):
            save_arrays(given, folder / f"test_data_set_{number}")
        elif given.is_dir():
            (data_set := folder / f"test_data_set_{number}").mkdir()
            for file in given.glob("input_*.pb"):
                (data_set / file.name).symlink_to(file.resolve())
        else:
            name = given.name if is_npz_name(given.name) else f"{given.name}.npz"
            (folder / f"{number}-{name}").symlink_to(given.resolve(strict=True))
    return folder
