"""Which form a site is given: only what pays on the CPU, and grouped keys and values that are never repeated."""

import math

import exports
import numpy as np
import onnx
import oracle
import protos
import pytest
import runtime
from attention_graphs import PRODUCTS, REPEATS, SCALES, Attention
from builder import CONTRIB, SIZES, Graph, ints

SLOW_ON_THE_CPU = {"Attention", "SkipLayerNormalization", "EmbedLayerNormalization", "BiasGelu"}
CAUSAL_AND_PADDING = [("causal_and_padding", None)]


def forms_of(result):
    return [site["form"] for site in result.sites("attention")]


def fuse(attention, *flags, target="cpu", **graph):
    g = Graph(**graph)
    return oracle.check(g.case(*attention.build(g)), *flags, target=target)


def test_the_cpu_gets_only_what_pays():
    result = oracle.check(exports.load("bert.t457-sdpa"))
    assert not result.ops.keys() & SLOW_ON_THE_CPU
    assert (forms_of(result), result.ops["Sum"]) == (["multi_head"] * 2, 5)
    assert not any(node.input[3] for node in result.nodes("MultiHeadAttention"))
    for rule in ("skip-layer-norm", "embed-layer-norm", "bias-gelu"):
        assert set(result.reasons(rule)) == {"not_profitable"}


@pytest.mark.parametrize("flags", [oracle.EVERY_FUSION, ("--target", "cuda")], ids=["forced", "cuda"])
def test_the_fused_forms_are_still_there(flags):
    model = exports.load("bert.t457-sdpa").model
    assert oracle.optimize(model, *flags).ops.keys() >= SLOW_ON_THE_CPU
    assert oracle.optimize(oracle.optimize(model).files, *flags).ops["SkipLayerNormalization"] == 4


def test_a_slow_norm_that_is_there_is_taken_apart():
    g = Graph()
    x, skip = g.input("batch length 16"), g.input("batch length 16")
    y, _, _, total = g.SkipLayerNormalization(x, skip, *[g.weight(16) for _ in range(3)], outputs=4, domain=CONTRIB)
    assert oracle.check(g.case(y, total)).ops == {"Add": 1, "Sum": 1, "LayerNormalization": 1}


def test_only_a_sum_before_a_norm_stays_a_sum():
    g = Graph()
    x, skip = g.input("batch length 16"), g.input("batch length 16")
    y = g.LayerNormalization(g.Sum(x, skip), g.weight(16))
    assert oracle.check(g.case(g.Sum(y, x))).ops == {"Sum": 1, "LayerNormalization": 1, "Add": 1}


def assert_folded(result, key_heads):
    (site,) = result.sites("attention")
    assert site["form"].startswith("folded") and site["key_heads"] == key_heads
    assert result.attributes("MultiHeadAttention")["num_heads"] == key_heads


@pytest.mark.parametrize("cache", ["none", "present", "past", "stored"])
@pytest.mark.parametrize("repeat", REPEATS)
def test_grouped_heads_are_folded_into_the_length(repeat, cache):
    result = fuse(Attention(heads=6, key_heads=2, repeat=repeat, cache=cache))
    assert_folded(result, 2)
    assert not result.ops.keys() & {"Expand", "Tile", "Concat"}


@pytest.mark.parametrize(
    "attention",
    [
        *[Attention(product=product, masks=CAUSAL_AND_PADDING) for product in PRODUCTS],
        *[Attention(scale=scale) for scale in SCALES[2:4]],
        *[Attention(masks=[(mask, None)]) for mask in ("causal_filled", "padding_filled", "per_head", "alibi")],
        Attention(masks=[("per_head", -math.inf)], guard=True),
        Attention(masks=[("padding_filled", -math.inf)], guard=True),
        Attention(masks=[("per_query", -1e9)]),
        Attention(value_size=4),
        Attention(cross=True),
    ],
)
@pytest.mark.parametrize("key_heads", [1, 2])
def test_folding_keeps_masks_and_scales(attention, key_heads):
    attention.heads, attention.key_heads, attention.cache = 6, key_heads, "past"
    assert_folded(fuse(attention), key_heads)


def test_attention_that_would_need_new_transposes_is_left_alone():
    g = Graph()
    q, k, v = g.input("batch 4 length 8"), g.input("batch 4 8 6"), g.input("batch 4 6 8")
    assert oracle.check(g.case(g.Softmax(q @ k) @ v)).reasons("attention") == ["not_profitable"]


def test_a_group_axis_that_the_product_broadcasts():
    g = Graph()
    q, k, v = g.input("batch 2 3 length 8"), g.input("batch 2 1 keys 8"), g.input("batch 2 1 keys 8")
    result = oracle.check(g.case(g.Softmax(q @ k.transpose(0, 1, 2, 4, 3)) @ v), "--force", "attention")
    assert_folded(result, 1)
    assert not result.ops["Expand"]


