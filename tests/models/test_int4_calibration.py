"""calibrate=on under int4: what the core makes of a plan's moments, and how the program finds those."""

import json
import string

import lossy
import numpy as np
import onnx
import oracle
import pytest
import runtime
import verifying
from builder import Graph, below

CALIBRATE = ("--precision", "int4", "--calibrate", "on", *verifying.WITH_LIBRARY)
DIGITS = string.ascii_uppercase + string.ascii_lowercase + string.digits + "+/"
WIDTH, WORDS = 128, 4100
SIZES = ({"batch": 2, "length": 200},)


def correlated_table(g, width=WIDTH):
    """As in a trained model, a few causes move all channels, and some channels are far louder than the rest."""
    shared = g.random(WORDS, 3) @ g.random(3, width)
    return ((shared + g.random(WORDS, width, scale=0.3)) * g.rng.lognormal(-2, 0.7, width)).astype(np.float32)


def two_layers(g, x, width=WIDTH):
    """With three matrices that are no head, so that one of them gets 8 bits."""
    first, second, third = (x @ g.weight(width, WIDTH, scale=0.1) for _ in range(3))
    return (g.Tanh(first) + g.Tanh(second) * g.Sigmoid(third)) @ g.weight(WIDTH, 32, scale=0.1)


def model_of_states(width=WIDTH):
    """Its input is states, so that no table's rounding hides that of the matrices."""
    g = Graph()
    table = correlated_table(g, width)
    x = g.input(f"batch length {width}", fill=lambda rng, shape: table[rng.integers(0, WORDS, shape[:2])])
    return g, x


def save_samples(folder, g, count=4, length=150):
    feeds = [g.feed({"batch": 1, "length": length}) for _ in range(count)]
    for index, feed in enumerate(feeds):
        np.savez(folder / f"{index}.npz", **feed)
    return feeds


def squared_error(case, result):
    (expected, *_), (actual, *_) = (runtime.run(model, case.feeds, True)[0] for model in (case.model, result.model))
    return np.mean((expected - actual) ** 2)


def planned(result, kind):
    choices = result.report["plan"]["choices"]
    return {each["name"]: each["numbers"] for each in choices if each["kind"] == kind}


def with_moments(run, model, folder, moments, surges=None):
    plan = lossy.lower(model, "int4").report["plan"]
    for kind, texts in (("moments", moments), ("surge", surges or {})):
        plan["choices"] += [{"kind": kind, "name": name, "numbers": text} for name, text in texts.items()]
    (folder / "plan.json").write_text(json.dumps(plan))
    return run(model, "--plan", folder / "plan.json")


@pytest.mark.parametrize("width", [WIDTH, 75])
def test_samples_cut_the_error_at_the_same_size_and_the_plan_gives_the_bytes_again(tmp_path, width):
    g, x = model_of_states(width)
    case = g.case(two_layers(g, x, width), sizes=SIZES)
    save_samples(tmp_path, g)
    done, data_free = oracle.optimize(case.model, *CALIBRATE, "--feeds", tmp_path), lossy.lower(case.model, "int4")

    assert done.report["calibration"] == {"calibrated": True, "samples": 3, "held_back": 1, "equalized": False}
    assert [each["label"] for each in done.report["verification"]["inputs"]] == ["3.npz"]
    assert squared_error(case, done) < 0.3 * squared_error(case, data_free)
    assert done.ops == data_free.ops and sorted(lossy.bits(done)) == sorted(lossy.bits(data_free))
    (plan := tmp_path / "plan.json").write_text(json.dumps(done.report))
    assert oracle.optimize(case.model, "--plan", plan).files == done.files


