"""Many clients at once, and kill -9 among them. Short by default; `make soak` runs the full length."""

import collections
import http.client
import os
import random
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from harness import FINISHED, PLAIN, external_files, make_form, make_tar, make_zip, read_tar, wait_for

SOAK = bool(os.environ.get("SOAK"))
MODEL = PLAIN.read_bytes()
TAR, ZIP, FORM = make_tar(external_files()), make_zip(external_files()), make_form(external_files())
QUEUE_FULL = 429


class Client:
    """Each `do_` method makes one request and returns its status with those that it may have."""

    def __init__(self, daemon, expected):
        self.daemon, self.expected = daemon, expected
        self.known = collections.deque(["0" * 24], maxlen=40)

    def any_job(self, chance):
        return "/jobs/" + chance.choice(self.known.copy())

    def do_optimize(self, chance):
        answer = self.daemon.post("/optimize", chance.choice([MODEL, iter([MODEL])]))
        assert answer.status != 200 or answer.body == self.expected
        return answer.status, {200, QUEUE_FULL}

    def do_archive(self, chance):
        answer = self.daemon.post("/optimize", *chance.choice([(TAR,), (ZIP,), FORM]))
        assert answer.status != 200 or set(read_tar(answer.body)) == {*external_files(), "report.json"}
        return answer.status, {200, QUEUE_FULL}

    def do_submit(self, chance):
        answer = self.daemon.post("/jobs", chance.choice([MODEL, b"junk"]))
        if answer.status == 202:
            self.known.append(answer.json["id"])
        return answer.status, {202, QUEUE_FULL}

    def do_bad_model(self, chance):
        whole = chance.choice([MODEL, TAR, ZIP])
        return self.daemon.post("/optimize", whole[: chance.randrange(1, 20000)]).status, {422, QUEUE_FULL}

    def do_bad_option(self, chance):
        return self.daemon.post("/optimize?target=tpu", MODEL).status, {400}

    def do_too_large(self, chance):
        return self.daemon.post("/jobs", bytes(3 << 20)).status, {413}

    def do_wrong_route(self, chance):
        return self.daemon.request(chance.choice(["PUT", "GET"]), chance.choice(["/optimize", "/x"])).status, {404, 405}

    def do_read(self, chance):
        return self.daemon.get(chance.choice(["/jobs", "/metrics", "/rules", "/healthz", "/readyz"])).status, {200}

    def do_wait(self, chance):
        return self.daemon.get(self.any_job(chance) + "?wait=5").status, {200, 404}

    def do_download(self, chance):
        answer = self.daemon.get(self.any_job(chance) + "/model")
        assert answer.status != 200 or answer.body == self.expected
        return answer.status, {200, 404, 409, 422}

    def do_delete(self, chance):
        return self.daemon.request("DELETE", self.any_job(chance)).status, {204, 404}

    def do_hang_up(self, chance):
        host, port = self.daemon.settings["listen"].split(":")
        whole = b"POST /optimize HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(MODEL) + MODEL
        with socket.create_connection((host, port)) as connection:
            connection.sendall(whole[: chance.choice([10, 5000, len(whole)])])
        return "hung up", {"hung up"}

    def act(self, seed):
        chance = random.Random(seed)
        action = chance.choice([name for name in dir(self) if name.startswith("do_")])
        status, allowed = getattr(self, action)(chance)
        assert status in allowed, action
        return status


def settle(daemon, threads):
    def is_idle():
        text = daemon.get("/metrics").body.decode()
        return all(f"onnxfuse_jobs_{name} 0\n" in text for name in ("uploading", "queued", "running"))

    wait_for(is_idle)
    wait_for(lambda: daemon.status("Threads") <= threads)


def test_mixed_requests_get_documented_statuses_and_leak_nothing(serve, optimized_plain):
    batches, size, clients = (5, 1000, 64) if SOAK else (2, 150, 16)
    daemon = serve(max_queue=clients * 3 // 4, max_upload="2MiB", max_stored="20MB")
    threads, descriptors = daemon.status("Threads"), daemon.descriptors()
    client, statuses, resident = Client(daemon, optimized_plain), collections.Counter(), []

    with ThreadPoolExecutor(clients) as pool:
        for batch in range(batches):
            statuses.update(pool.map(client.act, range(batch * size, (batch + 1) * size)))
            settle(daemon, threads)
            wait_for(lambda: daemon.descriptors() == descriptors)
            resident.append(daemon.status("VmRSS"))

    print(f"\n{dict(statuses)}\ndescriptors {descriptors}, resident KiB {resident}, peak {daemon.status('VmHWM')}")
    assert [entry for entry in daemon.log() if entry["level"] != "info"] == []
    assert not SOAK or resident[-1] < resident[1] * 1.25  # a sanitizer's memory says nothing


def test_no_kill_loses_an_accepted_job_or_serves_a_partial_result(serve, optimized_plain):
    rounds, chance = (50 if SOAK else 4), random.Random(1)
    daemon = serve(max_queue=32)
    accepted, stopping = [], threading.Event()

    def check(job):
        answer = daemon.get(f"/jobs/{job}/model")
        assert answer.body == optimized_plain or answer.problem in {(409, "not_ready"), (422, "crashed")}

    def keep_busy():
        while not stopping.is_set():
            try:
                answer = daemon.post("/jobs", MODEL)
                assert answer.status in {202, QUEUE_FULL}
                if answer.status == 202:
                    accepted.append(answer.json["id"])
                check(random.choice(accepted[-40:]))
            except (OSError, http.client.HTTPException):
                time.sleep(0.01)

    accepted.append(daemon.submit(MODEL))
    with ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(keep_busy) for _ in range(4)]
        try:
            for _ in range(rounds):
                time.sleep(chance.uniform(0.05, 0.6))
                daemon.kill()
                daemon.start()
        finally:
            stopping.set()
        for client in clients:
            client.result()

    outcomes = collections.Counter(daemon.finish(job)["state"] for job in accepted)
    for job in accepted:
        check(job)
    print(f"\n{rounds} kills, {len(accepted)} jobs accepted: {dict(outcomes)}")
    assert outcomes["succeeded"] and set(outcomes) <= FINISHED - {"cancelled"}
    wait_for(lambda: all(path.name == "result" for path in daemon.data.glob("jobs/*/*")))
