"""Where the time goes, and what the hints say that an option would gain."""

import contextlib
import json
import os
import subprocess

import exports
import numpy as np
import oracle
import pytest
from builder import Graph
from decoder_graphs import Decoder
from verifying import WITH_LIBRARY, compare_in, endless, finished, linear, save, verified

WIDTH = 256


def times(verification, side):
    return {entry["op"]: entry[f"{side}_ms"] for entry in verification["profile"] if entry[f"{side}_ms"]}


def test_each_operator_has_its_part_of_the_latency():
    verification = verified(exports.load("bert.t433-eager").model, *oracle.EVERY_FUSION)
    before, after = times(verification, "before"), times(verification, "after")
    assert "Softmax" in before.keys() - after.keys() and any("Attention" in op for op in after.keys() - before.keys())
    for side, parts in ("before", before), ("after", after):
        assert sum(parts.values()) == pytest.approx(verification["latency"][f"{side}_ms"], abs=1e-4)
    larger = [max(entry["before_ms"], entry["after_ms"]) for entry in verification["profile"]]
    assert larger == sorted(larger, reverse=True)


def product_in_a_branch_in_a_loop():
    g = Graph()
    x, body = g.input(f"{WIDTH} {WIDTH}"), g.body()
    trip, condition, carried = body.input("", np.int64), body.input("", bool), body.input(f"{WIDTH} {WIDTH}")
    then, otherwise = body.body(), body.body()
    chosen = body.If(
        body.Less(trip, np.int64(2)),
        then_branch=then.returning(then.MatMul(carried, g.random(WIDTH, WIDTH, scale=0.1))),
        else_branch=otherwise.returning(otherwise.Sin(carried)),
    )
    return finished(g, g.Loop(np.int64(3), np.True_, x, body=body.returning(body.Identity(condition), chosen)))


def test_a_node_in_a_body_counts_once(tmp_path):
    model = product_in_a_branch_in_a_loop()
    ops = times(compare_in(tmp_path, model, model), "before").keys()
    assert {"MatMul", "Sin"} <= ops and not {"If", "Loop"} & ops


@pytest.mark.parametrize("name", ['a"b\\', "two\nlines\t", "é\x01"])
def test_a_nodes_name_does_not_spoil_the_profile(tmp_path, name):
    model = linear()
    model.graph.node[0].name = name
    assert list(times(compare_in(tmp_path, model, model), "after")) == ["MatMul"]


def test_a_long_loop_is_timed_but_its_events_are_not_kept(tmp_path):
    """A sanitizer holds on to freed memory, so this runs the plain program."""
    model = save(endless(100_000), tmp_path)
    words = "verify", model, model, "--max-verify-memory", "250MiB", *WITH_LIBRARY
    verification = json.loads(oracle.command(*words, program=oracle.ONNXFUSE_AGAIN).stdout)
    assert verification["detail"].endswith("of inputs") and verification["status"] == "passed"
    assert "latency" in verification and "profile" not in verification


def in_terminal(words):
    """The report, and what the terminal shows."""
    screen, terminal = os.openpty()
    report = json.loads(subprocess.check_output([oracle.ONNXFUSE, *words], stderr=terminal))
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as lines, contextlib.suppress(OSError):
        while more := lines.read(4096):
            shown += more
    return report, shown.decode()


def test_a_terminal_gets_the_top_of_the_profile_and_a_script_one_line(tmp_path):
    words = ["optimize", save(linear(), tmp_path), "-o", tmp_path / "out.onnx", "--report", "-", *WITH_LIBRARY]
    assert oracle.command(*words).stderr.count("\n") == 1
    report, shown = in_terminal(words)
    (entry,) = report["verification"]["profile"]
    *numbers, op = shown.split("operator\r\n")[1].split()
    assert op == "MatMul"
    assert list(map(float, numbers)) == pytest.approx([entry["before_ms"], entry["after_ms"]], abs=6e-4)


def hints_of(model, *flags):
    return {hint["option"]: hint for hint in oracle.optimize(model, *flags).report["hints"]}


def int8_estimate(model, *flags):
    return hints_of(model, *flags).get("precision=int8", {}).get("estimated_speedup")


def product(constant=True, width=1024):
    g = Graph()
    weights = g.weight(width, width) if constant else g.input(f"{width} {width}")
    return g.case(g.input(f"batch length {width}") @ weights).model


def test_int8_is_hinted_at_where_large_products_have_weights():
    assert 1.4 < int8_estimate(product()) < 1.9  # an integer product is at least 1.9 times as fast
    assert not int8_estimate(product(constant=False)) and not int8_estimate(product(width=64))
    for flags in ["--precision", "int8"], ["--target", "cuda"], ["--target", "onnx"]:
        assert not int8_estimate(product(), *flags)


def convolutions(activation="Relu", groups=1):
    g = Graph()
    y = g.input("batch 512 28 28")
    for _ in range(4):
        y = g.Conv(getattr(g, activation)(y), g.weight(512, 512 // groups, 1, 1), group=groups)
    return g.case(y).model


def test_convolutions_get_hints_at_int8_and_at_calibration():
    exact, quantized = hints_of(convolutions()), hints_of(convolutions(), "--precision", "int8")
    dynamic, static = exact["precision=int8"], exact["calibrate=on"]
    assert dynamic["lossy"] and static["lossy"] and static["alongside"] == "precision=int8"
    assert 1.25 < dynamic["estimated_speedup"] < static["estimated_speedup"] < 1.9
    assert list(quantized) == ["calibrate=on"] and "alongside" not in quantized["calibrate=on"]
    further = static["estimated_speedup"] / dynamic["estimated_speedup"]
    assert quantized["calibrate=on"]["estimated_speedup"] == pytest.approx(further, abs=0.02)


def test_a_terminal_gets_each_hint_as_flags_with_its_gain(tmp_path):
    report, shown = in_terminal(["optimize", save(convolutions(), tmp_path), "-o", tmp_path / "out", "--report", "-"])
    hint = report["hints"][1]
    gain = f"an estimated {hint['estimated_speedup']:.1f} times as fast"
    assert f"hint: --precision=int8 --calibrate=on (lossy): {hint['detail']}; {gain}" in shown


@pytest.mark.parametrize("flags", [(), ("--precision", "int8")])
def test_calibration_is_not_hinted_at_where_images_leave_the_integers(flags):
    assert "calibrate=on" not in hints_of(convolutions("HardSigmoid"), *flags)
    assert not hints_of(convolutions(groups=512), *flags)


def test_the_estimate_of_shared_storage_is_what_it_saves(tmp_path):
    (tmp_path / "in").mkdir()
    for steps in "first", "later":
        save(Decoder(steps).with_cache_names(), tmp_path / "in", f"{steps}.onnx")
    report = json.loads(oracle.command("optimize", tmp_path / "in", "-o", tmp_path / "a", "--report", "-").stdout)
    oracle.command("optimize", tmp_path / "in", "-o", tmp_path / "b", "--storage", "shared")
    hints = {hint["option"]: hint for model in report["models"] for hint in model["hints"]}
    apart, shared = (sum(file.stat().st_size for file in (tmp_path / name).iterdir()) for name in "ab")
    estimate = hints["storage=shared"]["estimated_bytes_saved"]
    assert estimate == pytest.approx(apart - shared, rel=0.2)