@pytest.mark.parametrize(
    ("repeat_keys", "repeat_values"),
    [
        [lambda g, x: g.Tile(x, ints(1, 2, 1, 1))] * 2,
        [lambda g, x: x.unsqueeze(1).expand(1, 2, 1, 1, 1).reshape(0, 4, -1, 8)] * 2,
        [lambda g, x: x.unsqueeze(3).expand(1, 1, 1, 2, 1).reshape(0, 4, -1, 8)] * 2,
        [lambda g, x: x.unsqueeze(2).expand(1, 1, 2, 1, 1).reshape(0, 4, -1, 8), lambda g, x: x.slice(1, 0, 1)],
    ],
    ids=["whole", "outside", "rows", "unequal"],
)
def test_other_repeats_are_no_groups(repeat_keys, repeat_values):
    g = Graph()
    q, k, v = g.input("batch 4 length 8"), g.input("batch 2 6 8"), g.input("batch 2 6 8")
    y = g.Softmax(q @ repeat_keys(g, k).transpose(0, 1, 3, 2)) @ repeat_values(g, v)
    assert forms_of(oracle.check(g.case(y), "--force", "attention")) == ["multi_head"]


@pytest.mark.parametrize("attention", [Attention(heads=4, key_heads=2), Attention(cross=True)], ids=["folded", "cross"])
def test_cuda_appends_to_a_past_only_one_key_for_each_query(attention):
    attention.cache = "past"
    (node,) = fuse(attention, target="cuda").nodes("MultiHeadAttention")
    assert len(node.output) == 1


@pytest.mark.parametrize("name", ["llama.t433-eager", "llama.t517-sdpa"])
def test_a_decoder_copies_its_cache_once_and_shares_its_mask(name):
    result = oracle.check(exports.load(name))
    first, second = result.nodes("MultiHeadAttention")
    assert forms_of(result) == ["folded_cached"] * 2
    assert first.input[5] == second.input[5]
    assert [*first.output[1:], *second.output[1:]] == [value.name for value in result.model.graph.output[1:]]
    assert len({tuple(node.input[1:]) for node in result.nodes("RotaryEmbedding")}) == 1


def test_caches_of_unrelated_lengths_are_not_repeated_either():
    result = oracle.check(exports.load("llama.t517-dynamo20"))
    assert forms_of(result) == ["folded_cached", "folded"]
    assert result.ops["Transpose"] == 5


def test_a_mask_whose_batch_has_another_name_costs_no_transposes():
    g = Graph()
    q, k, v = [g.input("batch length 16").reshape(0, 0, 2, 8).transpose(0, 2, 1, 3) for _ in range(3)]
    scores = (q * 0.5) @ (k.transpose(0, 1, 3, 2) * 0.7) + g.input("other 1 1 length")
    y = (g.Softmax(scores) @ v).transpose(0, 2, 1, 3).reshape(0, 0, 16)
    sizes = [{"batch": batch, "other": other, "length": 5} for batch, other in ((3, 3), (1, 3), (3, 1))]
    result = oracle.check(g.case(y, sizes=sizes))
    assert (result.fused("attention"), result.ops["Transpose"], result.ops["Mul"]) == (1, 0, 0)


def assert_grouped(result, branches):
    assert forms_of(result) == ["grouped_query"]
    assert (result.ops["GroupQueryAttention"], result.ops["If"]) == (1, branches)


def branch_taken(result, feed):
    """Whether any If of the main graph leaves these inputs to its then_branch."""
    probe = onnx.ModelProto.FromString(result.model.SerializeToString())
    for node in result.model.graph.node:
        if node.op_type == "If":
            probe.graph.output.add(name=node.input[0])
    return any(runtime.run(probe, [feed])[0][len(result.model.graph.output) :])


@pytest.mark.parametrize(("target", "dtype"), [("cuda", np.float16), ("cpu", np.float32)])
@pytest.mark.parametrize("cache", ["none", "present", "past"])
@pytest.mark.parametrize(("fill", "guard"), [(None, False), (-math.inf, True)])
def test_grouped_query_attention_gets_the_inputs_that_it_can_take(fill, guard, cache, target, dtype):
    g = Graph(dtype=dtype)
    attention = Attention(heads=4, key_heads=2, cache=cache, masks=[("causal_and_padding", fill)], guard=guard)
    shapes = [(3, 5, 4), (1, 5, 4), (3, 1, 4), (3, 5, 0)]
    sizes = [{"batch": batch, "length": length, "past": past} for batch, length, past in shapes]
    case = g.case(*attention.build(g), sizes=sizes * 2)
    mask = case.model.graph.input[-1].name
    for feed in case.feeds[:4]:
        feed[mask][:] = True
    for feed in case.feeds[4:]:
        feed[mask][0, 0] = False
    result = oracle.check(case, *["--force", "attention"] * (target == "cpu"), target=target)
    assert_grouped(result, branches=1 + (cache == "past"))
    falls_back = [branch_taken(result, feed) for feed in case.feeds]
    assert falls_back[:4] == [cache == "past", False, False, False] and falls_back[4]


