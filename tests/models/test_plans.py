"""A report's plan makes the same bytes again, and a plan that cannot is refused."""

import json
import shutil

import exports
import onnx
import pytest
from generator_folders import make_folder
from oracle import command, optimize
from test_generator import SUMMARY
from verifying import compare_in, linear

BERT = exports.FOLDER / "bert.t457-sdpa/model.onnx"
FLAGS = "--precision=int8", "--disable=gelu", "--force=attention", "--avoid=packed", "--dim=batch=2", "--runtime=1.20"


@pytest.fixture(scope="module")
def made():
    return optimize(BERT, *FLAGS)


@pytest.fixture
def flag(tmp_path):
    def saved(plan):
        (tmp_path / "plan.json").write_text(plan if isinstance(plan, str) else json.dumps(plan))
        return f"--plan={tmp_path / 'plan.json'}"

    return saved


@pytest.fixture
def refusal(tmp_path):
    def run(model, *flags):
        done = command("optimize", model, "-o", tmp_path / "out", *flags)
        assert done.returncode == 1 and "[invalid_option]" in done.stderr and not (tmp_path / "out").exists()
        return done.stderr

    return run


@pytest.mark.parametrize("repeated", [(), FLAGS, ("--target=cpu", "--disable=gelu")])
def test_a_plan_or_its_report_makes_the_same_bytes(made, flag, repeated):
    assert made.files != optimize(BERT, "--precision=int8").files
    for document in (made.report, made.report["plan"]):
        again = optimize(BERT, flag(document), *repeated)
        assert again.files == made.files
        assert (again.report["plan"], again.report["options"]) == (made.report["plan"], made.report["options"])


def test_the_fingerprint_never_changes_nor_depends_on_where_the_weights_lie(made, flag, tmp_path):
    assert made.report["plan"]["model"] == "91ecde03ad24cfc2"
    onnx.save(onnx.load(BERT), tmp_path / "external.onnx", save_as_external_data=True)
    assert optimize(tmp_path / "external.onnx", flag(made.report)).report["plan"] == made.report["plan"]


def test_a_plan_gives_the_target_that_its_precision_needs(flag):
    half = optimize(linear(), "--target=cuda", "--precision=fp16")
    assert optimize(linear(), flag(half.report), "--precision=fp16").files == half.files


def test_verify_takes_its_options_from_a_plan(flag, tmp_path):
    lossy = optimize(linear(), "--precision=int8")
    assert compare_in(tmp_path, linear(), lossy.model, flag(lossy.report))["threshold"]["rounding"] == "int8"


def test_forms_and_very_many_choices_come_back_as_they_were_given(made, flag):
    forms = [{"kind": "form", "name": "gelu", "group": group, "form": "a, é"} for group in ("one", "two")]
    kept = [{"kind": "keep_8bit", "name": f"w{number}"} for number in range(50_000)]
    plan = {**made.report["plan"], "choices": forms + kept}
    earlier = {**forms[0], "form": "overruled"}
    assert optimize(BERT, flag({**plan, "choices": [earlier, *plan["choices"], *kept]})).report["plan"] == plan


def test_a_plan_for_another_graph_or_other_weights_is_refused(made, flag, refusal, tmp_path):
    assert "for another model" in refusal(exports.FOLDER / "bert.t433-eager/model.onnx", flag(made.report))
    onnx.save(linear(gain=2), tmp_path / "retrained.onnx")
    assert "for another model" in refusal(tmp_path / "retrained.onnx", flag(optimize(linear()).report))


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--precision=keep", "with precision=int8, not precision=keep"),
        ("--target=cuda", "with target=cpu, not target=cuda"),
        ("--opset=20", "without opset=20"),
        ("--outputs=hidden", "without outputs=hidden"),
        ("--dim=batch=3", "without dim=batch=3"),
        ("--disable=silu", "without disable=silu"),
    ],
)
def test_an_option_that_the_plan_was_not_made_with_is_refused(made, flag, refusal, option, cause):
    assert cause in refusal(BERT, flag(made.report), option)


