"""Pushes with the real huggingface_hub client to a stand-in, and reads the daemon's results back with it."""

import json
import os
from pathlib import Path

import pytest
from harness import DECODER, EXTERNAL, PLAIN, external_files, optimize, read_files
from hub_standin import READER, REPO, WRITER, Hub

os.environ.update(HF_HUB_DISABLE_XET="1", HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_PROGRESS_BARS="1")
from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi  # noqa: E402

REPORT = "onnxfuse-report.json"


class Scene:
    def __init__(self, hub, daemon):
        self.hub, self.daemon, self.events = hub, daemon, []
        self.client = HfApi(endpoint=hub.api.url, token=WRITER)
        hub.on_push = self.events.append

    def push(self, files, deleted=()):
        operations = [CommitOperationAdd(path, content) for path, content in files.items()]
        operations += [CommitOperationDelete(path) for path in deleted]
        self.client.create_commit(REPO, operations, commit_message="export")
        return self.events[-1]

    def deliver(self, event):
        return self.daemon.post("/webhooks/huggingface", json.dumps(event), {"X-Webhook-Secret": "hook"})

    def run(self, event):
        return self.daemon.finish(self.deliver(event).json["id"])

    def published(self):
        def download(path):
            where = {"revision": "onnxfuse", "cache_dir": self.daemon.folder / "cache"}
            return Path(self.client.hf_hub_download(REPO, path, **where)).read_bytes()

        return {path: download(path) for path in self.client.list_repo_files(REPO, revision="onnxfuse")}

    def count_publications(self):
        return sum("onnxfuse" in commit.title for commit in self.client.list_repo_commits(REPO, revision="onnxfuse"))


@pytest.fixture
def scene(serve):
    hub = Hub()
    settings = {"huggingface_url": hub.api.url, "huggingface_token": WRITER, "huggingface_webhook_secret": "hook"}
    yield Scene(hub, daemon := serve(registry_retries=2, **settings))
    hub.close()
    assert not hub.api.faults and not hub.storage.faults
    assert not hub.storage.seen("/trap")
    assert not any("Authorization" in request.headers for request in hub.storage.requests)
    assert not any(secret in daemon.log_path.read_text() for secret in (WRITER, "hush"))


def test_a_push_comes_back_optimized_on_a_branch(scene, tmp_path):
    others = {"config.json": b"{}", "model.safetensors": bytes(30_000)}
    job = scene.run(scene.push({**external_files("onnx é/"), "decoder #1.onnx": DECODER.read_bytes(), **others}))
    assert job["publication"] == {"status": "published", "branch": "onnxfuse", "commit": scene.hub.refs["onnxfuse"].id}
    assert not scene.hub.api.seen("safetensors")

    (tmp_path / "expected/onnx é").mkdir(parents=True)
    optimize(EXTERNAL, tmp_path / "expected/onnx é/model.onnx")
    optimize(DECODER, tmp_path / "expected/decoder #1.onnx")
    published = scene.published()
    assert json.loads(published.pop(REPORT)) == job["report"]
    assert published == {**read_files(tmp_path / "expected"), **others}

    # The push again, then our own branch and our own commit.
    assert [scene.deliver(event).json["outcome"] for event in scene.events] == ["duplicate", "ignored", "ignored"]
    assert scene.count_publications() == 1


def test_only_the_npz_files_in_feeds_are_fetched(scene):
    feed = PLAIN.with_name("feed0.npz").read_bytes()
    others = {"feeds/mine.npz": feed, "voices.npz": bytes(30_000)}
    assert scene.run(scene.push({"model.onnx": PLAIN.read_bytes(), **others}))["state"] == "succeeded"
    assert scene.hub.api.seen("mine.npz") and not scene.hub.api.seen("voices.npz")
    assert scene.published().items() >= others.items()


def test_the_branch_follows_later_pushes(scene, optimized_plain):
    scene.run(scene.push({**external_files(), "vocab.txt": b"old", "gone.txt": b"x"}))
    changes = {"model.onnx": PLAIN.read_bytes(), "vocab.txt": b"new", "large.bin": bytes(30_000)}
    scene.run(scene.push(changes, deleted=["model.onnx.data", "gone.txt"]))
    published = scene.published()
    del published[REPORT]
    assert published == {**changes, "model.onnx": optimized_plain}


def test_an_overtaken_push_does_not_overwrite_a_later_one(scene, optimized_plain):
    earlier, later = scene.push({"model.onnx": DECODER.read_bytes()}), scene.push({"model.onnx": PLAIN.read_bytes()})
    assert [scene.run(event)["publication"]["status"] for event in (later, earlier)] == ["published", "skipped"]
    assert scene.published()["model.onnx"] == optimized_plain


