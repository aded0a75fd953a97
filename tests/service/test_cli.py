import json
import os
import re
import signal
import subprocess

import pytest
from harness import (
    DECODER,
    ENCODER,
    PLAIN,
    PROGRAM,
    ROOT,
    external_files,
    optimize,
    read_files,
    run,
    wait_for,
    write_files,
)


def test_optimize_writes_the_model_the_report_and_a_summary(tmp_path):
    done = run("optimize", "--target=CUDA", PLAIN, "-o", tmp_path / "ré sult", "--report", tmp_path / "report.json")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (0, "", 1)
    files = read_files(tmp_path)
    assert set(files) == {"ré sult", "report.json"}
    report = json.loads(files["report.json"])
    assert (report["options"]["target"], report["after"]["bytes"]) == ("cuda", len(files["ré sult"]))


@pytest.mark.parametrize("name", ["-", "/dev/stdout"])
def test_the_report_can_go_to_standard_output(tmp_path, name):
    assert json.loads(run("optimize", PLAIN, "-o", tmp_path / "out", "--report", name).stdout)["schema"] == 1


@pytest.mark.parametrize(
    ("words", "mention"),
    [
        ([], "usage"),
        (["polish"], "polish"),
        (["rules", "all"], "usage"),
        (["optimize", "in"], "-o OUT"),
        (["optimize", "in", "out"], "-o"),
        (["optimize", "in", "-o"], "needs a value"),
        (["optimize", "in", "-o", "out", "-x"], "-x"),
        (["optimize", "in", "-o", "out", "--colour", "red"], "colour"),
        (["optimize", "in", "-o", "out", "--target", "tpu"], "cuda"),
        (["optimize", "in", "-o", "out", "--max-nodes", "1.5"], "whole number"),
        (["serve", "--colour=red"], "colour"),
        (["serve", "--max-upload=16 furlongs"], "16GiB"),
        (["serve", "--max-upload=-1"], "16GiB"),
        (["serve", "--max-upload=0x10"], "16GiB"),
        (["serve", "--max-upload=99999999999TiB"], "must be from"),
        (["serve", "--keep-jobs=1GiB"], "24h"),
        (["serve", "--listen=8080"], "HOST:PORT"),
        (["serve", "--tls-cert=a.pem"], "tls_key"),
        (["serve", "--mlflow-url=http://127.0.0.1:1"], "mlflow_webhook_secret"),
        (["serve", "--mlflow-url=file:///etc"], "http or https"),
        (["serve", "--huggingface-result-branch=main"], "must differ"),
        (["serve", "--config=absent.ini"], "absent.ini"),
    ],
)
def test_a_usage_error_exits_with_2(tmp_path, words, mention):
    done = run(*words, cwd=tmp_path)
    assert done.returncode == 2
    assert mention in done.stderr


