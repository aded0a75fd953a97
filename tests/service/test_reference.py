"""--help, the man page and the completion script offer the same flags, and the documents the same options."""

import re
import subprocess

import pytest
from harness import PROGRAM, ROOT, run


def complete(*words):
    script = 'source <("$0" completion); COMP_WORDS=("$0" "$@"); COMP_CWORD=$#; _onnxfuse "$0"; echo "${COMPREPLY[@]}"'
    return subprocess.check_output(["bash", "-c", script, PROGRAM, *words], text=True).split()


@pytest.mark.parametrize("command", ["optimize", "verify", "serve"])
def test_each_flag_of_the_help_is_in_the_man_page_and_is_completed(command):
    flags = set(re.findall(r"^  (--[\w-]+)", run(command, "--help").stdout, re.MULTILINE))
    page = run("manual").stdout.replace("\\&", "").replace("\\-", "-").split(f".SS {command} ")[1].split(".SS")[0]
    assert "--config" in flags
    assert set(re.findall(r"^\\fB(--[\w-]+)", page, re.MULTILINE)) == flags
    assert set(complete(command, "-")) == flags | {"--help"}


def test_commands_choices_and_rules_are_completed():
    assert complete("opt") == ["optimize"]
    assert complete("optimize", "--target", "cu") == complete("optimize", "--target", "=", "cu") == ["cuda"]
    assert complete("optimize", "--disable", "rota") == ["rotary"]
    assert complete("optimize", "mod") == []


def test_the_api_document_and_the_manual_have_every_job_option(daemon):
    options = {option["name"]: option.get("choices") for option in daemon.get("/options").json["options"]}
    api, manual = daemon.get("/openapi.json").json, (ROOT / "docs/reference/options.md").read_text()
    for route in ("/optimize", "/jobs", "/webhooks/mlflow", "/webhooks/huggingface"):
        names = [parameter.get("$ref", "").split("/")[-1] for parameter in api["paths"][route]["post"]["parameters"]]
        described = {name: api["components"]["parameters"][name]["schema"].get("enum") for name in names if name}
        assert described == options
    assert all(re.search(rf"^\| [^|]*`{name}`", manual, re.MULTILINE) for name in options)