@pytest.mark.parametrize("token", ["", READER])
def test_without_a_write_token_the_result_stays_on_the_job(scene, token):
    scene.daemon.stop()
    scene.daemon.start(huggingface_token=token)
    job = scene.run(scene.push({"model.onnx": PLAIN.read_bytes()}))
    assert (job["state"], job["publication"]["status"], "onnxfuse" in scene.hub.refs) == ("succeeded", "skipped", False)
    assert scene.daemon.get(job["links"]["model"]).status == 200


@pytest.mark.parametrize(
    ("files", "code"),
    [
        ({"config.json": b"{}"}, "no_model"),
        ({"model.onnx": EXTERNAL.read_bytes()}, "missing_data"),
        ({"a/../../model.onnx": PLAIN.read_bytes()}, "invalid_path"),
    ],
)
def test_a_commit_that_cannot_be_optimized_publishes_nothing(scene, files, code):
    event = scene.push({str(number): content for number, content in enumerate(files.values())})
    commit = scene.hub.refs["main"]
    commit.files = dict(zip(files, commit.files.values(), strict=True))  # the client would refuse one of the names
    assert (scene.run(event)["error"]["code"], "onnxfuse" in scene.hub.refs) == (code, False)


@pytest.mark.parametrize("step", ["POST .*/branch/", "POST /verify", "POST .*/commit/"])
@pytest.mark.parametrize("takes_effect", [False, True])
def test_a_kill_in_mid_publish_gives_one_commit(scene, optimized_plain, step, takes_effect):
    event = scene.push({"model.onnx": PLAIN.read_bytes()})
    restart = scene.hub.api.kill_and_restart(scene.daemon, step, takes_effect=takes_effect)
    job = scene.deliver(event).json["id"]
    restart()
    assert scene.daemon.finish(job)["publication"]["commit"] == scene.hub.refs["onnxfuse"].id
    assert (scene.count_publications(), scene.published()["model.onnx"]) == (1, optimized_plain)


@pytest.mark.parametrize("takes_effect", [False, True])
def test_a_lost_answer_gives_one_commit(scene, takes_effect):
    event = scene.push({"model.onnx": PLAIN.read_bytes()})
    scene.hub.api.cut("POST .*/commit/", takes_effect=takes_effect)
    assert (scene.run(event)["state"], scene.count_publications()) == ("succeeded", 1)


@pytest.mark.parametrize("headers", [{"Retry-After": "2"}, {"RateLimit": '"api";r=0;t=2'}])
def test_a_retry_waits_as_long_as_it_is_told(scene, headers):
    event = scene.push({"model.onnx": PLAIN.read_bytes()})
    scene.hub.api.once("GET .*/tree/", lambda request: (429, {}, headers))
    assert scene.run(event)["state"] == "succeeded"
    refused, repeated, *_ = scene.hub.api.seen("GET .*/tree/")
    assert repeated.time - refused.time >= 2


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: data + b"x", lambda data: data[::-1]])
def test_a_damaged_download_is_fetched_again(scene, optimized_plain, damage):
    event = scene.push({"model.onnx": PLAIN.read_bytes()})
    scene.hub.storage.once("GET /", lambda request: (200, damage(PLAIN.read_bytes()), {}))
    assert scene.run(event)["state"] == "succeeded"
    assert scene.published()["model.onnx"] == optimized_plain


def test_retries_are_bounded(scene):
    event = scene.push({"model.onnx": b"small, so it has a git checksum"})
    for _ in range(3):
        scene.hub.api.once("GET .*/resolve/", lambda request: (200, b"SMALL, so it has a git checksum", {}))
    error = scene.run(event)["error"]
    assert (error["code"], "checksum" in error["detail"]) == ("registry_error", True)


def test_a_page_or_a_redirect_cannot_lead_astray(scene):
    event = scene.push({"model.onnx": PLAIN.read_bytes()})
    scene.hub.api.once("/tree/", lambda request: (200, [], {"Link": f'<{scene.hub.storage.url}/trap>; rel="next"'}))
    assert "next page" in scene.run(event)["error"]["detail"]
    scene.hub.api.once("/resolve/", lambda request: (302, b"", {"Location": PLAIN.as_uri()}))
    assert scene.run(event)["error"]["code"] == "registry_error"


def test_what_gitignore_excludes_is_not_committed(scene):
    scene.hub.ignored = {REPORT}
    assert scene.run(scene.push({"a.onnx": PLAIN.read_bytes()}))["publication"]["status"] == "published"
    assert set(scene.published()) == {"a.onnx"}

    event = scene.push({"b.onnx": EXTERNAL.read_bytes(), "model.onnx.data": external_files()["model.onnx.data"]})
    scene.hub.ignored = {"b.onnx.data"}
    publication = scene.run(event)["publication"]
    assert publication["status"] == "skipped" and "b.onnx.data" in publication["detail"]
    assert set(scene.published()) == {"a.onnx"}
