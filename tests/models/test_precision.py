"""What holds under every lossy precision, and the options that keep parts of a model out of it."""

import exports
import numpy as np
import onnx
import oracle
import pytest
import random_graphs
import runtime
from builder import CONTRIB, SIZES, Graph, below
from lossy import (
    COSINE,
    TARGET,
    bits,
    centred,
    check,
    language_model,
    likeness,
    lower,
    matrices,
    outputs_of,
    row_errors,
    stored,
)

every = pytest.mark.parametrize("precision", TARGET)
integers = pytest.mark.parametrize("precision", ["int8", "int4"])
STORED = {"int8": "int8", "int4": "uint8", "fp16": "float16"}
BITS = {"int8": 8, "int4": 8, "fp16": 16}  # of a product that gives an output


EXPORTS = [
    "bart-merged.t457-sdpa",
    "bert.t433-eager",
    "gpt2.t517-dynamo20",
    "llama.t517-sdpa",
    "t5-encoder.t457-eager",
    "unet.t457-dynamo18",
    "whisper-encoder.t433-eager",
]


@every
@pytest.mark.parametrize("name", EXPORTS)
def test_real_exports(name, precision):
    result = check(exports.load(name), precision)
    assert result.fused(precision) and not result.report["warnings"]
    if precision == "fp16":
        assert set(matrices(result)) == {"float16"}
    else:
        assert not any(node.input[1] in stored(result) for node in result.nodes("MatMul") + result.nodes("Gemm"))


@pytest.mark.parametrize(("target", "precision", "advice"), [("cpu", "fp16", "int8"), ("cuda", "int8", "fp16")])
def test_a_pair_that_makes_no_sense_is_refused(tmp_path, target, precision, advice):
    source, output = exports.load(EXPORTS[0]).model, tmp_path / "out.onnx"
    done = oracle.command("optimize", source, "-o", output, "--target", target, "--precision", precision)
    assert done.returncode == 2 and f"use precision={advice}" in done.stderr and not output.exists()


@every
def test_the_rule_can_be_disabled(precision):
    g = Graph()
    result = check(g.case(g.input("batch 32") @ g.weight(32, 32)), precision, "--disable", precision)
    assert matrices(result) == ["float32"]


@every
def test_a_weight_of_two_branches_and_a_loop_is_stored_once(precision):
    g = Graph()
    x, weights = g.input("batch 32"), g.weight(32, 32)
    first, second, loop = g.body(), g.body(), g.body()
    chosen = g.If(
        g.input("", bool),
        then_branch=first.returning(first.adopt(x) @ weights),
        else_branch=second.returning(second.Tanh(x) @ weights),
    )
    _, going, carried = loop.input("", np.int64), loop.input("", bool), loop.input("? 32")
    body = loop.returning(loop.Identity(going), loop.Tanh(carried @ weights) + x)
    result = check(g.case(g.Loop(np.int64(2), np.True_, chosen, body=body)), precision)
    assert matrices(result) == [STORED[precision]]


@every
def test_a_tied_embedding_is_stored_once(precision):
    g = Graph()
    table = g.weight(50, 32)
    hidden = g.Tanh(g.Gather(table, g.input("batch length", np.int64, below(50))))
    result = check(g.case(hidden @ table.transpose(1, 0)), precision)
    assert matrices(result) == [STORED[precision]]
    assert result.fused(precision)


@pytest.mark.parametrize("precision", ["int8", "fp16"])
def test_a_weight_that_another_reader_needs_exactly_is_stored_once(precision):
    g = Graph()
    x, weights = g.input("batch 32"), g.weight(32, 32)
    case = g.case(g.CumSum(weights, np.int64(0)), x @ weights)
    result = check(case, precision)
    assert matrices(result) == ["float32"] and result.fused(precision)
    np.testing.assert_array_equal(*outputs_of(case, result))


@every
def test_a_weight_that_is_not_finite_is_left_and_reported(precision):
    g = Graph()
    array = g.random(32, 33)
    array[31, 32] = np.nan
    weights = g.value(array)
    result = lower(g.case(g.input("batch 32") @ weights).model, precision)
    assert matrices(result) == ["float32"] and result.reasons(precision) == ["range"]
    (warning,) = result.report["warnings"]
    assert f"'{weights.name}'" in warning


