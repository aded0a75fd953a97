"""The web page, in headless Chromium against the real daemon."""

import json
import os
import re

import numpy as np
import onnx
import pytest
from browser import DOWN, ENTER, ESCAPE, Browser
from harness import (
    DECODER,
    EXPORTS,
    EXTERNAL,
    PLAIN,
    external_files,
    make_zip,
    read_tar,
    slow_archive,
    wait_for,
    write_files,
)

LIBRARY = os.environ["ORT_LIBRARY"]
MARKUP = '<img src=x onerror="window.ran=1"><script>window.ran=1</script>'


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    started = Browser(tmp_path_factory.mktemp("browser"))
    yield started
    started.close()


@pytest.fixture
def page(browser, tmp_path):
    """The browser, which must end the test with no script error and no blocked request."""
    (tmp_path / "downloads").mkdir()
    browser.devtools("Browser.setDownloadBehavior", behavior="allow", downloadPath=str(tmp_path / "downloads"))
    browser.resize(1360, 900)
    yield browser
    browser.call("/url", url="about:blank")
    assert browser.faults() == []


@pytest.fixture
def downloaded(tmp_path):
    def read(name):
        path = tmp_path / "downloads" / name
        return wait_for(lambda: path.exists() and path.read_bytes())

    return read


def run_job(page):
    page.click("#start")
    page.wait_for_text("#state", "succeeded")
    return shown_job(page)


def unfold(page):
    page.evaluate("document.querySelectorAll('details').forEach((e) => (e.open = true))")


def numbers(text):
    return [float(number) for number in re.findall(r"\d+\.\d+", text)]


def shown_job(page):
    return page.evaluate("location.hash.slice(1)")


def follow_hint(page, option, state="succeeded"):
    earlier = shown_job(page)
    page.click(f"[data-option='{option}']")
    wait_for(lambda: shown_job(page) not in (earlier, "") and page.text("#state") == state)
    return shown_job(page)


