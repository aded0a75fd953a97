"""What a job gives: a result, or an error."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from onnx import ModelProto

Report = dict[str, Any]


class Error(Exception):
    """`code` is one of the stable error codes. There is a `report` where verification refused the result."""

    def __init__(self, code: str, detail: str, report: Report | None = None) -> None:
        super().__init__(code, detail, report)
        self.code, self.detail, self.report = code, detail, report

    def __str__(self) -> str:
        return f"{self.detail} [{self.code}]"


@dataclass(repr=False)
class Result:
    path: Path
    report: Report
    summary: str

    @cached_property
    def model(self) -> ModelProto:
        """The result, loaded with its weights. Raises `Error` where it is a folder."""
        import onnx

        if self.path.is_dir():
            raise Error("invalid_option", f"the result '{self.path}' is a folder; give a model in it to onnx.load")
        return onnx.load(self.path)

    def __repr__(self) -> str:
        return f"<Result {self.path}: {self.summary}>"
