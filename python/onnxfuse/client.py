"""Jobs on a running daemon."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import tarfile
import tempfile
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterable
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from typing import Any, TypeVar

from onnxfuse.arguments import Inputs, Option, PathLike, Source, option_pairs, plan_path
from onnxfuse.destination import check_destination, keep_private, put_in_place
from onnxfuse.doubts import check_may_replace_original, warn_of_doubts
from onnxfuse.progress import Watcher, watching
from onnxfuse.results import Error, Result
from onnxfuse.transfer import BLOCK_SIZE, PLAN, body_of, restore_report, with_plan, without_marks

Job = dict[str, Any]
Answer = TypeVar("Answer")

POLL_SECONDS = 0.5
OUTAGE_STATUSES = (502, 503, 504)


class Outage(Error):
    """The daemon, or a proxy in front of it, is temporarily unavailable."""


PASSING_FAULTS = (Outage, urllib.error.URLError, ConnectionError, TimeoutError, HTTPException, tarfile.ReadError)


def error_of(refusal: urllib.error.HTTPError) -> Error:
    kind = Outage if refusal.code in OUTAGE_STATUSES else Error
    with refusal, contextlib.suppress(ValueError, KeyError, TypeError):
        problem = json.load(refusal)
        return kind(problem["code"], problem["detail"], problem.get("report"))
    return kind("http_error", f"the server answered {refusal.code} {refusal.reason}")


class Client:
    """Raises `Error` for what the daemon refuses, and OSError where it cannot be reached.

    A job outlasts a restart of its daemon, so `wait` and `download` keep trying for `patience` seconds.
    """

    def __init__(
        self, url: str = "http://127.0.0.1:8080", token: str | None = None, timeout: float = 300, patience: float = 120
    ) -> None:
        self.url, self.token, self.timeout, self.patience = url.rstrip("/"), token, timeout, patience

    def _persist(self, job_id: str, attempt: Callable[[], Answer]) -> Answer:
        deadline = None
        while True:
            try:
                return attempt()
            except PASSING_FAULTS as fault:
                deadline = deadline or time.monotonic() + self.patience
                if time.monotonic() >= deadline:
                    advice = f"job {job_id} may still be there for wait and download"
                    if isinstance(fault, Outage):
                        raise Error(fault.code, f"{fault.detail}; {advice}") from None
                    raise ConnectionError(f"the daemon does not answer ({fault}); {advice}") from fault
            time.sleep(POLL_SECONDS)

    def _open(
        self, method: str, path: str, body: Iterable[bytes] | None = None, headers: dict[str, str] | None = None
    ) -> HTTPResponse:
        request = urllib.request.Request(self.url + path, body, headers or {}, method=method)
        if self.token:
            request.add_unredirected_header("Authorization", f"Bearer {self.token}".encode().decode("latin-1"))
        try:
            response: HTTPResponse = urllib.request.urlopen(request, timeout=self.timeout)
        except urllib.error.HTTPError as refusal:
            raise error_of(refusal) from None
        return response

    def _call(
        self, method: str, path: str, body: Iterable[bytes] | None = None, headers: dict[str, str] | None = None
    ) -> Job:
        with self._open(method, path, body, headers) as response:
            return dict(json.load(response))

    def submit(self, source: Source, *, inputs: Inputs | None = None, **options: Option) -> str:
        """Uploads a model, an archive or a folder, and returns the job's ID. Send external data by its folder."""
        with tempfile.TemporaryDirectory(prefix="onnxfuse-") as scratch:
            body, headers = body_of(source, inputs, Path(scratch)), None
            if plan := plan_path(options.get("plan"), Path(scratch)):
                body, headers = with_plan(body, plan)
                options["plan"] = PLAN
            query = urllib.parse.urlencode(list(option_pairs(options)))
            return str(self._call("POST", f"/jobs?{query}", body, headers)["id"])

    def job(self, job_id: str) -> Job:
        return self._call("GET", f"/jobs/{job_id}")

    def _await(self, job_id: str, progress: Watcher | bool | None) -> Job:
        def poll() -> Job:
            return self._call("GET", f"/jobs/{job_id}?wait={POLL_SECONDS}")

        with watching(progress) as watcher:
            while (job := self._persist(job_id, poll))["state"] in ("queued", "running"):
                watcher(job.get("stage") or job["state"], job.get("progress", 0))
        if job["state"] != "succeeded":
            raise Error(job["error"]["code"], job["error"]["detail"], job.get("report"))
        return job

    def wait(self, job_id: str, progress: Watcher | bool | None = None) -> Job:
        """Returns the job once it has succeeded."""
        job = self._await(job_id, progress)
        warn_of_doubts(job["report"])
        return job

    def download(self, job_id: str, destination: PathLike) -> Path:
        """Saves a model as that file, and a result of several files as that folder, which must be new or empty."""
        return self._persist(job_id, lambda: self._download(job_id, Path(destination), None))

    def _download(self, job_id: str, destination: Path, source: Path | None) -> Path:
        check_destination(destination)
        destination.parent.mkdir(parents=True, exist_ok=True)
        home = destination if destination.is_dir() else destination.parent
        with tempfile.TemporaryDirectory(prefix=".onnxfuse-", dir=home) as scratch:
            result = self._fetch(job_id, Path(scratch))
            if destination.exists() and destination.is_dir() != result.is_dir():
                kind = "a folder" if result.is_dir() else "one file"
                raise Error("io_error", f"the result of job {job_id} is {kind}, and cannot replace '{destination}'")
            if source:
                keep_private(result, source)
            put_in_place(result, destination)
        return destination

    def _fetch(self, job_id: str, scratch: Path) -> Path:
        draft = scratch / "result"
        with self._open("GET", f"/jobs/{job_id}/model") as response:
            if response.headers["Content-Type"] == "application/x-tar":
                with tarfile.open(fileobj=response, mode="r|") as archive:
                    archive.extractall(draft, filter="data")
                response.read()
                restore_report(draft, response.headers["Onnxfuse-Renamed-Report"])
            else:
                with draft.open("wb") as file:
                    shutil.copyfileobj(response, file, BLOCK_SIZE)
            if response.length:
                raise ConnectionError(f"the download ended {response.length} bytes early")
        return without_marks(draft) if draft.is_dir() else draft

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
        """Like `onnxfuse.optimize`: submits, waits and downloads. Ctrl-C cancels the job."""
        origin, output = Path(source) if isinstance(source, str | os.PathLike) else None, Path(destination)
        check_destination(output, origin is not None and origin.is_dir())
        job_id = self.submit(source, inputs=inputs, **options)
        try:
            job = self._await(job_id, progress)
        except KeyboardInterrupt:
            with contextlib.suppress(Error, OSError, HTTPException):
                self.delete(job_id)
            raise
        if origin and output.is_file() and output.samefile(origin):
            check_may_replace_original(job["report"])
        self._persist(job_id, lambda: self._download(job_id, output, origin))
        warn_of_doubts(job["report"], has_inputs=inputs is not None)
        return Result(output, job["report"], job["summary"])
