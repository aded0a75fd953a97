"""repair=on and tune=on, and the plans and plain options that make their results again."""

import json

import exports
import layer_graphs
import numpy as np
import onnx
import pytest
import task_heads
from builder import Graph
from convolution_graphs import line, square
from decoder_graphs import Decoder
from oracle import command, optimize
from verifying import WITH_LIBRARY, linear, save


def again(model, options):
    """The files that a report's plain options give, with no library."""
    return optimize(model, *(f"--{option}" for option in options)).files


def by_plan(model, report, folder):
    """The files that a report's plan gives, with no library."""
    (folder / "report.json").write_text(json.dumps(report))
    return optimize(model, "--plan", folder / "report.json").files


def save_with_inputs(case, folder):
    (folder / "test_data_set_0").mkdir()
    for index, (name, array) in enumerate(case.feeds[0].items()):
        onnx.save_tensor(onnx.numpy_helper.from_array(array, name), folder / f"test_data_set_0/input_{index}.pb")
    return save(case.model, folder)


def sensitive(branched=False):
    """Six products in a row. The halves of the third nearly cancel, which leaves mostly its rounding."""
    g = Graph()
    x = g.input("batch length 64")
    inner = g.body() if branched else g
    y = inner.adopt(x)
    for layer in range(6):
        weight = g.random(64, 64, scale=0.125)
        if layer != 2:
            y = y @ inner.value(weight)
            continue
        fragile = inner.value(np.hstack([weight, weight + g.random(64, 64, scale=0.0025)]))
        left, right = (y @ fragile).split(2, 64, 64)
        y = (left - right) * 50.0
    if branched:
        other = g.body()
        y = g.If(g.input("", bool), then_branch=inner.returning(y), else_branch=other.returning(other.Neg(x)))
    return g.case(y).model, fragile.name


@pytest.mark.parametrize("branched", [False, True])
def test_repair_keeps_the_one_matrix_that_needs_it(branched, tmp_path):
    model, fragile = sensitive(branched)
    result = optimize(model, *WITH_LIBRARY, "--precision", "int8", "--repair", "on")
    repair = result.report["repair"]
    assert result.report["verification"]["status"] == "passed" and "latency" in result.report["verification"]
    assert repair["kept"] == [{"name": fragile, "option": "keep_float"}]
    assert 0 < repair["added_bytes"] < 64 * 128 * 4
    assert again(model, repair["options"]) == by_plan(model, result.report, tmp_path) == result.files


@pytest.mark.parametrize(
    ("flags", "advice"), [((), "use repair=on"), (("--repair", "on", "--max-repair-time", "0.001"), "max_repair_time")]
)
def test_what_is_not_repaired_says_what_to_do(tmp_path, flags, advice):
    words = save(sensitive()[0], tmp_path), "-o", tmp_path / "out.onnx", "--precision", "int8", "--report", "-"
    done = command("optimize", *words, *WITH_LIBRARY, *flags)
    assert done.returncode == 1 and advice in done.stderr
    assert json.loads(done.stdout)["verification"]["culprit"] == {"precision": "int8"}


def test_repair_keeps_what_overflows_float16():
    g = Graph()
    x = g.input("batch length 32")
    huge = g.Relu(x @ g.weight(32, 32, scale=100)) @ g.weight(32, 32, scale=100) + x
    y = g.LayerNormalization(huge, g.weight(32), g.weight(32)) @ g.weight(32, 32)
    flags = "--target", "cuda", "--runtime", "1.30", "--precision", "fp16", "--repair", "on"
    result = optimize(g.case(y).model, *WITH_LIBRARY, *flags)
    assert result.report["verification"]["status"] == "passed" and result.report["repair"]["repaired"]
    assert sorted(matrix["bits"] for matrix in result.report["matrices"] if matrix["bits"] < 32) == [16, 16]


@pytest.mark.parametrize("flags", [(), layer_graphs.FORCED])
def test_repair_keeps_a_convolution(flags):
    """The halves of the second one nearly cancel."""
    g = Graph()
    weights = g.random(16, 16, 3, 3, scale=0.1)
    fragile = g.value(np.concatenate([weights, weights + g.random(16, 16, 3, 3, scale=0.001)]))
    halves = g.Conv(g.Relu(square(g, layer_graphs.features(g, "24 24"), 16)), fragile).split(1, 16, 16)
    model = g.case(square(g, halves[0] - halves[1], 16, bias=False)).model
    result = optimize(model, *WITH_LIBRARY, "--precision", "int8", "--repair", "on", *flags)
    assert result.report["verification"]["status"] == "passed"
    assert result.report["repair"]["kept"] == [{"name": fragile.name, "option": "keep_float"}]


def test_repair_leaves_a_result_that_passes():
    result = optimize(linear(), *WITH_LIBRARY, "--precision", "int8", "--repair", "on")
    assert "repair" not in result.report and result.files == optimize(linear(), "--precision", "int8").files