def test_the_moments_are_those_of_the_samples_but_for_a_row_that_drowns_the_rest(tmp_path):
    g, x = model_of_states()
    model = g.case(g.Tanh(x) @ g.weight(WIDTH, 32) + x @ (weights := g.weight(WIDTH, 32)), sizes=SIZES).model
    feeds = save_samples(tmp_path, g, length=400)
    rows = np.concatenate([feed[x.name][0] for feed in feeds[:3]])
    feeds[0][x.name][0, 0, 7] = np.sqrt(63 * np.sum(rows**2))
    np.savez(tmp_path / "0.npz", **feeds[0])
    text = planned(oracle.optimize(model, *CALIBRATE, "--feeds", tmp_path), "moments")[weights.name]

    squares, *directions = (np.array([DIGITS.index(digit) for digit in word]) for word in text.split())
    shared = np.array(directions) / 32 - 1
    sizes = 2 ** (squares / 4)
    told = (shared.T @ shared + np.diag(1 - np.sum(shared**2, 0))) * np.outer(sizes, sizes)
    assert lossy.cosine(told, rows.T @ rows) > 0.98


def test_a_matrix_whose_activations_surge_gets_the_eight_bits(tmp_path):
    g, x = model_of_states()
    model = g.case(two_layers(g, x), sizes=SIZES).model
    *names, _ = (entry["name"] for entry in lossy.lower(model, "int4").report["matrices"])
    for favoured in names:
        surges = dict.fromkeys(names, "A") | {favoured: "M"}
        result = with_moments(oracle.optimize, model, tmp_path, dict.fromkeys(names, "/" * WIDTH), surges)
        assert lossy.bits(result) == [8 if name == favoured else 4 for name in names] + [8]


def test_any_moments_of_the_right_length_give_a_finite_result(tmp_path):
    g, x = model_of_states()
    case = g.case(two_layers(g, x), sizes=SIZES)
    data_free = lossy.lower(case.model, "int4")
    for alphabet in ("A", "/", "A/", DIGITS):
        words = ["".join(g.rng.choice(list(alphabet), WIDTH)) for _ in range(9)]
        moments = {entry["name"]: " ".join(words) for entry in data_free.report["matrices"]}
        result = with_moments(oracle.optimize, case.model, tmp_path, moments)
        assert np.isfinite(squared_error(case, result))


WORD = "g" * WIDTH


@pytest.mark.parametrize(
    "text", ["", WORD + " ", WORD[:-1], WORD + "g", WORD[:-1] + "é", " ".join([WORD] * 10)], ids=range(6)
)
def test_damaged_moments_are_refused(tmp_path, text):
    g, x = model_of_states()
    model = g.case(x @ (weights := g.weight(WIDTH, 32)), sizes=SIZES).model
    message = with_moments(oracle.refusal, model, tmp_path, {weights.name: text})
    assert f"its moments are not those of the {WIDTH} channels of '{weights.name}'" in message


@pytest.mark.parametrize("text", ["", "AA", "A A", "-"])
def test_a_damaged_surge_is_refused(tmp_path, text):
    g, x = model_of_states()
    model = g.case(g.Tanh(x @ (weights := g.weight(WIDTH, 32))) @ g.weight(32, 32), sizes=SIZES).model
    assert "is not one digit" in with_moments(oracle.refusal, model, tmp_path, {}, {weights.name: text})


@pytest.mark.parametrize("loud", range(2))
def test_of_the_two_rankings_for_eight_bits_the_closer_one_is_kept(tmp_path, loud):
    """The samples favour the first matrix, for a surge. Without them it is the second, for its small rows."""
    g, x = model_of_states()
    small_rows = np.where(np.arange(WIDTH) < 6, 0.1, 1).astype(np.float32)[:, None]
    matrices = [g.value(g.random(WIDTH, WIDTH, scale=0.1) * rows) for rows in (1, small_rows, 1)]
    branches = [g.Tanh(y @ matrix) for y, matrix in zip((x, g.Tanh(x), g.Tanh(x)), matrices, strict=True)]
    branches[loud] = branches[loud] * 30
    model = g.case(g.Sum(*branches) @ g.weight(WIDTH, 32, scale=0.1), sizes=SIZES).model
    feeds = save_samples(tmp_path, g)
    feeds[0][x.name][0, 0, 7] = np.sqrt(15 * sum(np.sum(feed[x.name] ** 2) for feed in feeds[:3]))
    np.savez(tmp_path / "0.npz", **feeds[0])
    done = oracle.optimize(model, *CALIBRATE, "--feeds", tmp_path)
    assert lossy.bits(done)[:3] == [8 if i == loud else 4 for i in range(3)]
    assert planned(done, "surge").get(matrices[0].name) == (None if loud else DIGITS[8])  # 2 ** (8 / 2) = 16


