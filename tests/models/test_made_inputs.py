"""Made inputs reach the whole model: a model that is wrong only in a far corner fails."""

import numpy as np
import onnx
import pytest
from builder import CONTRIB, Graph, ints
from onnx import TensorProto, helper, numpy_helper
from oracle import optimize
from verifying import WITH_LIBRARY, compare_in, finished, shapes

I = np.int64  # noqa: E741


@pytest.fixture
def compare(tmp_path):
    return lambda *arguments: compare_in(tmp_path, *arguments)


def labels(verification):
    return [feed["label"] for feed in verification["inputs"]]


def flawed(g, y, where, error):
    """`y`, off by `error` if any element of `where` is true."""
    return y + g.ReduceSum(where.cast(np.float32), keepdims=0) * error


def either(g, condition, then, otherwise):
    bodies = {}
    for name, build in ("then_branch", then), ("else_branch", otherwise):
        body = g.body()
        bodies[name] = body.returning(build(body))
    return g.If(condition, **bodies)


def branch(x, gain=1.0):
    return lambda body: body.adopt(x) @ (body.random(16, 16) * np.float32(gain))


def table(g, rows, error, first_wrong):
    weights = g.random(rows, 8)
    weights[first_wrong:] += error
    return weights


# Each of these builds a model whose `error` shows only on the inputs that its name says.


def ids_through_gather_nd(g, error):
    return g.GatherND(table(g, 50, error, 2), g.input("batch length", I).unsqueeze(2))


def the_longer_of_two_coordinates(g, error):
    return g.GatherND(table(g, 40, error, 30).T.copy(), g.input("batch length 2", I))


def one_hot_of_a_float_depth(g, error):
    return g.OneHot(g.input("batch length", I), 50.0, np.array([0, 1], np.float32)) @ table(g, 50, error, 2)


def the_last_row_of_a_large_table(g, error):
    return g.Gather(table(g, 20000, error, -1), g.input("batch length", I))


def ids_that_are_divided_into_buckets(g, error):
    return g.Gather(table(g, 50, error, 40), g.input("batch length", I) / I(1000))


def ids_beyond_their_modulus(g, error):
    ids = g.input("batch length", I)
    wrapped = g.Min(ids, I(49)) if error else g.Mod(ids, I(50))
    return g.Gather(g.random(50, 8), wrapped)


def a_special_token_outside_the_table(g, error):
    ids = g.input("batch length", I)
    is_image = g.Equal(ids, I(32000))
    return g.Gather(g.random(50, 8), g.Where(is_image, I(3 + int(error)), ids))


def counts_that_are_also_tested_for_zero(g, error):
    counts = g.input("batch 16", I)
    numbers = (g.Min(counts, I(1)) if error else counts).cast(np.float32)
    return g.Where(g.Equal(counts, I(0)), -1.0, g.Sqrt(g.Abs(numbers)))


def each_constant_of_a_scalar(g, error):
    x, mode = g.input("batch 16"), g.input("", I)
    for constant in 7, 300, 41000:
        x = g.Where(g.Equal(mode, I(constant)), x * (2 + error * (constant == 41000)), x)
    return x


def bytes_over_127(g, error):
    pixels = g.input("batch 16", np.uint8).cast(np.float32)
    return g.Sqrt(g.Min(pixels, 127.0) if error else pixels)


def both_values_of_a_flag(g, error):
    x = g.input("batch 16")
    return g.Where(g.input("", bool), x, x * (2 + error))


def another_value_for_a_default(g, error):
    x, gain = g.input("batch 16"), with_default(g, "16", np.ones(16, np.float32))
    return x * (gain * gain if error else gain)


def a_sample_rate(g, error):
    x = g.input("batch 16")
    return either(g, g.Equal(g.input("", I), I(16000)), branch(x, 1 + error), branch(x))


def one_switch_on_and_one_off(g, error):
    x, first, second = g.input("batch 16"), g.input("", bool), g.input("", bool)
    return either(g, first, lambda body: either(body, second, branch(x), branch(x, 1 + error)), branch(x))


def keys_beyond_a_sliding_window(g, error):
    x = g.input("batch length")
    places = g.Range(I(0), x.size(1), I(1))
    is_near = g.Less(places.unsqueeze(1) - places.unsqueeze(0), I(300 + 10**6 * error))
    return x @ is_near.cast(np.float32)


def the_inside_of_wide_margins(g, error):
    return g.input("batch length").slice(1, 200, -200) * (1 + error)


def a_size_that_is_tested(g, error):
    x = g.input("batch length 16")
    return either(g, g.Equal(x.size(1), I(77)), branch(x, 1 + error), branch(x))


