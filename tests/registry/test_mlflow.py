"""A real MLflow server and client. The daemon reaches the server through a relay, where faults are staged."""

import base64
import http.client
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from harness import ENCODER, EXPORTS, Daemon, optimize, reported_nodes, wait_for
from stage import Stage

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
import mlflow  # noqa: E402
from mlflow.entities.webhook import WebhookStatus  # noqa: E402

SECRET = "s3cret"
SERVER_SETTINGS = {
    "MLFLOW_WEBHOOK_ALLOWED_SCHEMES": "http",
    "MLFLOW_WEBHOOK_ALLOW_PRIVATE_IPS": "true",
    "MLFLOW_WEBHOOK_SECRET_ENCRYPTION_KEY": base64.urlsafe_b64encode(bytes(32)).decode(),
    "MLFLOW_WEBHOOK_CACHE_TTL": "0",
    "MLFLOW_WEBHOOK_REQUEST_MAX_RETRIES": "0",  # an event that finds the daemon down is lost at once
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}


def relay(address, method, target, body=None, content_type="application/json"):
    connection = http.client.HTTPConnection(address, timeout=60)
    try:
        connection.request(method, target, body, {"Content-Type": content_type})
        answer = connection.getresponse()
        return answer.status, answer.read(), {}
    except ConnectionError:
        return None
    finally:
        connection.close()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow")
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    flags = f"--backend-store-uri sqlite:///m.db --artifacts-destination files --workers 1 --port {port}"
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            [Path(sys.executable).parent / "mlflow", "server", *flags.split()],
            cwd=folder,
            env={**os.environ, **SERVER_SETTINGS},
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    address = f"127.0.0.1:{port}"
    try:
        wait_for(lambda: process.poll() is not None or relay(address, "GET", "/health"), 180)
        assert process.poll() is None, (folder / "log").read_text()
        mlflow.set_tracking_uri(f"http://{address}")
        yield address
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class Scene:
    def __init__(self, address, folder, name):
        self.name, self.client = name, mlflow.MlflowClient()
        self.relay = Stage(lambda it: relay(address, it.method, it.target, it.body, it.headers["Content-Type"] or ""))
        settings = {"mlflow_url": self.relay.url, "mlflow_webhook_secret": SECRET, "mlflow_token": "user:pass"}
        self.daemon = Daemon(folder, mlflow_poll_interval=0, **settings).start()
        self.webhook = self.client.create_webhook(
            "onnxfuse", f"{self.daemon.url}/webhooks/mlflow?dim=batch%3D2", ["model_version.created"], secret=SECRET
        )

    def close(self):
        self.client.delete_webhook(self.webhook.webhook_id)
        self.daemon.stop()
        self.relay.close()

    def log_model(self, model=ENCODER, requirements=("onnx",), **options):
        with mlflow.start_run():
            return mlflow.onnx.log_model(onnx.load(model), name="bart", pip_requirements=list(requirements), **options)

    def register_files(self, **files):
        with mlflow.start_run() as run:
            for name, text in files.items():
                mlflow.log_text(text, f"folder/{name.replace('_', '.')}")
        self.register(f"runs:/{run.info.run_id}/folder", run.info.run_id)

    def register(self, source, run_id=None):
        self.client.create_registered_model(self.name)
        self.client.create_model_version(self.name, source, run_id)

    def outcome(self, version=1):
        """The original's tags, once they have a status."""

        def tags():
            found = self.client.get_model_version(self.name, version).tags
            return "onnxfuse.status" in found and found

        return wait_for(tags, 120)

    def results(self):
        return self.client.search_model_versions(f'name = "{self.name}-optimized"')

    def check_one_result(self):
        assert self.outcome()["onnxfuse.result"] == f"models:/{self.name}-optimized/1"
        (job,) = self.daemon.jobs()
        job = self.daemon.finish(job["id"])
        assert job["publication"] == {"status": "published", "name": f"{self.name}-optimized", "version": "1"}
        assert job["options"] == ["dim=batch=2"]
        assert len(self.results()) == 1
        return job

    def check_polling_adds_nothing(self):
        """Not for the original again, for its twin, or for the models of earlier tests."""
        self.daemon.stop()
        self.relay.requests.clear()
        self.daemon.start(mlflow_poll_interval="50ms")
        wait_for(lambda: len(self.relay.seen("model-versions/search")) >= 2)
        self.check_one_result()


@pytest.fixture
def scene(server, tmp_path, request):
    made = Scene(server, tmp_path, f"bärt's {abs(hash(request.node.name))}")
    yield made
    made.close()
    assert not made.relay.faults


