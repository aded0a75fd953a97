"""What goes when space runs short, and what stays."""

import contextlib
import sqlite3

import pytest
from harness import PLAIN, make_tar, slow_archive, wait_for

MODEL = PLAIN.read_bytes()
MIB = 1 << 20
HOUR = 3600 * 1000  # milliseconds


def with_notes(size):
    return make_tar({"model.onnx": MODEL, "notes": bytes(size)})


def store(daemon, upload=MODEL):
    return daemon.finish(daemon.submit(upload))["id"]


def kept(daemon):
    return {job["id"] for job in daemon.jobs()}


def deliver(daemon, upload, headers=None):
    """Returns once the daemon, too, has seen the request end."""
    answer = daemon.post("/optimize", upload, headers)
    assert answer.status == 200, answer.body
    job = answer.headers["Onnxfuse-Job"]
    wait_for(lambda: any(entry["event"] == "request" and entry.get("job") == job for entry in daemon.log()))
    return job


def sql(daemon, statement, *values):
    with contextlib.closing(sqlite3.connect(daemon.data / "jobs.db")) as database, database:
        database.execute(statement, values)


@pytest.mark.parametrize("send", [bytes, lambda body: iter([body])], ids=["declared", "chunked"])
def test_delivered_results_give_way_on_a_small_disk_and_no_other_does(serve, small_disk, optimized_plain, send):
    daemon = small_disk(serve)
    unfetched = [store(daemon), deliver(daemon, MODEL, {"Accept": "application/json"})]
    for _ in range(8):
        deliver(daemon, send(with_notes(MIB)))
    assert [daemon.get(f"/jobs/{job}/model").body for job in unfetched] == [optimized_plain] * 2


def test_a_delivered_result_stays_until_its_room_is_needed(serve, small_disk):
    daemon = small_disk(serve)
    job = deliver(daemon, with_notes(MIB))
    assert daemon.post("/optimize", bytes(9 * MIB)).problem == (507, "disk_full")  # it would not fit anyway
    daemon.stop()
    assert daemon.start().get(f"/jobs/{job}/model").status == 200

    (daemon.disk / "another program's").write_bytes(bytes(5 * MIB + MIB // 2))
    wait_for(lambda: job not in kept(daemon))


def test_a_job_that_outgrew_its_upload_finds_room_when_sent_again(serve, small_disk):
    daemon = small_disk(serve)
    job = deliver(daemon, with_notes(MIB + MIB // 2))
    assert daemon.post("/optimize", slow_archive(3, "zeros")).problem == (507, "disk_full")
    wait_for(lambda: job not in kept(daemon))
    wait_for(lambda: daemon.post("/optimize", slow_archive(3, "zeros")).status == 200)


def test_failed_jobs_push_out_one_another_and_no_result(serve):
    daemon = serve(max_stored=1)
    result, *failed = [store(daemon, upload) for upload in (MODEL, b"junk", b"junk", b"junk")]
    sql(daemon, "UPDATE jobs SET bytes = ? WHERE state = 'failed'", 400_000)  # as with a long report
    wait_for(lambda: failed[0] not in kept(daemon))
    assert kept(daemon) == {result, *failed[1:]}


@pytest.mark.parametrize(
    ("shifts", "gone"),
    [
        pytest.param([(-9 * HOUR, -9 * HOUR), (HOUR, HOUR), (0, 0)], 0, id="set back after the second"),
        pytest.param([(HOUR, HOUR), (HOUR, HOUR), (0, 0)], 0, id="set back after both"),
        pytest.param([(-HOUR, -HOUR), (-3 * HOUR, -3 * HOUR), (-2 * HOUR, -2 * HOUR)], 0, id="set back long ago"),
        pytest.param([(-3 * HOUR, 0), (-2 * HOUR, -2 * HOUR), (-HOUR, -HOUR)], 1, id="the first ran longest"),
    ],
)
def test_the_result_that_finished_first_goes_first_whatever_the_clock_did(serve, shifts, gone):
    daemon = serve()
    jobs = [store(daemon) for _ in shifts]
    daemon.stop()
    shift = "UPDATE jobs SET bytes = 100, created_at = created_at + ?, finished_at = finished_at + ? WHERE id = ?"
    for job, (created, finished) in zip(jobs, shifts, strict=True):
        sql(daemon, shift, created, finished, job)
    daemon.start(max_stored=200)
    wait_for(lambda: len(kept(daemon)) < 3)
    assert set(jobs) - kept(daemon) == {jobs[gone]}
