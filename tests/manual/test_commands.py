"""The manual's commands, with tiny models in place of the pretrained ones. run_guides.py has those."""

import ast
import shutil
from importlib.util import find_spec

import onnx
import pytest
from generator_folders import END, make_folder
from harness import EXPORTS, PLAIN, ROOT, make_tar, read_tar, write_files
from pages import GUIDES, blocks, install, run_block, summaries

EXPORTER = 'optimum-cli() { cp -r "$STAND_INS/$4" "${@: -1}"; }\n'


def fixtures(**cases):
    def make(folder):
        files = {f"{part}/model.onnx": (EXPORTS / case / "model.onnx").read_bytes() for part, case in cases.items()}
        write_files(folder, files)

    return make


def fixture(case):
    return fixtures(**{".": case})


def embedder(folder):
    model = onnx.load(PLAIN)
    pooled = model.graph.output[1]
    model.graph.node.append(onnx.helper.make_node("Identity", [pooled.name], ["sentence_embedding"]))
    pooled.name = "sentence_embedding"
    onnx.save(model, folder / "model.onnx")


def encoder_decoder(folder):
    make_folder(folder.parent, "separate", {"eos_token_id": END}).replace(folder)


STAND_INS = {
    "sentence-transformers/all-MiniLM-L6-v2": embedder,
    "HuggingFaceTB/SmolLM2-135M-Instruct": fixture("llama.t517-sdpa"),
    "openai/whisper-tiny": encoder_decoder,
    "facebook/bart-large-cnn": encoder_decoder,
    "microsoft/resnet-50": fixture("resnet.t517-sdpa"),
    "stable-diffusion-v1-5/stable-diffusion-v1-5": fixtures(
        text_encoder="clip-text.t517-sdpa", unet="unet.t457-dynamo18", vae_decoder="vae-decoder.t433-eager"
    ),
}
SAMPLES = {"chat": "llama.t517-sdpa", "images": "resnet.t517-sdpa", "lower-precision": "bert.t457-sdpa"}


def can_run(script):
    imports = [node for node in ast.walk(ast.parse(script)) if isinstance(node, ast.Import)]
    names = {alias.name.split(".")[0] for node in imports for alias in node.names}
    return all(name == "onnxfuse" or find_spec(name) for name in names)


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    stand_ins = tmp_path_factory.mktemp("stand-ins")
    for name, make in STAND_INS.items():
        (stand_ins / name).mkdir(parents=True)
        make(stand_ins / name)
    return install(tmp_path_factory.mktemp("site")) | {"STAND_INS": str(stand_ins)}


@pytest.mark.parametrize("guide", GUIDES)
def test_each_command_of_a_guide_gives_a_verified_result(tmp_path, environment, guide):
    if guide in SAMPLES:
        shutil.copytree(
            EXPORTS / SAMPLES[guide], tmp_path / "samples", ignore=shutil.ignore_patterns("*.onnx", "*.json")
        )
    made = []
    for language, code in blocks(GUIDES[guide]):
        if language == "sh":
            made += summaries(run_block(language, EXPORTER + code, tmp_path, environment))
        elif can_run(code):
            run_block(language, code, tmp_path, environment)
    assert len(made) == GUIDES[guide].read_text().count("\nonnxfuse optimize ")


@pytest.mark.parametrize("page", ["README.md", "docs/reference/http.md", "docs/reference/python.md"])
def test_the_examples_for_one_model(tmp_path, environment, daemon, page):
    model = {"model.onnx": PLAIN.read_bytes()}
    write_files(tmp_path, model | {"export.tar": make_tar(model)})
    for language, code in blocks(ROOT / page):
        if not code.startswith("make "):
            run_block(language, code.replace("localhost:8080", daemon.settings["listen"]), tmp_path, environment)
    onnx.checker.check_model(tmp_path / "fast.onnx")
    if "result.tar" in (ROOT / page).read_text():
        assert set(read_tar((tmp_path / "result.tar").read_bytes())) == {"model.onnx", "report.json"}
