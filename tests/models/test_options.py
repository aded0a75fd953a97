"""Job options, and the fields of the report."""

import json

import exports
import onnx
import oracle
import pytest
from attention_graphs import Attention
from builder import SIZES, Graph

NEEDING = {
    "llama.t433-eager": ["duplicate", "no-op", "fold", "view", "reshape", "shape-math", "rms-norm", "silu", "rotary"],
    "bert.t433-eager": ["layer-norm", "gelu", "attention", "embed-layer-norm", "skip-layer-norm", "bias-gelu"],
    "vae-decoder.t433-eager": ["group-norm", "nhwc-conv", "layout", "skip-group-norm"],
}


def applied(result):
    return {entry["rule"] for entry in result.report["fusions"] + result.report["cleanups"]}


@pytest.mark.parametrize(("name", "rule"), [(name, rule) for name, rules in NEEDING.items() for rule in rules])
def test_the_other_rules_stay_exact_without_one(name, rule):
    result = oracle.check(exports.load(name), "--disable", rule, target="cuda")
    assert rule not in applied(result) and applied(result)
    assert result.report["options"]["disable"] == [rule]


def test_disable_accumulates():
    model = exports.load("bert.t433-eager").model
    result = oracle.optimize(model, "--disable", "gelu,Attention", "--disable", "layer-norm")
    assert (result.ops["Erf"], result.ops["Softmax"], result.ops["LayerNormalization"]) == (2, 2, 0)


def test_dim_pins_an_input_dimension():
    g = Graph()
    x = g.input("batch length keys")
    case = g.case(x.reshape(x.size(2), x.size(1), x.size(0)), sizes=SIZES[:1])
    result = oracle.check(case, "--dim", "batch=9", "--dim", "keys=7", "--dim", "batch=3")
    assert result.ops == {"Reshape": 1}
    assert result.model.graph.input[0] == onnx.helper.make_tensor_value_info(x.name, 1, [3, "length", 7])
    assert result.report["options"]["dim"] == {"batch": 3, "keys": 7}


def test_dim_may_pin_an_empty_cache():
    g = Graph()
    case = g.case(*Attention(cache="past", masks=[("causal_added", None)]).build(g), sizes=SIZES[2:])
    assert oracle.check(case, "--dim", "past=0", target="cuda").fused("attention") == 1


def test_an_unknown_dimension_is_a_warning_that_lists_the_known_ones():
    g = Graph()
    (warning,) = oracle.check(g.case(-g.input("batch length")), "--dim", "sequence=3").report["warnings"]
    assert "sequence" in warning and "batch, length" in warning


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--target", "tpu"], ["'tpu'", "cpu, cuda"]),
        (["--disable", "gelu,fast"], ["'fast'", "attention"]),
        (["--force", "all"], ["'all'", "attention"]),
        (["--disable", "gelu", "--force", "gelu"], ["'gelu'", "both"]),
        *[(["--dim", value], ["NAME=SIZE"]) for value in ("batch", "=1", "batch=-1", "batch=1x", "batch=2147483648")],
    ],
)
def test_a_bad_option_is_a_usage_error(tmp_path, flags, words):
    done = oracle.command("optimize", exports.load("resnet.t517-sdpa").model, "-o", tmp_path / "out.onnx", *flags)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert all(word in done.stderr for word in words), done.stderr


def test_the_report_describes_both_models():
    path = exports.load("bart-encoder.t457-sdpa-external").model
    result = oracle.optimize(path, "--target", "CUDA")
    report, before = result.report, onnx.load(path).graph.node
    assert (report["schema"], report["options"]) == (1, {"target": "cuda", "precision": "keep"})
    assert report["version"] in oracle.command("--version").stdout
    assert report["before"]["nodes"] == sum(report["before"]["ops"].values()) == len(before)
    assert report["before"]["bytes"] == sum(file.stat().st_size for file in path.parent.glob("model.onnx*"))
    assert report["after"]["bytes"] == sum(map(len, result.files.values()))
    assert {op.rpartition(".")[2]: count for op, count in report["after"]["ops"].items()} == result.ops
    (attention,) = [entry for entry in report["fusions"] if entry["rule"] == "attention"]
    assert (attention["op"], attention["count"]) == ("com.microsoft.Attention", 2)
    assert attention["nodes_removed"] > 20
    assert [site["node"] for site in attention["sites"]] == [node.name for node in before if node.op_type == "Softmax"]
    assert report["verification"]["status"] == "skipped" and report["warnings"] == []
    assert {"load", "optimize", "write"} <= report["timings_ms"].keys()


def test_equal_declines_are_one_entry():
    g = Graph()
    gates = [(x, g.Sigmoid(x)) for x in (g.input("batch 4") for _ in range(3))]
    case = g.case(*[value for x, gate in gates for value in (x * gate, gate)])
    (entry,) = oracle.check(case).report["declined"]
    assert (entry["rule"], entry["reason"], entry["count"]) == ("silu", "shared_value", 3)
    assert entry["nodes"] == [f"Sigmoid_{gate.name}" for _, gate in gates]
    assert f"'{gates[0][1].name}', is a graph output" in entry["detail"] and entry["hint"]


def test_names_that_are_not_text_leave_the_report_valid(tmp_path):
    g = Graph()
    x = g.input("batch 4")
    content = g.model(x * g.Sigmoid(x)).SerializeToString().replace(b"Sigmoid_v1", b'\xff\xc0"\\\n\x01name')
    (tmp_path / "in.onnx").write_bytes(content)
    oracle.command("optimize", tmp_path / "in.onnx", "-o", tmp_path / "out.onnx", "--report", tmp_path / "report")
    assert json.loads((tmp_path / "report").read_text())["fusions"][0]["sites"] == [{"node": '??"\\??name'}]
