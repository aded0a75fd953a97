"""Each recipe's command, on tiny exports in place of the pretrained ones."""

import json

import pytest
from harness import EXPORTS, read_files, run, write_files
from recipes import read_recipes

from onnxfuse import program

STAND_INS = {
    "reranker": {"model.onnx": "bert.t457-sdpa"},
    "chat": {"model.onnx": "llama.t517-sdpa"},
    "summarizer": {
        "encoder_model.onnx": "bart-encoder.t457-sdpa",
        "decoder_with_past_model.onnx": "bart-past.t457-sdpa",
    },
    "transcriber": {"encoder_model.onnx": "whisper-encoder.t433-eager"},
    "classifier": {"model.onnx": "resnet.t517-sdpa"},
    "diffusion": {
        "text_encoder/model.onnx": "clip-text.t517-sdpa",
        "unet/model.onnx": "unet.t457-dynamo18",
        "vae_decoder/model.onnx": "vae-decoder.t433-eager",
    },
}


@pytest.mark.parametrize("folder", read_recipes())
def test_a_recipe_gives_a_verified_folder(tmp_path, folder):
    words = read_recipes()[folder].optimize
    files = {name: (EXPORTS / case / "model.onnx").read_bytes() for name, case in STAND_INS[folder].items()}
    if "--calibrate" in words:
        samples = (EXPORTS / STAND_INS[folder]["model.onnx"]).glob("*.npz")
        files |= {f"feeds/{sample.name}": sample.read_bytes() for sample in samples}
        words += ["--force", "int8-calibrated"]  # which so small a model would not get
    write_files(tmp_path / folder, {**files, "config.json": b"{}"})
    done = run(*words, "--report=-", cwd=tmp_path, env=program.environment())
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    for model in report.get("models", [report]):
        assert model["verification"]["status"] == "passed"
        if "--calibrate" in words:
            assert model["calibration"]["calibrated"] and model["after"]["ops"]["QLinearConv"]
        else:
            assert model["after"]["nodes"] < model["before"]["nodes"]
    data = ["shared.onnx_data"] if "--storage" in words else []
    assert set(read_files(tmp_path / words[words.index("-o") + 1])) == {*files, *data, "config.json"}
