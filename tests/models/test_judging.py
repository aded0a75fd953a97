"""Verification is right both ways: by the original's own noise, row by row, and on inputs like real ones."""

import json
import os
import re

import exports
import numpy as np
import onnx
import pytest
from builder import Graph, below
from oracle import command, optimize
from verifying import WITH_LIBRARY, compare_in, endless, finished, linear, rounding_amplifier, save, shapes

INT8 = ("--precision", "int8")


@pytest.fixture
def compare(tmp_path):
    return lambda *arguments: compare_in(tmp_path, *arguments)


# Exact results.


def oscillator(gain, error=0.0, regrouped=False):
    """A phase goes through Sin, which turns its relative rounding error into an absolute one."""
    g = Graph()
    x, weight = g.input("batch length 16"), g.random(16, 16)
    phase = x @ (weight * np.float32(gain)) if regrouped else x @ weight * gain
    return finished(g, g.Sin(phase + error * g.Abs(x) / 4))


@pytest.mark.parametrize(
    ("gain", "error", "status", "detail"),
    [
        (700.7, 0.0, "passed", "to within the original's own noise"),
        (700.7, 0.2, "failed", "8 times the original's own noise"),
        (70000.7, 0.0, "inconclusive", "the original amplifies rounding"),
        (1.7, 0.002, "failed", "0.0001 is allowed"),
    ],
)
def test_an_exact_result_is_held_to_the_originals_own_noise(compare, gain, error, status, detail):
    verification = compare(oscillator(gain), oscillator(gain, error, regrouped=True))
    assert verification["status"] == status and detail in verification["detail"]
    assert verification["outputs"][0]["relative_error"] > 1e-4 and verification["outputs"][0]["noise"] > 0


def test_quantized_weights_alone_loosen_nothing(compare):
    def model(gain):
        g = Graph()
        weight = g.DequantizeLinear(g.QuantizeLinear(g.weight(16, 16), 0.01, np.int8(0)), 0.01, np.int8(0))
        return finished(g, g.input("batch 16") @ weight.cast(np.float16).cast(np.float32) * gain)

    verification = compare(model(1.0), model(1.01))
    assert (verification["status"], verification["threshold"]["rounding"]) == ("failed", "float32")


@pytest.mark.parametrize(("flags", "measure"), [((), "relative_error"), (INT8, "cosine_distance")])
def test_tolerance_is_the_limit_in_the_thresholds_measure(compare, flags, measure):
    models = linear(), linear(noise=0.3)
    figure = compare(*models, *flags)["outputs"][0][measure]
    for factor, status in (1.1, "passed"), (0.9, "failed"):
        verification = compare(*models, *flags, "--tolerance", figure * factor)
        assert verification["status"] == status
        assert verification["threshold"]["measure"] == measure
        assert verification["threshold"]["limit"] == pytest.approx(figure * factor)


@pytest.mark.parametrize("value", ["", "-1", "nan", "1e99", "1%"])
def test_a_tolerance_that_is_no_number_is_refused(value):
    done = command("optimize", "in.onnx", "-o", "out.onnx", f"--tolerance={value}")
    assert done.returncode == 2 and "is not a number" in done.stderr


def test_a_result_that_alone_never_ends_fails(compare):
    verification = compare(endless(turns=3), endless(), "--max-verify-time", "4s")
    assert verification["status"] == "failed" and "while running the result" in verification["detail"]


# Lossy results.


def language_model(change=lambda head: head, offset=-100.0):
    g = Graph()
    hidden = g.Gather(g.random(200, 32), g.input("batch length", np.int64))
    return finished(g, hidden @ change(g.random(32, 200, scale=0.4)) + offset)


