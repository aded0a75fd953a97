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
