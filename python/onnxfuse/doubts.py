"""What a caller must hear of a result that nothing has checked, or not as they asked."""

from onnxfuse.program import PREFIX, warn
from onnxfuse.results import Error, Report

TURNED_OFF = "verify is off"
MISFIT = "given inputs did not fit"


def reports_in(whole: Report) -> list[Report]:
    return list(whole.get("models", [whole]))


def is_unchecked(report: Report) -> bool:
    """Whether verification has not passed it, though the caller did not turn that off."""
    verification = report["verification"]
    return bool(verification["status"] != "passed" and verification["detail"] != TURNED_OFF)


def warn_of_doubts(whole: Report, has_inputs: bool = False) -> None:
    for report in reports_in(whole):
        where = f"{PREFIX}{report['path']}: " if "path" in report else PREFIX
        status, detail = report["verification"]["status"], report["verification"]["detail"]
        if has_inputs and status == "skipped":
            warn(f"{where}the result is not verified, and the given inputs were not used: {detail}")
        elif is_unchecked(report):
            warn(f"{where}the result is not verified: {detail}")
        for warning in report["warnings"]:
            if MISFIT in warning:
                warn(where + warning)


def check_may_replace_original(whole: Report) -> None:
    if any(report["options"]["precision"] != "keep" and is_unchecked(report) for report in reports_in(whole)):
        raise Error("not_verified", "a lossy result would replace its original unverified; choose another name")
