"""Inputs at the edge of the promise: empty ones, and those that make a NaN or an infinity on the way."""

import corners
import exports
import numpy as np
import oracle
import pytest
import runtime
import verifying
from builder import CONTRIB, SIZES, Graph

FORCED = ("--force", "attention,padded-tokens")


def case_of(block, *arguments, opset=17, **settings):
    g = Graph(opset)
    case = g.case(block(g, g.input("batch length 16"), *arguments, **settings))
    assert all(np.isfinite(run[0]).all() for run in runtime.run(case.model, case.feeds))
    return case


@pytest.mark.parametrize(("target", "opset"), [("cpu", 17), ("cuda", 17), ("onnx", 23)])
@pytest.mark.parametrize("name", corners.blocks(17))
def test_the_promise_holds(name, target, opset):
    oracle.check(case_of(corners.blocks(opset)[name], opset=opset), *FORCED, target=target)


@pytest.mark.parametrize("test", corners.TESTS_FOR_NONE)
def test_a_batch_that_the_graph_tests_may_be_empty(test):
    g = Graph()
    boxes = g.input("batch 16")
    count = corners.TESTS_FOR_NONE[test](g, boxes.size(0))
    oracle.check(g.case(boxes @ g.weight(16, 4), count, sizes=[SIZES[0], SIZES[0] | {"batch": 0}]))


def test_no_reshape_divides_by_the_rows_of_an_optional_input():
    g = Graph()
    x, images = g.input("batch length 16"), g.input("past keys 4")
    flat = images.reshape(images.size(0), images.size(1) * np.int64(4))
    oracle.check(g.case(x + flat.reduce("Sum", 0, 1)))


@pytest.mark.parametrize("pole", corners.POLES)
def test_an_epsilon_guards_a_pole(pole):
    assert oracle.check(case_of(corners.pole_in_keys, pole), *FORCED).reasons("attention") == ["inexact"]
    assert oracle.check(case_of(corners.pole_in_keys, pole, 1e-6), *FORCED).fused("attention") == 1


@pytest.mark.parametrize(("fill", "dropped"), [(-1e9, False), (corners.LOWEST, True)])
def test_keys_keep_their_bias_only_under_a_mask_that_rounds_the_scores(fill, dropped):
    result = oracle.check(case_of(corners.coarse_mask, fill))
    assert result.fused("attention") == 1
    assert ("key-bias" in [entry["rule"] for entry in result.report["cleanups"]]) == dropped


COARSE_TERMS = {
    "integers": lambda mask: ((mask - np.int64(1)) * np.int64(10**9)).cast(np.float32),
    "quotient": lambda mask: (mask.cast(np.float32) - 1) / 1e-9,
    "two_factors": lambda mask: (mask.cast(np.float32) - 1) * 1e4 * 1e5,
}


@pytest.mark.parametrize("term", COARSE_TERMS)
def test_a_coarse_mask_need_not_be_one_constant(term):
    def block(g, x):
        mask = COARSE_TERMS[term](corners.padding_mask(g).unsqueeze(1, 2))
        q, k, v = (corners.project(g, x * 2, bias=False) for _ in range(3))
        return corners.attend(g, q, k + g.weight(16, scale=12), v, lambda scores: scores + mask)

    result = oracle.check(case_of(block))
    assert result.fused("attention") == 1
    assert "key-bias" not in [entry["rule"] for entry in result.report["cleanups"]]


def test_only_a_kernel_that_needs_keys_is_kept_from_an_empty_memory():
    case = case_of(corners.empty_memory, opset=23)
    guards = [oracle.check(case, *flags).ops["If"] for flags in ((), ("--runtime", "1.30"))]
    assert guards == [1, 0]
    assert oracle.check(case, target="onnx").ops["If"] == 1
    assert not oracle.optimize(case.model, "--target", "onnx", "--dim", "past=4").ops["If"]


def test_stand_ins_are_zeroed_only_where_they_may_be_infinite():
    assert oracle.check(case_of(corners.infinite_token, "logarithm"), *FORCED).ops["Where"] == 1
    bert = oracle.optimize(exports.load("bert.t457-sdpa").model, "--force", "padded-tokens")
    assert (
        bert.fused("padded-tokens")
        and bert.ops["Where"] == oracle.optimize(exports.load("bert.t457-sdpa").model).ops["Where"]
    )