def save_model(path, text, **shapes):
    """The text's graph, with random weights of these shapes."""
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["" : 17]> ' + text)
    for name, shape in shapes.items():
        weights = np.random.default_rng(0).normal(0, 0.05, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    onnx.save(model, path)
    return path


def linear(folder, width=1024):
    text = f"g (float[batch, length, {width}] x) => (float[batch, length, {width}] y) {{ y = MatMul(x, w) }}"
    return save_model(folder / "linear.onnx", text, w=(width, width))


def test_a_model_goes_in_and_its_report_is_drawn(page, serve, downloaded, optimized_plain):
    daemon = serve(ort_library=LIBRARY)
    page.open(daemon.url)
    page.wait_for_text("#jobs", "None yet")
    page.choose(PLAIN)
    report = daemon.job(run_job(page))["report"]
    before, after, verification = report["before"], report["after"], report["verification"]

    speedup, _, fidelity, verdict, nodes = page.each(".figure", "e.innerText")
    assert (nodes, verdict) == (f"{before['nodes']} → {after['nodes']}", "Passed")
    sets = verification["latency"]["sets"]
    speedups, shown = [timed["speedup"] for timed in sets], numbers(speedup)
    assert len(sets) > 1 and [shown[0], shown[-1]] == pytest.approx([min(speedups), max(speedups)], abs=0.006)
    for (inputs, _, _, ratio), timed in zip(page.rows(".latency-card"), sets, strict=True):
        assert inputs == timed["inputs"] and numbers(ratio) == pytest.approx([timed["speedup"]], abs=0.006)
    assert float(fidelity) == pytest.approx(max(out["relative_error"] for out in verification["outputs"]), rel=0.06)
    assumed = page.text(".assumptions-card")
    assert report["min_runtime"] in assumed and all(entry["detail"][1:] in assumed for entry in report["assumptions"])
    assert page.rows(".fusions-card") == [
        [fusion["rule"], fusion["op"].split(".")[-1], str(fusion["count"])] for fusion in report["fusions"]
    ]
    assert [row[0] for row in page.rows(".verification-card")] == ["hidden", "pooled"]

    unfold(page)
    most = max(verification["profile"][0]["before_ms"], verification["profile"][0]["after_ms"])
    for (op, *times, _), entry in zip(page.rows(".chart"), verification["profile"], strict=True):
        shown = [float(time.replace("–", "0")) for time in times]
        assert op == entry["op"] and shown == pytest.approx([entry["before_ms"], entry["after_ms"]], abs=most / 1000)

    page.click("#model")
    assert downloaded("optimized.onnx") == optimized_plain
    page.click("#json")
    assert json.loads(downloaded("report.json")) == report
    requested = page.evaluate("performance.getEntriesByType('resource').map((entry) => entry.name)")
    assert requested and all(url.startswith(daemon.url + "/") for url in requested)

    page.resize(380, 800)
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    assert set(page.each(".operator", "e.getClientRects().length")) == {1}  # no name is broken over lines


def test_a_hint_shows_its_gain_and_runs_its_own_job_again(page, daemon, tmp_path):
    page.open(daemon.url)
    page.choose(linear(tmp_path))
    page.click("#more summary")
    wait_for(lambda: page.text("#rules"))
    page.click("[data-rule=gelu] [value=disable]")
    page.type("[name=dim]", "batch=1")
    first = run_job(page)
    (hint,) = daemon.job(first)["report"]["hints"]
    assert numbers(page.text(".gain")) == pytest.approx([hint["estimated_speedup"]], abs=0.051)
    assert "estimated" in page.text(".step") and page.text(".step .tag") == "Lossy"

    page.choose(PLAIN)  # the form has moved on, but the job has not
    page.click("[name=target] [value=cuda]")
    again = daemon.job(follow_hint(page, "precision=int8"))
    assert set(again["options"]) == {"precision=int8", "dim=batch=1", "disable=gelu"}
    assert again["report"]["plan"]["model"] == daemon.job(first)["report"]["plan"]["model"]
    assert not page.text(".step")


@pytest.mark.parametrize("case", ["opened by its link", "its file has gone"])
def test_a_hint_asks_for_a_model_that_the_page_does_not_have(page, daemon, tmp_path, case):
    model = linear(tmp_path)
    page.open(daemon.url)
    page.choose(model)
    first = run_job(page)
    if case == "opened by its link":
        page.open(f"{daemon.url}/#{first}")
        page.wait_for_text(".step", "precision=int8")
    else:
        model = model.rename(tmp_path / "moved.onnx")
    page.click(".step button")
    page.wait_for_text("#wanted", "Choose the model again, then press Optimize to run with precision=int8")
    assert daemon.jobs()[0]["id"] == first and page.evaluate("document.activeElement.id") == "files"
    page.choose(model)
    assert not page.text("#wanted")
    assert daemon.job(run_job(page))["options"] == ["precision=int8"]


def test_the_hint_at_calibration_asks_for_samples(page, serve, tmp_path):
    text = """g (float[1, 32, 48, 48] x) => (float[1, 32, 48, 48] y) {
        a = Relu(x)  b = Conv<pads = [1, 1, 1, 1]>(a, u)  c = Relu(b)  d = Conv(c, v)  e = Relu(d)  y = Conv(e, w) }"""
    model = save_model(tmp_path / "conv.onnx", text, u=(128, 32, 3, 3), v=(128, 128, 1, 1), w=(32, 128, 1, 1))
    samples = [tmp_path / f"{seed}.npz" for seed in range(2)]
    for seed, path in enumerate(samples):
        np.savez(path, x=np.random.default_rng(seed).normal(size=(1, 32, 48, 48)).astype(np.float32))
    daemon = serve(ort_library=LIBRARY)
    page.open(daemon.url)
    page.choose(model)
    run_job(page)
    page.click("[data-option='calibrate=on']")
    page.wait_for_text("#wanted-samples", "Calibration needs sample inputs")
    page.drop(*samples)
    page.wait_for_text("#chosen-samples", "2 files")
    job = daemon.job(follow_hint(page, "calibrate=on"))
    assert job["options"] == ["precision=int8", "calibrate=on"] and "calibration" in job["report"]
    assert job["report"]["hints"] == []


def test_a_refused_result_has_its_report_a_remedy_and_a_failed_repair(page, serve, tmp_path, downloaded):
    daemon = serve(ort_library=LIBRARY, max_repair_time="0.001")
    page.open(daemon.url)
    page.choose(linear(tmp_path, 64))
    page.click("#more summary")
    wait_for(lambda: page.text("#rules"))
    page.click("[name=precision] [value=int8]")
    page.type("[name=tolerance]", "1e-9" + ENTER)
    page.wait_for_text("#state", "failed")
    assert not page.text("#model")
    page.click("#json")
    assert json.loads(downloaded("report.json"))["verification"]["status"] == "failed"

    repair = daemon.job(follow_hint(page, "repair=on", "failed"))["report"]["repair"]
    assert "no result that passes" in page.text(".repair-card") and repair["failure"] in page.text(".repair-card")
    assert not page.text(".step")


def test_a_folder_shows_which_model_feeds_which_and_each_hint_once(page, daemon, tmp_path):
    parts = {name: EXPORTS / f"bart-{name}.t457-sdpa/model.onnx" for name in ("decoder", "encoder", "past")}
    files = {f"{name}.onnx": path.read_bytes() for name, path in parts.items()}
    (tmp_path / "bart.zip").write_bytes(make_zip({**files, "generation_config.json": b"{}"}))
    page.open(daemon.url)
    page.choose(tmp_path / "bart.zip")
    report = daemon.job(run_job(page))["report"]
    chain = [page.text(".tree" + " > ul > li" * depth + " > .model strong") for depth in (1, 2, 3)]
    assert chain == ["encoder.onnx", "decoder.onnx", "past.onnx"]
    assert page.each(".arrow", "e.innerText") == ["hidden states", "KV cache"]
    assert "its own KV cache" in page.each(".model", "e.innerText")[2]

    hinted = {hint["option"] for model in report["models"] for hint in model["hints"]}
    assert sorted(page.each(".step button", "e.dataset.option")) == sorted(hinted)
    assert hinted >= {"beams=shared", "storage=shared"} and "search=on" not in hinted  # these have no logits
    follow_hint(page, "beams=shared")
    assert daemon.job(follow_hint(page, "storage=shared"))["options"] == ["beams=shared", "storage=shared"]
    page.resize(380, 800)
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_without_a_profile_the_operators_are_counted(page, daemon):
    page.open(daemon.url)
    page.choose(PLAIN)
    report = daemon.job(run_job(page))["report"]
    before, after = report["before"], report["after"]
    unfold(page)
    assert {name: (int(was), int(now)) for name, was, now, _ in page.rows(".chart")} == {
        op.removeprefix("com.microsoft."): (before["ops"].get(op, 0), after["ops"].get(op, 0))
        for op in before["ops"] | after["ops"]
    }
    (most, *_), (width, *_) = page.rows(".chart"), page.each(".meter.before", "e.offsetWidth")
    for row, drawn in zip(page.rows(".chart")[:8], page.each(".meter.before", "e.offsetWidth"), strict=False):
        assert drawn == pytest.approx(width * int(row[1]) / int(most[1]), abs=2)


def test_a_folders_links_and_chains_and_a_branch_that_never_ran_are_shown(page, serve, tmp_path):
    first = """<ir_version: 8, opset_import: ["" : 17]> g (float[n, 4] x) => (float[n, 4] states) {
        total = ReduceSum<keepdims = 0>(x)  far = Constant<value_float = 1e9>()  huge = Greater(total, far)
        states = If(huge) <then_branch = a () => (float[n, 4] s) { s = Sin(x) },
                           else_branch = b () => (float[n, 4] c) { c = Cos(x) }> }"""
    second = '<ir_version: 8, opset_import: ["" : 17]> g (float[n, 4] states) => (float[n, 4] y) { y = Tanh(states) }'
    files = {"a.onnx": first, "b.onnx": second}
    models = {name: onnx.parser.parse_model(text).SerializeToString() for name, text in files.items()}
    (tmp_path / "models.zip").write_bytes(make_zip(models))
    page.open(serve(ort_library=LIBRARY).url)
    page.choose(tmp_path / "models.zip")
    run_job(page)
    page.click(".chain-of-models-card summary")
    assert page.rows(".chain-of-models-card") == [["a.onnx", "b.onnx", "hidden states, 1 tensor"]]
    assert "Passed a.onnx → b.onnx" in page.text(".verdict")
    assert "The then branch of states, which is unchanged" in page.text(".verification-card")


def test_options_reach_the_job_and_declined_sites_are_explained(page, daemon):
    page.open(daemon.url)
    page.choose(EXPORTS / "unet.t457-dynamo18/model.onnx")
    page.click("#more summary")
    wait_for(lambda: page.text("#rules"))
    page.click("[data-rule=gelu] [value=disable]")
    page.click("[data-rule=attention] [value=force]")
    page.click("[name=verify] [value=off]")
    page.type("[name=dim]", "s21=1, absent=4")
    job = daemon.job(run_job(page))

    wanted = "verify=off dim=s21=1 dim=absent=4 disable=gelu force=attention"
    assert job["options"] == wanted.split()
    assert "dim=absent pins nothing" in page.text(".warnings-card")
    assert page.each(".figure", "e.innerText")[2:4] == ["–", "Skipped"]
    declined = sorted(job["report"]["declined"], key=lambda entry: entry["reason"] in ("not_profitable", "target"))
    assert declined
    unfold(page)
    for entry, shown in zip(declined, page.each(".declined", "e.textContent"), strict=True):
        assert all(text in shown for text in (entry["reason"], entry["detail"][1:], entry["hint"], *entry["nodes"]))


def test_real_inputs_are_chosen_or_dropped_beside_the_model(page, serve):
    daemon = serve(ort_library=LIBRARY)
    page.open(daemon.url)
    page.type("#samples", str(PLAIN.with_name("feed0.npz")))
    page.wait_for_text("#chosen-samples", "feed0.npz")
    page.choose(PLAIN)
    page.drop(PLAIN.with_name("feed0.npz"), PLAIN.with_name("feed1.npz"))
    page.wait_for_text("#chosen-samples", "2 files")
    ran = daemon.job(run_job(page))["report"]["verification"]["inputs"]
    assert [feed["label"] for feed in ran] == ["feeds/feed0.npz", "feeds/feed1.npz"]


def test_the_form_has_every_option_and_shows_what_tuning_found(page, serve):
    daemon = serve(ort_library=LIBRARY, max_tune_time="2s")
    page.open(daemon.url)
    page.click("#more summary")
    wait_for(lambda: page.text("#rules"))
    offered = {*page.each("#submit [name]", "e.name"), "disable", "force"}
    assert offered == {option["name"] for option in daemon.get("/options").json["options"]}

    page.choose(PLAIN)
    page.click("[name=tokens] [value=first]")
    page.click("[name=tune] [value=on]")
    page.type("[name=outputs]", "hidden, pooled")
    job = daemon.job(run_job(page))
    assert set(job["options"]) == {"tokens=first", "tune=on", "outputs=hidden", "outputs=pooled"}
    assert [row[0] for row in page.rows(".tuning-card")] == [it["name"] for it in job["report"]["tuning"]["candidates"]]


def test_a_dropped_folder_keeps_its_layout_and_gives_a_report_for_each_model(page, daemon, tmp_path, downloaded):
    files = {**external_files("encoder/"), "decoder.onnx": DECODER.read_bytes(), "config.json": b"{}"}
    page.open(daemon.url)
    page.drop(write_files(tmp_path / "export", files))
    page.wait_for_text("#chosen", "4 files")
    run_job(page)
    assert page.each("article > h2", "e.innerText") == ["export/decoder.onnx", "export/encoder/model.onnx"]
    page.click("#model")
    assert set(read_tar(downloaded("optimized.tar"))) == {"report.json", *(f"export/{name}" for name in files)}


@pytest.mark.parametrize("packed", [False, True])
def test_a_model_with_its_data_as_files_or_as_an_archive(page, daemon, tmp_path, packed):
    (tmp_path / "export.zip").write_bytes(make_zip(external_files()))
    page.open(daemon.url)
    page.drop(*([tmp_path / "export.zip"] if packed else [EXTERNAL, f"{EXTERNAL}.data"]))
    page.wait_for_text("#chosen", "export.zip" if packed else "2 files")
    assert "model.onnx.data" in read_tar(daemon.get(f"/jobs/{run_job(page)}/model").body)


def test_names_from_a_model_stay_text(page, serve, tmp_path):
    model = onnx.load(PLAIN)
    renamed = {value.name: MARKUP + value.name for value in (*model.graph.input, *model.graph.output)}
    for value in (*model.graph.input, *model.graph.output):
        value.name = renamed[value.name]
    for node in model.graph.node:
        node.name = MARKUP + node.name
        for names in (node.input, node.output):
            names[:] = [renamed.get(name, name) for name in names]
    strange = onnx.load(PLAIN)
    strange.graph.node[-1].op_type, strange.graph.node[-2].op_type = MARKUP, "__proto__"
    files = {"<b>a.onnx": model.SerializeToString(), "b.onnx": strange.SerializeToString()}
    (tmp_path / "models.zip").write_bytes(make_zip(files))

    page.open(serve(ort_library=LIBRARY).url)
    page.choose(tmp_path / "models.zip")
    run_job(page)
    unfold(page)
    assert page.each("article > h2", "e.innerText") == list(files)
    assert all(MARKUP in page.text(f".{card}-card") for card in ("operators", "fusions", "verification"))
    assert ["__proto__", "1", "1", ""] in page.rows(".chart")
    assert page.evaluate("[window.ran, document.querySelector('main :is(img, script, b)')]") == [None, None]


def test_errors_say_what_to_do(page, daemon):
    page.open(daemon.url + "/#" + "0" * 24)
    page.wait_for_text("#problem", "Not found")
    page.click("#start")
    page.wait_for_text("#problem", "choose a model first")

    page.choose(EXTERNAL)
    page.click("#start")
    page.wait_for_text("#outcome", "'model.onnx.data', which is missing")
    assert (page.text("#state"), page.text("#model"), page.text("#problem")) == ("failed", "", "")

    page.click("#more summary")
    page.type("[name=dim]", "batch" + ENTER)
    page.wait_for_text("#problem", "Invalid option: dim 'batch' is not NAME=SIZE")


def test_the_token_is_asked_for_and_everything_works_by_keyboard(page, serve, downloaded):
    daemon = serve(token="open sesame")
    page.open(daemon.url)
    page.wait_for_text("#login", "needs a token")
    page.press(ESCAPE)
    page.wait_for_text("#problem", "needs a token")

    page.open(daemon.url)
    page.wait_for_text("#login", "needs a token")
    page.press("guess" + ENTER)
    page.wait_for_text("#login", "That token is wrong")
    page.press("open sesame" + ENTER)
    page.wait_for_text("#jobs", "None yet")

    page.tab_to("#files")
    page.choose(PLAIN)  # in place of the system's file dialog
    page.tab_to("[name=target]")
    page.press(DOWN)
    page.tab_to("#start")
    page.press(ENTER)
    page.wait_for_text("#state", "succeeded")
    page.tab_to("#model")
    page.press(ENTER)
    assert onnx.load_from_string(downloaded("optimized.onnx")).graph.node
    page.tab_to("#json")
    page.press(ENTER)
    assert json.loads(downloaded("report.json"))["options"]["target"] == "cuda"
    page.tab_to(".fusions-card summary")
    page.press(ENTER)
    assert page.text(".fusions-card li")
    page.tab_to("#remove")
    page.press(ENTER)
    page.wait_for_text("#jobs", "None yet")


def test_upload_and_job_progress_are_shown_and_can_be_cancelled(page, serve, tmp_path):
    def is_under_way():
        return 0 < page.evaluate("document.getElementById('progress').value") < 1

    daemon = serve()
    (tmp_path / "slow.tar.gz").write_bytes(slow_archive(7000))
    page.open(daemon.url)
    page.choose(tmp_path / "slow.tar.gz")
    conditions = {"latency": 0, "download_throughput": 1 << 20, "upload_throughput": 200_000}
    page.call("/chromium/network_conditions", network_conditions=conditions)
    try:
        page.click("#start")
        wait_for(is_under_way)
        assert page.text("#state") == "uploading" and re.search(r" of 7\.\d+ MB", page.text("#outcome"))
        page.click("#remove")
    finally:
        page.call("/chromium/network_conditions", "DELETE")
    assert page.text("#job") == page.text("#problem") == "" and daemon.jobs() == []

    page.click("#start")
    page.wait_for_text("#state", "running: unpack")
    wait_for(is_under_way)
    page.click("#remove")
    wait_for(lambda: daemon.jobs() == [])


def test_recent_jobs_are_links_that_outlast_a_restart(page, serve):
    daemon = serve()
    good, bad = daemon.submit(PLAIN.read_bytes()), daemon.submit(b"junk")
    page.open(daemon.url)
    wait_for(lambda: page.each("#jobs span", "e.innerText") == ["failed", "succeeded"])
    assert page.each("#jobs a", "e.hash") == [f"#{bad}", f"#{good}"]

    daemon.stop()
    page.click(f"#link-{good}")
    page.wait_for_text("#problem", "does not answer")
    daemon.start()
    page.wait_for_text("#report", "Fusions")
    assert page.text("#problem") == ""
    page.click(f"#link-{bad}")
    page.wait_for_text("#outcome", "Not an ONNX model")
    page.call("/back")
    page.wait_for_text("#report", "Fusions")
