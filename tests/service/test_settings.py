"""A slip in the settings never leaves the daemon open, and no message repeats a secret."""

import os
import re

import pytest
from harness import PLAIN, ROOT, run

SECRET = "s3cret-0123"


def test_a_flag_beats_the_environment_which_beats_the_file(tmp_path):
    (tmp_path / "a.ini").write_text("\ufeff# limits\r\n[limits]\r\nmax_nodes = 3\r\n")
    command = ["optimize", PLAIN, "-o", tmp_path / "out", "--config", tmp_path / "a.ini"]
    roomy = {**os.environ, "ONNXFUSE_MAX_NODES": "100000"}
    assert run(*command).returncode == 1
    assert run(*command, env=roomy).returncode == 0
    assert run(*command, "--max-nodes=3", env=roomy).returncode == 1


@pytest.mark.parametrize(
    "text",
    [
        f"mlflow_models = *\n  token = {SECRET}\n",
        f"Token = {SECRET}\n\tMAX-FILES = 1\n",
        f"# {'long ' * 99}\n[daemon] ; ours\n token: {SECRET} ; changed in May",
    ],
)
def test_indentation_and_comments_leave_the_token_as_meant(serve, tmp_path, text):
    (tmp_path / "a.ini").write_text(text)
    daemon = serve(config=tmp_path / "a.ini")
    assert daemon.get("/jobs").status == 401
    assert daemon.request("GET", "/jobs", headers={"Authorization": f"Bearer {SECRET}"}).status == 200


@pytest.mark.parametrize(
    ("line", "mention"),
    [
        ("worker = 2", "workers"),
        (f"  {SECRET}", "name = value"),
        (f"{SECRET}==", "no such setting"),
        (f"workers = {SECRET}", "whole number"),
        (f"token = {SECRET * 30}", "environment"),
        (f'token = "{SECRET}"', "quotes"),
        ("data_dir = '/data'", "quotes"),
        (f"token = “{SECRET}”", "quote"),
        (f"token = {SECRET}\u00a0", "space"),
        (f"token = {SECRET} # changed in May", "comment"),
        (f"mlflow_token = {SECRET}", "twice"),
        ("mlflow_token_file = a.ini", "twice"),
        (f"token_file = {SECRET}", "cannot read"),
        ("token = ${TOKEN}", "expanded"),
        ("token = $TOKEN", "expanded"),
        (f"token = ${{TOKEN:-{SECRET}}}", "expanded"),
        ("token = $(cat token.txt)", "expanded"),
        ("database_url = postgresql://me:$PASSWORD@127.0.0.1:1/jobs", "expanded"),
        ("data_dir = ~/jobs", "expanded"),
        ("data_dir = $HOME/jobs", "expanded"),
        (f"[daemon] token = {SECRET}", "line of its own"),
        (f"# the token\rtoken = {SECRET}", "carriage return"),
        (f"token = {SECRET}".encode("utf-16-le").decode(), "UTF-8"),
    ],
)
def test_an_ambiguous_line_is_named_but_not_shown(tmp_path, line, mention):
    (tmp_path / "a.ini").write_text(f"mlflow_token = first\n{line}\n")
    done = run("serve", "--config", "a.ini", cwd=tmp_path)
    assert done.returncode == 2
    assert "a.ini:2" in done.stderr and mention in done.stderr and SECRET not in done.stderr


@pytest.mark.parametrize(
    ("variable", "flags", "mention"),
    [
        ("", ["--config=a.ini"], "empty"),
        (SECRET, ["--token="], "empty"),
        ("", ["--listen=:99999"], "empty"),  # every address, at a port that cannot be bound
        (f'"{SECRET}"', [], "quote"),
        ("${TOKEN}", [], "expanded"),
        (SECRET, ["--data-dir=~/jobs"], "expanded"),
        (SECRET, ["--allow-anonymous=on"], "not both"),
        (SECRET, ["--allow-anonymous=maybe"], "on or off"),
        (SECRET, ["--allowed-hosts=https://fuse.example"], "not URLs"),
        (SECRET, ["--config=a.ini", "--config=a.ini"], "twice"),
        (SECRET, ["--ort-library=./absent.so"], "ort_library cannot be loaded"),
        (SECRET, ["--ort-library=./a.ini"], "ort_library cannot be loaded"),
        (SECRET, ["--ort-library=libm.so.6"], "OrtGetApiBase"),
    ],
)
def test_the_daemon_does_not_start_weaker_than_was_meant(tmp_path, variable, flags, mention):
    (tmp_path / "a.ini").write_text(f"token = {SECRET}\n")
    done = run("serve", "--listen=127.0.0.1:0", *flags, cwd=tmp_path, env={**os.environ, "ONNXFUSE_TOKEN": variable})
    assert done.returncode == 2
    assert mention in done.stderr and SECRET not in done.stderr


