"""What several replicas do together."""

import contextlib
import json
import shutil
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from backends import PASSWORD, SECRET_KEY, Space
from harness import PLAIN, external_files, make_form, read_tar, slow_archive, wait_for
from hub_standin import REPO, WRITER, File, Hub
from length import only_in_full

MODEL = PLAIN.read_bytes()
ENDLESS = slow_archive(30_000)


def events(daemon, name):
    return [entry for entry in daemon.log() if entry["event"] == name]


def running(daemon):
    return b"onnxfuse_jobs_running 1\n" in daemon.get("/metrics").body


def runner_and_other(one, two):
    return wait_for(lambda: (running(one) and (one, two)) or (running(two) and (two, one)))


def test_any_replica_lists_waits_for_and_serves_any_job(replica, space, optimized_plain):
    one, two = replica(), replica()
    plain = one.submit(MODEL)
    files = external_files() | {"empty": b""}
    folder = two.post("/jobs", *make_form(files)).json["id"]
    attached = one.post("/optimize", MODEL).headers["Onnxfuse-Job"]

    for daemon in one, two:
        assert daemon.finish(plain)["state"] == daemon.finish(folder)["state"] == "succeeded"
        assert [job["id"] for job in daemon.jobs()] == [attached, folder, plain]
        assert daemon.get(f"/jobs/{plain}/model").body == daemon.get(f"/jobs/{attached}/model").body == optimized_plain
        assert set(read_tar(daemon.get(f"/jobs/{folder}/model").body)) == {*files, "report.json"}
        wait_for(lambda daemon=daemon: not any((daemon.data / "scratch").iterdir()))
    wait_for(lambda: space.objects() == {f"{job}.1.result" for job in (plain, folder, attached)})


def test_a_deletion_reaches_the_worker_and_the_waiter_by_notice(replica):
    one, two = replica(lease="1h"), replica(lease="1h")
    job = one.submit(ENDLESS)
    runner, other = runner_and_other(one, two)
    wait_for(lambda: other.job(job)["stage"] == "unpack")

    with contextlib.closing(runner.connect()) as waiter:
        waiter.request("GET", f"/jobs/{job}?wait=4.5")  # shorter than a waiter's own recheck
        time.sleep(0.3)
        started = time.monotonic()
        assert other.request("DELETE", f"/jobs/{job}").status == 204
        assert json.load(waiter.getresponse())["state"] == "cancelled"
        assert time.monotonic() - started < 4
    wait_for(lambda: not running(runner))


def test_the_queue_has_one_bound(replica):
    one, two = replica(max_queue=2), replica(max_queue=2)
    one.submit(ENDLESS), one.submit(ENDLESS)
    wait_for(lambda: running(one) and running(two))
    with ThreadPoolExecutor(8) as pool:
        statuses = sorted(pool.map(lambda daemon: daemon.post("/jobs", MODEL).status, [one, two] * 4))
    assert statuses == [202] * 2 + [429] * 6
    assert b"onnxfuse_jobs_queued 2\n" in two.get("/metrics").body


@only_in_full
def test_the_budget_is_shared_and_a_download_outlasts_its_job(replica, space):
    one, two = replica(max_stored=1, lease="1s"), replica(max_stored=1, lease="1s")
    older = one.finish(one.submit(slow_archive(24, "a")))["id"]
    with contextlib.closing(two.connect()) as connection:
        connection.request("GET", f"/jobs/{older}/model")
        download = connection.getresponse()
        newer = one.finish(one.submit(MODEL))["id"]
        wait_for(lambda: two.get(f"/jobs/{older}").status == 404)
        time.sleep(2.5)  # past the lease that the deletion itself grants
        assert read_tar(download.read())["a"] == bytes(24 << 20)
    wait_for(lambda: space.objects() == {f"{newer}.1.result"})
    wait_for(lambda: space.sql("SELECT id FROM jobs") == [newer])