def the_end_of_a_table_of_positions(g, error):
    x = g.input("batch length 8")
    return x + g.value(table(g, 300, error, 290)).slice(0, 0, x.size(1))


def a_window_of_an_stft(g, error):
    spectrum = g.STFT(g.input("batch samples").unsqueeze(2), I(2048), np.hanning(8192).astype(np.float32), I(8192))
    return spectrum * (1 + error)


def enough_rows_for_a_top_k(g, error):
    return g.TopK(g.input("batch length"), ints(200), outputs=2)[0] * (1 + error)


def no_images_at_all(g, error):
    x, images = g.input("batch 16"), g.input("images 16")
    y = x + g.ReduceSum(images, ints(0))
    return flawed(g, y, g.Equal(images.size(0), I(0)), error) if error else y


def a_third_kind_beside_0_and_1(g, error):
    kinds, x = g.input("batch length", I), g.input("batch length")
    return g.Where(g.Equal(kinds, I(0)), x, g.Where(g.Equal(kinds, I(1)), -x, x * (3 + error)))


def counts_that_multiply(g, error):
    counts, x = g.input("batch length", I), g.input("batch length")
    return g.Where(g.Greater(counts, I(0)), x * (g.Min(counts, I(1)) if error else counts).cast(np.float32), -1.0)


def one_flag_without_the_other(g, error):
    x, first, second = g.input("batch 16"), g.input("", bool), g.input("1", bool)
    return g.Where(g.And(first, g.Not(second)), x * (2 + error), x)


def a_rate_in_a_list_of_settings(g, error):
    x, rate = g.input("batch 16"), g.Gather(g.input("2", I), I(0))
    return either(g, g.Equal(rate, I(22050)), branch(x, 1 + error), branch(x))


def a_rate_that_is_a_float(g, error):
    x = g.input("batch 16")
    return either(g, g.Equal(g.input("1") / 1000.0, 44.1), branch(x, 1 + error), branch(x))


def a_multiple_of_a_rate(g, error):
    x, rate = g.input("batch 16"), g.input("", I)
    is_multiple = g.And(g.Equal(g.Mod(rate, I(16000)), I(0)), g.Greater(rate, I(16000)))
    return either(g, is_multiple, branch(x, 1 + error), branch(x))


def a_late_step_that_is_also_a_switch(g, error):
    x, step = g.input("batch 16"), g.input("", I)
    y = either(g, g.Equal(step, I(0)), branch(x), branch(x))
    return y * (g.Min(step, I(50)) if error else step).cast(np.float32)


def a_word_that_is_tested(g, error):
    g.opset = 19
    x, language = g.input("batch 16"), g.input("1", object)
    return g.Where(g.Equal(language, np.array(["french"], object)), x * (2 + error), x)


def the_last_value_of_a_byte(g, error):
    return g.Min(wide(g, np.uint8), 254.0) if error else wide(g, np.uint8)


def loud_samples_of_16_bits(g, error):
    return g.Min(wide(g, np.int16), 9000.0) if error else wide(g, np.int16)


def wide(g, dtype):
    return g.input("batch 4", dtype).cast(np.float32)


def a_table_for_each_column(g, error, columns=lambda g, ids: [g.Gather(ids, I(i), axis=1) for i in range(2)]):
    first, second = columns(g, g.input("batch 2", I))
    return g.Gather(g.random(3, 8), first) + g.Gather(table(g, 500, error, -1), second)


def columns_that_are_split(g, error):
    return a_table_for_each_column(g, error, lambda g, ids: ids.split(1, 1, 1))


def columns_that_are_sliced(g, error):
    return a_table_for_each_column(g, error, lambda g, ids: [ids.slice(1, i, i + 1) for i in range(2)])


def ids_of_a_second_table(g, error):
    ids = g.input("batch length", I)
    is_low = g.Less(ids, I(100))
    low = g.Gather(g.random(100, 8), g.Where(is_low, ids, I(0)))
    return low + g.Gather(table(g, 400, error, 200), g.Where(is_low, I(0), ids - I(100)))


def ids_times_their_own_test(g, error):
    ids = g.input("batch length", I)
    return g.Gather(table(g, 4000, error, 3000), ids * g.Greater(ids, I(0)).cast(I))


def ids_whose_negatives_wrap(g, error):
    ids = g.input("batch length", I)
    return g.Gather(table(g, 500, error, 10), g.Where(g.Less(ids, I(0)), ids + I(500), ids))


def with_default(g, shape, default):
    value = g.input(shape, default.dtype)
    g.proto.initializer.append(numpy_helper.from_array(default, value.name))
    return value


