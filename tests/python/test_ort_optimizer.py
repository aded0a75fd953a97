"""Command lines and scripts that were written for ONNX Runtime's optimizer."""

import importlib.util
import json
import re
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from harness import EXPORTS, PLAIN, ROOT, external_files, read_files, run, write_files

import onnxfuse
from onnxfuse.ort_optimizer import fusion_flags

TOOL = Path(onnxruntime.__file__).parent / "transformers"
FLAGS = [
    flag
    for name in ("optimizer.py", "fusion_options.py")
    for flag in re.findall(r'add_argument\(\s*"(--\w+)"', (TOOL / name).read_text())
]
VALUES = {"--model_type": "bert", "--num_heads": "2", "--hidden_size": "16", "--provider": "cuda", "--opt_level": "1"}
RESNET = EXPORTS / "resnet.t517-sdpa/model.onnx"
UNET = EXPORTS / "unet.t457-dynamo18/model.onnx"


def operators(tmp_path, source, *flags):
    done = run("optimize", "--input", source, "--output", tmp_path / "out.onnx", *flags)
    assert done.returncode == 0, done.stderr
    return Counter(node.op_type for node in onnx.load(tmp_path / "out.onnx").graph.node)


def test_every_flag_is_honoured_named_as_needless_or_refused_with_advice(tmp_path):
    manual = (ROOT / "docs/guides/ort-optimizer.md").read_text()
    taken = set(re.findall(r"^  (--\w+)", run("optimize", "--help").stdout, re.MULTILINE))
    assert len(FLAGS) > 30 and all(re.search(f"`{flag}[` ]", manual) for flag in set(FLAGS) - taken)
    for flag in set(FLAGS) - taken:
        done = run("optimize", PLAIN, "-o", tmp_path / "out", flag)
        assert done.returncode == 2 and f"{flag} cannot be honoured; " in done.stderr
    words = [word for flag in sorted(taken & set(FLAGS) - {"--input", "--output"}) for word in (flag, VALUES.get(flag))]
    assert operators(tmp_path, PLAIN, *filter(None, words))["Softmax"] == 2


def test_a_usual_command_line_gives_a_right_result(tmp_path, assert_right):
    flags = "--model_type bert --num_heads 2 --hidden_size 16 --opt_level 0 --input_int32 --use_external_data_format"
    done = run("optimize", "--input", PLAIN, "--output", tmp_path / "out.onnx", *flags.split())
    assert done.returncode == 0 and "--num_heads is not needed" in done.stderr
    assert (tmp_path / "out.onnx.data").exists()
    assert_right(tmp_path / "out.onnx", np.int32)


@pytest.mark.parametrize(
    ("source", "flag", "gone"),
    [
        (PLAIN, "--disable_skip_layer_norm", {"SkipLayerNormalization"}),
        (PLAIN, "--disable_embed_layer_norm", {"EmbedLayerNormalization"}),
        (PLAIN, "--disable_attention", {"Attention", "MultiHeadAttention"}),
        (PLAIN, "--use_multi_head_attention", {"Attention"}),
        (PLAIN, "--disable_bias_gelu", {"BiasGelu"}),
        (UNET, "--disable_nhwc_conv", {"NhwcConv"}),
        (UNET, "--disable_group_norm", {"GroupNorm", "SkipGroupNorm"}),
    ],
)
def test_a_switch_keeps_its_operator_out(tmp_path, source, flag, gone):
    assert gone & set(operators(tmp_path, source, "--use_gpu"))
    assert not gone & set(operators(tmp_path, source, "--use_gpu", flag))


@pytest.mark.parametrize(
    ("source", "operator", "is_merged"),
    [
        (PLAIN, "SkipLayerNormalization", lambda inputs: len(inputs) == 5),
        (EXPORTS / "unet.t457-fp16/model.onnx", "MultiHeadAttention", lambda inputs: len(inputs) < 3),
    ],
)
def test_a_switch_keeps_inputs_apart(tmp_path, source, operator, is_merged):
    def merged(*more):
        operators(tmp_path, source, "--use_gpu", "--float16", *more)
        nodes = [node for node in onnx.load(tmp_path / "out.onnx").graph.node if node.op_type == operator]
        assert nodes
        return any(is_merged(list(filter(None, node.input))) for node in nodes)

    assert merged()
    assert not merged("--disable_bias_skip_layer_norm", "--disable_packed_qkv", "--disable_packed_kv")


def report_of(tmp_path, source, flags):
    done = run("optimize", source, "-o", tmp_path / "out.onnx", "--report", "-", *flags.split())
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


