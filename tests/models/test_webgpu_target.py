"""The forms that target=webgpu gets, with the CPU as the judge. tests/webgpu runs them on the provider."""

import json

import exports
import numpy as np
import onnx
import oracle
import pytest
import runtime
from builder import CONTRIB, Graph
from verifying import WITH_LIBRARY, verified

KEY_PADDING, PAST_KEY, PRESENT_KEY, SCORES = 4, 6, 1, 3
WITHOUT_KERNELS = {"Attention", "GroupQueryAttention", "EmbedLayerNormalization", "NhwcConv", "GroupNorm"}


def has(names, index):
    return any(names[index : index + 1])


@pytest.mark.parametrize(
    "name", ["bert.t457-sdpa", "bart-decoder.t457-sdpa", "llama.t517-sdpa", "vae-decoder.t433-eager"]
)
def test_attention_takes_a_form_that_is_right_there(name):
    result = oracle.check(exports.load(name), target="webgpu")
    assert result.fused("attention") and not result.ops["Softmax"] and not WITHOUT_KERNELS & set(result.ops)
    for node in result.nodes("MultiHeadAttention"):
        assert has(node.output, SCORES) and not has(node.input, KEY_PADDING)
        assert has(node.input, PAST_KEY) or not has(node.output, PRESENT_KEY)


@pytest.mark.parametrize(("length", "asks"), [(31, False), (32, True)])
def test_few_queries_keep_the_flash_kernel(length, asks):
    model = exports.load("bert.t457-sdpa").model
    axis = onnx.load(model).graph.input[0].type.tensor_type.shape.dim[1].dim_param
    result = oracle.optimize(model, "--target", "webgpu", "--dim", f"{axis}={length}")
    assert [has(node.output, SCORES) for node in result.nodes("MultiHeadAttention")] == [asks, asks]


@pytest.mark.parametrize(("flag", "cause"), [("--precision=int8", "use precision=fp16"), ("--runtime=1.23", "1.24")])
def test_options_that_the_provider_cannot_meet_are_refused(flag, cause):
    assert cause in oracle.refusal(b"", "--target=webgpu", flag)


def test_the_cpu_stands_in_where_the_plugin_is_missing():
    found = verified(exports.load("bert.t457-sdpa").model, "--target", "webgpu")
    assert (found["status"], found["provider"]) == ("passed", "CPUExecutionProvider")
    assert "no WebGPU provider" in found["detail"] and not {"adapter", "latency"} & set(found)


def is_guarded(result):
    return b"onnxfuse.guard." in result.files["model.onnx"]


def test_only_fused_attention_for_the_cpu_is_guarded():
    case = exports.load("bert.t457-sdpa")
    result = oracle.optimize(case.model, *WITH_LIBRARY, "--verify=require")
    written = onnx.load_from_string(result.files["model.onnx"])
    oracle.assert_valid(written)
    runtime.assert_same_runs(runtime.run(onnx.load(case.model), case.feeds), runtime.run(written, case.feeds))
    assert is_guarded(result) and not is_guarded(oracle.optimize(result.files, "--target=cuda"))
    for flag in ("--disable=attention", "--target=cuda", "--target=onnx", "--target=webgpu"):
        assert not is_guarded(oracle.optimize(case.model, flag))


def test_the_guard_is_known_by_what_it_is_and_the_report_tells_of_it():
    first = oracle.optimize(exports.load("bert.t457-sdpa").model)
    renamed = onnx.compose.add_prefix(
        onnx.load_from_string(first.files["model.onnx"]), "other/", rename_functions=False
    )
    second = oracle.optimize(renamed)
    assert is_guarded(second) and b"other/onnxfuse.guard." not in second.files["model.onnx"]
    assert second.report["before"]["nodes"] == second.report["after"]["nodes"] == len(first.model.graph.node)
    assert ["target=webgpu" in entry["detail"] for entry in second.report["assumptions"]] == [True]


def test_a_new_guard_takes_no_name_that_an_old_one_left_among_the_inputs():
    model = onnx.load_from_string(oracle.optimize(exports.load("bert.t457-sdpa").model).files["model.onnx"])
    for tensor in model.graph.initializer:
        if "guard" in tensor.name:
            model.graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    oracle.assert_valid(written := onnx.load_from_string(oracle.optimize(model).files["model.onnx"]))
    assert written.graph.input == model.graph.input and "WebGPU" in written.graph.node[-1].name


def test_attention_like_the_guard_stays_where_it_is_read():
    g = Graph()
    x = g.DequantizeLinear(g.input("1 3 8", np.uint8), np.float32(0.1))
    y = g.MultiHeadAttention(x, x, x, None, np.ones((1, 3), np.int32), num_heads=2, domain=CONTRIB)
    result = oracle.check(g.case(y, sizes=[{"length": 1}]))
    assert result.ops["MultiHeadAttention"] == 1 and result.report["after"]["nodes"] == 2 and not is_guarded(result)


def test_attention_that_came_fused_in_a_form_for_the_cpu_is_not_passed_off():
    for_cpu = oracle.optimize(exports.load("bert.t457-sdpa").model)
    assert "optimize its original" in oracle.refusal(for_cpu.files, "--target=webgpu")
    (warning,) = oracle.optimize(for_cpu.model, "--target=webgpu").report["warnings"]
    assert "MultiHeadAttention" in warning


def test_a_folder_stays_what_its_config_tells_transformers_js(tmp_path):
    model, names = onnx.load(exports.load("llama.t517-sdpa").model), ["model.onnx_data", "model.onnx_data_1"]
    config = json.dumps({"transformers.js_config": {"use_external_data_format": {"model.onnx": len(names)}}})
    ports = [*model.graph.input, *model.graph.output]
    for index, tensor in enumerate(tensor for tensor in model.graph.initializer if len(tensor.raw_data) > 1024):
        onnx.external_data_helper.set_external_data(tensor, names[index % len(names)])
    (given := tmp_path / "in/onnx").mkdir(parents=True)
    onnx.save(model, given / "model.onnx")
    (given.parent / "config.json").write_text(config)

    done = oracle.command("optimize", given.parent, "-o", tmp_path / "out", "--target=webgpu", "--precision=fp16")
    assert done.returncode == 0, done.stderr
    made = tmp_path / "out/onnx"
    assert (made.parent / "config.json").read_text() == config
    assert sorted(file.name for file in made.iterdir()) == ["model.onnx", *names]
    assert max((made / name).stat().st_size for name in names) <= max((given / name).stat().st_size for name in names)
    graph = onnx.load(made / "model.onnx").graph
    assert [*graph.input, *graph.output] == ports