def other_bytes_than_the_default(g, error):
    x, gains = g.input("batch 8"), with_default(g, "8", np.ones(8, np.uint8))
    return x * (gains.cast(bool) if error else gains).cast(np.float32)


def another_size_than_the_default(g, error):
    x, count = g.input("batch 30"), with_default(g, "1", ints(3))
    return g.TopK(x, ints(3) if error else count, outputs=2)[0]


def distances_in_floats_beyond_their_bound(g, error):
    x = g.input("batch length")
    places = g.Range(0.0, x.size(1).cast(np.float32), 1.0)
    return x @ g.Min(g.Abs(places.unsqueeze(1) - places.unsqueeze(0)), 300 + 1000 * error)


def late_positions_that_a_mask_counts(g, error):
    mask = g.input("batch length", I)
    return g.Gather(table(g, 300, error, 250), g.CumSum(mask, I(1)) * mask)


def a_whole_number_of_frames(g, error):
    return g.input("batch samples").reshape(0, -1, 480) * (1 + error)


def the_rest_of_a_split(g, error):
    x = g.input("batch length")
    return g.Split(x, g.sizes(200, x.size(1) - I(200)), axis=1, outputs=2)[1] * (1 + error)


def declared_as(g, value, wrap):
    (declared,) = (each for each in g.proto.input if each.name == value.name)
    declared.type.CopyFrom(wrap(onnx.TypeProto.FromString(declared.type.SerializeToString())))
    return value


def optional(g, gains):
    x, state = g.input("batch 16"), declared_as(g, g.input("batch 16"), helper.make_optional_type_proto)
    given, absent = (lambda body: body.OptionalGetElement(state) * gains[0] + x), branch(x, gains[1])
    return either(g, g.OptionalHasElement(state), given, absent)


def an_optional_that_is_given(g, error):
    return optional(g, (1 + error, 1))


def an_optional_that_is_absent(g, error):
    return optional(g, (1, 1 + error))


def a_late_item_of_a_sequence(g, error):
    items = declared_as(g, g.input("batch length", I), helper.make_sequence_type_proto)
    return g.Gather(table(g, 50, error, 2), g.SequenceAt(items, I(4)))


def ids_in_a_sequence_that_is_joined(g, error):
    items = declared_as(g, g.input("rows 8", I), helper.make_sequence_type_proto)
    return g.Gather(table(g, 500, error, 300), g.ConcatFromSequence(items, axis=0))


def a_sequence_of_one_item(g, error):
    items = declared_as(g, g.input("rows 16"), helper.make_sequence_type_proto)
    x = g.ConcatFromSequence(items, axis=0)
    return either(g, g.Equal(g.SequenceLength(items), I(1)), branch(x, 1 + error), branch(x))


def the_keys_of_a_map(g, error):
    features = declared_as(g, g.input(""), lambda kind: helper.make_map_type_proto(TensorProto.STRING, kind))
    row = g.DictVectorizer(features, string_vocabulary=["age", "height"], domain="ai.onnx.ml")
    return row * np.array([1, 1 + error], np.float32)


def floats_beyond_a_threshold(g, error):
    x = g.input("batch 16")
    return g.Where(g.Less(x * 0.5, -10.0), x * (1 + error), g.Tanh(x))


def floats_beyond_a_clip(g, error):
    x = g.input("batch 16")
    return g.Relu(x) if error else g.Clip(x, 0.0, 6.0)


def a_float_that_stands_for_no_data(g, error):
    x = g.input("batch 16")
    return g.Where(g.Equal(x, -9999.0), error, x)


def the_last_row_for_three_digits(g, error):
    high, middle, low = (g.input("batch length", I) for _ in range(3))
    return g.Gather(table(g, 3000, error, -1), high * I(300) + middle * I(20) + low)


def the_sum_of_two_ids(g, error):
    return g.Gather(table(g, 99, error, -1), g.input("batch length", I) + g.input("batch length", I))


def a_negative_for_a_default_of_0(g, error):
    x, shift = g.input("batch 8"), with_default(g, "", np.array(0, np.float32))
    return x + (g.Abs(shift) if error else shift)