@pytest.mark.parametrize(
    ("flags", "option", "value", "notice"),
    [
        ("--float16", "target", "onnx", "add --use_gpu"),
        ("--provider cuda", "target", "cpu", "only with --use_gpu"),
        ("--use_gpu --provider dml", "target", "onnx", ""),
        ("--use_gpu --provider CUDAExecutionProvider", "target", "cuda", ""),
        ("--use_gpu --provider TensorrtExecutionProvider", "target", "onnx", ""),
        ("--use_gp --float --num_h 2", "precision", "fp16", "--num_heads is not needed"),
        ("--use_gpu --target onnx", "target", "onnx", ""),
        ("--use_gpu --float16 --precision FP16", "precision", "fp16", ""),
        ("--avoid packed --disable_packed_kv --avoid skip-bias", "avoid", "interleaved,packed,skip-bias", ""),
    ],
)
def test_flags_combine(tmp_path, flags, option, value, notice):
    report, messages = report_of(tmp_path, PLAIN, flags)
    assert report["options"][option] == value and notice in messages


@pytest.mark.parametrize(
    "flags",
    [
        "--use_gpu --target cpu",
        "--use_gpu --provider cpu",
        "--use_gpu --provider dml --target cuda",
        "--use_gpu --float16 --precision int4",
        "--input-type keep --input_int32",
        "--use_external_data_format --storage auto",
    ],
)
def test_flags_that_contradict_are_refused(tmp_path, flags):
    done = run("optimize", PLAIN, "-o", tmp_path / "out.onnx", *flags.split())
    assert done.returncode == 2 and re.search("contradicts|cannot be honoured", done.stderr)


def classifier(folder):
    model = onnx.load(PLAIN)
    graph = model.graph
    graph.initializer.append(onnx.numpy_helper.from_array(np.array(0), "first"))
    graph.node.append(onnx.helper.make_node("Gather", [graph.output[0].name, "first"], ["scores"], axis=1))
    del graph.output[:]
    graph.output.append(onnx.helper.make_tensor_value_info("scores", onnx.TensorProto.FLOAT, [None, None]))
    onnx.save(model, folder / "classifier.onnx")
    return folder / "classifier.onnx"


def test_packing_mode_packs_or_says_that_it_did_not(tmp_path):
    for source, tokens, packs in ((PLAIN, "unpadded", True), (classifier(tmp_path), None, True), (RESNET, None, False)):
        report, messages = report_of(tmp_path, source, "--use_gpu --convert_to_packing_mode")
        assert (report["options"].get("tokens"), "NonZero" in report["after"]["ops"]) == (tokens, packs)
        assert ("packed nothing" not in messages) == packs


