"""Puts a downloaded result in its place, by the rules of the command line."""

from __future__ import annotations

import contextlib
import os
import stat
from pathlib import Path

from onnxfuse.results import Error
from onnxfuse.transfer import LEFT_OUT, is_model_name

SHARED = stat.S_IRWXG | stat.S_IRWXO


def has_content(folder: Path) -> bool:
    return any(name != "lost+found" and not LEFT_OUT.fullmatch(name) for name in os.listdir(folder))


def check_destination(destination: Path, is_for_folder: bool = False) -> None:
    if has_content(destination) if destination.is_dir() else is_for_folder and destination.exists():
        raise Error("io_error", f"'{destination}' exists; name a new or an empty folder")


def limit_permissions(path: Path, source: Path) -> None:
    """Takes from the group and the others each right that they lack on `source`."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):  # as on a disk without modes
        own, allowed = path.stat(), source.stat()
        rights = allowed.st_mode & SHARED
        if not source.is_dir():  # whoever may read an archive may enter its folders
            rights |= (rights & 0o44) >> 2
        if own.st_gid != allowed.st_gid:
            rights = (rights & rights >> 3) * 0o11
        path.chmod(stat.S_IMODE(own.st_mode) & (rights | ~SHARED))


def keep_private(result: Path, source: Path) -> None:
    """A data file may have a new name, so what the source lacks is as private as the files that it stands for."""
    for path in [result, *result.rglob("*")]:
        own = source / path.relative_to(result)
        gone = [] if own.exists() else [old for old in own.parent.glob("*") if not path.with_name(old.name).exists()]
        for counterpart in (source, own, *filter(Path.is_file, gone)):
            limit_permissions(path, counterpart)


def put_in_place(result: Path, destination: Path) -> None:
    """A folder that is there is filled, since it may be a mount point or a link. Its models come last."""
    if destination.is_dir():
        for entry in sorted(result.iterdir(), key=lambda entry: is_model_name(entry.name)):
            entry.rename(destination / entry.name)
    else:
        limit_permissions(result, destination)
        result.replace(destination)