def test_the_rules_are_listed_for_their_targets():
    listed = {line.split()[0]: line.split()[1].split(",") for line in oracle.command("rules").stdout.splitlines()}
    assert "cpu" in listed["int8"] and "cuda" not in listed["int8"] and "cpu" not in listed["fp16"]
    assert {"cpu", "cuda"} <= set(listed["int4"])
    assert listed["winograd"] == ["cpu", "onnx"] and listed["scores-output"] == ["webgpu"]
    assert listed["int8-calibrated"] == listed["residual-sum"] == ["cpu"] and "onnx" not in listed["bias-gelu"]


@integers
@pytest.mark.parametrize("tied", [True, False])
def test_a_language_model_keeps_its_centred_logits(precision, tied):
    g = Graph()
    case = g.case(language_model(g, tied=tied))
    result = check(case, precision)
    roles = ["head", "hidden", "narrowing"] if tied else ["embedding", "hidden", "narrowing", "head"]
    assert [matrix["role"] for matrix in result.report["matrices"]] == roles
    assert sum(map(len, result.files.values())) < 0.33 * case.model.ByteSize()
    errors = row_errors(*map(centred, outputs_of(case, result)))
    assert errors.mean() < {"int8": 0.03, "int4": 0.2}[precision]


def test_a_shuffled_vocabulary_is_not_like_the_original():
    rng = np.random.default_rng(0)
    logits = rng.normal(-100, 3, (2, 5, 4100))
    assert likeness(logits, rng.permutation(logits, axis=-1)) < 0.1 < 0.999 < likeness(logits, logits.round(1))


@integers
@pytest.mark.parametrize("width", [48, 40, 17])
@pytest.mark.parametrize("by_columns", [False, True])
def test_a_tied_table_of_any_width_and_orientation(precision, width, by_columns):
    g = Graph()
    table = g.weight(width, 4100) if by_columns else g.weight(4100, width)
    rows = g.Gather(table, g.input("batch", np.int32, below(4100, -4100)), axis=int(by_columns))
    case = g.case(rows, g.Gemm(g.input(f"batch {width}"), table, transB=int(not by_columns)))
    result = check(case, precision)
    assert bits(result) == [8] and likeness(*outputs_of(case, result)) > 0.9995


@integers
@pytest.mark.parametrize("by_columns", [False, True])
def test_a_table_is_quantized(precision, by_columns):
    g = Graph()
    table = g.weight(37, 4101) if by_columns else g.weight(4101, 37)
    ids = g.input("batch length", np.int64, below(4101, -4101))
    result = check(g.case(g.Gather(table, ids, axis=int(by_columns))), precision)
    assert bits(result) == [{"int8": 8, "int4": 4}[precision]]


@integers
@pytest.mark.parametrize("use", ["angles", "scores"])
def test_a_table_that_needs_its_digits_is_left(precision, use):
    g = Graph()
    rows = g.Gather(g.weight(64, 32, scale=100), g.input("batch", np.int64, below(64)))
    result = check(g.case(g.Sin(rows) if use == "angles" else rows @ g.input("32 length")), precision)
    assert matrices(result) == ["float32"]


@integers
def test_a_product_that_makes_angles_is_left(precision):
    g = Graph()
    result = check(g.case(g.Sin(g.input("batch 32") @ g.weight(32, 32, scale=30) * 6.28)), precision)
    assert matrices(result) == ["float32"] and result.reasons(precision) == ["range"]


@integers
def test_a_table_with_a_masks_fill_is_left(precision):
    g = Graph()
    table = np.where(g.random(64, 32) > 1, np.float32(-1e9), g.random(64, 32))
    result = check(g.case(g.Exp(g.Gather(table, g.input("batch", np.int64, below(64))))), precision)
    assert matrices(result) == ["float32"] and result.reasons(precision) == ["range"]


@integers
def test_a_fused_attention_with_one_mask_value_for_each_text(precision):
    g = Graph()
    x, mask = g.input("batch length 32"), g.input("batch 1", np.int32, below(2, 1))
    check(
        g.case(g.Attention(x, g.weight(32, 96, scale=0.1), g.weight(96), mask, num_heads=2, domain=CONTRIB)), precision
    )


