"""A folder's models are used together, and by loaders that expect certain files."""

import json
import shutil

import exports
import numpy as np
import onnx
import oracle
import pytest
import runtime
import verifying
from builder import Graph
from onnx import external_data_helper

CHAINS = {
    "bart": {"encoder": "bart-encoder.t457-sdpa", "first": "bart-decoder.t457-sdpa", "merged": "bart-merged.t457-sdpa"},
    "whisper": {"encoder": "whisper-encoder.t433-eager", "first": "whisper-decoder.t517-dynamo20"},
}


def folder_of(chain, tmp_path):
    (tmp_path / "in").mkdir()
    for part, name in CHAINS[chain].items():
        shutil.copyfile(exports.load(name).model, tmp_path / "in" / f"{part}.onnx")
    return tmp_path / "in"


def optimize(folder, *flags):
    """The result's folder, and each model's report by its file's stem."""
    done = oracle.command("optimize", folder, "-o", folder.with_name("out"), "--report", "-", *flags)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    return folder.with_name("out"), {
        entry.get("path", "").split(".")[0]: entry for entry in report.get("models", [report])
    }


def generate(folder, chain, steps=5):
    """Greedy decoding, with the decoder's states for logits."""
    encoder, decoder = (runtime.session(onnx.load(folder / f"{part}.onnx"), True) for part in ("encoder", "first"))
    states = encoder.run(None, exports.load(CHAINS[chain]["encoder"]).feeds[0])[0]
    feed = {"encoder_hidden_states": states, "encoder_attention_mask": np.ones(states.shape[:2], np.int64)}
    tokens, last_rows = np.ones((len(states), 2), np.int64), []
    for _ in range(steps):
        last_rows.append(decoder.run(None, feed | {"input_ids": tokens})[0][:, -1:])
        tokens = np.concatenate([tokens, last_rows[-1].argmax(-1)], axis=1)
    return [tokens, *last_rows]


@pytest.mark.parametrize("chain", CHAINS)
def test_tokens_leaves_the_encoder_whole_and_cuts_the_decoders(chain, tmp_path):
    original = folder_of(chain, tmp_path)
    result, reports = optimize(original, "--tokens", "last", *verifying.WITH_LIBRARY)
    runtime.assert_same_runs([generate(original, chain)], [generate(result, chain)])
    for part, report in reports.items():
        length = onnx.load(result / f"{part}.onnx").graph.output[0].type.tensor_type.shape.dim[1]
        assert (length.dim_value == 1) == (part != "encoder") and report["verification"]["status"] == "passed"
    assert reports["encoder"]["options"]["keep_whole"] == "hidden"


def test_no_hint_is_about_an_output_that_another_model_reads(tmp_path):
    folder = folder_of("bart", tmp_path)
    shutil.copyfile(exports.load("bert.t457-sdpa").model, folder / "encoder.onnx")
    assert oracle.optimize(folder / "encoder.onnx").report["hints"]
    _, reports = optimize(folder)
    assert not reports["encoder"]["hints"]


def test_a_decoder_with_an_encoder_gets_no_hint_that_only_long_prompts_gain_from(tmp_path):
    _, reports = optimize(folder_of("bart", tmp_path))
    assert "tokens=last" not in [hint["option"] for report in reports.values() for hint in report["hints"]]


def save_pair(folder):
    """A second model reads the first one's states, but not its summary."""
    folder.mkdir()
    for name, widths in {"a": {"states": 16, "summary": 5}, "b": {"logits": 30, "extra": 7}}.items():
        g = Graph()
        x = g.input("batch length 4" if name == "a" else "batch length 16")
        model = g.case(*(x @ g.weight(4 if name == "a" else 16, width) for width in widths.values())).model
        for node, output, label in zip(model.graph.node, model.graph.output, widths, strict=True):
            node.output[0] = output.name = label
        onnx.save(model, folder / f"{name}.onnx")
    return folder


def test_outputs_also_keeps_what_another_model_reads(tmp_path):
    result, _ = optimize(save_pair(tmp_path / "in"), "--outputs", "logits", *verifying.WITH_LIBRARY)
    kept = [[output.name for output in onnx.load(result / f"{name}.onnx").graph.output] for name in "ab"]
    assert kept == [["states"], ["logits"]]


def test_an_output_that_no_model_has_is_an_error(tmp_path):
    done = oracle.command("optimize", save_pair(tmp_path / "in"), "-o", tmp_path / "out", "--outputs", "logits,nothing")
    assert done.returncode and "'nothing', which no model of the folder has" in done.stderr


@pytest.mark.parametrize("verify", [(), verifying.WITH_LIBRARY], ids=["unverified", "verified"])
@pytest.mark.parametrize(
    ("given", "kept"),
    [
        (["model.onnx_data"], True),
        (["model.onnx_data", "model.onnx_data_1", "model.onnx_data_2"], True),
        (["weights.pb"], True),
        (["other.bin"], False),
    ],
)
def test_data_files_keep_the_names_that_loaders_fetch(given, kept, verify, tmp_path):
    case, folder = exports.load("bert.t457-sdpa"), tmp_path / "in" / "onnx"
    model = onnx.load(case.model)
    for index, tensor in enumerate(tensor for tensor in model.graph.initializer if len(tensor.raw_data) > 1024):
        external_data_helper.set_external_data(tensor, given[index % len(given)])
    folder.mkdir(parents=True)
    onnx.save(model, folder / "model.onnx")
    result = optimize(folder.parent, *verify)[0] / "onnx"
    sizes = {file.name: file.stat().st_size for file in result.iterdir() if file.name != "model.onnx"}
    assert sorted(sizes) == (given if kept else ["model.onnx.data"]) and max(sizes.values()) < 1.5 * min(sizes.values())
    oracle.assert_same_outputs(onnx.load(case.model), onnx.load(result / "model.onnx"), case.feeds)