@pytest.mark.parametrize("kind", ["separate", "llama"])
def test_a_plan_makes_search_onnx_again_unless_it_is_turned_off(kind, tmp_path):
    folder = make_folder(tmp_path, kind, SUMMARY)

    def files(name, *flags):
        done = command("optimize", folder, "-o", tmp_path / name, "--report", tmp_path / f"{name}.json", *flags)
        assert done.returncode == 0, done.stderr
        return {file.name: file.read_bytes() for file in (tmp_path / name).iterdir()}

    searching, plain = files("searching", "--search=on"), files("plain")
    assert "search.onnx" in searching
    assert files("a", f"--plan={tmp_path}/searching.json") == searching
    assert files("b", f"--plan={tmp_path}/plain.json", "--search=on") == searching
    assert files("c", f"--plan={tmp_path}/searching.json", "--search=off") == plain


@pytest.mark.parametrize("search", ["tune", "repair"])
def test_a_plan_rules_out_a_search(made, flag, tmp_path, search):
    done = command("optimize", BERT, "-o", tmp_path / "out", flag(made.report), f"--{search}=on")
    assert done.returncode == 2 and f"{search}=on would search" in done.stderr


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ('{"schema": 1, "mod', "not JSON"),
        ('{"schema": 1, "fusions": []}', "neither a plan nor a report that has one"),
        ('{"models": []}', "neither a plan nor a report that has one"),
        pytest.param(" " * (8 << 20) + "{}", "over 8 MiB", id="large"),
        ({"schema": 2}, "schema is 2"),
        ({"model": "bert"}, "no fingerprint"),
        ({"choices": {}}, "must be arrays"),
        ({"options": [1]}, "not NAME=VALUE"),
        ({"options": ["verify=off"]}, "'verify=off' is no option of a plan"),
        ({"options": ["tolerance=9"]}, "no option of a plan"),
        ({"options": ["outputs=a"] * 10_000}, "over 64 KiB"),
        ({"options": ["precision=fp16"]}, "does not suit target=cpu"),
        ({"choices": [{"kind": "guess", "name": "x"}]}, "no choice of the kind 'guess'"),
        ({"choices": [{"kind": "force", "name": "x"}]}, "unknown rule 'x'"),
        ({"choices": [{"kind": "form", "name": "x", "group": "", "form": ""}]}, "unknown rule 'x'"),
        ({"choices": [{"kind": "form", "name": "gelu", "form": "x"}]}, "group"),
        ({"choices": [{"kind": kind, "name": "gelu"} for kind in ("force", "disable")]}, "in both"),
    ],
)
def test_a_damaged_plan_is_refused(made, flag, refusal, damage, cause):
    message = refusal(BERT, flag(damage if isinstance(damage, str) else made.report["plan"] | damage))
    assert "the plan cannot be used" in message and cause in message


def test_each_model_of_a_folder_follows_its_own_plan(flag, refusal, tmp_path):
    def run(name, *flags):
        done = command("optimize", tmp_path / "in", "-o", tmp_path / name, "--report=-", *flags)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout), {path.name: path.read_bytes() for path in (tmp_path / name).iterdir()}

    (tmp_path / "in").mkdir()
    for name, export in {"encoder": "bart-encoder", "decoder": "bart-decoder", "twin-decoder": "bart-decoder"}.items():
        shutil.copyfile(exports.FOLDER / f"{export}.t457-sdpa/model.onnx", tmp_path / "in" / f"{name}.onnx")
    report, files = run("first", "--tokens=last")
    assert run("second", flag(report))[1] == files

    report["models"][2]["plan"]["choices"].append({"kind": "disable", "name": "gelu"})
    changed = run("third", flag(report))[1]
    assert [name for name in files if changed[name] != files[name]] == ["twin-decoder.onnx"]

    del report["models"][1]
    assert "encoder.onnx: the plan is for another model" in refusal(tmp_path / "in", flag(report))