@only_in_full
def test_the_job_of_a_dead_replica_runs_elsewhere_a_bounded_number_of_times(replica, space):
    one, two = replica(lease="1s"), replica(lease="1s")
    job = one.submit(ENDLESS)
    dying, other = runner_and_other(one, two)
    dying.kill()
    wait_for(lambda: running(other) and events(other, "reclaimed"))

    other.kill()
    space.sql("UPDATE jobs SET crashes = 3")
    assert dying.start().finish(job)["error"]["code"] == "crashed"
    wait_for(lambda: not space.objects())


@only_in_full
def test_a_dead_replica_leaves_no_place_taken_and_no_client_job_waiting(replica, space):
    dying, other = replica(lease="1s", max_queue=1), replica(lease="1s", max_queue=1)
    with contextlib.closing(dying.connect()) as attached, contextlib.closing(dying.connect()) as uploading:
        attached.request("POST", "/optimize", ENDLESS)
        wait_for(lambda: running(dying))
        uploading.request("POST", "/jobs", b"half", {"Content-Length": "1000"})
        wait_for(lambda: "receiving" in space.sql("SELECT state FROM jobs"))
        time.sleep(2)  # a slow upload keeps its place past a lease
        assert other.post("/jobs", MODEL).problem == (429, "queue_full")
        dying.kill()
    wait_for(lambda: space.sql("SELECT state FROM jobs") == ["cancelled"])
    assert other.post("/jobs", MODEL).status == 202


def test_a_replica_that_was_stopped_past_its_lease_publishes_nothing(replica, space, faulty, optimized_plain):
    stalling = replica(lease="1s", s3_endpoint=faulty.url)
    faulty.faults.append((r"PUT .*\.1\.result", lambda: stalling.process.send_signal(signal.SIGSTOP)))
    try:
        job = stalling.submit(MODEL)
        wait_for(lambda: not faulty.faults)
        other = replica(lease="1s")
        finished = other.finish(job)
    finally:
        stalling.process.send_signal(signal.SIGCONT)

    wait_for(lambda: events(stalling, "lease_lost"))
    assert (len(events(stalling, "job")), len(events(other, "job"))) == (0, 1)
    assert stalling.job(job) == finished
    assert stalling.get(f"/jobs/{job}/model").body == optimized_plain
    wait_for(lambda: space.objects() == {f"{job}.2.result"})


def test_a_client_of_a_replica_that_stalled_is_told_to_send_again(replica, space):
    stalling, other = replica(lease="0.5s"), replica(lease="0.5s")
    with contextlib.closing(stalling.connect()) as client:
        client.request("POST", "/optimize", ENDLESS)
        wait_for(lambda: running(stalling))
        stalling.process.send_signal(signal.SIGSTOP)
        try:
            wait_for(lambda: other.jobs()[0]["state"] == "cancelled")
        finally:
            stalling.process.send_signal(signal.SIGCONT)
        answer = client.getresponse()
        assert (answer.status, json.load(answer)["code"]) == (503, "unavailable")


def test_a_suspect_holds_up_no_other_job_and_does_not_wait_for_ever(replica, space):
    leaving = replica(lease="1h")
    suspect = leaving.submit(ENDLESS)
    wait_for(lambda: running(leaving))
    busy = replica(lease="1h", workers=3)
    busy.submit(ENDLESS)
    wait_for(lambda: running(busy))
    leaving.kill()
    space.sql(f"UPDATE jobs SET state = 'queued', owner = '', crashes = 2 WHERE id = '{suspect}'")

    assert busy.finish(busy.submit(MODEL))["state"] == "succeeded"
    assert busy.job(suspect)["state"] == "queued"
    space.sql(f"UPDATE jobs SET lease_until = lease_until - 12 * 3600 * 1000 WHERE id = '{suspect}'")
    wait_for(lambda: busy.job(suspect)["state"] == "running")


def test_a_store_that_hangs_holds_up_no_stop(replica, space, faulty):
    daemon = replica(lease="1h", s3_endpoint=faulty.url)
    finished = daemon.finish(daemon.submit(MODEL))["id"]
    hanging, ended = [], threading.Event()

    def hang(request):
        if hanging or (request.command, request.path[-6:]) == ("PUT", "result"):
            hanging.append(request.path)
            ended.wait()

    faulty.refusal = hang
    try:
        job = daemon.submit(MODEL)
        wait_for(lambda: hanging)
        with contextlib.closing(daemon.connect()) as download:
            download.request("GET", f"/jobs/{finished}/model")
            wait_for(lambda: any(finished in path and "result" in path for path in hanging))
            daemon.stop()  # a call to the store would outlast its wait
    finally:
        ended.set()
    assert space.sql(f"SELECT state, crashes FROM jobs WHERE id = '{job}'") == ["queued|0"]


