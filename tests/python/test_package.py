import json
import os
import pickle
import threading
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from harness import DECODER, PLAIN, external_files, make_tar, make_zip, read_files, reported_nodes, write_files

import onnxfuse
from onnxfuse.arguments import save_inputs

(ORT_LIBRARY,) = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*")


def test_a_proto_is_optimized_and_verified_with_the_installed_runtime(tmp_path, assert_right):
    model, steps = onnx.load(PLAIN), []
    result = onnxfuse.optimize(model, tmp_path / "-é.onnx", progress=lambda *step: steps.append(step))
    assert result.report["verification"]["status"] == "passed" and "verification passed" in result.summary
    assert reported_nodes(result.model) == result.report["after"]["nodes"] < len(model.graph.node)
    assert steps and all(0 <= fraction <= 1 for _, fraction in steps)
    assert_right(result.path)


def test_options_take_python_values_and_a_folder_works(tmp_path):
    source = write_files(tmp_path / "in", {**external_files(), "config.json": b"{}"})
    options = {"disable": ["gelu", "attention"], "dim": {"batch": 2}, "verify": False, "max_nodes": 9999, "force": None}
    report = onnxfuse.optimize(source, tmp_path / "out", **options).report
    assert (set(report["options"]["disable"]), report["options"]["dim"]) == ({"gelu", "attention"}, {"batch": 2})
    assert report["verification"]["status"] == "skipped"
    assert set(read_files(tmp_path / "out")) == set(read_files(source))
    with pytest.raises(onnxfuse.Error, match="is a folder"):
        _ = onnxfuse.Result(tmp_path / "out", report, "").model


def test_real_inputs_are_what_is_verified_with(tmp_path, feed):
    shorter = {name: array[:, :3] for name, array in feed.items()}
    result = onnxfuse.optimize(PLAIN, tmp_path / "out", inputs=[feed, shorter])
    shapes = [inputs["shapes"]["input_ids"] for inputs in result.report["verification"]["inputs"]]
    assert shapes == [list(arrays["input_ids"].shape) for arrays in (feed, shorter)]
    assert len(onnxfuse.verify(PLAIN, result.model, inputs=feed)["inputs"]) == 1


def test_inputs_that_do_not_fit_are_told(tmp_path, feed):
    unfit = {name: array + 0.5 for name, array in feed.items()}
    with pytest.warns(UserWarning, match="random ones were tried"):
        result = onnxfuse.optimize(PLAIN, tmp_path / "out", inputs=unfit, verify=True)
    assert (
        "random ones were tried (test_data_set_0: the input 'input_ids' is int64, but" in result.report["warnings"][0]
    )
    assert "; warning: given inputs did not fit" in result.summary
    with pytest.warns(UserWarning, match=r"left out \(test_data_set_1: the input .* is float64"):
        onnxfuse.verify(PLAIN, result.path, inputs=[feed, unfit])
    folder = write_files(tmp_path / "in", dict.fromkeys(("a.onnx", "b.onnx"), PLAIN.read_bytes()))
    with pytest.warns(UserWarning, match="[ab].onnx: the given inputs did not fit"):
        assert "(given inputs did not fit)" in onnxfuse.optimize(folder, tmp_path / "all", inputs=unfit).summary
        (folder / "a.onnx").rename(folder / f"{'a' * 200}.onnx")
        assert "0 failed; warning: given inputs" in onnxfuse.optimize(folder, tmp_path / "long", inputs=unfit).summary


def test_an_unverified_result_warns_and_a_lossy_one_raises(tmp_path, feed):
    with pytest.warns(UserWarning, match="not verified: verification needed over") as caught:
        onnxfuse.optimize(PLAIN, tmp_path / "out", max_verify_memory="1MiB")
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.raises(onnxfuse.Error, match="not_verified"):
        onnxfuse.optimize(PLAIN, tmp_path / "out", max_verify_memory="1MiB", precision="int8")
    with pytest.warns(UserWarning, match="the given inputs were not used: verify is off"):
        onnxfuse.optimize(PLAIN, tmp_path / "out", verify=False, inputs=feed)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        onnxfuse.optimize(PLAIN, tmp_path / "out", verify=False)


