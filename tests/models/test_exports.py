"""Every fixture on both targets: the promise holds, and nothing that should fuse is left."""

import exports
import onnx
import oracle
import protos
import pytest

# What each rule makes of an architecture, whichever exporter wrote it.
EXPECTED = {
    "bart-decoder": {"attention": 4, "skip-layer-norm": 6, "bias-gelu": 2, "embed-layer-norm": 1},
    "bart-encoder": {"attention": 2, "bias-gelu": 2},
    "bart-merged": {"attention": 8, "skip-layer-norm": 12, "bias-gelu": 4, "embed-layer-norm": 2},
    "bart-past": {"attention": 4, "skip-layer-norm": 6, "bias-gelu": 2, "embed-layer-norm": 1},
    "bert": {"attention": 2, "skip-layer-norm": 4, "bias-gelu": 2, "embed-layer-norm": 1},
    "clip-text": {"attention": 2, "skip-layer-norm": 4, "silu": 2, "embed-layer-norm": 1},
    "distilbert": {"attention": 2, "skip-layer-norm": 4, "bias-gelu": 2, "embed-layer-norm": 1},
    "gpt2": {"attention": 2, "skip-layer-norm": 4, "gelu": 2, "embed-layer-norm": 1},
    "llama": {"attention": 2, "skip-layer-norm": 4, "rms-norm": 5, "rotary": 4, "silu": 2},
    "resnet": {},
    "t5-decoder": {"attention": 4, "skip-layer-norm": 6, "rms-norm": 7, "gelu": 2},
    "t5-encoder": {"attention": 2, "skip-layer-norm": 4, "rms-norm": 5, "gelu": 2},
    "unet": {"attention": 8, "skip-layer-norm": 8, "gelu": 4, "silu": 19},
    "vae-decoder": {"silu": 13},
    "vit": {"attention": 2, "skip-layer-norm": 5, "bias-gelu": 2},
    "whisper-decoder": {"attention": 4, "skip-layer-norm": 7, "bias-gelu": 2},
    "whisper-encoder": {"attention": 2, "skip-layer-norm": 5, "bias-gelu": 2, "gelu": 4},
}
EXPECTED_ON_CUDA = {
    "resnet": {"nhwc-conv": 9},
    "unet": {"nhwc-conv": 33, "group-norm": 21, "skip-group-norm": 15},
    "vae-decoder": {"nhwc-conv": 17, "group-norm": 14, "skip-group-norm": 5},
    "vit": {"nhwc-conv": 1},
}


@pytest.mark.parametrize("target", oracle.TARGETS)
@pytest.mark.parametrize("name", exports.NAMES)
def test_export(name, target):
    newer = ("--runtime", "1.30") if "fp16" in name else ()  # before it, not every float16 skip norm is safe
    result = oracle.check(exports.load(name), *oracle.EVERY_FUSION, *newer, target=target)
    family = name.split(".")[0]
    for_target = EXPECTED_ON_CUDA.get(family, {}) if target == "cuda" else {}
    expected = EXPECTED[family] | for_target
    assert {rule: result.fused(rule) for rule in expected} == expected
    assert not result.ops["Softmax"]
    assert not result.ops["Erf"] and not result.ops["Sigmoid"] and not result.ops["Pow"]
    if "nhwc-conv" in for_target:
        assert not result.ops["Conv"] and not result.ops["InstanceNormalization"]
        assert result.ops["Transpose"] <= 4


@pytest.mark.parametrize("name", [name for name in exports.NAMES if name.startswith(("bart", "llama"))])
def test_default_options_fuse_attention_and_keep_the_outputs(name):
    result = oracle.check(exports.load(name))
    assert result.fused("attention") == EXPECTED[name.split(".")[0]]["attention"]
    assert not result.ops["Softmax"] and not result.ops["SkipLayerNormalization"]


def test_both_branches_of_a_merged_decoder_share_their_weights():
    case = exports.load("bart-merged.t457-sdpa")

    def weight_bytes(model):
        return sum(tensor.ByteSize() for tensor in protos.initializers(model.graph).values())

    result = oracle.optimize(case.model, "--force", "attention")
    assert weight_bytes(result.model) <= 1.02 * weight_bytes(onnx.load(case.model))


def test_node_names_play_no_part():
    case = exports.load("bert.t457-sdpa")
    nameless = onnx.load(case.model)
    for node in nameless.graph.node:
        node.ClearField("name")
    assert oracle.optimize(nameless).ops == oracle.optimize(case.model).ops
