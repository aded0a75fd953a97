"""Jobs on a running daemon."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import tarfile
import tempfile
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterable, Iterator
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from typing import Any

from onnxfuse.arguments import Inputs, Option, PathLike, Source, option_pairs, path_of, save_inputs
from onnxfuse.progress import Watcher, watching
from onnxfuse.results import Error, Result

Job = dict[str, Any]

BLOCK_SIZE = 1 << 20
POLL_SECONDS = 0.5
PACKED = re.compile(rb"\x1f\x8b|\xfd7zXZ|\x28\xb5\x2f\xfd|P\*M\x18|BZh|PK\x03\x04|.{257}ustar", re.DOTALL)

# The daemon reads inputs from beside each model, and sends them back with the result. These marks travel with them, so
# that whichever client downloads the result can undo that.
GIVEN_MARK = ".onnxfuse-given"  # a file in each set that came from `inputs`
LONE_MARK = ".onnxfuse-lone"  # a file beside a model that came without a folder
ASIDE_SUFFIX = ".onnxfuse-aside"  # hides a folder's own sets from the daemon


def blocks_of(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while block := file.read(BLOCK_SIZE):
            yield block


def files_in(folder: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if name != ".git"]
        found |= {os.path.relpath(Path(parent, name), folder): Path(parent, name) for name in names}
    return found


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
    data_sets = list(save_inputs(inputs, folder).glob("test_data_set_*"))
    if not data_sets:
        raise Error("invalid_option", "inputs is empty; give at least one set, or leave it out")
    for data_set in data_sets:
        (data_set / GIVEN_MARK).touch()
    return files_in(folder)


def with_inputs(files: dict[str, Path], given: dict[str, Path]) -> dict[str, Path]:
    """Puts the given sets beside each model, in place of the folder's own."""
    homes = {os.path.dirname(name) for name in list(filter(is_model_name, files)) or files}
    aside = {re.sub(r"(^|/)test_data_set_\d+(?=/)", rf"\g<0>{ASIDE_SUFFIX}", name): files[name] for name in files}
    return aside | {os.path.join(home, name): path for home in homes for name, path in given.items()}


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


def restore_layout(folder: Path) -> None:
    """Takes the daemon's report out. An uploaded file of that name has come back as report.json.1."""
    (folder / "report.json").unlink()
    with contextlib.suppress(FileNotFoundError):
        (folder / "report.json.1").rename(folder / "report.json")


def without_inputs(folder: Path) -> Path:
    """Undoes `with_inputs` and `as_folder`, and returns the result."""
    for mark in list(folder.rglob(f"test_data_set_*/{GIVEN_MARK}")):
        shutil.rmtree(mark.parent)
    for own in sorted(folder.rglob(f"test_data_set_*{ASIDE_SUFFIX}"), reverse=True):
        own.rename(own.with_suffix(""))
    if not (folder / LONE_MARK).exists():
        return folder
    (folder / LONE_MARK).unlink()
    rest = list(folder.iterdir())
    return rest[0] if len(rest) == 1 else folder


def check_destination(destination: Path, is_for_folder: bool = False) -> None:
    if any(destination.iterdir()) if destination.is_dir() else is_for_folder and destination.exists():
        raise Error("io_error", f"'{destination}' exists; name a new or an empty folder")


def error_of(refusal: urllib.error.HTTPError) -> Error:
    with refusal, contextlib.suppress(ValueError, KeyError, TypeError):
        problem = json.load(refusal)
        return Error(problem["code"], problem["detail"], problem.get("report"))
    return Error("http_error", f"the server answered {refusal.code} {refusal.reason}")