@pytest.mark.filterwarnings("ignore:.*given inputs did not fit")
def test_the_original_gets_its_race_however_little_time_tuning_has(tmp_path, feed):
    report = onnxfuse.optimize(
        PLAIN, tmp_path / "out", inputs=[feed, {"a": [0]}], tune=True, max_tune_time="1ms"
    ).report
    tuning = report["tuning"]
    assert "test_data_set_1" in report["warnings"][0]  # whichever has won
    assert [candidate["name"] for candidate in tuning["candidates"]] == ["default", "original"]
    assert tuning["search"]["ran_out"] and tuning["detail"].endswith("raise max_tune_time (0.001 s)")


@pytest.mark.parametrize(
    ("options", "advice"),
    [({"tune": True, "verify": False}, "verify=off forbids"), ({"ort_library": "libm.so.6"}, "use verify=off")],
)
def test_the_advice_fits_an_install_with_a_library(tmp_path, options, advice):
    with pytest.raises(onnxfuse.Error, match=advice):
        onnxfuse.optimize(PLAIN, tmp_path / "out", **options)


def test_verify_names_a_path_that_is_no_model(tmp_path):
    for path, message in ((tmp_path / "absent", r"cannot read .*absent.*\[io_error\]"), (tmp_path, "is a folder")):
        for models in ((PLAIN, path), (path, PLAIN)):
            with pytest.raises(onnxfuse.Error, match=message):
                onnxfuse.verify(*models)


def test_verify_says_that_its_library_is_too_old():
    newer = onnx.load(PLAIN)
    newer.ir_version = 99
    onnx.helper.set_model_props(newer, {"a": "b", "long": "x" * 200, "min_runtime": "9.1.1", "min_runtime_": "1"})
    with pytest.raises(onnxfuse.Error, match=r"the result's min_runtime is 9\.1\.1 \[not_verified\]"):
        onnxfuse.verify(PLAIN, newer)


@pytest.mark.parametrize(
    ("source", "options", "code"),
    [
        (PLAIN, {"target": "tpu"}, "invalid_option"),
        (PLAIN, {"max_nodes": 3}, "model_limit"),
        (__file__, {}, "not_onnx"),
    ],
)
def test_a_failure_is_an_exception_with_its_code(tmp_path, source, options, code):
    with pytest.raises(onnxfuse.Error) as caught:
        onnxfuse.optimize(source, tmp_path / "out", **options)
    assert pickle.loads(pickle.dumps(caught.value)).code == code


