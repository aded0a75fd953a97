"""Every attention of architectures that the rules were not written for is fused, with the same outputs."""

import architectures
import numpy as np
import oracle
import pytest
from builder import Case

CASES = [
    (name, kind) for name in [*architectures.FAMILIES, *architectures.OWN] for kind in architectures.variants(name)
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "attention"), CASES)
def test_all_attention_fuses(name, attention, tmp_path):
    architectures.export(tmp_path, name, attention)
    case = Case(tmp_path / "model.onnx", [dict(np.load(path)) for path in sorted(tmp_path.glob("feed*.npz"))])
    for target in oracle.TARGETS:
        result = oracle.check(case, "--force", "attention", target=target)
        assert result.fused("attention") == result.report["before"]["ops"]["Softmax"]
