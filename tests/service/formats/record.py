"""usage: ONNXFUSE=RELEASE PYTHONPATH=tests/service record.py FORMAT.tar.gz

Has a released program fill a data directory, kills it, and packs what it left with the answers that it gave. Run it
once for each format, with the last release that wrote it. Never change an archive afterwards.
"""

import hashlib
import json
import socket
import sys
import tarfile
import tempfile
from pathlib import Path

import released
from harness import Daemon, make_form, make_tar, slow_archive, wait_for
from onnx import parser

MODEL = parser.parse_model(
    '<ir_version: 8, opset_import: ["": 17]> silu (float[4] x) => (float[4] y) {s = Sigmoid(x) y = Mul(x, s)}'
).SerializeToString()
PUSH = {
    "event": {"action": "update", "scope": "repo.content"},
    "repo": {"type": "model", "name": "acme/bart"},
    "updatedRefs": [{"ref": "refs/heads/main", "newSha": "c" * 40}],
}


def download(daemon, job, media):
    answer = daemon.request("GET", f"/jobs/{job}/model", None, {"Accept": media})
    digest = hashlib.sha256(answer.body).hexdigest()
    return {"job": job, "accept": media, "etag": answer.headers["ETag"], "sha256": digest}


def fill(daemon):
    uploads = [(MODEL,), make_form({"100%41.onnx": MODEL}), (make_tar({"a/m.onnx": MODEL, "report.json": b"{}"}),)]
    finished = [daemon.finish(daemon.post("/jobs", *upload).json["id"]) for upload in [*uploads, (b"junk",)]]
    medias = "*/*", "application/x-tar"
    downloads = [download(daemon, job["id"], media) for job in finished[: len(uploads)] for media in medias]

    running = daemon.post("/webhooks/huggingface?secret=s", json.dumps(PUSH)).json["id"]
    blocker = daemon.submit(slow_archive(30_000))
    queued = daemon.post("/jobs?disable=silu", MODEL).json["id"]
    wait_for(lambda: daemon.job(running)["state"] == daemon.job(blocker)["state"] == "running")
    daemon.process.terminate()  # a draining daemon starts no other job
    wait_for(lambda: daemon.get("/readyz").status == 503)
    daemon.request("DELETE", f"/jobs/{blocker}")
    wait_for(lambda: not (daemon.data / "jobs" / blocker).exists())
    return {"finished": finished, "downloads": downloads, "queued": queued, "running": running, "push": PUSH}


def fill_and_kill(folder, settle=lambda: None, **settings):
    """Leaves answers.json in the folder."""
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hub = released.settings(f"http://127.0.0.1:{silent.getsockname()[1]}")
        daemon = Daemon(folder, workers=1, drain_timeout="1m", **hub, **settings).start()
        try:
            (folder / "answers.json").write_text(json.dumps(fill(daemon)))
            settle()
        finally:
            daemon.kill()


def pack(folder, output):
    with tarfile.open(output, "w:gz") as archive:
        for name in ("data", "answers.json"):
            archive.add(folder / name, name)


def main(output):
    with tempfile.TemporaryDirectory() as folder:
        fill_and_kill(Path(folder))
        pack(Path(folder), output)


if __name__ == "__main__":
    main(sys.argv[1])