def test_a_registered_model_gets_a_twin_with_the_same_outputs(scene):
    assert scene.client.test_webhook(scene.webhook.webhook_id).success
    original = scene.log_model(registered_model_name=scene.name)
    job = scene.check_one_result()
    assert scene.outcome()["onnxfuse.status"] == "succeeded"
    assert {request.headers["Authorization"] for request in scene.relay.requests} == {"Basic dXNlcjpwYXNz"}

    uri = scene.outcome()["onnxfuse.result"]
    assert (
        json.loads(Path(mlflow.artifacts.download_artifacts(uri), "onnxfuse-report.json").read_text()) == job["report"]
    )
    twin = mlflow.onnx.load_model(uri)
    assert reported_nodes(twin) == job["report"]["after"]["nodes"] < job["report"]["before"]["nodes"]

    feed = {
        "input_ids": np.array([[5, 6, 7, 8], [9, 4, 1, 1]]),
        "attention_mask": np.array([[1, 1, 1, 1], [1, 1, 0, 0]]),
    }
    (expected,) = onnxruntime.InferenceSession(ENCODER).run(None, feed)
    served = mlflow.pyfunc.load_model(uri)
    assert served.metadata.model_id not in (None, original.model_id)
    for outputs in (
        served.predict(feed).values(),
        onnxruntime.InferenceSession(twin.SerializeToString()).run(None, feed),
    ):
        np.testing.assert_allclose(*outputs, expected, rtol=1e-4, atol=1e-5)

    def answers():
        return [entry["status"] for entry in scene.daemon.log() if entry.get("path") == "/webhooks/mlflow"]

    wait_for(lambda: len(answers()) == 3)
    assert answers() == [200, 202, 200]  # the test, the original, and the twin's own event
    scene.check_polling_adds_nothing()


OLD_LAYER_NORM = """
<ir_version: 7, opset_import: ["" : 14]>
norm (float[batch, 5, 3] x) => (float[batch, 5, 3] y)
<float two = {2}, float epsilon = {0.00001}, float[3] gamma = {1, 2, 3}, float[3] beta = {4, 5, 6}>
{
    mean = ReduceMean<axes = [-1]>(x)
    centred = Sub(x, mean)
    squares = Pow(centred, two)
    variance = ReduceMean<axes = [-1]>(squares)
    padded = Add(variance, epsilon)
    deviation = Sqrt(padded)
    normal = Div(centred, deviation)
    scaled = Mul(normal, gamma)
    y = Add(scaled, beta)
}
"""


def test_a_twin_has_no_operator_that_mlflows_loader_refuses(scene, tmp_path):
    onnx.save(onnx.parser.parse_model(OLD_LAYER_NORM), tmp_path / "norm.onnx")
    for version, model in enumerate([tmp_path / "norm.onnx", EXPORTS / "llama.t517-sdpa/model.onnx"], 1):
        with pytest.raises(onnx.checker.ValidationError, match="LayerNormalization"):
            onnx.checker.check_model(optimize(model, tmp_path / "unrestricted.onnx"))
        scene.log_model(model, registered_model_name=scene.name)
        twin = mlflow.onnx.load_model(scene.outcome(version)["onnxfuse.result"])
    assert "com.microsoft" in {node.domain for node in twin.graph.node}  # the other rules stay on


@pytest.mark.parametrize(
    ("pinned", "runtime", "raised"), [("1.20.1", "1.20.1", "1.20.1"), ("1.15.1", "1.17", "1.17.*")]
)
def test_a_twin_runs_in_the_release_that_it_pins(scene, pinned, runtime, raised):
    requirements = ["onnxruntime-extensions==0.9", f"onnxruntime=={pinned}"]
    scene.log_model(EXPORTS / "bert.t433-eager/model.onnx", requirements, registered_model_name=scene.name)
    report = scene.check_one_result()["report"]
    assert (report["options"]["runtime"], report["min_runtime"]) == (runtime, "1.17")
    twin = Path(mlflow.artifacts.download_artifacts(scene.outcome()["onnxfuse.result"]))
    for name in ("requirements.txt", "conda.yaml"):
        assert {requirements[0], f"onnxruntime=={raised}"} <= set((twin / name).read_text().split())


def test_a_model_of_a_run_is_found(scene):
    run_id = scene.log_model().run_id
    scene.register(f"runs:/{run_id}/bart", run_id)
    scene.check_one_result()
    scene.check_polling_adds_nothing()


def test_an_event_that_finds_the_daemon_down_is_found_by_polling(scene):
    scene.daemon.kill()
    scene.log_model(registered_model_name=scene.name)
    scene.daemon.start(mlflow_poll_interval="200ms")
    scene.check_one_result()

    assert 'registry="mlflow",outcome="polled"} 1\n' in scene.daemon.get("/metrics").body.decode()
    scene.check_polling_adds_nothing()


def test_polling_follows_pages_and_keeps_the_last_delivered_options(scene):
    scene.client.test_webhook(scene.webhook.webhook_id)
    scene.client.update_webhook(scene.webhook.webhook_id, status=WebhookStatus.DISABLED)
    scene.daemon.stop()
    scene.register_files(notes_txt="first")
    source = scene.client.get_model_version(scene.name, 1)
    scene.client.create_model_version(scene.name, source.source, source.run_id)

    def one_a_page(request):
        request.target = request.target.replace("max_results=200", "max_results=1")
        return scene.relay.answer(request)

    scene.relay.once("model-versions/search", one_a_page)
    scene.daemon.start(mlflow_poll_interval="1h")
    assert [scene.outcome(version)["onnxfuse.status"] for version in (1, 2)] == ["skipped"] * 2
    assert [job["options"] for job in scene.daemon.jobs()] == [["dim=batch=2"]] * 2


