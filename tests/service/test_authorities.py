"""Which certificates a registry may have. The one here has an authority of its own, and knows no model."""

import http.server
import json
import shutil
import ssl
import subprocess
import threading

import pytest
from harness import make_certificate

UNSET = [f"-u{name}" for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR")]
PUSH = {
    "event": {"action": "update", "scope": "repo.content"},
    "repo": {"type": "model", "name": "acme/bart"},
    "updatedRefs": [{"ref": "refs/heads/main", "newSha": "c" * 40}],
}


class NothingHere(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(404)


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    folder = tmp_path_factory.mktemp("authority")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*make_certificate(folder))
    subprocess.run(["openssl", "rehash", folder], check=True, capture_output=True)
    with http.server.HTTPServer(("127.0.0.1", 0), NothingHere) as server:
        server.socket, server.folder = context.wrap_socket(server.socket, server_side=True), folder
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


def complaint(serve, registry, launcher):
    url = f"https://127.0.0.1:{registry.server_port}"
    daemon = serve(launcher=["env", *UNSET, *launcher], huggingface_url=url, huggingface_webhook_secret="s")
    job = daemon.post("/webhooks/huggingface?secret=s", json.dumps(PUSH)).json["id"]
    return daemon.finish(job)["error"]["detail"]


@pytest.mark.parametrize(
    ("variables", "mention"),
    [
        ("", "SSL_CERT_FILE"),
        ("SSL_CERT_FILE={}/absent.pem", "absent.pem"),
        ("SSL_CERT_FILE={}/cert.pem CURL_CA_BUNDLE=", "status 404"),
        ("CURL_CA_BUNDLE={}/cert.pem", "status 404"),
        ("REQUESTS_CA_BUNDLE={}/cert.pem SSL_CERT_FILE=absent.pem", "status 404"),
        ("REQUESTS_CA_BUNDLE={}", "status 404"),
        ("SSL_CERT_DIR={}", "status 404"),
    ],
)
def test_a_private_authority_is_trusted_once_it_is_named(serve, registry, variables, mention):
    assert mention in complaint(serve, registry, [word.format(registry.folder) for word in variables.split()])


@pytest.mark.parametrize(
    "bundle",
    ["ssl/certs/ca-certificates.crt", "pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "ssl/ca-bundle.pem"],
    ids=["Debian", "Red Hat", "SUSE"],
)
def test_the_systems_bundle_is_found_in_each_layout(serve, registry, tmp_path, bundle):
    etc = tmp_path / "etc"
    (etc / bundle).parent.mkdir(parents=True)
    shutil.copy(registry.folder / "cert.pem", etc / bundle)
    with_own_etc = ["unshare", "-rm", "sh", "-c", 'mount --bind "$0" /etc && exec "$@"', etc]
    if subprocess.run([*with_own_etc, "true"], capture_output=True).returncode:
        pytest.skip("this user may not make a mount namespace")
    assert "status 404" in complaint(serve, registry, with_own_etc)