def demands(daemon, token):
    sent = {"Authorization": f"Bearer {token}"}
    return (daemon.get("/jobs").status, daemon.request("GET", "/jobs", headers=sent).status) == (401, 200)


@pytest.mark.parametrize("token", ["pa$$WORD", "$2b$12$abc", "~x$Y{z}"])
def test_a_password_may_have_dollars_and_tildes(serve, token):
    assert demands(serve(token=token), token)


@pytest.mark.parametrize("form", ["{}", "{}\n", "\ufeff{}\r\n"])
def test_a_secrets_file_is_taken_as_it_is_but_for_its_ends(serve, tmp_path, form):
    (tmp_path / "secret").write_text(form.format("${A} #b"))
    daemon = serve(launcher=["env", f"ONNXFUSE_TOKEN_FILE={tmp_path}/secret"])
    assert demands(daemon, "${A} #b")
    assert "unknown_variable" not in daemon.log_path.read_text()


def test_the_settings_file_and_flags_name_secrets_files_too(serve, tmp_path):
    (tmp_path / "secret").write_text(SECRET)
    (tmp_path / "a.ini").write_text(f"token_file = {tmp_path}/secret\n")
    hub = {"huggingface_url": "http://127.0.0.1:1", "huggingface_webhook_secret_file": tmp_path / "secret"}
    daemon = serve(config=tmp_path / "a.ini", **hub)
    assert demands(daemon, SECRET)
    assert [daemon.post(f"/webhooks/huggingface?secret={sent}", "{}").status for sent in ("x", SECRET)] == [401, 200]


@pytest.mark.parametrize(
    ("content", "variables", "mention"),
    [
        (b"\n", {}, "empty"),
        (SECRET.encode("utf-16"), {}, "UTF-8"),
        (f"{SECRET}\nmore\n".encode(), {}, "one line"),
        (SECRET.encode() * 9999, {}, "alone"),
        (SECRET.encode(), {"ONNXFUSE_TOKEN": "other"}, "both set"),
        (SECRET.encode(), {"ONNXFUSE_TOKEN_FILE": "."}, "directory"),
    ],
    ids=range(6),
)
def test_a_secrets_file_that_is_in_doubt_stops_the_start(tmp_path, content, variables, mention):
    (tmp_path / "secret").write_bytes(content)
    environment = {**os.environ, "ONNXFUSE_TOKEN_FILE": "secret", **variables}
    done = run("serve", "--listen=127.0.0.1:0", cwd=tmp_path, env=environment)
    assert done.returncode == 2
    assert "ONNXFUSE_TOKEN_FILE" in done.stderr and mention in done.stderr and SECRET not in done.stderr


def test_a_misspelt_variable_is_logged(serve):
    daemon = serve(launcher=["env", f"ONNXFUSE_TOKN={SECRET}", "ONNXFUSE_SERVICE_HOST=a"])
    assert [entry["name"] for entry in daemon.log() if entry["event"] == "unknown_variable"] == ["ONNXFUSE_TOKN"]
    assert SECRET not in daemon.log_path.read_text()


def test_the_sample_file_and_the_manual_have_every_setting_with_its_default():
    flags = re.findall(r"^  --([\w-]+) .*?(?: \[(.*)\])?$", run("serve", "--help").stdout, re.MULTILINE)
    defaults = {name.replace("-", "_"): value for name, value in flags if name != "config"}
    sample = re.findall(r"^;(\w+) = ?(.*)$", (ROOT / "config/onnxfuse.ini").read_text(), re.MULTILINE)
    manual = re.findall(
        r"^\| `(\w+)` \| (?:`(.*?)` )?\|", (ROOT / "docs/reference/settings.md").read_text(), re.MULTILINE
    )
    assert len(defaults) > 30
    assert dict(sample) == defaults
    assert dict(manual) == {name: value for name, value in defaults.items() if not name.endswith("_file")}