@pytest.mark.parametrize(
    ("step", "takes_effect"), [("PUT ", True), ("model-versions/create", False), ("model-versions/create", True)]
)
def test_a_kill_in_mid_publish_gives_one_version(scene, step, takes_effect):
    restart = scene.relay.kill_and_restart(scene.daemon, step, takes_effect=takes_effect)
    scene.log_model(registered_model_name=scene.name)
    restart()
    scene.check_one_result()
    assert mlflow.onnx.load_model(scene.outcome()["onnxfuse.result"]).graph.node


def test_a_version_that_another_replica_was_first_to_make_is_withdrawn(scene):
    def after_a_rival(request):
        scene.relay.answer(request)
        return scene.relay.answer(request)

    scene.relay.once("model-versions/create", after_a_rival)
    scene.log_model(registered_model_name=scene.name)
    scene.check_one_result()
    assert scene.outcome()["onnxfuse.result"].endswith("-optimized/1")


def test_a_lost_answer_gives_one_version(scene):
    scene.relay.cut("model-versions/create", takes_effect=True)
    scene.relay.once("GET .*/model.onnx", lambda request: (200, b"cut short", {}))
    scene.relay.once("PUT ", lambda request: (503, b"", {}))
    scene.log_model(registered_model_name=scene.name)
    scene.check_one_result()


@pytest.mark.parametrize(
    ("files", "status", "cause"),
    [
        ({"model_pkl": "x"}, "skipped", "no_model: "),
        ({"model_onnx": "<html></html>"}, "failed", "not_onnx: model.onnx: "),
    ],
)
def test_the_original_is_told_why_it_has_no_twin(scene, files, status, cause):
    scene.register_files(**files)
    tags = scene.outcome()
    assert (tags["onnxfuse.status"], tags["onnxfuse.detail"][: len(cause)], scene.results()) == (status, cause, [])


def test_a_source_on_another_server_is_not_contacted(scene):
    other = Stage(lambda request: (404, b"", {}))
    uri = f"{other.url}/api/2.0/mlflow-artifacts/artifacts/1/model"
    scene.relay.once("get-download-uri", lambda request: (200, {"artifact_uri": uri}, {}))
    scene.register_files(model_onnx="x")
    assert "not served by mlflow_url" in scene.outcome()["onnxfuse.detail"]
    other.close()
    assert other.requests == []


def test_files_go_through_presigned_urls_where_the_server_allows_nothing_else(scene, server):
    base, through = "/api/2.0/mlflow-artifacts", scene.relay.answer

    def store(request):
        assert request.headers["X-Signed"] == "yes" and "Authorization" not in request.headers
        status, body, _ = relay(server, request.method, f"{base}/artifacts{request.path}", request.body, "text/plain")
        return status, body, {"ETag": "part"}

    def sign(request):
        def grant(path):
            return {"url": storage.url + path, "headers": {"X-Signed": "yes"}, "part_number": 1}

        if request.matches(f"{base}/artifacts/"):
            return 403, {"error_code": "PERMISSION_DENIED", "artifacts_presigned_only": True}, {}
        if found := request.matches(f"GET {base}/presigned(/.*)"):
            return 200, grant(found[1]), {}
        if found := request.matches(f"POST {base}/mpu/create(/.*)"):
            return 200, {"upload_id": "u", "credentials": [grant(f"{found[1]}/{request.json['path']}")]}, {}
        if request.matches(f"POST {base}/mpu/complete/"):
            assert (request.json["upload_id"], request.json["parts"][0]["etag"]) == ("u", "part")
            return 200, {}, {}
        return through(request)

    storage, scene.relay.answer = Stage(store), sign
    scene.log_model(registered_model_name=scene.name)
    job = scene.check_one_result()
    storage.close()
    twin = mlflow.onnx.load_model(scene.outcome()["onnxfuse.result"])
    assert reported_nodes(twin) == job["report"]["after"]["nodes"]
    assert len(scene.relay.seen(f"{base}/artifacts/")) == 1


def test_a_refused_host_name_is_not_blamed_on_the_token(serve, server):
    def ask_by_name(request):
        connection = http.client.HTTPConnection(server, timeout=60)
        connection.request("GET", request.target, headers={"Host": "mlflow:5000"})
        answer = connection.getresponse()
        return answer.status, answer.read(), {}

    named = Stage(ask_by_name)
    daemon = serve(mlflow_url=named.url, mlflow_webhook_secret=SECRET)
    detail = wait_for(lambda: [entry for entry in daemon.log() if entry["event"] == "mlflow_poll"])[0]["detail"]
    named.close()
    assert "--allowed-hosts" in detail and "token" not in detail