def test_samples_that_mislead_give_way_to_int4_without_data(tmp_path):
    g, x = model_of_states()
    model = g.case(two_layers(g, x), sizes=SIZES).model
    save_samples(tmp_path, g)
    np.savez(tmp_path / "3.npz", **{x.name: g.random(1, 150, WIDTH, scale=0.2)})
    result = oracle.optimize(model, *CALIBRATE, "--feeds", tmp_path)
    assert result.files == lossy.lower(model, "int4").files and not result.report["calibration"]["calibrated"]
    assert any("no closer to the original than int4 without data" in text for text in result.report["warnings"])


def test_a_model_without_matrices_needs_no_samples_and_one_with_them_does():
    g, x = model_of_states()
    result = oracle.optimize(g.case(g.Tanh(x), sizes=SIZES).model, *CALIBRATE)
    assert "no MatMul of this model" in result.report["calibration"]["detail"]
    assert "at least two real samples" in oracle.refusal(g.case(two_layers(g, x), sizes=SIZES).model, *CALIBRATE)


def test_a_matrix_in_a_branch_is_measured_if_the_samples_take_it(tmp_path):
    g, x = model_of_states()
    taken, spare = g.weight(WIDTH, 32), g.weight(WIDTH, 32)
    bodies = {"then_branch": (g.body(), taken), "else_branch": (g.body(), spare)}
    protos = {name: body.returning(body.Tanh(body.adopt(x)) @ weights) for name, (body, weights) in bodies.items()}
    model = g.case(g.If(g.Greater(x.size(1), np.int64(1)), **protos), sizes=SIZES).model
    save_samples(tmp_path, g)
    assert list(planned(oracle.optimize(model, *CALIBRATE, "--feeds", tmp_path), "moments")) == [taken.name]


def decoder(g):
    """Its inputs are named as Optimum names them."""
    ids, positions = (g.input("batch length", np.int64, below(rows)) for rows in (WORDS, 200))
    mask, past = g.input("batch total", np.int64, lambda _, shape: np.ones(shape)), g.input(f"batch 1 past {WIDTH}")
    x = g.Gather(correlated_table(g), ids) + g.Gather(g.weight(200, WIDTH, scale=0.1), positions)
    keys = g.Concat(past, (x @ g.weight(WIDTH, WIDTH, scale=0.1)).unsqueeze(1), axis=2)
    scores = x.unsqueeze(1) @ keys.transpose(0, 1, 3, 2) + g.Where(mask.unsqueeze(1, 2).cast(bool), 0, -1e30)
    x = x + (g.Softmax(scores, axis=-1) @ keys).reshape(0, -1, WIDTH)
    model = g.case(two_layers(g, x), keys, sizes=({"batch": 1, "length": 3, "past": 2, "total": 5},)).model
    names = {ids.name: "input_ids", positions.name: "position_ids", mask.name: "attention_mask", past.name: "past"}
    for value in model.graph.input:
        value.name = names[value.name]
    for node in model.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
    return model


def test_a_prompt_needs_no_kv_cache_no_mask_and_no_positions(tmp_path):
    model = decoder(g := Graph())
    prompts = g.rng.integers(0, WORDS, (4, 1, 150))
    mask, past = np.ones((1, 150), np.int64), np.zeros((1, 1, 0, WIDTH), np.float32)
    rest, results = {"attention_mask": mask, "position_ids": np.arange(150)[None], "past": past}, []
    for given in (rest, {"attention_mask": mask}, {}, {"attention_mask": mask, "token_type_ids": 0 * mask}):
        for index, prompt in enumerate(prompts):
            np.savez(tmp_path / f"{index}.npz", input_ids=prompt, **given)
        results.append(oracle.optimize(model, *CALIBRATE, "--input-type", "int32", "--feeds", tmp_path))
    assert results[0].report["calibration"]["calibrated"]
    assert all(result.files == results[0].files for result in results)


