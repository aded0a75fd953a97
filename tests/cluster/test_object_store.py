"""Large objects, and the ways in which S3 fails."""

import http.client
import random

import pytest
from backends import BUCKET, S3_DOMAIN, free_port
from harness import PLAIN, make_tar, read_tar, wait_for
from length import only_in_full

MODEL = PLAIN.read_bytes()
WEIGHTS = random.Random(0).randbytes(17 << 20)  # two parts
LARGE = make_tar({"model.onnx": MODEL, "weights": WEIGHTS})


def test_each_documented_fault_is_retried(replica, space, faulty):
    daemon = replica(s3_endpoint=faulty.url)
    faulty.faults += [
        (r"POST .*upload\?uploads", "cut the answer"),
        (r"PUT .*upload\?partNumber=1", "slow down"),
        (r"PUT .*upload\?partNumber=2", "flip a bit"),
        (r"POST .*upload\?uploadId", "error in a 200"),
        (r"GET .*\.upload$", "cut the answer"),
        (r"POST .*result\?uploadId", "nothing in a 200"),
        (r"POST .*result\?uploadId", "cut the answer"),
        (r"DELETE .*\.upload$", "slow down"),
    ]
    job = daemon.submit(LARGE)
    assert daemon.finish(job)["state"] == "succeeded"
    assert read_tar(daemon.get(f"/jobs/{job}/model").body)["weights"] == WEIGHTS
    wait_for(lambda: space.objects() == {f"{job}.1.result"})
    assert faulty.faults == space.open_uploads(f"{job}.upload") == space.open_uploads(f"{job}.1.result") == []


def has_checksum(request):
    return "x-amz-checksum-crc32c" in request.headers


@pytest.mark.parametrize(
    ("is_refused", "error", "need"),
    [
        (has_checksum, (501, "NotImplemented"), "CRC-32C"),
        (lambda request: "uploads" in request.path, (403, "AccessDenied"), "ListBucketMultipartUploads"),
        (lambda request: "uploadId" in request.path, (403, "AccessDenied"), "AbortMultipartUpload"),
        (lambda request: "Range" in request.headers, (501, "NotImplemented"), "range"),
    ],
    ids=["checksums", "listing", "aborting", "ranges"],
)
def test_a_store_that_lacks_what_jobs_need_is_refused(refused_start, space, faulty, is_refused, error, need):
    faulty.refusal = lambda request: is_refused(request) and error
    said = refused_start(s3_endpoint=faulty.url)
    assert (need in said, error[1] in said, space.objects()) == (True, True, set())


def test_a_store_that_is_busy_and_wants_a_checksum_on_each_put_works(replica, faulty):
    faulty.refusal = lambda request: request.command == "PUT" and not has_checksum(request) and (400, "InvalidRequest")
    faulty.faults += [(f"{method} .*probe", "slow down") for method in ("GET", "PUT", "DELETE")]
    daemon = replica(s3_endpoint=faulty.url)
    faulty.faults += [("GET .*probe", "slow down"), *[("PUT .*upload", "slow down")] * 4]
    assert daemon.finish(daemon.submit(MODEL))["state"] == "succeeded"
    assert (faulty.faults, [entry for entry in daemon.log() if entry["event"] == "object_store"]) == ([], [])


@pytest.mark.parametrize("host", [f"{BUCKET}.{S3_DOMAIN}", f"{BUCKET}.localhost"], ids=["virtual", "namesake"])
def test_a_host_that_begins_with_the_name_of_the_bucket(replica, space, monkeypatch, optimized_plain, host):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"http://{host}:{space.minio.port}/")
    answer = replica(s3_endpoint="").post("/optimize", MODEL)
    assert (answer.body, space.objects()) == (optimized_plain, {f"{answer.headers['Onnxfuse-Job']}.1.result"})


@only_in_full
def test_a_job_whose_upload_is_not_stored_is_not_accepted(replica, space, faulty):
    daemon = replica(s3_endpoint=faulty.url)
    faulty.faults += [("PUT", "flip a bit")] * 4
    assert daemon.post("/jobs", MODEL).problem == (503, "unavailable")
    assert daemon.jobs() == []
    wait_for(lambda: space.objects() == set())