def test_a_mask_that_could_cancel_a_fill_is_an_assumption():
    assumptions = oracle.optimize(exports.load("gpt2.t433-eager").model).report["assumptions"]
    assert [(entry["rule"], entry["count"]) for entry in assumptions if "only lower" in entry["detail"]] == [
        ("attention", 2)
    ]
    assert not oracle.optimize(exports.load("bert.t433-eager").model).report["assumptions"]


def assert_last_is(case, position):
    result = oracle.optimize(case.model, "--tokens", "last", *verifying.WITH_LIBRARY)
    expected = [[run[0][:, [position]], *run[1:]] for run in runtime.run(case.model, case.feeds)]
    runtime.assert_same_runs(expected, runtime.run(result.model, case.feeds))
    assert result.report["verification"]["status"] == "passed"


def test_last_is_not_misled_by_the_free_room_of_a_grouped_query_cache():
    g = Graph()
    x, mask = g.input("1 length 16"), g.input("1 keys", np.int64, lambda _, shape: [np.arange(shape[1]) < 6])
    operands = [corners.project(g, x) for _ in range(3)] + [g.input("1 2 keys 8") for _ in range(2)]
    lengths = (mask.reduce("Sum", 1) - np.int64(1)).cast(np.int32), mask.size(1).cast(np.int32)
    y, *presents = g.GroupQueryAttention(*operands, *lengths, num_heads=2, kv_num_heads=2, outputs=3, domain=CONTRIB)
    sizes = [{"length": length, "keys": 8} for length in (6, 3, 1)]
    assert_last_is(g.case(y @ g.weight(16, 30), *presents, sizes=sizes), -1)


def case_padded_by(dtype, real, pad, masking):
    """Three real tokens, then two of padding."""
    g = Graph()
    x, mask = g.input("batch length 16"), g.input("batch length", dtype, lambda *_: [[real] * 3 + [pad] * 2] * 3)
    y = corners.attend(g, *(corners.project(g, x) for _ in range(3)), masking(g, mask))
    return g.case(y @ g.weight(16, 30), sizes=SIZES[:1])


def lowered(g, mask):
    return lambda scores: scores + (1 - mask.unsqueeze(1, 2).cast(g.dtype)) * corners.LOWEST


@pytest.mark.parametrize("masking", [corners.filled, lowered])
@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_last_follows_a_mask_of_any_type(dtype, masking):
    assert_last_is(case_padded_by(dtype, 1, 0, masking), 2)


@pytest.mark.parametrize("pad", [2, 50256, -1])
def test_last_follows_any_pad_id(pad):
    def masking(g, ids):
        return corners.filled(g, g.Not(g.Equal(ids, np.int64(pad))))

    assert_last_is(case_padded_by(np.int64, 7, pad, masking), 2)


def test_last_takes_no_bias_for_a_mask():
    def biased(_, bias):
        return lambda scores: scores + bias.unsqueeze(1, 2)

    assert_last_is(case_padded_by(np.float32, 1, 0, biased), -1)


def test_last_takes_negative_ids_for_padding_where_the_model_does():
    def masking(g, ids):
        return corners.filled(g, g.Greater(ids, np.int64(0)))

    assert_last_is(case_padded_by(np.int64, 7, -1, masking), 2)


def by_lengths(g, x):
    positions = g.Range(np.int64(0), x.size(1), np.int64(1))
    return corners.filled(g, g.Less(positions.unsqueeze(0), g.input("batch", np.int64).unsqueeze(1)))


def by_added(shape):
    return lambda g, _: lambda scores: scores + g.input(shape)


@pytest.mark.parametrize("masking", [by_lengths, by_added("batch 1 1 length"), by_added("batch 1 length length")])
def test_last_is_refused_where_padding_is_told_in_another_way(masking):
    g = Graph()
    x = g.input("batch length 16")
    y = corners.attend(g, *(corners.project(g, x) for _ in range(3)), masking(g, x))
    assert "where each sequence ends" in oracle.refusal(g.case(y @ g.weight(16, 30)).model, "--tokens", "last")


def test_images_may_be_missing_beside_a_fixed_batch():
    g = Graph()
    y = corners.optional_images(g, g.input("1 length 16"))
    case = g.case(y, sizes=[{"length": 3, "past": past} for past in (2, 0)])
    assert oracle.check(case, "--opset", "23", target="onnx").fused("attention") == 1