IDS = np.arange(20)[None]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"attention_mask": IDS > 3}, "it has no array for the input 'input_ids'"),
        ({"input_ids": IDS, "atention_mask": IDS > 3}, "no input for the array 'atention_mask'"),
        ({"input_ids": IDS[0]}, "the input 'input_ids' has the shape [batch, length], but"),
        ({"input_ids": np.zeros((0, 2**40), np.int64)}, "it has no array for the input 'position_ids'"),
    ],
)
def test_what_is_no_prompt_is_not_completed(tmp_path, arrays, cause):
    np.savez(tmp_path / "0.npz", **arrays)
    for index in (1, 2):
        np.savez(tmp_path / f"{index}.npz", input_ids=IDS + index)
    assert cause in oracle.refusal(decoder(Graph()), *CALIBRATE, "--feeds", tmp_path)


@pytest.mark.parametrize("padded", [slice(0, 90), slice(60, 150)], ids=["left", "right"])
def test_the_padding_of_a_batch_is_not_measured(tmp_path, padded):
    model = decoder(g := Graph())
    batches, mask, moments = g.rng.integers(0, WORDS, (4, 2, 150)), np.ones((2, 150), np.int64), []
    mask[1, padded] = 0
    for pad_id in (0, 1):
        for index, batch in enumerate(batches):
            np.savez(tmp_path / f"{index}.npz", input_ids=np.where(mask, batch, pad_id), attention_mask=mask)
        moments.append(planned(oracle.optimize(model, *CALIBRATE, "--feeds", tmp_path), "moments"))
    assert moments[0] and moments[0] == moments[1]


def test_the_padding_of_a_sample_does_not_dilute_its_divergence(tmp_path):
    model, ids, divergences = decoder(g := Graph()), g.rng.integers(0, WORDS, (1, 40)), []
    model.graph.node.append(onnx.helper.make_node("Identity", [model.graph.output[0].name], ["logits"]))
    model.graph.output[0].name = "logits"
    for padding in (0, 100):
        padded, mask = (np.pad(array, [(0, 0), (0, padding)]) for array in (ids, np.ones_like(ids)))
        np.savez(tmp_path / "0.npz", input_ids=padded, attention_mask=mask)
        verification = verifying.verified(model, "--precision", "int4", "--tolerance", "1", "--feeds", tmp_path)
        divergences.append(verification["outputs"][0]["kl"])
    assert divergences[0] > 0 and divergences[1] == pytest.approx(divergences[0], rel=0.01)


def test_a_repair_keeps_the_calibration_and_its_plan_gives_the_bytes_again(tmp_path):
    g, x = model_of_states()
    model = g.case(two_layers(g, x), sizes=SIZES).model
    save_samples(tmp_path, g)
    flags = (*CALIBRATE, "--feeds", tmp_path)
    unrepaired = oracle.optimize(model, *flags)
    tolerance = unrepaired.report["verification"]["outputs"][0]["cosine_distance"] / 2
    done = oracle.optimize(model, *flags, "--tolerance", f"{tolerance:.9f}", "--repair", "on")

    assert done.report["repair"]["repaired"] and done.report["calibration"]["calibrated"]
    assert planned(done, "moments") == planned(unrepaired, "moments")
    assert sum(lossy.bits(done)) > sum(lossy.bits(unrepaired))
    (plan := tmp_path / "plan.json").write_text(json.dumps(done.report))
    assert oracle.optimize(model, "--plan", plan).files == done.files


@pytest.mark.parametrize(("storage", "cause"), [((), "no sample is for"), (("--storage", "shared"), "shares its")])
def test_in_a_folder_a_model_without_samples_or_with_shared_weights_is_left_without_data(tmp_path, storage, cause):
    (source := tmp_path / "in").mkdir()
    for name, width in (("a.onnx", WIDTH), ("b.onnx", 64)):
        g, x = model_of_states(width)
        verifying.save(g.case(two_layers(g, x, width), sizes=SIZES).model, source, name)
    save_samples(source, g)
    report = tmp_path / "report.json"
    done = oracle.command("optimize", source, "-o", tmp_path / "out", "--report", report, *CALIBRATE, *storage)
    assert done.returncode == 0, done.stderr
    without, with_samples = (model["calibration"] for model in json.loads(report.read_text())["models"])
    assert cause in without["detail"] and with_samples["calibrated"] == (not storage)