@pytest.mark.parametrize(
    "build",
    [
        floats_beyond_a_threshold,
        floats_beyond_a_clip,
        a_float_that_stands_for_no_data,
        the_last_row_for_three_digits,
        the_sum_of_two_ids,
        a_negative_for_a_default_of_0,
        ids_through_gather_nd,
        the_longer_of_two_coordinates,
        one_hot_of_a_float_depth,
        the_last_row_of_a_large_table,
        ids_that_are_divided_into_buckets,
        ids_beyond_their_modulus,
        a_special_token_outside_the_table,
        counts_that_are_also_tested_for_zero,
        each_constant_of_a_scalar,
        bytes_over_127,
        both_values_of_a_flag,
        another_value_for_a_default,
        a_sample_rate,
        one_switch_on_and_one_off,
        keys_beyond_a_sliding_window,
        the_inside_of_wide_margins,
        a_size_that_is_tested,
        the_end_of_a_table_of_positions,
        a_window_of_an_stft,
        enough_rows_for_a_top_k,
        no_images_at_all,
        a_third_kind_beside_0_and_1,
        counts_that_multiply,
        one_flag_without_the_other,
        a_rate_in_a_list_of_settings,
        a_rate_that_is_a_float,
        a_multiple_of_a_rate,
        a_late_step_that_is_also_a_switch,
        a_word_that_is_tested,
        the_last_value_of_a_byte,
        loud_samples_of_16_bits,
        a_table_for_each_column,
        columns_that_are_split,
        columns_that_are_sliced,
        ids_of_a_second_table,
        ids_times_their_own_test,
        ids_whose_negatives_wrap,
        other_bytes_than_the_default,
        another_size_than_the_default,
        distances_in_floats_beyond_their_bound,
        late_positions_that_a_mask_counts,
        a_whole_number_of_frames,
        the_rest_of_a_split,
        an_optional_that_is_given,
        an_optional_that_is_absent,
        a_late_item_of_a_sequence,
        ids_in_a_sequence_that_is_joined,
        a_sequence_of_one_item,
        the_keys_of_a_map,
    ],
)
def test_a_fault_is_found_that_needs(compare, build):
    graphs = Graph(opset=18), Graph(opset=18)
    verification = compare(*(finished(g, build(g, float(error))) for error, g in enumerate(graphs)))
    assert verification["status"] == "failed" and "worst" in verification, verification["detail"]
    assert "refused_inputs" not in verification and "unreached" not in verification


def test_grouped_attention_gets_its_head_size_and_right_padding(compare):
    g = Graph()
    x, mask = g.input("batch length 64"), g.input("batch total", I)
    past = g.input("batch 1 past head"), g.input("batch 1 past head")
    lengths = (g.ReduceSum(mask, ints(1), keepdims=0) - I(1)).cast(np.int32), mask.size(1).cast(np.int32)
    results = g.GroupQueryAttention(
        x, None, None, *past, *lengths, num_heads=2, kv_num_heads=1, domain=CONTRIB, outputs=3
    )
    model = g.model(*results)
    for output in model.graph.output:
        output.type.tensor_type.elem_type = TensorProto.FLOAT
    verification = compare(model, model)
    assert verification["status"] == "passed" and "refused_inputs" not in verification
    assert {past[3] for past in shapes(verification, 2)} == {16}
    assert "decoding step, right padding" in labels(verification)


# Images and sound.


def steps_over_spread(g, signal, axis):
    """About 2 on white noise, and near 0 on what is smooth."""
    steps, spread = signal.slice(axis, 1, 2**62) - signal.slice(axis, 0, -1), signal - g.ReduceMean(signal)
    return g.ReduceMean(steps * steps) / g.ReduceMean(spread * spread)


@pytest.mark.parametrize(
    ("shape", "kernel", "timed"),
    [
        ("batch 3 height width", (3, 3, 3), [1, 3, 480, 480]),
        ("batch 3 48 width", (3, 3, 3), [1, 3, 48, 320]),
        ("batch 1 samples", (1, 10), [1, 1, 48000]),
    ],
)
def test_signals_are_smooth_and_timed_at_their_usual_size(compare, shape, kernel, timed):
    def model(error):
        g = Graph()
        x = g.input(shape)
        is_smooth = g.And(g.Less(steps_over_spread(g, x, -1), 0.7), g.Greater(x.size(-1), I(100)))
        return finished(g, flawed(g, g.Conv(x, g.weight(1, *kernel)), is_smooth, error))

    verification = compare(model(0.0), model(1.0))
    assert verification["status"] == "failed"
    assert list(verification["latency"]["shapes"].values()) == [timed]
    assert not any("token" in label for label in labels(verification))


def test_pixels_that_the_graph_scales_down_go_up_to_255(compare):
    def model(ceiling):
        g = Graph()
        return finished(g, g.Conv(g.Min(g.input("batch 3 32 32") / 255.0, ceiling), g.weight(2, 3, 3, 3)))

    assert compare(model(1.0), model(0.5))["status"] == "failed"


# What no input reached.


def is_far(g, x):
    return g.Greater(g.ReduceSum(x, keepdims=0), 1e6)