@pytest.mark.parametrize(
    ("flags", "code"),
    [(["--max-nodes=3"], "model_limit"), (["--report=absent/report.json"], "io_error")],
)
def test_a_failure_exits_with_1_and_leaves_nothing(tmp_path, flags, code):
    done = run("optimize", PLAIN, "-o", "out", *flags, cwd=tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (1, [])
    assert code in done.stderr


def test_a_flag_beats_the_environment_which_beats_the_file(tmp_path):
    (tmp_path / "a.ini").write_text("\ufeff# limits\r\n[limits]\r\nmax_nodes = 3\r\n")
    command = ["optimize", PLAIN, "-o", tmp_path / "out", "--config", tmp_path / "a.ini"]
    roomy = {**os.environ, "ONNXFUSE_MAX_NODES": "100000"}
    assert run(*command).returncode == 1
    assert run(*command, env=roomy).returncode == 0
    assert run(*command, "--max-nodes=3", env=roomy).returncode == 1


@pytest.mark.parametrize(
    ("line", "mention"),
    [("worker = 2", "worker"), ("workers", "name = value"), ("token = " + "x" * 300, "environment")],
)
def test_a_bad_line_of_the_settings_file_is_named(tmp_path, line, mention):
    (tmp_path / "a.ini").write_text(f"workers = 1\n{line}\n")
    done = run("serve", "--config", "a.ini", cwd=tmp_path)
    assert done.returncode == 2
    assert "a.ini:2" in done.stderr and mention in done.stderr and "xxx" not in done.stderr


def test_the_sample_file_and_the_manual_have_every_setting_with_its_default():
    flags = re.findall(r"^  --([\w-]+) .*?(?: \[(.*)\])?$", run("serve", "--help").stdout, re.MULTILINE)
    defaults = {name.replace("-", "_"): value for name, value in flags if name != "config"}
    sample = re.findall(r"^;(\w+) = ?(.*)$", (ROOT / "config/onnxfuse.ini").read_text(), re.MULTILINE)
    manual = re.findall(r"^\| `(\w+)` \| (?:`(.*?)` )?\|", (ROOT / "docs/settings.md").read_text(), re.MULTILINE)
    assert len(defaults) > 30
    assert dict(sample) == dict(manual) == defaults


def test_rules_lists_what_the_daemon_lists(daemon):
    printed = [line.split()[0] for line in run("rules").stdout.splitlines()]
    assert printed == [rule["name"] for rule in daemon.get("/rules").json["rules"]]
    assert run("--version").stdout == f"onnxfuse {daemon.get('/healthz').json['version']}\n"


def test_a_folder_has_each_model_optimized_and_the_rest_copied(tmp_path):
    companions = {"config.json": b"{}", "tokenizer/vocab é.txt": b"a\n", "empty": b""}
    source = write_files(tmp_path / "in", {**external_files("encoder/"), **companions, ".git/HEAD": b""})
    (source / "Decoder.ONNX").symlink_to(DECODER)  # as in a download cache

    done = run("optimize", f"{source}/", "-o", f"{tmp_path}/out/", "--report", "-")
    assert done.returncode == 0, done.stderr
    assert [model["path"] for model in json.loads(done.stdout)["models"]] == ["Decoder.ONNX", "encoder/model.onnx"]
    files = read_files(tmp_path / "out")
    assert set(files) == {"Decoder.ONNX", *external_files("encoder/"), *companions}
    assert files["Decoder.ONNX"] == optimize(DECODER, tmp_path / "alone")
    assert companions.items() <= files.items()


def test_one_bad_model_fails_a_folder_and_leaves_nothing(tmp_path):
    source = write_files(tmp_path / "in", {"a.onnx": ENCODER.read_bytes(), **external_files("b/")})
    (source / "b/model.onnx.data").unlink()
    done = run("optimize", source, "-o", tmp_path / "out")
    assert (done.returncode, list(tmp_path.iterdir())) == (1, [source])
    assert "b/model.onnx" in done.stderr


def test_a_folder_is_not_written_over(tmp_path):
    source = write_files(tmp_path / "in", {"a.onnx": PLAIN.read_bytes()})
    done = run("optimize", source, "-o", source)
    assert (done.returncode, read_files(source)) == (1, {"a.onnx": PLAIN.read_bytes()})


def test_a_terminal_shows_progress_and_an_interrupt_cleans_up(tmp_path):
    source = tmp_path / "in"
    source.mkdir()
    for number in range(300):
        (source / f"{number}.onnx").symlink_to(DECODER)
    screen, terminal = os.openpty()
    # A background job inherits an ignored SIGINT, which the program rightly leaves ignored.
    command = ["env", "--default-signal=INT", PROGRAM, "optimize", source, "-o", tmp_path / "out"]
    process = subprocess.Popen(command, stderr=terminal)
    os.close(terminal)
    wait_for(lambda: re.search(rb"\r\[#* *\] +\d+% (optimize|write)", os.read(screen, 4096)))
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == -signal.SIGINT
    os.close(screen)
    assert list(tmp_path.iterdir()) == [source]
