"""Tokens that no output reads are not computed; `outputs` and `tokens` say what the caller reads."""

import exports
import numpy as np
import onnx
import oracle
import pytest
import runtime
import task_heads
import verifying
from builder import CONTRIB, SIZES, Graph, awkward_mask, below

PACKED = ("--force", "padded-tokens")  # these models are too narrow for it to pay
UNFUSED = ("--disable", "attention")
LOWEST = np.finfo(np.float32).min
HEADS = 2

MASKS = {
    "filled": lambda g, scores, mask: g.Where(mask.cast(bool).unsqueeze(1, 2), scores, LOWEST),
    "filled_mildly": lambda g, scores, mask: g.Where(mask.cast(bool).unsqueeze(1, 2), scores, -1e9),
    "added": lambda g, scores, mask: scores + (1 - mask.unsqueeze(1, 2).cast(g.dtype)) * LOWEST,
    "added_to_bias": lambda g, scores, mask: (
        scores + (g.weight(1, HEADS, 1, 1) + (1 - mask.unsqueeze(1, 2).cast(g.dtype)) * LOWEST)
    ),
    "causal": lambda g, scores, mask: g.Where(g.And(causal(g, mask), mask.cast(bool).unsqueeze(1, 2)), scores, LOWEST),
    "weak": lambda g, scores, mask: scores + (1 - mask.unsqueeze(1, 2).cast(g.dtype)) * -2,
    "inverted": lambda g, scores, mask: g.Where(mask.cast(bool).unsqueeze(1, 2), LOWEST, scores),
    "shifted": lambda g, scores, mask: g.Where(causal(g, mask), shifted(MASKS["filled_mildly"](g, scores, mask)), -1e4),
    "none": lambda g, scores, mask: scores,
}


def shifted(scores):
    return scores - scores.reduce("Max", -1)


def causal(g, mask):
    places = g.Range(np.int64(0), mask.size(1), np.int64(1))
    return g.Not(g.Less(places.unsqueeze(1), places.unsqueeze(0)))


