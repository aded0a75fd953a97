"""storage=shared adds a decoder's two steps as one model."""

import json

import exports
import numpy as np
import onnx
import oracle
import pytest
import runtime
import verifying

PARTS = {"encoder": "bart-encoder", "first": "bart-decoder", "later": "bart-past"}
SHARED = "--storage", "shared"


def folder_of(tmp_path, toolchain="t457-sdpa", **more):
    (tmp_path / "in").mkdir()
    fixtures = {part: exports.load(f"{name}.{toolchain}") for part, name in (PARTS | more).items()}
    for part, fixture in fixtures.items():
        onnx.save(onnx.load(fixture.model), tmp_path / "in" / f"{part}.onnx")
    return fixtures


def optimize(tmp_path, *flags, to="out"):
    done = oracle.command("optimize", tmp_path / "in", "-o", tmp_path / to, "--report", tmp_path / "r.json", *flags)
    assert done.returncode == 0, done.stderr
    return {entry["path"]: entry for entry in json.loads((tmp_path / "r.json").read_text())["models"]}


def by_name(model, feed):
    return dict(zip([output.name for output in model.graph.output], runtime.run(model, [feed])[0], strict=True))


def with_stand_ins(merged, feed, is_later):
    """As Optimum does it: what a step does not read has a row for each sequence, and one position."""
    feed = feed | {"use_cache_branch": np.array([is_later])}
    for given in merged.graph.input:
        shape = [len(feed["input_ids"]), *(size.dim_value or 1 for size in given.type.tensor_type.shape.dim[1:])]
        feed.setdefault(given.name, np.zeros(shape, np.float32))
    return feed


@pytest.mark.parametrize("toolchain", ["t457-sdpa", "t433-eager"])
def test_it_takes_each_step_as_that_steps_original_does(toolchain, tmp_path):
    fixtures = folder_of(tmp_path, toolchain)
    report = optimize(tmp_path, *SHARED, "--force", "one-body", *verifying.WITH_LIBRARY)["first_merged.onnx"]
    assert report["verification"]["status"] == "passed"
    assert "one-body" in [fusion["rule"] for fusion in report["fusions"]]
    merged = onnx.load(tmp_path / "out/first_merged.onnx")
    for part in ("first", "later"):
        for feed in fixtures[part].feeds:
            expected = by_name(onnx.load(fixtures[part].model), feed)
            got = by_name(merged, with_stand_ins(merged, feed, part == "later"))
            runtime.assert_same_runs([list(expected.values())], [[got[name] for name in expected]])


def test_a_plan_makes_it_again(tmp_path):
    folder_of(tmp_path)
    optimize(tmp_path, *SHARED)
    optimize(tmp_path, "--plan", (tmp_path / "r.json").rename(tmp_path / "plan.json"), to="again")
    files = [{file.name: file.read_bytes() for file in (tmp_path / name).iterdir()} for name in ("out", "again")]
    assert files[0] == files[1] and "first_merged.onnx" in files[0]


@pytest.mark.parametrize(
    ("flags", "more"),
    [((), {}), ((*SHARED, "--dim", "batch=2"), {}), (SHARED, {"merged": "bart-merged"})],
    ids=["by default", "pinned", "there is one"],
)
def test_none_is_added(flags, more, tmp_path):
    fixtures = folder_of(tmp_path, **more)
    assert set(optimize(tmp_path, *flags)) == {f"{part}.onnx" for part in fixtures}


def test_none_is_added_for_steps_that_do_not_fit_together(tmp_path):
    fixtures = folder_of(tmp_path)
    first = onnx.load(fixtures["first"].model)
    first.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 3
    onnx.save(first, tmp_path / "in/first.onnx")
    assert "first_merged.onnx" not in optimize(tmp_path, *SHARED)


def test_none_is_added_to_models_without_the_extension(tmp_path):
    fixtures = folder_of(tmp_path)
    for part in fixtures:
        (tmp_path / "in" / f"{part}.onnx").rename(tmp_path / "in" / part)
    assert set(optimize(tmp_path, *SHARED)) == set(fixtures)


def test_it_has_the_first_steps_metadata(tmp_path):
    first = onnx.load(folder_of(tmp_path)["first"].model)
    first.producer_name, first.model_version = "an exporter", 7
    onnx.helper.set_model_props(first, {"licence": "MIT"})
    onnx.save(first, tmp_path / "in/first.onnx")
    optimize(tmp_path, *SHARED)
    merged = onnx.load(tmp_path / "out/first_merged.onnx")
    assert (merged.producer_name, merged.model_version) == ("an exporter", 7)
    assert [entry.key for entry in merged.metadata_props] == ["licence", "min_runtime"]


def assert_left_out(tmp_path, reports, cause, out="out"):
    assert set(reports) == {f"{part}.onnx" for part in PARTS}
    assert {file.name for file in (tmp_path / out).iterdir()} == {*reports, "shared.onnx_data"}
    (warning,) = [each for each in reports["later.onnx"]["warnings"] if "no merged decoder" in each]
    assert cause in warning


def test_the_folder_does_without_one_that_is_over_a_limit(tmp_path):
    most = max(len(onnx.load(fixture.model).graph.node) for fixture in folder_of(tmp_path).values())
    assert_left_out(tmp_path, optimize(tmp_path, *SHARED, "--max-nodes", str(most + 100)), "more than the limit")
    plan = (tmp_path / "r.json").rename(tmp_path / "plan.json")
    assert_left_out(tmp_path, optimize(tmp_path, "--plan", plan, to="again"), "plan", "again")


def test_the_folder_does_without_one_that_fails_verification(tmp_path):
    folder_of(tmp_path)
    reports = optimize(tmp_path, *SHARED)
    reports["first_merged.onnx"]["plan"]["options"].append("precision=int4")
    (tmp_path / "plan.json").write_text(json.dumps({"models": list(reports.values())}))
    flags = "--plan", tmp_path / "plan.json", "--tolerance", "2e-5", *verifying.WITH_LIBRARY
    assert_left_out(tmp_path, optimize(tmp_path, *flags, to="again"), "verification failed", "again")


def test_the_folder_does_without_one_that_would_lack_a_steps_repair(tmp_path):
    """The halves of the added matrix nearly cancel, which leaves mostly its rounding."""
    later = onnx.load(folder_of(tmp_path)["later"].model)
    graph, rng = later.graph, np.random.default_rng(0)
    half = rng.normal(0, 0.1, (32, 32))
    fragile = np.hstack([half, half + rng.normal(0, 0.002, (32, 32))]).astype(np.float32)
    graph.initializer.append(onnx.numpy_helper.from_array(fragile, "fragile"))
    name = graph.output[0].name
    next(node for node in graph.node if name in node.output).output[0] = "states"
    graph.node.append(onnx.helper.make_node("MatMul", ["states", "fragile"], ["both"]))
    graph.node.append(onnx.helper.make_node("Split", ["both"], ["left", "right"], axis=-1))
    graph.node.append(onnx.helper.make_node("Sub", ["left", "right"], [name]))
    onnx.save(later, tmp_path / "in/later.onnx")
    reports = optimize(tmp_path, *SHARED, "--precision=int8", "--force=int8", "--repair=on", *verifying.WITH_LIBRARY)
    assert reports["later.onnx"]["repair"]["repaired"]
    assert_left_out(tmp_path, reports, "repair=on")
