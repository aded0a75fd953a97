"""The exports from Keras and Flax in tests/fixtures/frameworks: the promise holds, and all of each model is fused."""

import exports
import oracle
import pytest

FOLDER = exports.FOLDER.with_name("frameworks")
EXPECTED = {
    "bare-norm.keras": {"layer-norm": 2, "gelu": 1, "flat-gemm": 6},
    "bert.keras": {"layer-norm": 3, "gelu": 1, "flat-gemm": 6, "embed-layer-norm": 1},
    "causal.keras": {"layer-norm": 2, "gelu": 1, "einsum": 1, "flat-gemm": 5},
    "gpt2.keras": {"layer-norm": 3, "gelu": 1, "flat-gemm": 4, "embed-layer-norm": 1},
    "padded.keras": {"layer-norm": 2, "gelu": 1, "flat-gemm": 6},
    "causal.flax": {"layer-norm": 1, "flat-gemm": 1},
    "layer-norm.flax": {"layer-norm": 2, "flat-gemm": 6},
    "rms-norm.flax": {"rms-norm": 2, "flat-gemm": 6},
    "spelled.flax": {"layer-norm": 1, "rms-norm": 1, "gelu": 1, "einsum": 5},
}
UNFUSED = {"Softmax", "BatchNormalization", "GlobalAveragePool", "Erf", "Einsum", "Gemm"}


@pytest.mark.parametrize("target", oracle.TARGETS)
@pytest.mark.parametrize("name", sorted(path.name for path in FOLDER.iterdir()))
def test_export(name, target):
    result = oracle.check(exports.load_folder(FOLDER / name), *oracle.EVERY_FUSION, target=target)
    expected = EXPECTED[name] | {"attention": 1}
    assert {rule: result.fused(rule) for rule in expected} == expected
    assert not UNFUSED & set(result.ops)
    assert result.ops["Sqrt"] == result.ops["IsNaN"]  # the one in the test for rows with no key
