"""The web page, in headless Chromium against the real daemon."""

import json
import os
import re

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
    return page.evaluate("location.hash.slice(1)")


def unfold(page):
    page.evaluate("document.querySelectorAll('details').forEach((e) => (e.open = true))")


def test_a_model_goes_in_and_its_report_is_drawn(page, serve, downloaded, optimized_plain):
    daemon = serve(ort_library=LIBRARY)
    page.open(daemon.url)
    page.wait_for_text("#jobs", "None yet")
    page.choose(PLAIN)
    report = daemon.job(run_job(page))["report"]
    before, after, verification = report["before"], report["after"], report["verification"]

    speedup, _, fidelity, verdict, nodes = page.each(".figure", "e.innerText")
    assert (nodes, verdict) == (f"{before['nodes']} → {after['nodes']}", "Passed")
    assert float(speedup.removesuffix("×")) == pytest.approx(verification["latency"]["speedup"], abs=0.006)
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
    assert page.rows(".links-card") == [["a.onnx", "b.onnx", "state, 1 value"]]
    assert "Passed a.onnx → b.onnx" in page.text(".chains-card")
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
    assert job["report"]["declined"]
    for entry, shown in zip(job["report"]["declined"], page.each(".declined", "e.textContent"), strict=True):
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
