"""A source as the body of a request, and the daemon's answer as the files that a local job would make."""

from __future__ import annotations

import itertools
import os
import re
import secrets
import shutil
import tarfile
from collections.abc import Iterator
from pathlib import Path

from onnxfuse.arguments import DATA_SET, Inputs, Source, is_npz_name, path_of, save_inputs
from onnxfuse.results import Error

BLOCK_SIZE = 1 << 20
PACKED = re.compile(rb"\x1f\x8b|\xfd7zXZ|\x28\xb5\x2f\xfd|P\*M\x18|BZh|PK\x03\x04|.{257}ustar", re.DOTALL)

# The daemon reads inputs from among the files, and sends them back with the result. These marks travel with them, so
# that whichever client downloads the result can undo that.
GIVEN_MARK = ".onnxfuse-given"  # a file in each set that came from `inputs`
LONE_MARK = ".onnxfuse-lone"  # a file beside a model that came without a folder
ASIDE_SUFFIX = ".onnxfuse-aside"  # hides a folder's own sets from the daemon

PLAN = "plan.json"
REPORT = "report.json"
LEFT_OUT = re.compile(r"\.git|\.onnxfuse-.{6,}")  # the second is what a killed job leaves


def blocks_of(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while block := file.read(BLOCK_SIZE):
            yield block


def fail(error: OSError) -> None:
    raise error


def files_in(folder: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        folders[:] = [name for name in folders if not LEFT_OUT.fullmatch(name)]
        found |= {os.path.relpath(Path(parent, name), folder): Path(parent, name) for name in names}
    return found


def set_aside(name: str) -> str:
    name = re.sub(rf"(^|/){DATA_SET}(?=/)", rf"\g<0>{ASIDE_SUFFIX}", name)
    return name + ASIDE_SUFFIX if is_npz_name(name) else name


def tar_of(files: dict[str, Path]) -> Iterator[bytes]:
    """A tar that is made as it is sent."""
    for name, path in files.items():
        member = tarfile.TarInfo(name)
        member.size = path.stat().st_size
        yield member.tobuf()
        yield from blocks_of(path)
        yield bytes(-member.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def is_model_name(name: str) -> bool:
    return name.lower().endswith(".onnx")


def is_packed(path: Path) -> bool:
    with path.open("rb") as file:
        return PACKED.match(file.read(tarfile.BLOCKSIZE)) is not None


def given_files(inputs: Inputs, folder: Path) -> dict[str, Path]:
    """A .npz file moves into a folder like the other sets': that has its mark, and tells the daemon what it is."""
    sets = sorted(save_inputs(inputs, folder).iterdir(), key=lambda it: int(re.findall(r"\d+", it.name)[0]))
    if not sets:
        raise Error("invalid_option", "inputs is empty; give at least one set, or leave it out")
    for number, given in enumerate(sets):
        (data_set := folder / f"test_data_set_{number}").mkdir(exist_ok=True)
        (data_set / GIVEN_MARK).touch()
        if given != data_set:
            given.rename(data_set / given.name.removeprefix(f"{number}-"))
    return files_in(folder)


def with_inputs(files: dict[str, Path], given: dict[str, Path]) -> dict[str, Path]:
    """Puts the given sets in the folder that has all the models, in place of its own."""
    home = os.path.commonpath([os.path.dirname(name) for name in filter(is_model_name, files)] or [""])
    aside = {set_aside(name): path for name, path in files.items()}
    return aside | {os.path.join(home, name): path for name, path in given.items()}


def as_folder(model: Path, scratch: Path) -> dict[str, Path]:
    if is_packed(model):
        raise Error("invalid_option", f"inputs cannot be added to '{model}', which is packed; unpack it first")
    (scratch / LONE_MARK).touch()
    return {model.name if is_model_name(model.name) else "model.onnx": model, LONE_MARK: scratch / LONE_MARK}


def body_of(source: Source, inputs: Inputs | None, scratch: Path) -> Iterator[bytes]:
    path = path_of(source, scratch / "source")
    path.stat()  # a missing file is told before anything is sent
    folder = path if path.is_dir() else scratch / "source"  # a large proto is saved as two files
    files = files_in(folder) if folder.exists() else {}
    is_lone = not path.is_dir() and len(files) < 2
    if inputs is None:
        return blocks_of(path) if is_lone else tar_of(files)
    return tar_of(with_inputs(as_folder(path, scratch) if is_lone else files, given_files(inputs, scratch / "feeds")))


def with_plan(body: Iterator[bytes], plan: Path) -> tuple[Iterator[bytes], dict[str, str]]:
    """A form of the plan and the body, and its headers. The daemon tells an archive by its content."""
    boundary = secrets.token_hex(16)

    def head(name: str) -> bytes:
        return f'--{boundary}\r\nContent-Disposition: form-data; name="file"; filename="{name}"\r\n\r\n'.encode()

    opening = head(PLAN) + plan.read_bytes() + b"\r\n" + head("model.onnx")
    form = itertools.chain([opening], body, [f"\r\n--{boundary}--\r\n".encode()])
    return form, {"Content-Type": f"multipart/form-data; boundary={boundary}"}


def restore_report(folder: Path, renamed: str | None) -> None:
    """Takes the daemon's report out, and gives an uploaded one, which came back as `renamed`, its name again."""
    (folder / REPORT).unlink()
    for entry in folder.iterdir():
        if entry.name == renamed:
            entry.rename(folder / REPORT)


def without_marks(folder: Path) -> Path:
    """Undoes `set_aside`, `with_inputs` and `as_folder`, and returns the result."""
    for mark in list(folder.rglob(f"test_data_set_*/{GIVEN_MARK}")):
        shutil.rmtree(mark.parent)
    for own in sorted(folder.rglob(f"*{ASIDE_SUFFIX}"), reverse=True):
        own.rename(own.with_suffix(""))
    if not (folder / LONE_MARK).exists():
        return folder
    (folder / LONE_MARK).unlink()
    rest = list(folder.iterdir())
    return rest[0] if len(rest) == 1 else folder