def test_tune_lists_each_candidate_and_the_options_of_its_choice(tmp_path):
    model = exports.FOLDER / "bert.t457-sdpa/model.onnx"
    result = optimize(model, *WITH_LIBRARY, "--tune", "on", "--disable", "bias-gelu", "--max-tune-time", "60s")
    tuning = result.report["tuning"]
    names = [candidate["name"] for candidate in tuning["candidates"]]
    assert (names[0], names[-1]) == ("default", "original") and not [name for name in names if "bias-gelu" in name]
    assert all(candidate["ms"] > 0 for candidate in tuning["candidates"]) and len(names) > 2
    on_whole_model = [each for each in tuning["candidates"] if "excerpt" not in each]
    assert tuning["speedup"] == [each for each in on_whole_model if each["kept"]][-1]["speedup"]
    on_excerpts = [each for each in tuning["candidates"] if each["name"].startswith("attention:")]
    assert on_excerpts and all(
        each["sites"] == 2 and each["nodes"] < on_whole_model[0]["nodes"] for each in on_excerpts
    )
    assert result.report["verification"]["status"] == "passed"
    assert again(model, tuning["options"]) == by_plan(model, result.report, tmp_path) == result.files


def test_tune_picks_the_form_that_spares_nearly_all_the_work(tmp_path):
    """The model is too narrow for gathering its tokens to pay in general, but these sequences are all but empty."""
    g = Graph()
    x, mask = (
        g.input("batch length 2"),
        g.input("batch length", np.int64, lambda _, shape: np.eye(1, shape[1]).repeat(shape[0], 0)),
    )
    for _ in range(12):
        x = g.Tanh(x @ g.weight(2, 8)) @ g.weight(8, 2)
    case = g.case(task_heads.masked_mean(g, x, mask), sizes=[{"batch": 16, "length": 1024}])
    model = save_with_inputs(case, tmp_path)
    assert not optimize(model).fused("padded-tokens")
    result = optimize(model, *WITH_LIBRARY, "--tune", "on")
    assert result.fused("padded-tokens") == 1 and again(model, result.report["tuning"]["options"]) == result.files


@pytest.mark.parametrize("asked", [{}, {"force": "gelu"}, {"precision": "int8"}])
def test_the_original_that_tuning_races_has_only_the_rules_that_were_asked_for(asked):
    """Without layer-norm alone, rms-norm would take a part of its sites."""
    model, flags = exports.FOLDER / "bert.t433-eager/model.onnx", [f"--{name}={asked[name]}" for name in asked]
    rules = {line.split()[0] for line in command("rules").stdout.splitlines()} - {"int8", "fast-gelu", *asked.values()}
    bare = optimize(model, *flags, "--disable", ",".join(rules)).report
    tuning = optimize(model, *WITH_LIBRARY, *flags, "--tune=on", "--max-tune-time=0.001").report["tuning"]
    nodes = {candidate["name"]: candidate["nodes"] for candidate in tuning["candidates"]}
    assert nodes["default"] < nodes["original"] == bare["after"]["nodes"]


def test_lone_sites_race_together_and_the_heaviest_first(tmp_path):
    g = Graph()
    x = g.input("batch 64 length")
    for dilation in (1, 2, 3):
        x = g.Relu(line(g, x, 64, 7, dilation))
    wide = g.Relu(line(g, g.Relu(line(g, g.input("batch 128 length"), 128, 7)), 128, 7))
    model = save_with_inputs(g.case(x, wide, sizes=[{"batch": 1, "length": 16}]), tmp_path)
    candidates = optimize(model, *WITH_LIBRARY, "--tune", "on").report["tuning"]["candidates"]
    raced = [("group" in each, each["sites"]) for each in candidates if each["name"].startswith("block-conv:")]
    assert list(dict.fromkeys(raced)) == [(True, 2), (False, 3)]


@pytest.mark.parametrize("steps", ["first", "later"])
def test_tune_keeps_the_cache_that_shared_beams_asks_for(steps):
    """Neither the original nor unfused attention has it, so they may not win."""
    result = optimize(Decoder(steps).model, *WITH_LIBRARY, "--beams", "shared", "--tune", "on")
    tuning = result.report["tuning"]
    assert result.fused("shared-beams") and "does not support beams=shared" in tuning["detail"]
    assert "original" not in [each["name"] for each in tuning["candidates"]]


def test_tune_races_no_rule_whose_gain_its_inputs_cannot_show():
    result = optimize(Decoder().model, *WITH_LIBRARY, "--tune", "on")
    considered = {entry["rule"] for entry in result.report["fusions"] + result.report["declined"]}
    raced = {each["name"].split(":")[0] for each in result.report["tuning"]["candidates"]}
    assert {"equal-sources", "one-body"} <= considered - raced


def test_tune_says_so_where_it_cannot_time():
    report = optimize(linear(), *WITH_LIBRARY, "--tune", "on", "--target", "cuda").report
    if report["verification"]["provider"] == "CPUExecutionProvider":
        assert report["tuning"]["candidates"] == [] and "nothing was tuned" in report["warnings"][-1]