def fusion_module():
    """ONNX Runtime's own, without the rest of its package."""
    spec = importlib.util.spec_from_file_location("fusion_options", TOOL / "fusion_options.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def fusion_options(model_type="bert"):
    return fusion_module().FusionOptions(model_type)


def test_fusion_options_give_flags_only_for_what_a_script_has_set():
    assert (
        list(fusion_flags(fusion_options("bert"), "gpt2")) == list(fusion_flags(fusion_options("unet"), "bert")) == []
    )
    with pytest.warns(UserWarning, match="the result keeps it"):
        assert list(fusion_flags(fusion_options("vit"), "bert")) == []

    options, kinds = fusion_options(), fusion_module().AttentionOpType
    options.set_attention_op_type(kinds.MultiHeadAttention)
    assert list(fusion_flags(options, "bert")) == ["--use_multi_head_attention"]
    options.set_attention_op_type(kinds.PagedAttention)
    with pytest.raises(onnxfuse.Error, match="attention_op_type"):
        list(fusion_flags(options, "bert"))


def test_float16_without_a_gpu_loads_on_a_cpu_and_warns_at_the_scripts_line(tmp_path):
    model = onnxfuse.optimize_model(RESNET)
    with pytest.warns(UserWarning, match="target=onnx") as caught:
        model.convert_float_to_float16()
    assert [warning.filename for warning in caught] == [__file__] and not model.is_fully_optimized()
    model.save_model_to_file(tmp_path / "half.onnx")
    onnxruntime.InferenceSession(tmp_path / "half.onnx", providers=["CPUExecutionProvider"])


def test_edits_outlive_a_conversion(tmp_path, monkeypatch, assert_right):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.onnx.data").write_bytes(b"from the script's last run")
    model = onnxfuse.optimize_model(PLAIN)
    model.model.producer_name = "edited"
    model.change_graph_inputs_to_int32()
    model.save_model_to_file(tmp_path / "a.onnx", True, size_threshold=2048, convert_attribute=True)
    saved = onnx.load(tmp_path / "a.onnx", load_external_data=False)
    lengths = [int(onnx.external_data_helper.ExternalDataInfo(t).length or 0) for t in saved.graph.initializer]
    assert saved.producer_name == "edited" and min(filter(None, lengths)) > 2000
    assert_right(tmp_path / "a.onnx", np.int32)


def test_a_usual_script(tmp_path, assert_right):
    options = fusion_options()
    options.enable_skip_layer_norm = False
    model = onnxfuse.optimize_model(str(PLAIN), model_type="bert", num_heads=2, optimization_options=options)
    fused = model.get_fused_operator_statistics()
    assert (fused["Attention"] + fused["MultiHeadAttention"], fused["SkipLayerNormalization"]) == (2, 0)
    model.change_graph_inputs_to_int32()
    assert model.report["verification"]["status"] == "passed"
    model.save_model_to_file(tmp_path / "new/a.onnx", use_external_data_format=True)
    model.model.producer_name = "edited"
    model.save_model_to_file(tmp_path / "b.onnx", True)
    assert onnx.load(tmp_path / "b.onnx").producer_name == "edited"
    for name in ("new/a.onnx", "b.onnx"):
        assert (tmp_path / f"{name}.data").exists()
        assert_right(tmp_path / name, np.int32)


def test_a_script_converts_to_float16_and_is_told_what_cannot_be(tmp_path):
    model = onnxfuse.optimize_model(onnx.load(PLAIN), use_gpu=True)
    model.convert_float_to_float16(keep_io_types=True)
    fused = {name for name, count in model.get_fused_operator_statistics().items() if count}
    assert fused == {"BiasGelu", "EmbedLayerNormalization", "MultiHeadAttention", "SkipLayerNormalization"}
    assert model.is_fully_optimized()
    model.save_model_to_file(tmp_path / "half.onnx")
    half = onnx.load(tmp_path / "half.onnx").graph
    assert onnx.TensorProto.FLOAT16 in {tensor.data_type for tensor in half.initializer}
    assert half.output[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT

    options = fusion_options()
    options.enable_gelu_approximation = True
    for refused in (
        lambda: model.convert_float_to_float16(keep_io_types=False),
        lambda: model.convert_float_to_float16(op_block_list=["Add"]),
        lambda: onnxfuse.optimize_model(PLAIN, optimization_options=options),
        lambda: onnxfuse.optimize_model(PLAIN, only_onnxruntime=True),
    ):
        with pytest.raises(onnxfuse.Error, match="invalid_option"):
            refused()


@pytest.mark.parametrize("external", [False, True])
def test_a_model_is_saved_and_converted_after_another_has_taken_its_path(tmp_path, assert_right, external):
    source = write_files(tmp_path, {"export.onnx": PLAIN.read_bytes()}) / "export.onnx"
    source.chmod(0o600)
    model = onnxfuse.optimize_model(source)
    source.write_bytes(RESNET.read_bytes())
    model.save_model_to_file(tmp_path / "a.onnx", external)
    assert_right(tmp_path / "a.onnx")
    model.change_graph_inputs_to_int32()
    model.save_model_to_file(tmp_path / "b.onnx", external)
    assert_right(tmp_path / "b.onnx", np.int32)
    assert {path.stat().st_mode & 0o077 for path in tmp_path.iterdir()} == {0}


def test_saving_gives_the_bytes_of_the_command_and_spares_a_backup(tmp_path):
    source = write_files(tmp_path / "in", external_files()) / "model.onnx"
    assert run("optimize", source, "-o", tmp_path / "command/model.onnx").returncode == 0
    model = onnxfuse.optimize_model(source)
    model.save_model_to_file(source)
    assert read_files(source.parent) == read_files(tmp_path / "command")
    source.with_name("backup.onnx").write_bytes(source.read_bytes())
    model.model.producer_name = "edited"
    with pytest.raises(onnxfuse.Error, match="the weights of .*backup.onnx"):
        model.save_model_to_file(source, True)


def test_a_float16_result_that_cannot_be_verified_takes_verify_false(monkeypatch):
    monkeypatch.setenv("ONNXFUSE_MAX_VERIFY_MEMORY", "1MiB")
    with pytest.warns(UserWarning, match="not verified"):
        model = onnxfuse.optimize_model(PLAIN, use_gpu=True)
    with pytest.raises(onnxfuse.Error, match="not_verified"):
        model.convert_float_to_float16()
    model = onnxfuse.optimize_model(PLAIN, use_gpu=True, verify=False)
    model.convert_float_to_float16()
    assert model.report["options"]["precision"] == "fp16"