def test_logits_are_judged_by_their_distribution(compare):
    shuffled = compare(language_model(), language_model(lambda head: head[:, ::-1]), *INT8)
    (logits,) = shuffled["outputs"]
    assert shuffled["status"] == "failed" and "KL divergence" in shuffled["detail"]
    assert logits["cosine"] > 0.999 and logits["kl"] > 1 and logits["top_agreement"] < 0.1
    assert shuffled["worst"]["output"] == "y0" and shuffled["worst"]["inputs"] in shuffled["detail"]
    assert "repair=on" in shuffled["hint"]

    (shifted,) = compare(language_model(), language_model(offset=50.0), *INT8)["outputs"]
    assert (shifted["status"], shifted["top_agreement"]) == ("passed", 1) and shifted["kl"] < 1e-6


def test_the_divergence_is_that_of_the_definition(compare, tmp_path):
    def model(gain):
        g = Graph()
        g.proto.node.append(onnx.helper.make_node("Mul", [g.input("batch 5").name, g.value(gain).name], ["logits"]))
        model = g.model()
        model.graph.output.append(onnx.helper.make_tensor_value_info("logits", 1, ["batch", 5]))
        return model

    x = np.random.default_rng(0).normal(size=(9, 5)).astype(np.float32)
    (tmp_path / "mine/test_data_set_0").mkdir(parents=True)
    onnx.save_tensor(onnx.numpy_helper.from_array(x), tmp_path / "mine/test_data_set_0/input_0.pb")
    p, q = (np.exp(z) / np.exp(z).sum(-1, keepdims=True) for z in (x, 1.5 * x))
    (logits,) = compare(model(1.0), model(1.5), *INT8, "--feeds", tmp_path / "mine")["outputs"]
    assert logits["kl"] == pytest.approx((p * np.log(p / q)).sum(-1).mean(), rel=1e-4)


def test_one_huge_row_hides_no_error_in_the_others(compare):
    def model(sign):
        g = Graph()
        return finished(g, g.input("batch 8 32") * np.array([1000] + [sign] * 7, np.float32)[:, None])

    verification = compare(model(1), model(-1), *INT8)
    assert verification["status"] == "failed" and verification["outputs"][0]["cosine"] > 0.9999


# Inputs like real ones.


def clipped(g, ids, table):
    return g.Gather(table, g.Clip(ids, np.int64(0), np.int64(49)))


def one_hot(g, ids, table):
    return g.Equal(ids.unsqueeze(2), np.arange(50)).cast(np.float32) @ table


@pytest.mark.parametrize("look_up", [clipped, one_hot])
def test_ids_are_not_taken_for_a_mask(compare, look_up):
    def model(gain):
        g = Graph()
        table = g.random(50, 8)
        table[2:] *= gain
        return finished(g, look_up(g, g.input("batch length", np.int64, below(50)), table))

    assert compare(model(1), model(2))["status"] == "failed"


@pytest.mark.parametrize("halved", [False, True])
def test_lengths_reach_past_the_first_position(compare, halved):
    def model(wrong):
        g = Graph()
        x, lengths = g.input("batch length"), g.input("batch", np.int64)
        lengths = lengths / np.int64(2) if halved else lengths
        kept = g.Less(g.Range(np.int64(0), x.size(1), np.int64(1)), lengths.unsqueeze(1))
        return finished(g, (g.CumSum(x, np.int64(1)) if wrong else x) * kept.cast(np.float32))

    assert compare(model(False), model(True))["status"] == "failed"


def decoder(change=lambda g, ids, past, y: y):
    """Its first input is the encoder's, and its own cache holds nothing but ones."""
    g = Graph()
    memory, ids, past = g.input("batch source 8"), g.input("batch target", np.int64), g.input("batch 2 past 8")
    new = g.Gather(np.ones((9, 16), np.float32), ids).reshape(0, 0, 2, 8).transpose(0, 2, 1, 3)
    present = g.Concat(past, new, axis=2)
    return finished(g, change(g, ids, past, new + memory.reduce("Mean", 1).unsqueeze(1)), present)