@integers
def test_the_tables_of_a_fused_embedding_are_quantized(precision):
    case = exports.load("bert.t433-eager")
    fused = oracle.optimize(case.model, *oracle.EVERY_FUSION)
    assert fused.ops["EmbedLayerNormalization"]
    case.model = fused.model
    assert "float32" not in matrices(check(case, precision))


CUTS = {
    "rows": lambda g: [g.weight(96, 64).slice(0, 32, 64).transpose(1, 0)],
    "overlapping": lambda g: [w.slice(1, start, start + 1100) for w in [g.weight(64, 1200)] for start in (0, 100)],
    "split": lambda g: g.weight(64, 2200).split(1, 1100, 1100),
    "stacked": lambda g: [g.Gather(w, np.int64(i)) for w in [g.weight(3, 64, 40)] for i in (0, -1)],
}


@integers
@pytest.mark.parametrize("cut", CUTS)
def test_slices_of_a_stored_tensor_are_quantized(precision, cut):
    g = Graph()
    x = g.input("batch 64")
    case = g.case(*[x @ part for part in CUTS[cut](g)])
    result = check(case, precision)
    assert set(bits(result)) == {8} and not result.ops["MatMul"]
    assert sum(map(len, result.files.values())) < 0.6 * case.model.ByteSize()


@integers
@pytest.mark.parametrize("source", ["input", "quotient", "table"])
@pytest.mark.parametrize("spoiler", [np.nan, np.inf, 1e6])
def test_one_row_does_not_spoil_the_others(precision, source, spoiler):
    g = Graph()
    last = np.arange(8)[:, None] == 7
    ids = g.input("8", np.int64, lambda rng, shape: np.arange(8))
    if source == "input":
        x = g.input("8 32", fill=lambda rng, shape: np.where(last, spoiler, rng.normal(size=shape)))
    elif source == "table":
        x = g.Gather(np.where(last, min(1e6, spoiler), g.random(8, 32)).astype(np.float32), ids)
    else:
        x = g.LayerNormalization(g.Gather(g.weight(8, 32), ids), np.ones(32, np.float32))
        x = x / g.input("8 1", np.int64, lambda rng, shape: ~last).cast(np.float32)
    case = g.case(g.Relu(x @ g.weight(32, 32)) @ g.weight(32, 32), sizes=SIZES[:1])
    expected, actual = outputs_of(case, lower(case.model, precision))
    assert row_errors(expected[:7], actual[:7]).max() < {"int8": 0.03, "int4": 0.2}[precision]


def three_layers(g):
    weights, x, sums = [g.weight(32, 32) for _ in range(3)], g.input("batch 32"), []
    for matrix in weights:
        sums.append(x @ matrix)
        x = g.Tanh(sums[-1] * 0.25)
    return g.case(x), weights, sums


@every
def test_the_report_lists_each_matrix_with_its_bytes(precision):
    case, weights, sums = three_layers(Graph())
    result = check(case, precision)
    listed = result.report["matrices"]
    assert [(entry["name"], entry["outputs"]) for entry in listed] == [
        (matrix.name, [product.name]) for matrix, product in zip(weights, sums, strict=True)
    ]
    assert {(*entry["shape"], entry["float_bytes"]) for entry in listed} == {(32, 32, 4096)}
    assert sum(entry["bytes"] for entry in listed) == sum(a.nbytes for a in stored(result).values() if a.size > 1)
    assert listed[-1]["bits"] == BITS[precision]


@every
@pytest.mark.parametrize("named", ["weight", "node", "output"])
def test_keep_float_leaves_one_matrix_and_changes_no_other(precision, named):
    case, weights, sums = three_layers(Graph())
    name = {"weight": weights[1].name, "node": f"MatMul_{sums[1].name}", "output": sums[1].name}[named]
    first, _, last = bits(lower(case.model, precision))
    result = check(case, precision, "--keep-float", name)
    assert bits(result) == [first, 32, last] and not result.report["warnings"]
    assert result.report["options"]["keep_float"] == name


def test_kept_names_accumulate_and_an_unknown_one_is_a_warning():
    case, weights, _ = three_layers(Graph())
    result = lower(case.model, "int8", "--keep-float", f"{weights[0].name},nothing", "--keep-float", weights[2].name)
    (warning,) = result.report["warnings"]
    assert bits(result) == [32, 8, 32] and "keep_float=nothing" in warning