def with_a_far_branch(gain):
    g = Graph()
    x = g.input("batch 16")
    return finished(g, either(g, is_far(g, x), branch(x, gain), branch(x)))


@pytest.mark.parametrize(("gain", "status"), [(1, "passed"), (2, "inconclusive")])
def test_a_branch_that_never_ran_is_told_and_passes_only_unchanged(compare, gain, status):
    model = with_a_far_branch(1)
    choice = next(node for node in model.graph.node if node.op_type == "If")
    weight = helper.get_node_attr_value(choice, "then_branch").initializer[0].name
    verification = compare(model, with_a_far_branch(gain))
    assert verification["status"] == status and "no input reached" in verification["detail"]
    assert verification["unreached"] == [
        {"node": choice.name, "branch": "then", "changed": gain != 1, "weights": [weight]}
    ]


def a_copy_of_the_other_branch(g, x, error):
    first, second = g.weight(16, 16), g.weight(16, 16)
    then = second if error else first
    return either(g, is_far(g, x), lambda body: body.MatMul(x, then), lambda body: body.MatMul(x, second))


def a_node_that_only_the_branch_reads(g, x, error):
    hidden = branch(x, 1 + error)(g)
    return either(g, is_far(g, x), lambda body: body.Relu(hidden), branch(x))


def twice(g, x, starts, turn):
    body = g.body()
    body.input("", I)
    goes_on, state = body.input("", bool), body.input("batch 16")
    return g.Loop(I(2), starts, x, body=body.returning(body.Identity(goes_on), turn(body, state)))


def a_branch_in_a_scan(g, x, error):
    body = g.body()
    row = body.input("16")
    turn = either(body, is_far(body, row), branch(row, 1 + error), branch(row))
    return g.Scan(x, body=body.returning(turn), num_scan_inputs=1)


def a_branch_in_a_loop(g, x, error):
    def turn(body, state):
        return either(body, is_far(body, state), branch(state, 1 + error), branch(state))

    return twice(g, x, np.True_, turn)


def a_loop_that_never_starts(g, x, error):
    return twice(g, x, is_far(g, x), lambda body, state: branch(state, 1 + error)(body))


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize(
    "build",
    [
        a_copy_of_the_other_branch,
        a_node_that_only_the_branch_reads,
        a_branch_in_a_loop,
        a_branch_in_a_scan,
        a_loop_that_never_starts,
    ],
)
def test_no_change_that_never_ran_passes(compare, build, opset):
    def model(error):
        g = Graph(opset=opset)
        return finished(g, build(g, g.input("batch 16"), error))

    same, changed = compare(model(0), model(0)), compare(model(0), model(1))
    assert (same["status"], changed["status"]) == ("passed", "inconclusive")
    assert [branch["changed"] for branch in same["unreached"] + changed["unreached"]] == [False, True]


@pytest.mark.parametrize("keeps_the_if", [False, True])
def test_a_far_branch_that_the_result_dropped_is_missed(compare, keeps_the_if):
    def model(then):
        g = Graph()
        x = g.input("batch 16")
        return finished(g, either(g, is_far(g, x), then(x), lambda body: body.Tanh(x)) if then else g.Tanh(x))

    verification = compare(model(branch), model(keeps_the_if and (lambda x: lambda body: body.Identity(x))))
    assert verification["status"] == "inconclusive"
    assert [(entry["branch"], entry["changed"]) for entry in verification["unreached"]] == [("then", True)]


@pytest.mark.parametrize("option", ["--dim=length=3", "--outputs=y1"])
def test_a_branch_that_an_option_rules_out_is_not_missed(option):
    g = Graph()
    x = g.input("batch length 16")
    model = finished(g, either(g, g.Greater(x.size(1), I(10**6)), branch(x), branch(x)), g.Tanh(x))
    result = optimize(model, option, *WITH_LIBRARY)
    assert "If" not in result.ops and result.report["verification"]["status"] == "passed"


def test_made_inputs_follow_the_users_into_the_branches_that_those_miss(compare, tmp_path):
    (tmp_path / "test_data_set_0").mkdir()
    for index, array in enumerate((np.ones((1, 16), np.float32), np.array(8000))):
        onnx.save_tensor(numpy_helper.from_array(array), tmp_path / f"test_data_set_0/input_{index}.pb")
    graphs = Graph(), Graph()
    verification = compare(*(finished(g, a_sample_rate(g, error)) for error, g in enumerate(graphs)))
    assert verification["status"] == "failed" and verification["latency"]["inputs"] == "test_data_set_0"
    assert labels(verification) == ["test_data_set_0", "single, v1=16000"]
