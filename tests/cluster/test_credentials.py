"""Credentials that expire. The keys are the S3 server's own; STS and the container's endpoint are stand-ins."""

import json
import threading
from datetime import datetime, timedelta, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import pytest
from harness import PLAIN, wait_for

MODEL = PLAIN.read_bytes()
ROLE = "arn:aws:iam::123456789012:role/onnxfuse"
STS_ANSWER = """<AssumeRoleWithWebIdentityResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/">
<AssumeRoleWithWebIdentityResult><Credentials><AccessKeyId>{AccessKeyId}</AccessKeyId>
<SecretAccessKey>{SecretAccessKey}</SecretAccessKey><SessionToken>{Token}</SessionToken>
<Expiration>{Expiration}</Expiration></Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"""
STS_ERROR = "<ErrorResponse><Error><Code>InvalidIdentityToken</Code><Message>{}</Message></Error></ErrorResponse>"


class Handler(BaseHTTPRequestHandler):
    def answer(self, status, text):
        self.send_response_only(status)
        self.end_headers()
        self.wfile.write(text.encode())

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        assert (form["Action"], form["RoleArn"], form["RoleSessionName"]) == (
            "AssumeRoleWithWebIdentity",
            ROLE,
            "onnxfuse",
        )
        if keys := self.server.issue(form["WebIdentityToken"]):
            return self.answer(200, STS_ANSWER.format(**keys))
        return self.answer(400, STS_ERROR.format(form["WebIdentityToken"]))

    def do_GET(self):
        keys = self.server.issue(self.headers["Authorization"])
        self.answer(200 if keys else 401, json.dumps(keys or {"Message": self.headers["Authorization"]}))


class Issuer(ThreadingHTTPServer):
    """Gives keys for one token. `issued` has their session tokens."""

    def __init__(self, minio, token_file):
        super().__init__(("127.0.0.1", 0), Handler)
        self.minio, self.token_file, self.issued = minio, token_file, []
        self.lifetime, self.spoiled = 3600, {}
        self.rotate("first")
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def rotate(self, name):
        self.token = f"hush+{name}&" + "x" * 5000
        self.token_file.with_suffix(".new").write_text(self.token + "\n")
        self.token_file.with_suffix(".new").replace(self.token_file)

    def issue(self, token):
        if token != self.token:
            return None
        key_id, secret, session = self.minio.temporary_credentials().values()
        self.issued.append(session)
        end = datetime.now(timezone(timedelta(hours=5))) + timedelta(seconds=self.lifetime)
        keys = {"AccessKeyId": key_id, "SecretAccessKey": secret, "Token": session, "Expiration": end.isoformat()}
        return keys | self.spoiled


@pytest.fixture(params=["web identity", "container"])
def issuer(request, space, tmp_path, monkeypatch):
    with Issuer(space.minio, tmp_path / "token") as server:
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
        for name in "AWS_ENDPOINT_URL_STS", "AWS_CONTAINER_CREDENTIALS_FULL_URI":
            monkeypatch.setenv(name, f"http://127.0.0.1:{server.server_port}/")
        if request.param == "web identity":
            monkeypatch.setenv("AWS_ROLE_ARN", ROLE)
            monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(server.token_file))
        else:
            monkeypatch.setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", str(server.token_file))
        yield server
        server.shutdown()


def expire(faulty, tokens):
    faulty.refusal = lambda request: request.headers["x-amz-security-token"] in tokens and (400, "ExpiredToken")


def test_keys_are_renewed_before_they_expire_and_outlast_a_failed_renewal(issuer, replica, faulty):
    issuer.lifetime = 2
    daemon = replica(s3_endpoint=faulty.url)
    issuer.token = None
    wait_for(lambda: [entry for entry in daemon.log() if entry["event"] == "credentials"])
    assert daemon.post("/optimize", MODEL).status == 200

    old, issuer.lifetime = list(issuer.issued), 3600
    issuer.rotate("second")
    wait_for(lambda: issuer.issued != old)
    expire(faulty, old)
    assert daemon.finish(daemon.submit(MODEL))["state"] == "succeeded"
    assert len(issuer.issued) == len(old) + 1
    assert not any(text in daemon.log_path.read_text() for text in ["hush", '"object_store"', *issuer.issued])


@pytest.mark.parametrize("issuer", ["web identity"], indirect=True)
def test_keys_that_the_store_refuses_early_are_replaced(issuer, replica, faulty):
    daemon = replica(s3_endpoint=faulty.url)
    expire(faulty, list(issuer.issued))
    assert daemon.finish(daemon.submit(MODEL))["state"] == "succeeded"


def test_a_start_that_gets_no_keys_says_why(issuer, refused_start):
    issuer.token = None
    assert "gave no credentials: it answered 40" in refused_start()


@pytest.mark.parametrize("issuer", ["container"], indirect=True)
def test_keys_that_would_add_a_header_are_not_used(issuer, refused_start):
    issuer.spoiled = {"Token": "a\r\nx-amz-acl: public-read"}
    assert "gave no credentials" in refused_start()


@pytest.mark.parametrize("issuer", ["container"], indirect=True)
def test_a_token_goes_in_plain_http_to_no_host_but_the_known_ones(issuer, refused_start, monkeypatch):
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"http://other.localhost:{issuer.server_port}/")
    assert ("takes an https URL" in refused_start(), issuer.issued) == (True, [])


def test_a_replica_whose_fixed_keys_expire_exits(replica, faulty):
    daemon = replica(s3_endpoint=faulty.url)
    faulty.refusal = lambda request: (400, "ExpiredToken")
    status, daemon.process = daemon.process.wait(60), None
    assert (status, "have expired" in daemon.complaints()) == (1, True)


def test_fixed_keys_come_from_files(space, replica, refused_start, tmp_path, monkeypatch):
    for name, value in space.minio.temporary_credentials().items():
        (tmp_path / name).write_text(f"{value}\r\n")
        monkeypatch.setenv(f"{name}_FILE", str(tmp_path / name))
    assert "AWS_ACCESS_KEY_ID and AWS_ACCESS_KEY_ID_FILE are both set" in refused_start()
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    daemon = replica()
    assert daemon.finish(daemon.submit(MODEL))["state"] == "succeeded"
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY_FILE", "hush, the secret itself")
    assert "AWS_SECRET_ACCESS_KEY_FILE: cannot read the file" in refused_start()