def encode(g, x, mask, masking="filled", layers=2, width=16):
    def linear(x, wide=1, wider=1):
        return x @ g.weight(wide * width, wider * width, scale=width**-0.5) + g.weight(wider * width)

    for _ in range(layers):
        q, k, v = (linear(x).reshape(0, 0, HEADS, width // HEADS).transpose(0, 2, 1, 3) for _ in range(3))
        weights = g.Softmax(MASKS[masking](g, q @ k.transpose(0, 1, 3, 2) * 0.25, mask), axis=-1)
        x = g.LayerNormalization(x + linear((weights @ v).transpose(0, 2, 1, 3).reshape(0, 0, width)), g.weight(width))
        x = g.LayerNormalization(x + linear(g.Relu(linear(x, 1, 4)), 4), g.weight(width))
    return x


def encoder(*names, fill=awkward_mask, shape="batch length", sizes=SIZES, width=16, **settings):
    g = Graph()
    ids, mask = g.input(shape, np.int64, below(9)), g.input(shape, np.int64, fill)
    x = encode(g, g.Gather(g.weight(9, width, scale=1), ids), mask, width=width, **settings)
    return g.case(*[task_heads.HEADS[name](g, x, mask) for name in names], sizes=sizes)


def rows_multiplied(model, feed):
    """For each product by a constant, in order, the rows that it is given."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    constants = {tensor.name for tensor in model.graph.initializer}
    results = [node.output[0] for node in model.graph.node if node.op_type == "MatMul" and node.input[1] in constants]
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in results)
    return [int(np.prod(result.shape[:-1])) for result in runtime.run(model, [feed])[0]]


def feed_with(case, mask):
    ids, name = (value.name for value in case.model.graph.input)
    return {ids: np.arange(np.size(mask)).reshape(np.shape(mask)) % 9, name: np.array(mask)}


# The texts need 2, 3 (the first token always stays) and all 4 tokens.
MASK = [[1, 1, 0, 0], [0, 1, 0, 1], [0, 0, 0, 0]]


@pytest.mark.parametrize("flags", [("--disable", "lone-query"), UNFUSED])
@pytest.mark.parametrize("head", task_heads.ONE_TOKEN)
def test_the_last_layer_has_keys_and_values_for_all_tokens_and_the_rest_for_one(head, flags):
    case = encoder(head)
    result = oracle.check(case, *flags)
    assert sorted(rows_multiplied(result.model, feed_with(case, MASK))) == [3] * 4 + [12] * 8
    (site,) = result.sites("unread-tokens")
    assert (site["kept"], site["products"], site["percent_of_products"]) == (head.removesuffix("_slice"), 4, 42)


@pytest.mark.parametrize("flags", [(), UNFUSED])
@pytest.mark.parametrize("masking", ["filled", "filled_mildly", "added", "added_to_bias"])
def test_padded_tokens_are_in_no_product(masking, flags):
    case = encoder("masked_mean", masking=masking)
    result = oracle.check(case, *PACKED, *flags)
    assert rows_multiplied(result.model, feed_with(case, MASK)) == [9] * 12
    assert result.ops["NonZero"] == 1 and result.sites("padded-tokens")[0]["kept"] == "unpadded"


@pytest.mark.parametrize("head", task_heads.UNPADDED)
def test_each_way_of_masking_the_states_is_seen(head):
    case = encoder(head)
    rows = 10 if head == "last_and_mean" else 9
    assert rows_multiplied(oracle.check(case, *PACKED).model, feed_with(case, MASK)) == [rows] * 12


@pytest.mark.parametrize("head", task_heads.SEES_PADDING)
def test_padding_that_reaches_an_output_is_computed(head):
    case = encoder(head)
    rows = rows_multiplied(oracle.check(case, *PACKED).model, feed_with(case, MASK))
    assert rows.count(12) >= 8


@pytest.mark.parametrize("flags", [(), UNFUSED])
@pytest.mark.parametrize("masking", ["causal", "weak", "inverted", "shifted", "none"])
@pytest.mark.parametrize("head", ["last", "masked_mean"])
def test_keys_that_a_mask_lets_through_are_computed(head, masking, flags):
    oracle.check(encoder(head, masking=masking), *PACKED, *flags)


@pytest.mark.parametrize("masking", ["filled", "added"])
def test_a_mask_may_hold_any_number(masking):
    oracle.check(encoder("first", "masked_mean", masking=masking, fill=below(3, -1)), *PACKED)


def test_a_classifier_gets_both_savings():
    case = encoder("first")
    rows = rows_multiplied(oracle.check(case, *PACKED).model, feed_with(case, MASK))
    assert sorted(rows) == [3] * 4 + [3 * HEADS] * 2 + [9] * 6


@pytest.mark.parametrize("masking", [name for name in MASKS if name != "shifted"])
def test_a_lone_query_projects_no_key(masking):
    case = encoder("last", masking=masking, layers=1)
    result = oracle.check(case)
    assert sorted(rows_multiplied(result.model, feed_with(case, MASK))) == [3] * 4 + [3 * HEADS] * 2
    assert result.attributes("MultiHeadAttention")["num_heads"] == 1


def test_keys_lose_their_bias_unless_they_are_cached():
    assert [c["count"] for c in oracle.check(encoder("states")).report["cleanups"] if c["rule"] == "key-bias"] == [2]
    cleanups = oracle.check(exports.load("gpt2.t433-eager")).report["cleanups"]
    assert "key-bias" not in [entry["rule"] for entry in cleanups]


@pytest.mark.parametrize(("shape", "size"), [("1 length", SIZES), ("batch 5", SIZES), ("5 5", SIZES[:1])])
def test_fixed_sizes_make_no_difference(shape, size):
    result = oracle.check(encoder("last", shape=shape, sizes=size), *PACKED)
    assert (result.fused("unread-tokens"), result.fused("padded-tokens")) == (1, 1)


@pytest.mark.parametrize("shape", ["length 16", "1 length 16", "batch 1 16", "batch length 1"])
def test_an_operand_that_repeats_is_gathered_too(shape):
    g = Graph()
    mask = g.input("batch length", np.int64, awkward_mask)
    x = g.input("batch length 16") @ g.weight(16, 16) + g.input(shape)
    case = g.case(task_heads.masked_mean(g, x @ g.weight(16, 16), mask))
    assert oracle.check(case, *PACKED).sites("padded-tokens")[0]["products"] == 2


@pytest.mark.parametrize("cut", [lambda x: x.split(0, 1, 1)[0], lambda x: x.reduce("Sum", 0)])
def test_one_of_a_stack_is_not_gathered_as_a_batch_of_one(cut):
    g = Graph()
    mask = g.input("1 length", np.int64, awkward_mask)
    x = cut(g.input("2 length 16") @ g.weight(16, 16))
    case = g.case(task_heads.masked_mean(g, x @ g.weight(16, 16), mask))
    assert oracle.check(case, *PACKED).sites("padded-tokens")[0]["products"] == 1


@pytest.mark.parametrize("masking", ["added", "filled"])
def test_int8_assumes_nothing_of_the_mask(masking):
    result = oracle.optimize(encoder("states", masking=masking, width=64).model, "--precision", "int8")
    assert result.fused("attention") == 2 and not result.assumptions_on_inputs


def test_gathering_is_for_wide_models_and_for_the_cpu():
    assert oracle.check(encoder("masked_mean")).reasons("padded-tokens") == ["not_profitable"]
    wide = encoder("masked_mean", width=256, layers=1)
    assert oracle.check(wide).fused("padded-tokens") == 1
    assert oracle.check(wide, target="cuda").reasons("padded-tokens") == ["not_profitable"]


def test_integer_products_repay_only_a_large_region():
    keys_alone, all_products = (encoder(head, width=384, layers=1).model for head in ("states", "masked_mean"))
    assert oracle.optimize(keys_alone).fused("padded-tokens") == 1
    assert oracle.optimize(keys_alone, "--precision", "int8").fused("padded-tokens") == 0
    assert oracle.optimize(all_products, "--precision", "int8").fused("padded-tokens") == 1


def test_a_scale_for_the_whole_tensor_sees_every_token():
    g = Graph()
    x = g.input("batch length 16") @ g.weight(16, 16)
    rounded = g.DequantizeLinear(*g.DynamicQuantizeLinear(x, outputs=3))
    case = g.case(g.Gather(rounded @ g.weight(16, 16), np.int64(0), axis=1))
    assert oracle.check(case).sites("unread-tokens")[0]["products"] == 1


def loaded(name):
    case = exports.load(name)
    case.model = onnx.load(case.model)
    return case


def assert_cut(case, result, cut):
    """`cut(output, feed)` gives what is left of the first output; the others stay whole."""
    oracle.assert_valid(result.model)
    runs = zip(runtime.run(case.model, case.feeds), case.feeds, strict=True)
    expected = [[cut(first, feed), *others] for (first, *others), feed in runs]
    for optimized in (False, True):
        runtime.assert_same_runs(expected, runtime.run(result.model, case.feeds, optimized))


@pytest.mark.parametrize(
    ("name", "tokens"),
    [
        ("bert.t457-dynamo18", "first"),
        ("vit.t457-sdpa", "first"),
        ("bart-encoder.t457-static", "first"),
        ("bart-merged.t457-sdpa", "last"),
        ("distilbert.t433-eager", "last"),
        ("t5-encoder.t457-eager", "last"),
        ("llama.t517-dynamo20", "last"),
        ("gpt2.t433-eager", "last"),
        ("llama.t517-sdpa", "last"),
        ("t5-decoder.t517-sdpa", "last"),
    ],
)
def test_first_and_last_leave_one_token_and_whole_caches(name, tokens):
    case = loaded(name)
    result = oracle.optimize(case.model, "--tokens", tokens)
    assert_cut(
        case,
        result,
        lambda output, feed: (
            output[:, :1] if tokens == "first" else runtime.last_real_tokens(output, feed.get("attention_mask"))
        ),
    )
    assert result.model.graph.output[0].type.tensor_type.shape.dim[1].dim_value == 1
    assert result.fused("unread-tokens") and result.report["options"]["tokens"] == tokens
    assert oracle.optimize(result.files, "--tokens", tokens).files == result.files


@pytest.mark.parametrize(
    "name", ["bert.t433-eager", "bert.t517-sdpa", "distilbert.t433-eager", "t5-encoder.t457-eager", "llama.t517-sdpa"]
)
def test_unpadded_gives_zeros_at_padding(name):
    case = loaded(name)
    result = oracle.optimize(case.model, "--tokens", "unpadded", *PACKED)
    assert_cut(
        case,
        result,
        lambda output, feed: output * feed["attention_mask"][:, -output.shape[1] :, None].astype(output.dtype),
    )
    assert result.fused("padded-tokens") == 1


def test_unpadded_goes_by_what_the_mask_does():
    case = encoder("states", masking="inverted")
    result = oracle.optimize(case.model, "--tokens", "unpadded", *PACKED)
    name = case.model.graph.input[1].name
    assert_cut(case, result, lambda output, feed: np.where(feed[name][..., None], np.float32(0), output))


@pytest.mark.parametrize("flags", [("--disable", "lone-query"), UNFUSED])
@pytest.mark.parametrize("masking", ["filled", "added_to_bias", "causal"])
def test_a_position_for_each_sequence_spares_as_much_as_a_fixed_one(masking, flags):
    case = encoder("last_real", masking=masking)
    assert sorted(rows_multiplied(oracle.check(case, *flags).model, feed_with(case, MASK))) == [3] * 4 + [12] * 8
    oracle.check(case, *PACKED, *flags)


def right_padded(_, shape):
    return np.arange(shape[1]) < np.arange(shape[0])[:, None] % shape[1] + 1


def test_last_follows_the_lengths_of_grouped_query_attention():
    g = Graph()
    x, mask = g.input("batch length 16"), g.input("batch length", np.int64, right_padded)
    last_keys = (mask.reduce("Sum", 1) - np.int64(1)).cast(np.int32)
    operands = [x @ g.weight(16, 16) for _ in range(3)] + [None, None, last_keys, mask.size(1).cast(np.int32)]
    y, *presents = g.GroupQueryAttention(*operands, num_heads=2, kv_num_heads=2, outputs=3, domain=CONTRIB)
    case = g.case(y @ g.weight(16, 30), *presents)
    result = oracle.optimize(case.model, "--tokens", "last", *verifying.WITH_LIBRARY)
    assert_cut(case, result, lambda output, feed: runtime.last_real_tokens(output, feed[mask.name]))
    assert result.fused("unread-tokens") and result.report["verification"]["status"] == "passed"


def test_last_does_not_follow_the_mask_of_a_cache_of_fixed_size():
    g = Graph()
    x, cache = g.input("1 4 16"), g.input("1 6 16")
    mask = g.input("1 6", np.int64, lambda *_: [[1, 1, 1, 1, 0, 0]])
    written = g.ScatterElements(cache, np.broadcast_to(np.arange(4)[:, None], (1, 4, 16)), x, axis=1)
    case = g.case(attend(g, x, written, mask) @ g.weight(16, 30))
    assert_cut(case, oracle.optimize(case.model, "--tokens", "last"), lambda output, _: output[:, -1:])


@pytest.mark.parametrize(("tokens", "pad"), [("unpadded", 0), ("unpadded", 1), ("last", 0), ("last", 1)])
def test_the_ids_themselves_may_tell_the_padding(tokens, pad):
    g = Graph()
    ids = g.input("batch length", np.int64, below(4))
    x = g.Gather(g.weight(4, 16), ids)
    case = g.case(attend(g, x, x, g.Not(g.Equal(ids, np.int64(pad)))) @ g.weight(16, 16))
    result = oracle.optimize(case.model, "--tokens", tokens, *verifying.WITH_LIBRARY)
    cut = runtime.last_real_tokens if tokens == "last" else lambda output, real: output * real[..., None]
    assert_cut(case, result, lambda output, feed: cut(output, feed[ids.name] != pad))
    assert result.report["verification"]["status"] == "passed"


BEFORE_THE_PRODUCT = {
    "scaled": lambda g, k: k * 0.6,
    "divided": lambda g, k: k / 3,
    "rotated": lambda g, k: k * g.weight(16) + g.Concat(-k.slice(2, 8, 16), k.slice(2, 0, 8), axis=2) * g.weight(16),
    "normalized": lambda g, k: g.LayerNormalization(k, g.weight(16)),
}


@pytest.mark.parametrize("change", BEFORE_THE_PRODUCT)
@pytest.mark.parametrize("layout", [(0, 1, 2), (1, 0, 2)])
def test_a_cache_of_rank_3_stays_whole(change, layout):
    g = Graph()
    x = g.input("batch length 16")
    q, k, v = (x @ g.weight(16, 16) for _ in range(3))
    y = g.Softmax(q @ BEFORE_THE_PRODUCT[change](g, k).transpose(0, 2, 1), axis=-1) @ v
    case = g.case(y @ g.weight(16, 30), k.transpose(*layout), v.transpose(*layout))
    assert_cut(case, oracle.optimize(case.model, "--tokens", "last"), lambda output, _: output[:, -1:])


def attend(g, x, source, mask):
    q, k, v = ((y @ g.weight(16, 16)).reshape(0, 0, HEADS, 8).transpose(0, 2, 1, 3) for y in (x, source, source))
    weights = g.Softmax(MASKS["filled"](g, q @ k.transpose(0, 1, 3, 2), mask), axis=-1)
    return (weights @ v).transpose(0, 2, 1, 3).reshape(0, 0, 16)


@pytest.mark.parametrize("decoder_is_masked", [True, False])
def test_each_output_is_unpadded_by_the_mask_of_its_own_tokens(decoder_is_masked):
    g = Graph()
    masks = [np.array([[1, 1, 0, 0]]), np.array([[1, 1, 1, 0]])]  # as long as each other, so no size tells them apart
    theirs, own = (g.input("1 4", np.int64, lambda *_, mask=mask: mask) for mask in masks)
    encoded = encode(g, g.input("1 4 16"), theirs, layers=1)
    x = encode(g, g.input("1 4 16"), own, "filled" if decoder_is_masked else "none", layers=1)
    case = g.case(encoded, attend(g, x, encoded, theirs) @ g.weight(16, 16))
    kept = masks[0][..., None], masks[1][..., None] if decoder_is_masked else True
    expected = [list(map(np.where, kept, run, [np.float32(0)] * 2)) for run in runtime.run(case.model, case.feeds)]
    result = oracle.optimize(case.model, "--tokens", "unpadded")
    runtime.assert_same_runs(expected, runtime.run(result.model, case.feeds))


def attend_keys_first(g, x, source, mask):
    q, k, v = ((y @ g.weight(16, 16)).reshape(0, 0, HEADS, 8) for y in (x, source, source))
    weights = g.Softmax(MASKS["filled"](g, g.Einsum(k, q, equation="bkhd,bqhd->bhqk"), mask), axis=-1)
    return g.Einsum(v, weights, equation="bkhd,bhqk->bqhd").reshape(0, 0, 16)


# What an encoder and its decoder both read, although it holds the tokens of neither.
SHARED = {
    "quantized": lambda g: g.DequantizeLinear(g.rng.integers(-9, 9, (4, 16)).astype(np.int8), np.float32(0.1)),
    "widened": lambda g: g.value(g.random(4, 16).astype(np.float16)).cast(np.float32),
    "style": lambda g: g.input("1 1 16"),
}


@pytest.mark.parametrize(("shared", "cross"), [*((name, attend) for name in SHARED), ("style", attend_keys_first)])
def test_a_decoder_is_not_unpadded_by_its_encoders_mask(shared, cross):
    g = Graph()
    mask, both = np.array([[1, 1, 0, 0]]), SHARED[shared](g)
    theirs = g.input("1 4", np.int64, lambda *_: mask)
    encoded = encode(g, g.input("1 4 16") + both, theirs, layers=1)
    case = g.case(encoded, cross(g, g.input("1 4 16") + both, encoded, theirs) @ g.weight(16, 16))
    result = oracle.optimize(case.model, "--tokens", "unpadded")
    assert_cut(case, result, lambda output, _: np.where(mask[..., None], output, np.float32(0)))


def test_a_site_that_is_declined_in_one_sweep_and_gone_in_the_next():
    g = Graph()
    ids, mask = g.input("batch length", np.int64, below(9)), g.input("batch length", np.int64, awkward_mask)
    x = encode(g, g.Gather(g.weight(9, 128), ids), mask, "added", layers=1, width=128)
    oracle.check(g.case(g.Relu(x.reshape(-1, 128) @ g.weight(128, 4)).reshape(x.size(0), x.size(1), 4)))


@pytest.mark.parametrize("masked", [False, True])
def test_a_window_of_keys_keeps_each_token_in_its_place(masked):
    g = Graph(25)
    x = g.input("batch length 16")
    mask = g.input("batch length", np.float32, lambda _, shape: np.broadcast_to(np.arange(shape[1]) < 2, shape))
    bias = [((1 - mask) * -1e4).unsqueeze(1, 2).expand(1, 1, x.size(1), 1)] if masked else []
    window = {"q_num_heads": 2, "kv_num_heads": 2, "left_window_size": 1, "right_window_size": 1}
    y = g.Attention(*(x @ g.weight(16, 16) for _ in range(3)), *bias, **window)
    oracle.check(g.case(y if masked else g.Gather(y @ g.weight(16, 16), np.int64(-1), axis=1)), *PACKED)


def test_a_first_axis_as_long_as_the_batch_is_not_taken_for_it():
    g = Graph()
    x, mask = g.input("batch length batch 16"), g.input("batch length", np.float32, awkward_mask)
    y = g.Relu(x @ g.weight(16, 16)).transpose(2, 1, 0, 3)
    oracle.check(g.case((y * mask.unsqueeze(2, 3)).reduce("Sum", 1)), *PACKED)


def test_a_product_with_a_vector_has_one_axis_fewer():
    g = Graph()
    rows = (g.input("batch 4 4") @ g.weight(4, 4) * 10 + 100).cast(np.uint8)
    oracle.check(g.case(g.Gather(g.MatMulInteger(rows, np.arange(4, dtype=np.uint8)), np.int64(0), axis=1)))


def test_a_lone_query_without_keys_gets_zeros():
    def heads(x):
        return (x @ g.weight(16, 16) + g.weight(16)).reshape(0, 0, HEADS, 8).transpose(0, 2, 1, 3)

    g = Graph()
    query, tokens = g.input("batch 1 16"), g.input("batch past 16")
    weights = g.Softmax(heads(query) @ heads(tokens).transpose(0, 1, 3, 2) * 0.3, axis=-1)
    case = g.case((weights @ heads(tokens)).transpose(0, 2, 1, 3).reshape(0, 0, 16))
    assert oracle.check(case).fused("lone-query") == 1


def test_a_width_that_equals_the_length_is_no_token_axis():
    case = encoder("states", "masked_mean", shape="batch 16")
    assert_cut(case, oracle.optimize(case.model, "--tokens", "first"), lambda output, _: output[:, :1])


@pytest.mark.parametrize("spelling", ["--outputs={2}, {1}", "--outputs={1}|--outputs={2}", "--outputs= {2} ,,{1},{1}"])
def test_outputs_keeps_those_named_and_every_input(spelling):
    case = encoder("states", "plain_mean", "masked_mean")
    names = [output.name for output in case.model.graph.output]
    result = oracle.optimize(case.model, *spelling.format(*names).split("|"), *verifying.WITH_LIBRARY)
    assert result.report["verification"]["status"] == "passed"
    assert result.model.graph.output == case.model.graph.output[1:]
    assert result.model.graph.input == case.model.graph.input
    expected = [run[1:] for run in runtime.run(case.model, case.feeds)]
    runtime.assert_same_runs(expected, runtime.run(result.model, case.feeds))


def hints(result):
    return [hint["option"] for hint in result.report["hints"]]


def test_the_report_hints_at_options_that_would_pay():
    case = encoder("states", "masked_mean", width=256, layers=1)
    pooled = case.model.graph.output[1].name
    assert hints(oracle.optimize(case.model)) == [f"outputs={pooled}", "tokens=unpadded", "precision=int8"]
    result = oracle.optimize(case.model, "--outputs", pooled)
    assert (hints(result), result.sites("padded-tokens")[0]["percent_of_products"]) == (["precision=int8"], 100)
    assert hints(oracle.optimize(exports.load("llama.t517-sdpa").model)) == ["tokens=last"]


@pytest.mark.parametrize("name", ["mean, pooled", " pooled", "pooled\n", "pooled" * 200], ids=len)
def test_no_hint_names_an_output_that_the_option_could_not(name):
    model = encoder("states", "masked_mean", width=256, layers=1).model
    model.graph.node.append(onnx.helper.make_node("Identity", [model.graph.output[1].name], [name]))
    model.graph.output[1].name = name
    assert hints(oracle.optimize(model)) == ["tokens=unpadded", "precision=int8"]


def test_a_hint_estimates_its_gain_from_the_share_of_the_time_that_it_spares():
    """Half of the tokens are supposed to be padding, and attention stays as it is."""
    model = encoder("states", width=256, layers=1).model
    hint = oracle.optimize(model).report["hints"][0]
    assert hint["option"] == "tokens=unpadded" and 1.3 < hint["estimated_speedup"] < 2
    assert "half padding" in hint["workload"] and not hint["lossy"]


def test_the_first_token_is_hinted_at_only_where_the_model_pools_by_it():
    assert "tokens=first" in hints(oracle.optimize(exports.load("bert.t457-sdpa").model))
    for name in ("whisper-encoder.t433-eager", "bart-encoder.t457-sdpa", "whisper-decoder.t517-dynamo20"):
        assert "tokens=first" not in hints(oracle.optimize(exports.load(name).model))


@pytest.mark.parametrize(
    ("name", "flags", "words"),
    [
        ("bert.t457-sdpa", ["--outputs", "nothing"], ["'nothing'", "its outputs are"]),
        ("bert.t457-sdpa", ["--outputs", ","], ["at least one name"]),
        ("resnet.t517-sdpa", ["--tokens", "first"], ["a per-token output"]),
        ("vit.t457-sdpa", ["--tokens", "unpadded"], ["attention mask"]),
        ("bart-decoder.t457-sdpa", ["--tokens", "unpadded"], ["attention mask"]),  # it has only its encoder's
    ],
)
def test_what_the_model_lacks_is_an_error(tmp_path, name, flags, words):
    done = oracle.command("optimize", exports.load(name).model, "-o", tmp_path / "out.onnx", *flags)
    assert done.returncode and not list(tmp_path.iterdir())
    assert all(word in done.stderr for word in words), done.stderr