def test_a_step_of_one_token_is_always_tried(compare):
    def only_for_prompts(g, ids, past, y):
        is_step = g.And(g.Equal(ids.size(1), np.int64(1)), g.Greater(past.size(2), np.int64(0)))
        return y * g.Not(is_step).cast(np.float32)

    verification = compare(decoder(), decoder(only_for_prompts))
    assert verification["status"] == "failed" and "step" in verification["worst"]["inputs"]
    assert any(
        ids[1] == 1 < memory[1] for memory, ids in zip(shapes(verification), shapes(verification, 1), strict=True)
    )


def test_a_decoder_goes_on_from_its_own_cache(compare):
    def for_its_own_cache(g, ids, past, y):
        return y + g.ReduceSum(g.Abs(past - 1.0), keepdims=0)

    verification = compare(decoder(), decoder(for_its_own_cache))
    assert verification["status"] == "passed" and max(past[2] for past in shapes(verification, 2)) == 128


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("llama.t517-sdpa", ("--tokens", "last")),
        ("llama.t517-sdpa", ("--tokens", "unpadded")),
        ("bert.t457-sdpa", ("--tokens", "first", "--outputs", "hidden", "--input-type", "int32")),
    ],
)
def test_what_the_options_keep_is_compared(compare, name, flags):
    model = exports.FOLDER / name / "model.onnx"
    result = optimize(model, *flags).model
    assert compare(model, result, *flags)["status"] == "passed"
    assert compare(model, model, *flags)["status"] == "failed"


# Telling.


def test_a_slower_result_is_told(compare):
    latency = compare(endless(turns=100), endless(turns=3000), "--tolerance", "10")["latency"]
    assert latency["slower"] and 0 < latency["speedup_low"] <= latency["speedup"] <= latency["speedup_high"] < 0.95


def test_the_search_for_a_culprit_says_when_it_ran_out(tmp_path):
    flags = "--force", "attention", "--tolerance", "1e-4", "--max-blame-time", "0.001", "--report", "-"
    done = command("optimize", save(rounding_amplifier(), tmp_path), "-o", tmp_path / "out.onnx", *WITH_LIBRARY, *flags)
    verification = json.loads(done.stdout)["verification"]
    assert "raise max_blame_time" in done.stderr and verification["search"]["ran_out"] and "culprit" not in verification


def test_a_folder_tells_each_models_status(tmp_path):
    source = tmp_path / "in"
    source.mkdir()
    save(rounding_amplifier(), source, "a.onnx"), save(linear(), source, "b.onnx")
    words = "optimize", source, "-o", tmp_path / "out", *WITH_LIBRARY, "--force", "attention", "--report", "-"
    done = command(*words, "--tolerance", "1e-4", "--max-blame-time", "0.001")
    assert [model["verification"]["status"] for model in json.loads(done.stdout)["models"]] == ["failed", "passed"]
    assert "a.onnx: verification failed" in done.stderr and os.listdir(tmp_path) == ["in"]
    summary = command(*words).stderr
    assert "a.onnx inconclusive" in summary and re.search(r"b\.onnx passed at \d+\.\d\dx", summary)


def with_rows_reversed(length, rows):
    g = Graph()
    signs = np.ones((length, 1), np.float32)
    signs[rows] = -1
    return finished(g, g.input(f"1 {length} 32") * signs)


@pytest.mark.parametrize(
    ("length", "rows", "status"),
    [
        (1500, [7, 900], "passed"),
        (1500, [7, 8, 9, 10, 11, 12], "failed"),
        (1500, [0], "failed"),
        (1500, [-1], "failed"),
        (290, [7], "failed"),
    ],
)
def test_a_long_lossy_sequence_may_have_a_few_other_inner_rows(compare, length, rows, status):
    verification = compare(with_rows_reversed(length, []), with_rows_reversed(length, rows), *INT8)
    assert verification["status"] == status and (status == "passed" or "in one row" in verification["detail"])