@only_in_full
def test_a_rolling_stop_hands_a_job_over_without_blame(replica, space):
    one, two = replica(lease="1h"), replica(lease="1h")
    one.submit(ENDLESS)
    leaving, other = runner_and_other(one, two)
    leaving.stop()
    wait_for(lambda: running(other))
    assert space.sql("SELECT attempt, crashes FROM jobs") == ["2|0"]


@only_in_full
def test_a_replica_whose_disk_is_wiped_under_it_hands_its_job_over(replica, faulty):
    wiped = replica(s3_endpoint=faulty.url)
    faulty.faults.append((r"GET .*\.upload", lambda: shutil.rmtree(wiped.data)))
    job = wiped.submit(MODEL)
    status, wiped.process = wiped.process.wait(60), None
    assert (status, replica().finish(job)["state"]) == (1, "succeeded")


def test_a_replica_whose_disk_is_too_small_leaves_the_job_to_another(replica, small_disk):
    cramped = small_disk(replica, lease="1h")
    job = cramped.submit(slow_archive(9, "zeros"))
    assert wait_for(lambda: events(cramped, "store"))[0]["code"] == "disk_full"
    assert replica().finish(job)["state"] == "succeeded"


@pytest.mark.parametrize("which", ["postgres", pytest.param("minio", marks=only_in_full)])
def test_an_outage_refuses_new_jobs_and_loses_none(replica, space, optimized_plain, which):
    one, two = replica(lease="1s"), replica(lease="1s")
    endless = one.submit(ENDLESS), one.submit(ENDLESS)
    wait_for(lambda: all(one.job(job)["stage"] == "unpack" for job in endless))
    queued = two.submit(MODEL)

    server = getattr(space, which)
    server.crash()
    try:
        for daemon in one, two:
            wait_for(lambda daemon=daemon: daemon.get("/readyz").status == 503)
            refused = daemon.post("/jobs", MODEL)
            assert (refused.problem, refused.headers["Retry-After"]) == ((503, "unavailable"), "5")
            assert daemon.get("/healthz").status == 200
            assert b"onnxfuse_ready 0\n" in daemon.get("/metrics").body
        if which == "minio":  # the queued job now meets the outage
            one.request("DELETE", f"/jobs/{endless[0]}")
        time.sleep(1.5)  # past the lease
    finally:
        server.start()

    wait_for(lambda: one.get("/readyz").status == two.get("/readyz").status == 200)
    assert space.sql("SELECT max(crashes) FROM jobs") == ["0"]
    two.request("DELETE", f"/jobs/{endless[1]}")
    assert one.finish(queued)["state"] == "succeeded"
    assert two.get(f"/jobs/{queued}/model").body == optimized_plain


@only_in_full
@pytest.mark.parametrize("which", ["postgres", "minio"])
def test_a_store_that_hangs_is_noticed(replica, space, optimized_plain, which):
    daemon = replica()
    with getattr(space, which).frozen():
        wait_for(lambda: daemon.get("/readyz").status == 503)
        assert daemon.post("/jobs", MODEL).problem == (503, "unavailable")
    wait_for(lambda: daemon.post("/optimize", MODEL).body == optimized_plain)


