"""What the webhooks answer. The registry here accepts connections and says nothing; tests/registry has real ones."""

import base64
import hmac
import json
import time

import pytest
from harness import PLAIN, wait_for

SECRET = "s3cret"
COMMIT = "c" * 40


@pytest.fixture
def hooked(silent_url, serve):
    mlflow = {"mlflow_url": silent_url, "mlflow_webhook_secret": SECRET, "mlflow_models": "bart*, example_model ,t5"}
    hub = {"huggingface_url": silent_url, "huggingface_webhook_secret": SECRET, "huggingface_models": "acme/*"}
    daemon = serve(workers=1, registry_workers=1, max_queue=2, mlflow_poll_interval=0, **mlflow, **hub)
    yield daemon
    assert SECRET not in daemon.log_path.read_text() + json.dumps(daemon.jobs())


def signed(body, secret=SECRET, age=0):
    stamp = str(int(time.time() - age))
    digest = hmac.digest(secret.encode(), f"d-1.{stamp}.".encode() + body, "sha256")
    signature = "v1," + base64.b64encode(digest).decode()
    return {"X-MLflow-Delivery-Id": "d-1", "X-MLflow-Timestamp": stamp, "X-MLflow-Signature": signature}


def version_event(entity="model_version", **changes):
    data = {"name": "bart", "version": "1", "source": "models:/m-1", "tags": {}, **changes}
    return json.dumps({"entity": entity, "action": "created", "data": data}).encode()


def deliver(daemon, body, query=""):
    return daemon.post("/webhooks/mlflow" + query, body, signed(body))


def push(daemon, name="acme/bart", ref="refs/heads/main", commit=COMMIT, scope="repo.content", kind="model"):
    event = {
        "event": {"action": "update", "scope": scope},
        "repo": {"type": kind, "name": name, "headSha": COMMIT},
        "updatedRefs": [{"ref": ref, "oldSha": None, "newSha": commit}],
    }
    return daemon.post(f"/webhooks/huggingface?secret={SECRET}", json.dumps(event))


def test_mlflow_needs_a_fresh_signature_of_this_body(hooked):
    body = version_event()
    for headers in ({}, signed(body, "other"), signed(body + b" "), signed(body, age=400), signed(body, age=-400)):
        assert hooked.post("/webhooks/mlflow", body, headers).problem == (401, "unauthorized")
    assert hooked.jobs() == []
    assert hooked.post("/webhooks/mlflow", body, signed(body, age=200)).status == 202


def test_the_hub_needs_its_secret(hooked):
    for query, headers in [("", {}), ("?secret=", {}), ("?secret=s3", {}), ("", {"X-Webhook-Secret": "other"})]:
        assert hooked.post("/webhooks/huggingface" + query, "{}", headers).problem == (401, "unauthorized")
    assert hooked.post("/webhooks/huggingface", "{}", {"X-Webhook-Secret": SECRET}).status == 200


def test_an_event_becomes_one_job_with_the_options_of_the_url(hooked):
    job = deliver(hooked, version_event(), "?target=cuda").json
    assert (job["source"], job["options"]) == ({"type": "mlflow", "name": "bart", "version": "1"}, ["target=cuda"])
    pushed = push(hooked).json
    assert (pushed["source"], pushed["options"]) == ({"type": "huggingface", "repo": "acme/bart", "commit": COMMIT}, [])

    hooked.kill()
    hooked.start()
    for repeat, first in [(deliver(hooked, version_event()), job), (push(hooked), pushed)]:
        assert (repeat.status, repeat.json["outcome"], repeat.json["job"]) == (200, "duplicate", first["id"])
    assert len(hooked.jobs()) == 2


def test_a_model_that_was_deleted_and_registered_again_is_new(hooked):
    assert deliver(hooked, version_event()).status == 202
    assert deliver(hooked, version_event(source="models:/m-2")).status == 202


def test_other_events_are_acknowledged_and_ignored(hooked):
    answers = [
        deliver(hooked, version_event("registered_model")),
        deliver(hooked, version_event(name="bert")),
        deliver(hooked, version_event(name="bart-optimized")),
        deliver(hooked, version_event(tags={"onnxfuse.source": "models:/bart/1"})),
        deliver(hooked, version_event(name="example_model", source="models:/123")),
        push(hooked, name="other/bart"),
        push(hooked, ref="refs/heads/onnxfuse"),
        push(hooked, ref="refs/pr/1"),
        push(hooked, commit=None),
        push(hooked, scope="discussion"),
        push(hooked, kind="dataset"),
    ]
    assert {(answer.status, answer.json["outcome"]) for answer in answers} == {(200, "ignored")}
    assert hooked.jobs() == []


def test_a_malformed_event_is_refused(hooked):
    answers = [deliver(hooked, body) for body in (b"", b"[]", version_event(version="1&x"), version_event(name=""))]
    answers += [push(hooked, name=name) for name in ("acme/..", "acme/a?b", "acme/a/b", "//host", "acme/a@b")]
    answers.append(push(hooked, commit="../main"))
    assert {answer.problem for answer in answers} == {(400, "bad_request")}
    assert deliver(hooked, version_event(), "?target=tpu").problem == (400, "invalid_option")
    assert deliver(hooked, bytes(2 << 20)).problem == (413, "upload_limit")


def test_a_silent_registry_holds_up_no_upload(hooked, optimized_plain):
    stuck = deliver(hooked, version_event(version="1")).json["id"]
    wait_for(lambda: hooked.job(stuck)["stage"] == "download")
    statuses = [deliver(hooked, version_event(version=number)).status for number in "2341"]
    assert statuses == [202, 202, 429, 200]
    assert hooked.post("/optimize", PLAIN.read_bytes()).body == optimized_plain


def test_a_silent_registry_times_out_and_a_replay_tries_again(hooked):
    hooked.stop()
    hooked.start(registry_timeout="1s", registry_retries=0)
    assert hooked.finish(push(hooked).json["id"])["error"]["code"] == "registry_error"
    assert [push(hooked).status for _ in range(2)] == [202, 200]
