"""Who gets an answer: no other site's page, and beyond loopback nobody without a token."""

import os
import subprocess

import pytest
from harness import PLAIN, PROGRAM

MODEL = PLAIN.read_bytes()
FORBIDDEN = (403, "forbidden")


def status(daemon, **headers):
    return daemon.request("GET", "/jobs", headers=headers).status


def test_a_name_that_a_site_could_point_here_gets_no_job(daemon):
    job = f"/jobs/{daemon.finish(daemon.submit(MODEL))['id']}"
    for host in ("site.example", "site.example:8080", "localhost.site.example", "127.0.0.1.site.example", "xlocalhost"):
        for method, path in [("GET", "/jobs"), ("GET", f"{job}/model"), ("DELETE", job), ("GET", "/metrics")]:
            answer = daemon.request(method, path, headers={"Host": host})
            assert (answer.problem, "allowed_hosts" in answer.json["detail"]) == (FORBIDDEN, True)
    assert daemon.get(f"{job}/model").status == 200


@pytest.mark.parametrize("host", ["localhost", "LocalHost:1", "fuse.localhost:80", "[::1]:8080", "192.0.2.1"])
def test_localhost_and_addresses_are_answered(daemon, host):
    assert status(daemon, Host=host) == status(daemon, Host=host, Origin=f"http://{host}") == 200


def test_probes_answer_to_any_name(daemon):
    assert daemon.request("GET", "/healthz", headers={"Host": "onnxfuse.default.svc"}).status == 200


@pytest.mark.parametrize("origin", ["https://site.example", "http://127.0.0.1:1", "http://localhost", "null", ""])
def test_another_sites_page_starts_no_job(daemon, origin):
    before = len(daemon.jobs())
    for path in ("/jobs", "/optimize"):
        assert daemon.post(path, MODEL, {"Origin": origin, "Content-Type": "text/plain"}).problem == FORBIDDEN
    assert len(daemon.jobs()) == before


def test_a_proxys_name_can_be_allowed(serve):
    daemon = serve(allowed_hosts="fuse.example:8443, *.corp.example")
    assert status(daemon, Host="Fuse.example") == status(daemon, Host="a.corp.example:8080") == 200
    assert status(daemon, Origin="https://fuse.example") == 200  # from a proxy that replaces Host
    assert status(daemon, Host="corp.example") == 403
    assert status(daemon, Host="fuse.example", Origin="https://site.example") == 403


def test_with_a_token_the_name_does_not_matter(serve):
    daemon, names = serve(token="t"), {"Host": "fuse.example", "Origin": "https://other.example"}
    assert (status(daemon, **names), status(daemon, Authorization="Bearer t", **names)) == (401, 200)


@pytest.fixture
def alone():
    """A launcher with a network of its own, which nothing can reach."""
    if subprocess.run(["unshare", "-rn", "ip", "link", "set", "lo", "up"], capture_output=True).returncode:
        pytest.skip("this user may not make a network namespace")
    return ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def status_inside(daemon, token=""):
    enter = ["nsenter", f"--target={daemon.process.pid}", "--user", "--net", "--preserve-credentials"]
    url = daemon.url.replace("0.0.0.0", "127.0.0.1") + "/jobs"
    curl = ["curl", "-s", "--noproxy", "*", "-o", os.devnull, "-w", "%{http_code}"]
    return int(subprocess.check_output([*enter, *curl, "-H", f"Authorization: Bearer {token}", url]))


def logged(daemon, event):
    return [entry for entry in daemon.log() if entry["event"] == event]


def test_beyond_loopback_the_daemon_makes_a_token_and_keeps_it(serve, alone):
    daemon, other = serve(launcher=alone, listen=":0"), serve(launcher=alone, listen=":0")
    token, others = (logged(each, "own_token")[0]["token"] for each in (daemon, other))
    assert [status_inside(daemon, sent) for sent in ("", others, token)] == [401, 401, 200]
    assert (daemon.data / "token").read_text() == f"{token}\n"
    assert (daemon.data / "token").stat().st_mode & 0o077 == 0
    daemon.kill()
    assert status_inside(daemon.start(), token) == 200

    daemon.stop()
    daemon.start(token="s3cret")
    assert (status_inside(daemon, token), status_inside(daemon, "s3cret")) == (401, 200)
    assert "s3cret" not in daemon.log_path.read_text()


def test_it_serves_anyone_when_told_to(serve, alone):
    daemon = serve(launcher=alone, listen=":0", allow_anonymous="on")
    assert (status_inside(daemon), len(logged(daemon, "no_token"))) == (200, 1)


def test_replicas_must_be_given_their_token(alone, tmp_path):
    shared = [
        "--database-url=postgresql://127.0.0.1:1/jobs",
        "--object-store=s3://a",
        "--s3-endpoint=http://127.0.0.1:1",
    ]
    command = [*alone, PROGRAM, "serve", "--listen=:0", *shared]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (done.returncode, "set token" in done.stderr) == (2, True)


def test_an_empty_token_on_loopback_is_warned_of(serve):
    assert logged(serve(token=""), "no_token")