@every
def test_every_listed_name_can_be_kept(precision):
    model = exports.load("gpt2.t517-dynamo20").model
    names = [entry["name"] for entry in lower(model, precision).report["matrices"]]
    result = lower(model, precision, "--keep-float", ",".join(names))
    assert len(set(names)) == len(names) and set(bits(result)) == {32} and not result.report["warnings"]


@integers
def test_the_head_runs_for_the_last_token_alone(precision):
    case = exports.load("llama.t517-sdpa")
    result, whole = lower(case.model, precision, "--tokens", "last"), lower(case.model, precision)
    assert result.fused("unread-tokens") and bits(result) == bits(whole)
    runs = zip(case.feeds, runtime.run(result.model, case.feeds), runtime.run(whole.model, case.feeds), strict=True)
    for feed, got, wanted in runs:
        last = runtime.last_real_tokens(wanted[0], feed["attention_mask"])
        assert got[0].shape[1] == 1 and likeness(last, got[0]) > 0.999


@integers
def test_padded_tokens_are_left_out(precision):
    case = exports.load("bert.t457-sdpa")
    result = lower(case.model, precision, "--tokens", "unpadded", "--force", "padded-tokens")
    assert result.fused("padded-tokens") and 32 not in bits(result)
    for feed, got, wanted in zip(
        case.feeds, runtime.run(result.model, case.feeds), runtime.run(onnx.load(case.model), case.feeds), strict=True
    ):
        assert likeness(wanted[0] * feed["attention_mask"][..., None], got[0]) > COSINE[precision]


def lossy_cosine(seed, precision):
    """The lowest of a random graph's feeds, or None where ONNX Runtime does not run the original to finite outputs."""
    try:
        case = random_graphs.Generator(seed).case()
        onnx.checker.check_model(case.model)
        runs = zip(case.feeds, runtime.run(case.model, case.feeds), strict=True)
    except runtime.ERRORS:
        return None
    finite = [(feed, output) for feed, (output, *_) in runs if np.isfinite(output).all() and output.any()]
    result = lower(case.model, precision)
    oracle.assert_valid(result.model)
    assert lower(result.files, precision).files == result.files, seed
    got = runtime.run(oracle.runnable(result.model, TARGET[precision]), [feed for feed, _ in finite], optimized=True)
    return min((likeness(wanted, run[0]) for (_, wanted), run in zip(finite, got, strict=True)), default=None)


@every
def test_random_graphs(precision):
    """A random graph can amplify any rounding, so only most must stay close."""
    cosines = np.array([found for seed in range(20) if (found := lossy_cosine(seed, precision)) is not None])
    assert np.isfinite(cosines).all() and np.quantile(cosines, 0.1) > COSINE[precision]


@pytest.mark.parametrize("precision", ["int8", "int4"])
@pytest.mark.parametrize(
    ("shape", "flags"),
    [("3 length 64", ()), ("batch 1 length 64", ()), ("length 64", ()), ("batch 3 length 64", ("--target", "onnx"))],
)
def test_stacked_experts(precision, shape, flags):
    g = Graph(21)
    stack = g.random(3, 64, 32) * np.float32([1, 100, 0.01])[:, None, None]
    case = g.case(g.Tanh(g.input(shape)) @ stack @ g.weight(3, 64, 32).transpose(0, 2, 1))
    result = check(case, precision, *flags)
    assert [matrix["shape"] for matrix in result.report["matrices"]] == [[3, 64, 32], [3, 32, 64]]
    assert max(bits(result)) <= 8 and row_errors(*outputs_of(case, result)).max() < 0.25


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_weights_that_are_stored_in_16_bits(precision):
    g = Graph()
    halves = g.value(g.random(64, 64).astype(np.float16))
    bfloats = g.value(g.random(64, 64).astype(onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)))
    result = check(g.case(g.Tanh(g.input("batch 64")) @ halves.cast(np.float32) @ bfloats.cast(np.float32)), precision)
    assert len(bits(result)) == 2 and max(bits(result)) <= 8 and not result.ops["MatMul"]