@pytest.mark.parametrize(("cache", "branches"), [("present", 0), ("past", 1)])
def test_a_causal_mask_leaves_only_the_sizes_to_ask_about(cache, branches):
    attention = Attention(heads=4, key_heads=2, cache=cache, masks=[("causal_filled", None)])
    result = fuse(attention, target="cuda", dtype=np.float16)
    assert_grouped(result, branches)
    assert not result.ops["Trilu"]


@pytest.mark.parametrize("mask", ["one_ahead", "strictly_causal", "sliding"])
def test_masks_that_are_nearly_causal_fall_back(mask):
    attention = Attention(heads=4, key_heads=2, cache="past", masks=[(mask, None)])
    assert_grouped(fuse(attention, "--force", "attention"), branches=2)


def test_cuda_has_no_grouped_query_attention_in_float32():
    attention = Attention(heads=4, key_heads=2, cache="past", masks=CAUSAL_AND_PADDING)
    assert forms_of(fuse(attention, target="cuda")) == ["folded"]


def wide_layer(g, mask, **settings):
    """With enough work beside its attention that a branch is cheap."""
    (y,) = Attention(heads=4, size=32, masks=[(mask, None)], **settings).build(g)
    return y @ g.weight(128, 1024)


@pytest.mark.parametrize("mask", ["padding_selected", "padding_added"])
def test_an_idle_mask_is_left_out_at_run_time(mask):
    g = Graph()
    case = g.case(wide_layer(g, mask), sizes=SIZES[:1] * 3)
    name = case.model.graph.input[-1].name
    case.feeds[1][name][:] = case.feeds[2][name][:] = 1
    case.feeds[2][name][-1, -1] = 0
    result = oracle.check(case)
    assert sorted(len(node.input) > 3 for node in result.nodes("MultiHeadAttention")) == [False, False, True]
    assert [branch_taken(result, feed) for feed in case.feeds] == [True, False, True]


def runs_per_text(result, feed):
    """Whether the outputs change when the Scan gives nothing but NaN."""
    probe = onnx.ModelProto.FromString(result.model.SerializeToString())
    for node in protos.nodes(probe.graph):
        if node.op_type == "Scan":
            body = onnx.helper.get_node_attr_value(node, "body")
            body.initializer.append(onnx.numpy_helper.from_array(np.float32("nan"), "nan"))
            body.node.append(onnx.helper.make_node("Add", [body.output[0].name, "nan"], ["spoiled"]))
            body.output[0].name = "spoiled"
    return bool(np.isnan(runtime.run(probe, [feed])[0][0]).any())


PLACES = np.arange(40)
PADDINGS = {  # and whether each is run text by text
    "right": ([PLACES < 40, PLACES < 20, PLACES < 1], True),
    "left and holes": ([PLACES >= 30, PLACES % 3 == 1, PLACES == 7], True),
    "one text": ([PLACES < 25], True),
    "little": ([PLACES < 40, PLACES < 30, PLACES < 35], False),
    "a text without keys": ([PLACES < 40, PLACES < 20, PLACES < 0], False),
}


@pytest.mark.parametrize("opset", [9, 18])
@pytest.mark.parametrize("mask", ["padding_selected", "padding_added"])
def test_a_batch_with_much_padding_runs_text_by_text(mask, opset):
    g = Graph(opset)
    y = wide_layer(g, mask, constant_shapes=True)
    case = g.case(y, sizes=[{"batch": len(rows), "length": len(PLACES)} for rows, _ in PADDINGS.values()])
    for feed, (rows, _) in zip(case.feeds, PADDINGS.values(), strict=True):
        feed[case.model.graph.input[-1].name][:] = rows
    result = oracle.check(case)
    assert [runs_per_text(result, feed) for feed in case.feeds] == [scans for _, scans in PADDINGS.values()]


@pytest.mark.parametrize(
    ("kept", "hidden", "scans"),
    [(0, -1e4, True), (0, -np.inf, True), (0, -9999, False), (0, -3, False), (1, -1e9, False)],
)
def test_only_a_bias_that_merely_hides_keys_runs_text_by_text(kept, hidden, scans):
    g = Graph()
    x = g.input("batch length 128")
    bias = g.input(
        "batch 1 1 length", fill=lambda _, shape: np.where(PLACES < 9, kept * PLACES, hidden) + np.zeros(shape)
    )
    y = g.MultiHeadAttention(x, x, x, g.weight(384), None, bias.expand(1, 1, x.size(1), 1), num_heads=4, domain=CONTRIB)
    case = g.case(y, sizes=[{"batch": 2, "length": len(PLACES)}])
    assert runs_per_text(oracle.check(case, "--force", "idle-mask"), case.feeds[0]) == scans