def test_an_event_publishes_one_twin_though_it_reaches_two_replicas_and_one_of_them_stalls(replica):
    with contextlib.closing(Hub()) as hub:
        hub.refs["main"].files["model.onnx"] = File(MODEL, large=False)
        settings = {"huggingface_url": hub.api.url, "huggingface_token": WRITER, "huggingface_webhook_secret": "s"}
        daemons = [replica(lease="1s", **settings) for _ in range(2)]
        event = {
            "event": {"action": "update", "scope": "repo.content"},
            "repo": {"type": "model", "name": REPO},
            "updatedRefs": [{"ref": "refs/heads/main", "newSha": hub.refs["main"].id}],
        }
        delivered, stalled = threading.Event(), []

        def stall_the_publisher(request):
            delivered.wait(60)
            stalled.extend(runner_and_other(*daemons))
            stalled[0].process.send_signal(signal.SIGSTOP)
            return hub.answer(request)

        hub.api.once("POST /verify", stall_the_publisher)  # the last call before the commit
        with ThreadPoolExecutor(8) as pool:
            answers = list(pool.map(lambda d: d.post("/webhooks/huggingface?secret=s", json.dumps(event)), daemons * 4))
        delivered.set()
        publisher, other = wait_for(lambda: stalled)
        try:
            (job,) = {answer.json.get("job") or answer.json["id"] for answer in answers}
            assert other.finish(job)["publication"]["status"] == "published"
        finally:
            publisher.process.send_signal(signal.SIGCONT)
        wait_for(lambda: events(publisher, "lease_lost"))
        assert sorted(answer.status for answer in answers) == [200] * 7 + [202]
        assert len(hub.api.seen("POST .*/commit/")) == 1


@only_in_full
def test_one_replica_polls_and_another_takes_over(replica):
    pollers = []

    class EmptyRegistry(BaseHTTPRequestHandler):
        def do_GET(self):
            pollers.append(self.headers["Authorization"].split()[1])
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n{}")

    with ThreadingHTTPServer(("127.0.0.1", 0), EmptyRegistry) as registry:
        threading.Thread(target=registry.serve_forever, args=(0.05,), daemon=True).start()
        mlflow = {"mlflow_url": f"http://127.0.0.1:{registry.server_port}", "mlflow_webhook_secret": "s"}
        first = replica(mlflow_token="first", mlflow_poll_interval="50ms", **mlflow)
        wait_for(lambda: pollers)
        second = replica(mlflow_token="second", mlflow_poll_interval="50ms", **mlflow)
        pollers.clear()
        wait_for(lambda: len(pollers) > 10)
        assert set(pollers) == {"first"}
        first.kill()
        wait_for(lambda: "second" in pollers)
        second.stop()
        registry.shutdown()


def test_a_replica_starts_only_with_the_store_of_its_database(replica, refused_start, space, faulty, tmp_path):
    first = replica()
    moved = Space(space.postgres, space.minio)
    elsewhere = {"object_store": moved.settings["object_store"]}
    assert space.name in refused_start(**elsewhere)
    job = first.finish(first.submit(MODEL))["id"]
    assert space.name in refused_start(**elsewhere)

    faulty.refusal = lambda request: "result" in request.path and (404, "NoSuchKey")  # as on another server
    assert space.minio.url in refused_start(s3_endpoint=faulty.url)

    (tmp_path / "object").write_bytes(result := space.minio.call("GET", space.path(f"{job}.1.result")))
    first.stop()
    space.minio.call("PUT", moved.path(f"{job}.1.result"), "-T", tmp_path / "object")
    assert replica(**elsewhere).get(f"/jobs/{job}/model").body == result


def test_a_start_that_fails_says_why_and_shows_no_credential(space, refused_start, monkeypatch):
    url = space.settings["database_url"]
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        cases = [
            ({"database_url": url.replace(PASSWORD, f"{PASSWORD}{odd}{PASSWORD}")}, "%40") for odd in ("@", "/", "%z")
        ] + [
            ({"database_url": url.replace(PASSWORD, PASSWORD * 2)}, "authentication failed"),
            ({"database_url": url.replace(str(space.postgres.port), str(port))}, "refused"),
            ({"s3_endpoint": f"http://127.0.0.1:{port}"}, "connect"),
            ({"object_store": "s3://no-such-bucket"}, "NoSuchBucket"),
            ({"object_store": f"s3://key:{SECRET_KEY}@bucket"}, "s3://BUCKET"),
            ({"object_store": ""}, "both"),
        ]
        for change, reason in cases:
            assert reason in refused_start(**change)
    for secret, reason in [(SECRET_KEY * 2, "SignatureDoesNotMatch"), ("", "AWS_SECRET_ACCESS_KEY")]:
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret)
        assert reason in refused_start()
