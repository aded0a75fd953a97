"""Each file that the project ships for another tool, checked by that tool."""

import os
import re
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import pytest
import yaml
from harness import PLAIN, PROGRAM, ROOT, run

DEPLOY = ROOT / "deploy"
MANIFESTS = ["kubernetes.yaml", "kubernetes-replicas.yaml"]


def check(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def check_settings(environment):
    known = run("serve", "--help").stdout
    environment = {name: value for name, value in environment.items() if name.startswith("ONNXFUSE_")}
    for name in environment:
        assert f" --{name.removeprefix('ONNXFUSE_').lower().replace('_', '-')} " in known
    assert "-o OUT" in run("optimize", env=environment).stderr  # it got past the settings


def test_each_file_names_the_image_of_this_release():
    tags = {tag for file in DEPLOY.glob("*.yaml") for tag in re.findall(r"image: onnxfuse:(\S+)", file.read_text())}
    assert tags == {run("--version").stdout.split()[-1]}


def test_promtool_accepts_the_metrics(daemon):
    daemon.post("/optimize", PLAIN.read_bytes())
    daemon.post("/optimize", b"junk")
    text = daemon.get("/metrics").body.decode()
    assert "onnxfuse_job_duration_seconds_count 2\n" in text
    assert 'onnxfuse_fusions_total{rule="attention"} ' in text
    check(ROOT / os.environ["PROMTOOL"], "check", "metrics", input=text)


def test_schemathesis_finds_the_daemon_true_to_its_document(silent_url, serve, tmp_path):
    hub = {"huggingface_url": silent_url, "huggingface_webhook_secret": "hook"}
    daemon = serve(token="t", mlflow_url=silent_url, mlflow_webhook_secret="hook", **hub)
    headers = {"Authorization": "Bearer t"}
    for upload in (PLAIN.read_bytes(), b"junk"):
        daemon.post("/optimize", upload, headers)
    check(
        Path(sys.executable).parent / "schemathesis",
        *("--config-file", Path(__file__).parent / "schemathesis.toml", "run", f"{daemon.url}/openapi.json"),
        *("-H", "Authorization: Bearer t", "-H", "X-Webhook-Secret: hook"),
        cwd=tmp_path,
    )


@pytest.mark.parametrize("name, service", [("compose.yaml", "onnxfuse"), ("compose-replicas.yaml", "onnxfuse-2")])
def test_the_compose_files(name, service):
    environment = os.environ | dict.fromkeys(["ONNXFUSE_TOKEN", "POSTGRES_PASSWORD", "S3_SECRET"], "t")
    resolved = check("docker-compose", "-f", DEPLOY / name, "config", env=environment).stdout
    check_settings(yaml.safe_load(resolved)["services"][service]["environment"])


def container_of(name):
    _, workload, *_ = yaml.safe_load_all((DEPLOY / name).read_text())
    return workload["spec"]["template"]["spec"]["containers"][0]


@pytest.mark.parametrize("name", MANIFESTS)
def test_the_kubernetes_manifests(name):
    manifests = list(yaml.safe_load_all((DEPLOY / name).read_text()))
    for manifest in manifests:
        kubernetes_validate.validate(manifest, kubernetes_validate.utils.latest_version(), strict=True)
    container = container_of(name)
    check_settings({entry["name"]: entry["value"] for entry in container["env"]})


@pytest.mark.parametrize("name", MANIFESTS)
def test_a_pod_that_takes_no_jobs_stays_in_its_service(serve, small_disk, name):
    daemon = small_disk(serve)
    with pytest.raises(OSError, match="No space"):
        (daemon.disk / "filler").write_bytes(bytes(9 << 20))
    assert daemon.get("/readyz").status == 503
    assert daemon.get(container_of(name)["readinessProbe"]["httpGet"]["path"]).status == 200


def test_the_systemd_unit(tmp_path):
    unit = tmp_path / "onnxfuse.service"
    unit.write_text((DEPLOY / unit.name).read_text().replace("/usr/local/bin/onnxfuse", PROGRAM))
    assert check("systemd-analyze", "verify", unit).stderr == ""
    check("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)