class Client:
    """Raises `Error` for what the daemon refuses, and OSError where it cannot be reached."""

    def __init__(self, url: str = "http://127.0.0.1:8080", token: str | None = None, timeout: float = 300) -> None:
        self.url, self.token, self.timeout = url.rstrip("/"), token, timeout

    def _open(self, method: str, path: str, body: Iterable[bytes] | None = None) -> HTTPResponse:
        request = urllib.request.Request(self.url + path, body, method=method)
        if self.token:
            request.add_unredirected_header("Authorization", f"Bearer {self.token}".encode().decode("latin-1"))
        try:
            response: HTTPResponse = urllib.request.urlopen(request, timeout=self.timeout)
        except urllib.error.HTTPError as refusal:
            raise error_of(refusal) from None
        return response

    def _call(self, method: str, path: str, body: Iterable[bytes] | None = None) -> Job:
        with self._open(method, path, body) as response:
            return dict(json.load(response))

    def submit(self, source: Source, *, inputs: Inputs | None = None, **options: Option) -> str:
        """Uploads a model, an archive or a folder, and returns the job's ID. Send external data by its folder."""
        query = urllib.parse.urlencode(list(option_pairs(options)))
        with tempfile.TemporaryDirectory(prefix="onnxfuse-") as scratch:
            return str(self._call("POST", f"/jobs?{query}", body_of(source, inputs, Path(scratch)))["id"])

    def job(self, job_id: str) -> Job:
        return self._call("GET", f"/jobs/{job_id}")

    def wait(self, job_id: str, progress: Watcher | bool | None = None) -> Job:
        """Returns the job once it has succeeded."""
        with watching(progress) as watcher:
            while (job := self._call("GET", f"/jobs/{job_id}?wait={POLL_SECONDS}"))["state"] in ("queued", "running"):
                watcher(job.get("stage") or job["state"], job.get("progress", 0))
        if job["state"] != "succeeded":
            raise Error(job["error"]["code"], job["error"]["detail"], job.get("report"))
        return job

    def download(self, job_id: str, destination: PathLike) -> Path:
        """A model becomes that file. A result of several files becomes that folder, which must be new or empty."""
        destination = Path(destination)
        check_destination(destination)
        destination.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".onnxfuse-", dir=destination.parent) as scratch:
            result = self._fetch(job_id, Path(scratch))
            if destination.exists() and destination.is_dir() != result.is_dir():
                kind = "a folder" if result.is_dir() else "one file"
                raise Error("io_error", f"the result of job {job_id} is {kind}, and cannot replace '{destination}'")
            result.replace(destination)
        return destination

    def _fetch(self, job_id: str, scratch: Path) -> Path:
        draft = scratch / "result"
        with self._open("GET", f"/jobs/{job_id}/model") as response:
            if response.headers["Content-Type"] == "application/x-tar":
                with tarfile.open(fileobj=response, mode="r|") as archive:
                    archive.extractall(draft, filter="data")
                response.read()
                restore_layout(draft)
            else:
                with draft.open("wb") as file:
                    shutil.copyfileobj(response, file, BLOCK_SIZE)
            if response.length:
                raise ConnectionError(f"the download ended {response.length} bytes early")
        return without_inputs(draft) if draft.is_dir() else draft

    def delete(self, job_id: str) -> None:
        """Cancels the job, and deletes it with its result."""
        self._open("DELETE", f"/jobs/{job_id}").close()

    def optimize(
        self,
        source: Source,
        destination: PathLike,
        *,
        inputs: Inputs | None = None,
        progress: Watcher | bool | None = None,
        **options: Option,
    ) -> Result:
        """Like `onnxfuse.optimize`, by the steps above. Ctrl-C cancels the job."""
        check_destination(Path(destination), isinstance(source, str | os.PathLike) and Path(source).is_dir())
        job_id = self.submit(source, inputs=inputs, **options)
        try:
            job = self.wait(job_id, progress)
        except KeyboardInterrupt:
            with contextlib.suppress(Error, OSError, HTTPException):
                self.delete(job_id)
            raise
        return Result(self.download(job_id, destination), job["report"], job["summary"])
