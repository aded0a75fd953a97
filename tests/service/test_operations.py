"""What an operator meets: crashes, the data directory, a full disk, TLS and the log."""

import contextlib
import http.client
import json
import re
import sqlite3
import ssl

import pytest
from harness import (
    PLAIN,
    ROOT,
    make_certificate,
    make_tar,
    read_files,
    read_tar,
    run,
    slow_archive,
    wait_for,
    write_files,
)

ENDLESS = 30_000  # megabytes


def wait_until_running(daemon, job):
    wait_for(lambda: daemon.job(job)["stage"] == "unpack")


def sql(daemon, script):
    with contextlib.closing(sqlite3.connect(daemon.data / "jobs.db")) as database:
        database.executescript(script)


def test_a_job_that_is_there_at_two_deaths_is_failed_and_no_other(serve, optimized_plain):
    daemon = serve(workers=2)
    deadly, bystander = daemon.submit(slow_archive(ENDLESS)), daemon.submit(slow_archive(ENDLESS))
    queued = daemon.submit(PLAIN.read_bytes())
    wait_until_running(daemon, deadly)
    wait_until_running(daemon, bystander)
    daemon.kill()

    wait_until_running(daemon.start(), deadly)
    assert daemon.job(bystander)["state"] == daemon.job(queued)["state"] == "queued"
    daemon.kill()

    assert daemon.start().finish(deadly)["error"]["code"] == "crashed"
    wait_until_running(daemon, bystander)
    daemon.request("DELETE", f"/jobs/{bystander}")
    assert daemon.finish(queued)["state"] == "succeeded"
    assert daemon.get(f"/jobs/{queued}/model").body == optimized_plain


def test_a_start_sweeps_up_half_written_files_and_nothing_else(serve):
    daemon = serve()
    job = daemon.finish(daemon.submit(PLAIN.read_bytes()))["id"]
    daemon.kill()
    leftovers = {f"{job}/upload/model.onnx": b"used", f"{job}/unpacked/a": b"", "notes.txt": b"mine"}
    write_files(daemon.data / "jobs", leftovers)
    daemon.start()
    assert set(read_files(daemon.data / "jobs")) == {f"{job}/result/model.onnx", "notes.txt"}


def test_results_that_were_never_synced_do_not_outlive_a_reboot(serve):
    daemon = serve()
    synced = daemon.finish(daemon.submit(PLAIN.read_bytes()))["id"]
    unsynced = daemon.post("/optimize", PLAIN.read_bytes()).headers["Onnxfuse-Job"]
    daemon.kill()
    assert [job["id"] for job in daemon.start().jobs()] == [unsynced, synced]
    daemon.kill()
    sql(daemon, """UPDATE notes SET value = '"an earlier boot"' WHERE name = 'boot'""")
    assert [job["id"] for job in daemon.start().jobs()] == [synced]
    assert not (daemon.data / "jobs" / unsynced).exists()


def test_files_reach_the_disk_before_the_record_that_names_them(serve, tmp_path, monkeypatch):
    """No test can cut the power, so this one watches the order of the calls that outlast a cut."""
    monkeypatch.setenv("ASAN_OPTIONS", "detect_leaks=0")  # the leak checker cannot be traced
    trace = tmp_path / "trace"
    daemon = serve(launcher=["strace", "-Dfyqq", "-o", trace, "-e", "trace=fsync,fdatasync,sendmsg,sendto"])
    job = daemon.finish(daemon.submit(PLAIN.read_bytes()))["id"]
    daemon.stop()

    text = wait_for(lambda: "200 OK" in trace.read_text() and trace.read_text())
    events = re.findall(r"sync\(\d+<.*?/data/(.*?)>|HTTP/1.1 (\d+)", text.replace(job, "ID"))
    order = " ".join(path or status for path, status in events)
    assert re.search(r"jobs/ID/upload/model.onnx jobs/ID/upload jobs/ID jobs jobs.db-wal .*202", order)
    assert re.search(r"jobs/ID/result/model.onnx .*jobs/ID/result .*jobs/ID .*jobs.db-wal .*200", order)


def test_two_daemons_cannot_share_a_directory(daemon):
    done = run("serve", "--listen=127.0.0.1:0", "--data-dir", daemon.data)
    assert (done.returncode, "another daemon" in done.stderr) == (1, True)


def test_a_port_in_use_is_named(daemon, tmp_path):
    done = run("serve", "--listen", daemon.settings["listen"], "--data-dir", tmp_path)
    assert (done.returncode, daemon.settings["listen"] in done.stderr) == (1, True)


def test_a_data_directory_of_a_later_format_is_left_alone(serve):
    daemon = serve()
    daemon.finish(daemon.submit(PLAIN.read_bytes()))
    daemon.stop()
    sql(daemon, "PRAGMA user_version = 999")
    before = read_files(daemon.data)
    done = run("serve", "--listen=127.0.0.1:0", "--data-dir", daemon.data)
    assert (done.returncode, "newer onnxfuse" in done.stderr) == (1, True)
    assert read_files(daemon.data) == before


@pytest.fixture
def cramped(serve, small_disk):
    return small_disk(serve, workers=1)


