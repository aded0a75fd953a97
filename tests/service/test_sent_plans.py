"""The option `plan` over HTTP names one of the job's own files."""

import json

import pytest
from harness import PLAIN, make_form, make_tar, optimize, read_tar, slow_archive

MODEL = {"model.onnx": PLAIN.read_bytes()}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A result, and its report's file."""
    folder = tmp_path_factory.mktemp("made")
    report = folder / "report.json"
    return optimize(PLAIN, folder / "out.onnx", "--disable=gelu", "--precision=int8", "--report", report), report


def test_a_plan_comes_beside_a_model_or_in_an_archive(daemon, made):
    result, report = made
    for name in ("a.json", "z.json"):
        assert daemon.post(f"/optimize?plan={name}", *make_form(MODEL | {name: report.read_bytes()})).body == result
    answer = daemon.post("/optimize?plan=./plans/a", make_tar(MODEL | {"plans/a": report.read_bytes()}))
    assert read_tar(answer.body)["model.onnx"] == result


def test_a_job_keeps_its_plan_over_a_restart(serve, made):
    result, report = made
    daemon = serve(workers=1)
    blocker = daemon.submit(slow_archive(4000))
    job_id = daemon.post("/jobs?plan=plan", *make_form(MODEL | {"plan": report.read_bytes()})).json["id"]
    assert daemon.job(job_id)["state"] == "queued"
    daemon.kill()
    daemon.start().request("DELETE", f"/jobs/{blocker}")
    assert daemon.finish(job_id)["report"]["plan"] == json.loads(report.read_text())["plan"]
    assert daemon.get(f"/jobs/{job_id}/model").body == result


def test_a_plan_is_never_a_file_outside_the_job(daemon, made):
    for name in ("missing.json", made[1], "../" * 20 + str(made[1])):
        answer = daemon.post(f"/optimize?plan={name}", PLAIN.read_bytes())
        assert answer.json["code"] == "invalid_option" and "not among the job's files" in answer.json["detail"]


def test_a_damaged_plan_fails_its_job(daemon):
    answer = daemon.post("/optimize?plan=plan", *make_form(MODEL | {"plan": b"{"}))
    assert answer.json["code"] == "invalid_option" and "the plan cannot be used" in answer.json["detail"]
