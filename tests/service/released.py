"""What released programs stored. formats/record.py packed the data directories, and formats/record_replicas.py the
databases with their buckets."""

import hashlib
import json
import tarfile
from pathlib import Path

ARCHIVES = sorted(Path(__file__).parent.glob("formats/*.tar.gz"))
REPLICA_ARCHIVES = sorted(Path(__file__).parent.glob("formats/replicas/*.tar.gz"))


def unpack(archive, folder):
    """Returns the data directory, and the answers that the release gave."""
    with tarfile.open(archive) as packed:
        packed.extractall(folder, filter="data")
    return folder / "data", json.loads((folder / "answers.json").read_text())


def settings(silent_url):
    return {"keep_jobs": "36500d", "huggingface_url": silent_url, "huggingface_webhook_secret": "s"}


def check_whole(daemon, answers):
    for job in answers["finished"]:
        assert daemon.job(job["id"]) == job
    for before in answers["downloads"]:
        now = daemon.request("GET", f"/jobs/{before['job']}/model", None, {"Accept": before["accept"]})
        assert hashlib.sha256(now.body).hexdigest() == before["sha256"]

    resumed = daemon.finish(answers["queued"])
    assert (resumed["state"], resumed["options"]) == ("succeeded", ["disable=silu"])
    assert daemon.job(answers["running"])["state"] in ("queued", "running")
    repeat = daemon.post("/webhooks/huggingface?secret=s", json.dumps(answers["push"])).json
    assert (repeat["outcome"], repeat["job"]) == ("duplicate", answers["running"])
    in_order = [job["id"] for job in answers["finished"]] + [answers["running"], answers["queued"]]
    assert [job["id"] for job in reversed(daemon.jobs())] == in_order