def test_a_padding_fill_that_hides_nothing_has_no_scan():
    g = Graph()
    x, mask = g.input("batch length 128"), g.input("batch length", np.int32)
    y = g.MultiHeadAttention(x, x, x, None, mask, num_heads=4, mask_filter_value=-3.0, domain=CONTRIB)
    assert oracle.check(g.case(y), "--force", "idle-mask").ops.items() >= {("If", 1), ("MultiHeadAttention", 2)}


@pytest.mark.parametrize(
    ("attention", "target"),
    [
        (Attention(masks=[("padding_selected", None)]), "cpu"),
        (Attention(size=64, masks=[("padding_selected", None)], projection="none"), "cuda"),
        (Attention(size=64, masks=[("padding_selected", None)], cross=True), "cpu"),
        (Attention(size=64, masks=[("padding_selected", None)], cache="present"), "cpu"),
        (Attention(size=64, masks=[("alibi", None)]), "cpu"),
        (Attention(size=64, masks=CAUSAL_AND_PADDING), "cpu"),
    ],
)
def test_no_branch_where_it_would_not_pay(attention, target):
    assert not fuse(attention, target=target).ops["If"]


def test_a_branch_pays_by_the_size_of_the_layer():
    narrow = Attention(heads=4, size=16, masks=[("padding_selected", None)])
    assert fuse(narrow).reasons("idle-mask") == ["not_profitable"]
    g = Graph()
    assert oracle.optimize(g.case(*narrow.build(g)).model, "--dim", "length=512").fused("idle-mask") == 1


@pytest.mark.parametrize("name", ["bert.t433-eager", "bart-encoder.t457-sdpa"])
def test_layers_share_the_test_for_padding(name):
    result = oracle.check(exports.load(name), "--force", "idle-mask")
    first, second = (node for node in result.model.graph.node if node.op_type == "If")
    assert first.input == second.input


def spared_products(*results):
    return sum(site["products"] for result in results for site in result.sites("padded-tokens"))


def test_a_second_run_that_is_told_what_is_read_spares_as_much_as_a_first():
    case, forced = exports.load("bert.t457-sdpa"), ("--force", "idle-mask,padded-tokens")
    option = "--tokens", "unpadded"
    first, direct = oracle.optimize(case.model, *forced), oracle.optimize(case.model, *forced, *option)
    second = oracle.optimize(first.model, *forced, *option)
    assert first.ops["If"] and 0 < spared_products(first) < spared_products(direct) == spared_products(first, second)
    oracle.assert_same_outputs(direct.model, second.model, case.feeds, None)


@pytest.mark.parametrize("mask", ["padding_selected", "padding_added"])
@pytest.mark.parametrize("altered", [None, "Less", "MultiHeadAttention", "Scan"])
def test_only_the_very_branches_of_idle_mask_are_undone(mask, altered):
    g = Graph()
    model = oracle.optimize(g.case(wide_layer(g, mask)).model).model
    (choice,) = (node for node in model.graph.node if node.op_type == "If")
    inner = protos.nodes(onnx.helper.get_node_attr_value(choice, "then_branch"))
    node = next((node for node in inner if node.op_type == altered), None)
    if altered == "Less":
        node.op_type = "Greater"
    elif altered == "MultiHeadAttention":
        next(attribute for attribute in node.attribute if attribute.name == "scale").f *= 2
    elif altered:
        node.input[1], node.input[2] = node.input[2], node.input[1]
    result = oracle.optimize(model, "--disable", "idle-mask", "--outputs", model.graph.output[0].name)
    assert ("If" in result.ops) == bool(altered)


def test_onnx_infers_the_types_after_a_branch():
    """ONNX Runtime's quantize_dynamic stops at a product that has none."""
    result = oracle.optimize(exports.FOLDER / "bert.t457-sdpa/model.onnx", "--force", "idle-mask")
    graph = onnx.shape_inference.infer_shapes(result.model, strict_mode=True).graph
    typed = {value.name for value in (*graph.value_info, *graph.output) if value.type.tensor_type.elem_type}
    assert result.ops["If"] and {node.output[0] for node in graph.node if node.op_type in ("If", "MatMul")} <= typed


def test_a_loss_too_small_to_feel_stops_no_fusion():
    g = Graph()
    q, k, v = (g.input("1 2 4 8") for _ in range(3))
    assert oracle.check(g.case(g.Softmax(q @ k.transpose(0, 1, 3, 2)) @ v)).fused("attention") == 1
