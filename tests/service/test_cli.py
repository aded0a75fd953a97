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
    external_files,
    make_tar,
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
        (["serve", "--token", "--workers=1"], "needs a value"),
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
    [(["--max-nodes=3", "--report=other/report.json"], "model_limit"), ([f"--report={PLAIN}/report.json"], "io_error")],
)
def test_a_failure_exits_with_1_and_leaves_nothing(tmp_path, flags, code):
    done = run("optimize", PLAIN, "-o", "new/dir/out", *flags, cwd=tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (1, [])
    assert code in done.stderr


def test_missing_folders_are_made(tmp_path):
    source = write_files(tmp_path / "in", {"a.onnx": PLAIN.read_bytes()})
    model = optimize(PLAIN, tmp_path / "new/dir/x.onnx", "--report", tmp_path / "other/report.json")
    assert json.loads((tmp_path / "other/report.json").read_text())["after"]["bytes"] == len(model)
    assert run("optimize", source, "-o", "a/b/", cwd=tmp_path).returncode == 0
    assert read_files(tmp_path / "a") == {"b/a.onnx": model}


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


@pytest.mark.parametrize(
    "flags",
    [
        "-o model.onnx",
        "-o ./model.onnx.data",
        "-o link",
        "-o out --report a.onnx",
        "-o out --report link",
        "-o out --report ./out",
        "-o out --report out.data",
        "-o a.onnx --report model.onnx.data",
    ],
)
def test_no_output_replaces_an_input_or_another_output(tmp_path, flags):
    files = dict(zip(("a.onnx", "model.onnx.data"), external_files().values(), strict=True))
    (write_files(tmp_path, files) / "link").symlink_to("model.onnx.data")
    done = run("optimize", tmp_path / "a.onnx", *flags.split(), cwd=tmp_path)
    assert done.returncode == 1 and "choose another name" in done.stderr
    assert read_files(tmp_path) == {**files, "link": files["model.onnx.data"]}


def test_a_model_may_replace_itself(tmp_path):
    model = write_files(tmp_path / "in", external_files()) / "model.onnx"
    assert optimize(model, tmp_path / "model.onnx") == optimize(model, model)
    assert (tmp_path / "model.onnx.data").read_bytes() == (tmp_path / "in/model.onnx.data").read_bytes()


def test_a_report_replaces_no_file_of_a_folder_but_an_earlier_report(tmp_path):
    source = write_files(tmp_path / "in", {"a.onnx": PLAIN.read_bytes(), "config.json": b"{}"})
    assert run("optimize", source, "-o", tmp_path / "0", "--report", source / "config.json").returncode == 1
    for output in "12":
        assert run("optimize", source, "-o", tmp_path / output, "--report", source / "report.json").returncode == 0
    assert (source / "config.json").read_bytes() == b"{}"


def test_a_broken_link_fails_a_folder_by_name(tmp_path):
    source = write_files(tmp_path / "in", {"encoder.onnx": PLAIN.read_bytes()})
    (source / "decoder.onnx").symlink_to("../pruned")
    done = run("optimize", source, "-o", tmp_path / "out")
    assert done.returncode == 1 and "in/decoder.onnx" in done.stderr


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


@pytest.mark.parametrize("count", [1, 2])
def test_the_summary_says_that_nothing_was_verified(tmp_path, daemon, count):
    models = {f"{number}.onnx": PLAIN.read_bytes() for number in range(count)}
    write_files(tmp_path / "in", models)
    write_files(tmp_path / "feeds", {"test_data_set_0/input_0.pb": b""})
    said = run("optimize", "in", "-o", "a", "--feeds=feeds", cwd=tmp_path).stderr
    assert said.endswith("; verification skipped: no ort_library is set; warning: given inputs were not used\n")
    assert run("optimize", "in", "-o", "b", "--verify=off", cwd=tmp_path).stderr.endswith("skipped: verify is off\n")
    assert "verification skipped" in daemon.finish(daemon.submit(make_tar(models)))["summary"]