def test_a_wrong_model_raises_with_the_report():
    wrong = onnx.load(PLAIN)
    largest = max(wrong.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    largest.raw_data = bytes(len(largest.raw_data))
    with pytest.raises(onnxfuse.Error) as caught:
        onnxfuse.verify(PLAIN, wrong)
    assert (caught.value.code, caught.value.report["status"]) == ("verification_failed", "failed")


def interrupt(stage, fraction):
    raise KeyboardInterrupt


@pytest.fixture
def many_models(tmp_path):
    (tmp_path / "in").mkdir()
    for number in range(200):
        (tmp_path / f"in/{number}.onnx").symlink_to(DECODER)
    return tmp_path / "in"


def test_an_interrupt_stops_the_program_and_leaves_nothing(tmp_path, many_models):
    with pytest.raises(KeyboardInterrupt):
        onnxfuse.optimize(many_models, tmp_path / "out", progress=interrupt)
    assert list(tmp_path.iterdir()) == [many_models]


@pytest.fixture
def client(serve):
    return onnxfuse.Client(serve(token="sécret", ort_library=ORT_LIBRARY).url, "sécret")


def test_the_client_sends_a_model_with_its_inputs(client, tmp_path, feed, assert_right):
    job_id = client.submit(onnx.load(PLAIN), inputs=feed)
    assert len(client.wait(job_id)["report"]["verification"]["inputs"]) == 1
    assert_right(path := client.download(job_id, tmp_path / "new/out.onnx"))
    assert client.optimize(PLAIN, tmp_path / "bare.onnx", verify=False).path.read_bytes() == path.read_bytes()


def test_given_inputs_stand_in_for_a_folders_own_which_come_back(client, tmp_path, feed):
    source = write_files(tmp_path / "in", {"onnx/model.onnx": PLAIN.read_bytes()})
    save_inputs([feed, feed], source / "onnx")
    np.savez(source / "own.npz", **feed)
    shorter = {name: array[:, :3] for name, array in feed.items()}
    result = client.optimize(source, tmp_path / "out", inputs=shorter)
    shapes = [inputs["shapes"]["input_ids"] for inputs in result.report["verification"]["inputs"]]
    assert shapes == [list(shorter["input_ids"].shape)]
    assert read_files(result.path) | {"onnx/model.onnx": PLAIN.read_bytes()} == read_files(source)


def test_inputs_may_be_npz_files_here_and_on_a_daemon(client, tmp_path, feed):
    (folder := tmp_path / "mine").mkdir()
    for length in (2, 3):
        np.savez(folder / f"{length}.npz", **{name: array[:, :length] for name, array in feed.items()})
    np.savez(tmp_path / "wrong.npz", ids=[1])
    whole = feed["input_ids"].shape[1]
    for optimize in (onnxfuse.optimize, client.optimize):
        for inputs, lengths in ((str(folder), [2, 3]), ([folder / "3.npz", feed], [3, whole])):
            result = optimize(PLAIN, tmp_path / "out.onnx", inputs=inputs)
            ran = result.report["verification"]["inputs"]
            assert sorted(each["shapes"]["input_ids"][1] for each in ran) == lengths and result.path.is_file()
        with pytest.warns(UserWarning, match="wrong.npz: the model has no input for the array 'ids'"):
            optimize(PLAIN, tmp_path / "out.onnx", inputs=tmp_path / "wrong.npz")


def test_a_report_or_its_plan_makes_the_same_bytes_here_and_on_a_daemon(client, tmp_path):
    folder = write_files(tmp_path / "in", {**external_files(), "plan.json": b"the user's own"})
    made = onnxfuse.optimize(PLAIN, tmp_path / "made.onnx", disable=["gelu"], verify=False)
    made_folder = onnxfuse.optimize(folder, tmp_path / "made", disable=["gelu"], verify=False)
    (saved := tmp_path / "report.json").write_text(json.dumps(made.report))
    for name, optimize in {"here": onnxfuse.optimize, "there": client.optimize}.items():
        for plan in (made.report["plan"], saved):
            again = optimize(PLAIN, tmp_path / "again.onnx", plan=plan, verify=False)
            assert again.path.read_bytes() == made.path.read_bytes()
        again = optimize(folder, tmp_path / name, plan=made_folder.report, verify=False)
        assert read_files(again.path) == read_files(made_folder.path)


def test_the_client_refuses_what_cannot_work_before_any_job(serve, tmp_path, feed):
    daemon, files = serve(), {"model.onnx": PLAIN.read_bytes()}
    client = onnxfuse.Client(daemon.url)
    archives = {"tar": make_tar(files), "tgz": make_tar(files, mode="w:gz"), "zip": make_zip(files)}
    folder = write_files(tmp_path / "in", archives)
    for name in archives:
        with pytest.raises(onnxfuse.Error, match=r"unpack it first \[invalid_option\]"):
            client.submit(folder / name, inputs=feed)
    for destination in (folder, folder / "tar"):
        with pytest.raises(onnxfuse.Error, match=r"name a new or an empty folder \[io_error\]"):
            client.optimize(PLAIN.parent, destination)
    assert daemon.jobs() == []


@pytest.mark.parametrize("reports", [[""], [".1"], ["", ".1", ".3"], ["/a", ".1/b"]], ids=" ".join)
def test_the_client_gets_a_folder_back_as_a_local_job_makes_it(client, tmp_path, reports):
    own = {f"report.json{ending}": ending.encode() for ending in reports}
    source = write_files(tmp_path / "in", {**external_files("onnx é/"), **own, ".onnxfuse-a1b2c3/x.onnx": b"a draft"})
    for optimize, name in ((client.optimize, "served"), (onnxfuse.optimize, "local")):
        optimize(source, tmp_path / name, verify=False)
    assert read_files(tmp_path / "served") == read_files(tmp_path / "local")


@pytest.mark.parametrize("reports", [[""], [".1"], ["", ".1"], [".1", ".2"]], ids=" ".join)
def test_an_archives_reports_keep_their_names(client, tmp_path, reports):
    own = {f"report.json{ending}": ending.encode() for ending in reports}
    (tmp_path / "in.tar").write_bytes(make_tar({"model.onnx": PLAIN.read_bytes(), **own}))
    assert own.items() <= read_files(client.optimize(tmp_path / "in.tar", tmp_path / "out", verify=False).path).items()


def test_the_client_keeps_private_files_private_and_fills_a_linked_folder(client, tmp_path):
    files = external_files()
    source = write_files(tmp_path / "in", {"a.onnx": files["model.onnx"], "model.onnx.data": files["model.onnx.data"]})
    write_files(source, {".env": b"a", "open": b"b"})
    for name, mode in {"a.onnx": 0o644, "model.onnx.data": 0o640, ".env": 0o600, "open": 0o644}.items():
        (source / name).chmod(mode)
    (tmp_path / "linked").mkdir()
    (tmp_path / "out").symlink_to("linked")
    client.optimize(source, tmp_path / "out", verify=False)
    modes = {path.name: path.stat().st_mode & 0o777 for path in (tmp_path / "linked").iterdir()}
    assert (modes["a.onnx.data"] & 0o007, modes[".env"], modes["open"]) == (0, 0o600, modes["a.onnx"])


def test_a_daemon_without_a_runtime_is_told_and_its_lossy_result_spares_the_original(serve, tmp_path):
    client, model = onnxfuse.Client(serve().url), write_files(tmp_path, {"a.onnx": PLAIN.read_bytes()}) / "a.onnx"
    with pytest.warns(UserWarning, match="not verified: no ort_library is set"):
        client.wait(client.submit(model))
    with pytest.raises(onnxfuse.Error, match="not_verified"):
        client.optimize(model, model, precision="int8")
    assert model.read_bytes() == PLAIN.read_bytes()


def test_the_client_raises_for_a_folder_that_it_cannot_read(tmp_path, monkeypatch):
    source, scandir = write_files(tmp_path, {"a.onnx": PLAIN.read_bytes(), "closed/b.onnx": b""}), os.scandir

    def refuse_one(path):  # root could read it, whatever its mode
        if str(path).endswith("closed"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refuse_one)
    with pytest.raises(PermissionError, match="closed"):
        onnxfuse.Client("http://127.0.0.1:0").submit(source)


def test_the_client_outlasts_a_restart_or_names_its_job(serve, tmp_path, assert_right):
    daemon = serve()
    client = onnxfuse.Client(daemon.url)
    job_id = client.submit(PLAIN, verify=False)
    daemon.kill()
    with pytest.raises(ConnectionError, match=job_id):
        onnxfuse.Client(daemon.url, patience=0).wait(job_id)
    (restart := threading.Timer(0.1, daemon.start)).start()
    client.wait(job_id)
    restart.join()
    assert_right(client.download(job_id, tmp_path / "out.onnx"))


def test_the_client_raises_what_the_daemon_refuses(client, tmp_path):
    for caller, source, code in ((onnxfuse.Client(client.url), PLAIN, "unauthorized"), (client, __file__, "not_onnx")):
        with pytest.raises(onnxfuse.Error) as caught:
            caller.optimize(source, tmp_path / "out")
        assert caught.value.code == code


def test_an_interrupt_cancels_the_daemons_job(serve, tmp_path, many_models):
    daemon = serve(ort_library=ORT_LIBRARY)
    with pytest.raises(KeyboardInterrupt):
        onnxfuse.Client(daemon.url).optimize(many_models, tmp_path / "out", progress=interrupt)
    assert daemon.jobs() == []
