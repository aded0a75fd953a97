"""Verification, with the library that the onnxruntime package ships."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import exports
import numpy as np
import onnx
import onnxruntime
import protos
import pytest
from builder import CONTRIB, Graph, below, ints
from onnx import TensorProto, helper, numpy_helper
from oracle import EVERY_FUSION, ONNXFUSE, ROOT, command, optimize
from verifying import LIBRARY, WITH_LIBRARY, compare_in, endless, linear, rounding_amplifier, save, shapes, verified

sys.path.append(str(ROOT / "tests/service"))
from harness import Daemon, make_tar, wait_for  # noqa: E402

BERT = exports.FOLDER / "bert.t457-sdpa/model.onnx"
MERGED = exports.FOLDER / "bart-merged.t457-sdpa/model.onnx"


@pytest.fixture
def compare(tmp_path):
    return lambda *arguments: compare_in(tmp_path, *arguments)


def edit_weight(model, name, change):
    tensor = protos.initializers(model.graph)[name]
    tensor.CopyFrom(numpy_helper.from_array(change(numpy_helper.to_array(tensor)), name))


def first(graph, op_type):
    return next(node for node in protos.nodes(graph) if node.op_type == op_type)


def write_set(folder, number, *tensors):
    (folder / f"test_data_set_{number}").mkdir()
    for index, tensor in enumerate(tensors):
        content = tensor if isinstance(tensor, bytes) else tensor.SerializeToString()
        (folder / f"test_data_set_{number}/input_{index}.pb").write_bytes(content)


# Sound results pass.


@pytest.mark.parametrize(
    "name",
    [
        "bart-encoder.t457-fp16",
        "bart-encoder.t457-sdpa-external",
        "bart-encoder.t457-sdpa-int8",
        "bart-past.t517-sdpa",
        "clip-text.t517-sdpa",
        "gpt2.t517-dynamo20",
        "llama.t433-eager",
        "llama.t517-dynamo20",
        "t5-decoder.t517-sdpa",
        "whisper-decoder.t517-dynamo20",
    ],
)
def test_an_export_passes_on_every_made_input(name):
    verification = verified(exports.FOLDER / name / "model.onnx", "--force", "attention")
    assert verification["status"] == "passed", verification["detail"]
    assert "refused_inputs" not in verification
    assert len({tuple(shape) for shape in shapes(verification)}) >= 2
    rounding = {"fp16": "float16", "int8": "int8"}.get(name[-4:], "float32")
    assert verification["threshold"]["rounding"] == rounding


def test_the_report_has_the_evidence():
    report = optimize(BERT, *WITH_LIBRARY, "--verify", "require", "--dim", "batch=2").report
    verification = report["verification"]
    assert (verification["runtime"], verification["provider"]) == (onnxruntime.__version__, "CPUExecutionProvider")
    assert {batch for batch, _ in shapes(verification)} == {2}
    assert [output["name"] for output in verification["outputs"]] == ["hidden", "pooled"]
    assert all(0 < output["max_error"] < 1e-4 and output["cosine"] > 0.99999 for output in verification["outputs"])
    latency = verification["latency"]
    assert latency["speedup"] == pytest.approx(latency["before_ms"] / latency["after_ms"], rel=1e-6)
    assert report["timings_ms"]["verify"] > 0


def test_verifying_changes_no_byte_and_can_be_turned_off():
    model = exports.FOLDER / "vae-decoder.t457-sdpa-external/model.onnx"
    unchecked = optimize(model, *WITH_LIBRARY, "--verify", "off", "--target", "cuda")
    checked = optimize(model, *WITH_LIBRARY, "--verify", "require", "--target", "cuda")
    assert unchecked.report["verification"]["status"] == "skipped"
    assert checked.files == unchecked.files and len(checked.files) == 2


@pytest.mark.parametrize("name", ["unet.t457-dynamo18", "unet.t457-fp16"])
def test_a_cuda_result_is_spelled_out_for_the_cpu(name):
    result = optimize(exports.FOLDER / name / "model.onnx", *WITH_LIBRARY, "--target", "cuda")
    verification = result.report["verification"]
    assert verification["status"] == "passed", verification["detail"]
    packed = [node for node in result.nodes("MultiHeadAttention") if not all(node.input[:3]) or len(node.input) < 3]
    assert bool(packed) == ("fp16" in name)
    images = sum(result.ops[op] for op in ("NhwcConv", "GroupNorm", "SkipGroupNorm"))
    assert verification["spelled_out"] == images + len(packed) > 0
    assert "no CUDA provider" in verification["detail"] and "latency" not in verification


def test_the_gpu_only_feed_forward_operators_are_spelled_out():
    g = Graph()
    x = g.input("batch length 320")
    gated, gate = (x @ g.weight(320, 2560, scale=0.05) + g.weight(2560)).split(2, 1280, 1280)
    y = (gated * g.Gelu(gate, domain=CONTRIB)) @ g.weight(1280, 320, scale=0.05) + g.weight(320) + x
    result = optimize(g.case(y).model, *WITH_LIBRARY, "--target", "cuda", "--verify", "require")
    assert (result.ops["BiasSplitGelu"], result.ops["BiasAdd"]) == (1, 1)
    assert result.report["verification"]["spelled_out"] == 2


# Corrupt results fail.


def wrong_scale(model):
    attention = first(model.graph, "Attention")
    given = [attribute for attribute in attention.attribute if attribute.name != "scale"]
    del attention.attribute[:]
    attention.attribute.extend([*given, helper.make_attribute("scale", 1.05 / np.sqrt(8))])


def transposed_weight(model):
    edit_weight(model, first(model.graph, "MatMul").input[1], np.transpose)


def dropped_mask(model):
    del first(model.graph, "Attention").input[3:]


def one_wrong_embedding_column(model):
    edit_weight(model, first(model.graph, "EmbedLayerNormalization").input[2], lambda w: w * (np.arange(32) != 7))


def not_a_number(model):
    edit_weight(model, first(model.graph, "BiasGelu").input[1], lambda bias: bias * np.nan)


def swapped_outputs(model):
    model.graph.output.reverse()


def unknown_operator(model):
    first(model.graph, "BiasGelu").op_type = "BiasGelux"


def pinned_batch(model):
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1


@pytest.mark.parametrize(
    ("corrupt", "detail"),
    [
        (wrong_scale, "is off by"),
        (transposed_weight, "is off by"),
        (dropped_mask, "is off by"),
        (one_wrong_embedding_column, "is off by"),
        (not_a_number, "is not finite"),
        (swapped_outputs, "outputs in their order"),
        (unknown_operator, "the result does not load"),
        (pinned_batch, "the result does not run"),
    ],
)
def test_a_corrupt_result_fails(compare, corrupt, detail):
    result = optimize(BERT, *EVERY_FUSION).model
    corrupt(result)
    verification = compare(BERT, result)
    assert verification["status"] == "failed" and detail in verification["detail"]


@pytest.mark.parametrize("branch", [0, 1])
def test_a_mask_dropped_in_either_branch_of_a_merged_decoder_fails(compare, branch):
    result = optimize(MERGED, "--force", "attention").model
    body = list(protos.bodies(first(result.graph, "If")))[branch]
    cross = [node for node in body.node if node.op_type == "MultiHeadAttention" and any(node.input[4:6])][-1]
    cross.input[4:6] = [""] * len(cross.input[4:6])
    verification = compare(MERGED, result)
    assert verification["status"] == "failed" and "is off by" in verification["detail"]
    assert "refused_inputs" not in verification


def test_a_transposed_gpu_only_weight_fails(compare):
    original = exports.FOLDER / "resnet.t517-sdpa/model.onnx"
    result = optimize(original, "--target", "cuda").model
    edit_weight(result, first(result.graph, "NhwcConv").input[1], lambda weight: weight.swapaxes(1, 2))
    verification = compare(original, result, "--target", "cuda")
    assert verification["status"] == "failed" and "is off by" in verification["detail"]


@pytest.mark.parametrize(
    ("changes", "status", "detail"),
    [({"noise": 0.02}, "passed", ""), ({"noise": 0.08}, "failed", "cosine"), ({"gain": 2.0}, "failed", "as large")],
)
def test_a_model_in_float16_is_held_to_its_cosine_and_its_size(compare, changes, status, detail):
    verification = compare(linear(np.float16), linear(np.float16, **changes))
    assert verification["status"] == status and detail in verification["detail"]
    assert verification["threshold"] == {
        "rounding": "float16",
        "measure": "cosine_distance",
        "limit": 0.001,
        "min_cosine": 0.999,
    }


@pytest.mark.parametrize("name", ["bart-merged.t457-sdpa", "vae-decoder.t433-eager"])
def test_an_fp16_result_passes_at_its_own_threshold(name):
    verification = verified(exports.FOLDER / name / "model.onnx", "--target", "cuda", "--precision", "fp16")
    assert (verification["status"], verification["threshold"]["rounding"]) == ("passed", "float16")


def test_a_precision_that_loses_too_much_is_named(tmp_path):
    g = Graph()
    x, weight = g.input("batch length 16"), g.random(16, 16)
    source = save(g.case(x @ weight - x @ (weight * np.float32(1.001))).model, tmp_path)
    flags = "--target", "cuda", "--precision", "fp16", "--report", "-"
    done = command("optimize", source, "-o", tmp_path / "out.onnx", *WITH_LIBRARY, *flags)
    assert done.returncode == 1 and json.loads(done.stdout)["verification"]["culprit"] == {"precision": "fp16"}


def assorted_outputs(word="b", shift=0.0, axis=0, fill=-3e38):
    g = Graph(opset=19)
    x = g.input("batch 6")
    words = g.Gather(np.array(["a", word], object), g.Greater(x, 0.0).cast(np.int64))
    masked = g.Where(g.Greater(x, 0.0), x + shift, fill)
    model = g.model(g.SequenceConstruct(x, masked), words, g.ArgMax(x * (1 - 2 * axis), axis=1))
    return onnx.shape_inference.infer_shapes(model)


@pytest.mark.parametrize("changes", [{}, {"word": "c"}, {"shift": 0.01}, {"axis": 1}, {"fill": 0.0}], ids=str)
def test_sequences_strings_integers_and_masked_values_are_compared(compare, changes):
    verification = compare(assorted_outputs(), assorted_outputs(**changes))
    assert [output["status"] for output in verification["outputs"]].count("failed") == len(changes)
    assert verification["status"] == ("failed" if changes else "passed")


# What a failure does to a job.


def test_a_failed_job_writes_no_model_and_names_the_rule(tmp_path):
    source, output = save(rounding_amplifier(), tmp_path), tmp_path / "out.onnx"
    output.write_bytes(b"the last good one")
    flags = "--force", "attention", "--tolerance", "1e-4", "--report", "-"
    done = command("optimize", source, "-o", output, *WITH_LIBRARY, *flags)
    assert done.returncode == 1 and "disable=attention [verification_failed]" in done.stderr
    verification = json.loads(done.stdout)["verification"]
    assert (verification["status"], verification["culprit"]) == ("failed", {"rule": "attention"})
    assert output.read_bytes() == b"the last good one"
    assert sorted(os.listdir(tmp_path)) == ["model.onnx", "out.onnx"]


def test_the_daemon_verifies_uploads_and_hands_out_no_failure(tmp_path):
    feed = exports.load("bert.t457-sdpa").feeds[0]
    files = {"export/model.onnx": BERT.read_bytes()}
    for index, (name, array) in enumerate(feed.items()):
        files[f"export/test_data_set_0/input_{index}.pb"] = numpy_helper.from_array(array, name).SerializeToString()
    daemon = Daemon(tmp_path, ort_library=LIBRARY).start()
    try:
        job = daemon.post("/optimize?verify=require", make_tar(files), {"Accept": "application/json"}).json
        assert [feed["label"] for feed in job["report"]["verification"]["inputs"]] == ["test_data_set_0"]
        assert "verification passed" in job["summary"]

        job = daemon.finish(
            daemon.post("/jobs?force=attention&tolerance=1e-4", rounding_amplifier().SerializeToString()).json["id"]
        )
        assert job["state"] == "failed" and "the rule 'attention'" in job["error"]["detail"]
        assert daemon.get(job["links"]["report"]).json["verification"]["culprit"] == {"rule": "attention"}
        assert daemon.get(job["links"]["model"]).problem == (422, "verification_failed")
    finally:
        daemon.stop()


# Inconclusive checks.


def children_of(task):
    try:
        return (task / "children").read_text().split()
    except (FileNotFoundError, ProcessLookupError):  # the thread has ended
        return []


def greedy():
    g = Graph()
    return onnx.shape_inference.infer_shapes(g.model(g.Sin(g.input("1").expand(2**27)).reduce("Max", 0)))


def foreign():
    g = Graph()
    return g.model(g.Mystery(g.input("batch 16"), domain="org.example"))


def never_finite():
    g = Graph()
    return g.case(g.Sqrt(-g.Exp(g.input("batch 16")))).model


@pytest.mark.parametrize(
    ("build", "flags", "detail"),
    [
        (endless, ("--max-verify-time", "1s"), "raise max_verify_time"),
        (greedy, ("--max-verify-memory", "400MiB"), "raise max_verify_memory"),
        (foreign, (), "the original does not load"),
        (never_finite, (), "it gives NaN"),
    ],
)
def test_what_proves_nothing_is_inconclusive(build, flags, detail):
    verification = verified(build(), *flags)
    assert verification["status"] == "inconclusive" and detail in verification["detail"]


def test_a_lossy_result_that_nothing_has_verified_is_refused(tmp_path):
    words = "optimize", save(linear(), tmp_path), "-o", tmp_path / "out.onnx", "--precision", "int8", *WITH_LIBRARY
    done = command(*words, "--max-verify-memory", "1MiB", "--report", "-")
    assert done.returncode == 1 and "use verify=off [not_verified]" in done.stderr
    assert json.loads(done.stdout)["verification"]["status"] == "inconclusive"
    assert os.listdir(tmp_path) == ["model.onnx"]
    assert command(*words, "--max-verify-memory", "1MiB", "--verify", "off").returncode == 0


def test_a_killed_check_fails_a_lossy_job_and_no_exact_one(tmp_path):
    daemon = Daemon(tmp_path, ort_library=LIBRARY).start()

    def children():
        return [id for task in Path(f"/proc/{daemon.process.pid}/task").iterdir() for id in children_of(task)]

    def killed(precision):
        job_id = daemon.post(f"/jobs?precision={precision}", endless().SerializeToString()).json["id"]
        os.kill(int(wait_for(children)[0]), signal.SIGKILL)
        return daemon.finish(job_id)

    try:
        exact, lossy = killed("keep"), killed("int8")
        assert exact["state"] == "succeeded" and "verification inconclusive" in exact["summary"]
        assert daemon.get(lossy["links"]["model"]).problem == (422, "not_verified")
    finally:
        daemon.stop()


@pytest.mark.parametrize("flags", [WITH_LIBRARY, ()])
def test_require_refuses_what_is_not_verified(tmp_path, flags):
    done = command("optimize", save(foreign(), tmp_path), "-o", tmp_path / "out.onnx", "--verify", "require", *flags)
    assert done.returncode == 1 and "[not_verified]" in done.stderr
    assert os.listdir(tmp_path) == ["model.onnx"]


@pytest.mark.parametrize(
    ("flags", "detail"),
    [(("--ort-library", "libm.so.6"), "ort_library does not load"), (("--tune", "on"), "no ort_library is set")],
)
def test_without_a_usable_library_no_check_is_quietly_left_out(tmp_path, flags, detail):
    done = command("optimize", save(linear(), tmp_path), "-o", tmp_path / "out.onnx", *flags)
    assert done.returncode == 1 and detail in done.stderr and "[not_verified]" in done.stderr


@pytest.fixture
def stuck(tmp_path):
    """A job whose check never ends, and the /proc folder of its child."""
    words = [ONNXFUSE, "optimize", save(endless(), tmp_path), "-o", tmp_path / "out.onnx", "--report", "-"]
    environment = {"ONNXFUSE_ORT_LIBRARY": str(LIBRARY), "ONNXFUSE_TOKEN": "secret", "LANG": "C"}
    with subprocess.Popen(words, stdout=subprocess.PIPE, env=environment) as job:
        try:
            children = Path(f"/proc/{job.pid}/task/{job.pid}/children")
            child = Path("/proc", wait_for(children.read_text).strip())
            wait_for(lambda: LIBRARY.name in (child / "maps").read_text())
            yield job, child
        finally:
            job.kill()


def test_a_crash_is_inconclusive_and_the_child_has_no_secrets(stuck):
    job, child = stuck
    assert (child / "environ").read_bytes() == b"LANG=C\0"
    os.kill(int(child.name), signal.SIGABRT)
    verification = json.load(job.stdout)["verification"]
    assert job.wait() == 0
    assert verification["status"] == "inconclusive" and "died of signal 6" in verification["detail"]


def test_cancelling_ends_the_child_and_leaves_no_file(stuck, tmp_path):
    job, child = stuck
    job.terminate()
    assert job.wait() == -signal.SIGTERM
    assert not child.exists() and os.listdir(tmp_path) == ["model.onnx"]


# Made inputs.


def test_sizes_meet_demands_that_the_facts_cannot_solve():
    g = Graph()
    image, sound = g.input("batch 3 height width"), g.input("batch 1 samples")
    patches = g.Conv(image, g.weight(4, 3, 8, 8), strides=[8, 8]).reshape(0, 4, -1) + g.weight(1, 4, 49)
    frames = g.Conv(g.Conv(sound, g.weight(2, 1, 40), strides=[20]), g.weight(2, 2, 9), strides=[4])
    sizes = [{"batch": 1, "height": 56, "width": 56, "length": 400}]
    verification = verified(g.case(patches, frames, sizes=sizes).model)
    assert verification["status"] == "passed" and "refused_inputs" not in verification
    assert {(shape[2] // 8, shape[3] // 8) for shape in shapes(verification)} == {(7, 7)}


def test_ids_span_their_table_and_stay_inside_it(compare):
    def lookup(last_row):
        g = Graph()
        table = g.random(7, 4)
        table[-1] = last_row
        ids = g.input("batch length", np.int32, below(5))
        return g.case(g.Gather(table, ids.cast(np.int64) + ints(2))).model

    verification = compare(lookup(0), lookup(1))
    assert verification["status"] == "failed" and "refused_inputs" not in verification


# Users' inputs.


def test_users_inputs_are_matched_by_name_or_position_and_replace_made_ones(tmp_path):
    g = Graph(opset=19)
    x, target, word = g.input("batch 6"), g.input("2", np.int64), g.input("1", np.int64)
    g.proto.input[2].type.tensor_type.elem_type = TensorProto.STRING
    model = g.model(g.Reshape(g.Sin(x), target), g.Identity(word))
    source = save(onnx.shape_inference.infer_shapes(model), tmp_path)
    assert verified(source)["status"] == "inconclusive"

    arrays = g.random(2, 6), ints(3, 4), np.array(["é"], object)
    write_set(tmp_path, 2, *map(numpy_helper.from_array, arrays))
    typed = helper.make_tensor(x.name, TensorProto.FLOAT, [2, 6], range(12))
    write_set(tmp_path, 10, numpy_helper.from_array(arrays[1], target.name), typed, numpy_helper.from_array(arrays[2]))
    verification = verified(source)
    assert verification["status"] == "passed"
    assert [feed["label"] for feed in verification["inputs"]] == ["test_data_set_2", "test_data_set_10"]


def test_unusable_inputs_are_reported_and_made_ones_stand_in(tmp_path):
    good = numpy_helper.from_array(np.ones((1, 2, 16), np.float32))
    outside = TensorProto(data_type=TensorProto.FLOAT, dims=[1, 2, 16], data_location=TensorProto.EXTERNAL)
    outside.external_data.add(key="location", value="model.onnx")
    unusable = {
        "is not a TensorProto": [b"\xff junk"],
        "with its data inside": [outside],
        "bytes of data": [TensorProto(data_type=TensorProto.FLOAT, dims=[9, 9, 16], raw_data=b"1234")],
        "impossibly large": [TensorProto(data_type=TensorProto.FLOAT, dims=[2**62, 2**62, 16])],
        "no input for input_1.pb": [good, good],
        "but input_0.pb has [1, 2, 15]": [numpy_helper.from_array(np.ones((1, 2, 15), np.float32))],
    }
    for number, tensors in enumerate(unusable.values()):
        write_set(tmp_path, number, *tensors)
    verification = verified(save(linear(), tmp_path))
    assert verification["status"] == "passed" and "6 of the 6 given sets" in verification["detail"]
    for cause, given in zip(unusable, verification["refused_inputs"].values(), strict=True):
        assert cause in given