@only_in_full
def test_an_object_is_stored_once_though_old_parts_cannot_be_listed(replica, space, faulty):
    daemon = replica(s3_endpoint=faulty.url)
    faulty.refusal = lambda request: request.command == "GET" and "uploads" in request.path and (403, "AccessDenied")
    assert daemon.finish(daemon.submit(LARGE))["state"] == "succeeded"


def test_a_store_that_reads_but_refuses_writes_is_an_outage(replica, faulty):
    daemon = replica(s3_endpoint=faulty.url)
    faulty.faults += [(r"PUT .*(result|probe)", "deny")] * 1000
    job = daemon.submit(MODEL)
    wait_for(lambda: daemon.get("/readyz").status == 503)
    assert any(entry["event"] == "object_store" and "AccessDenied" in entry["detail"] for entry in daemon.log())
    faulty.faults.clear()
    assert daemon.finish(job)["state"] == "succeeded"


@only_in_full
def test_a_result_that_a_working_store_keeps_refusing_fails_its_job(replica, faulty):
    daemon = replica(s3_endpoint=faulty.url)
    faulty.faults += [(r"PUT .*result", "deny")] * 1000
    error = daemon.finish(daemon.submit(MODEL))["error"]
    assert (error["code"], "AccessDenied" in error["detail"]) == ("io_error", True)


@only_in_full
def test_the_parts_that_a_dead_replica_sent_are_freed(replica, space, faulty):
    dying = replica(lease="1s", s3_endpoint=faulty.url)
    faulty.faults.append((r"PUT .*partNumber=2", dying.kill))
    with pytest.raises((OSError, http.client.HTTPException)):
        dying.post("/jobs", LARGE)
    (job,) = space.sql("SELECT id FROM jobs")
    assert space.open_uploads(f"{job}.upload")

    replica(lease="1s")
    wait_for(lambda: not space.sql("SELECT id FROM jobs"))
    assert (space.open_uploads(f"{job}.upload"), space.objects()) == ([], set())


def test_a_damaged_object_is_not_served(replica, space, tmp_path, optimized_plain):
    daemon = replica()
    job = daemon.finish(daemon.submit(MODEL))["id"]
    for content in (b"\xff" + optimized_plain[1:], optimized_plain[:-1], b"", None):
        (tmp_path / "object").write_bytes(content or b"")
        change = ("DELETE", []) if content is None else ("PUT", ["-T", tmp_path / "object"])
        assert space.minio.call(change[0], space.path(f"{job}.1.result"), *change[1]) == b""
        answer = daemon.get(f"/jobs/{job}/model")
        assert (answer.problem, "damaged" in answer.json["detail"]) == ((500, "io_error"), True)


def test_a_session_token_is_sent_and_never_logged(replica, space, monkeypatch, optimized_plain):
    credentials = space.minio.temporary_credentials()
    for name, value in credentials.items():
        monkeypatch.setenv(name, value)
    daemon = replica()
    assert daemon.post("/optimize", MODEL).body == optimized_plain
    assert not any(value in daemon.log_path.read_text() for value in credentials.values())


def test_a_name_that_is_not_utf8_and_an_empty_upload_pass_through_both_stores(replica, optimized_plain):
    daemon = replica()
    head = b'--edge\r\nContent-Disposition: form-data; name="f"; filename="caf\xe9 100%41\'.onnx"\r\n\r\n'
    form = head + MODEL + b"\r\n--edge--\r\n", {"Content-Type": "multipart/form-data; boundary=edge"}
    job = daemon.finish(daemon.post("/jobs", *form).json["id"])["id"]
    assert daemon.get(f"/jobs/{job}/model").body == optimized_plain
    tar = daemon.request("GET", f"/jobs/{job}/model", None, {"Accept": "application/x-tar"}).body
    assert "caf\udce9 100%41'.onnx" in read_tar(tar)
    assert daemon.finish(daemon.submit(b""))["error"]["code"] == "not_onnx"