def fill(disk):
    with pytest.raises(OSError, match="No space"):
        (disk / "filler").write_bytes(bytes(9 << 20))


def test_a_job_can_be_deleted_from_a_disk_that_is_full(cramped):
    job = cramped.finish(cramped.submit(slow_archive(2, "zeros")))["id"]
    wait_for(lambda: [path.name for path in cramped.disk.glob("jobs/*/*")] == ["result"])
    fill(cramped.disk)
    assert cramped.post("/jobs", PLAIN.read_bytes()).problem == (507, "disk_full")
    assert "full" in cramped.get("/readyz").json["detail"]
    assert cramped.request("DELETE", f"/jobs/{job}").status == 204
    assert cramped.get("/readyz").status == 200
    assert cramped.post("/optimize", PLAIN.read_bytes()).status == 200


def test_a_daemon_starts_on_a_full_disk_and_serves_its_results(cramped, optimized_plain):
    job = cramped.finish(cramped.submit(PLAIN.read_bytes()))["id"]
    cramped.stop()
    fill(cramped.disk)
    assert cramped.start().get(f"/jobs/{job}/model").body == optimized_plain
    assert cramped.get("/readyz").problem == (503, "unavailable")
    assert cramped.request("DELETE", f"/jobs/{job}").status == 204


def test_a_download_outlasts_the_deletion_of_its_job(daemon):
    job = daemon.finish(daemon.submit(slow_archive(64, "a")))["id"]
    with contextlib.closing(daemon.connect()) as connection:
        connection.request("GET", f"/jobs/{job}/model")
        download = connection.getresponse()
        assert daemon.request("DELETE", f"/jobs/{job}").status == 204
        assert set(read_tar(download.read())) == {"a", "model.onnx", "report.json"}
    wait_for(lambda: not (daemon.data / "jobs" / job).exists())


def test_a_client_that_stops_reading_is_cut_off(serve):
    daemon = serve(client_timeout="300ms")
    job = daemon.finish(daemon.submit(slow_archive(64, "a")))["id"]
    with contextlib.closing(daemon.connect()) as connection:
        connection.request("GET", f"/jobs/{job}/model")
        wait_for(lambda: any(entry.get("complete") is False for entry in daemon.log()))


def test_a_full_disk_fails_that_job_alone(cramped, optimized_plain):
    daemon = cramped
    kept = daemon.finish(daemon.submit(PLAIN.read_bytes()))["id"]

    declared, streamed, unpacked = bytes(9 << 20), iter([bytes(9 << 20)]), slow_archive(9, "zeros")
    copied = make_tar({"model.onnx": PLAIN.read_bytes(), "zeros": bytes(5 << 20)}, mode="w:gz")
    for upload in (declared, streamed, unpacked, copied):
        assert daemon.post("/optimize", upload).problem == (507, "disk_full")
        wait_for(lambda: daemon.post("/optimize", PLAIN.read_bytes()).body == optimized_plain)
    assert daemon.get(f"/jobs/{kept}/model").body == optimized_plain


def test_tls(serve, tmp_path, optimized_plain):
    cert, key = make_certificate(tmp_path)
    daemon = serve(tls_cert=cert, tls_key=key, max_upload="8MiB")
    assert daemon.url.startswith("https://")
    with pytest.raises((OSError, http.client.HTTPException)):
        daemon.get("/healthz")

    context = ssl.create_default_context(cafile=cert)
    daemon.connect = lambda: http.client.HTTPSConnection(daemon.settings["listen"], context=context)
    assert daemon.post("/optimize", PLAIN.read_bytes()).body == optimized_plain
    assert daemon.post("/optimize", bytes(9 << 20)).problem == (413, "upload_limit")

    done = run("serve", "--listen=127.0.0.1:0", "--data-dir", tmp_path / "other", "--tls-cert", key, "--tls-key", key)
    assert (done.returncode, "PEM" in done.stderr) == (1, True)


def test_the_log_has_a_line_of_json_for_each_request_and_job(serve):
    daemon = serve()
    job = daemon.post("/optimize", make_tar({'"\n\udcff.onnx': b"junk"})).headers["Onnxfuse-Job"]
    daemon.get("/%0a%22%ff?secret=hush")
    daemon.stop()
    lines = {(entry["event"], entry.get("path")): entry for entry in daemon.log()}
    assert lines["job", None]["job"] == lines["request", "/optimize"]["job"] == job
    assert lines["job", None]["detail"].startswith('"??.onnx')
    assert lines["request", '/?"?']["status"] == 404
    assert len(daemon.log()) == 6  # with listening, draining and stopped
    assert "hush" not in daemon.log_path.read_text()


def test_the_manual_and_the_api_document_have_every_error_code():
    table = dict(re.findall(r'= \{"(\w+)", (\d+)', (ROOT / "support/problem.c").read_text()))
    manual = re.findall(r"^\| (\d+) \| `(\w+)` \|", (ROOT / "docs/reference/http.md").read_text(), re.MULTILINE)
    schemas = json.loads((ROOT / "server/http/openapi.json").read_text())["components"]["schemas"]
    assert {code: status for status, code in manual} == table
    assert schemas["Problem"]["properties"]["code"]["enum"] == list(table)
