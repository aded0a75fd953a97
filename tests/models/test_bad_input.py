"""A file that is no usable model gets exit code 1 and its cause, and leaves nothing behind."""

import io
import json
import pickle
import struct
import zipfile

import numpy as np
import onnx
import oracle
import pytest
import wire
from builder import Graph
from onnx import TensorProto, helper


@pytest.fixture
def refuse(tmp_path):
    """Asserts the failure, and returns its message."""

    def run(content):
        path, results = tmp_path / "in/model.onnx", tmp_path / "out"
        path.parent.mkdir(exist_ok=True)
        results.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.SerializeToString())
        done = oracle.command("optimize", path, "-o", results / "model.onnx", "--report", results / "report.json")
        assert (done.returncode, list(results.iterdir())) == (1, []), done.stderr
        assert "Sanitizer" not in done.stderr
        return done.stderr

    return run


def sound_model():
    g = Graph()
    return g.case(g.Relu(g.input("batch 20") @ g.weight(20, 20))).model


def torch_checkpoint():
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as checkpoint:
        checkpoint.writestr("archive/data.pkl", pickle.dumps({}))
    return archive.getvalue()


def safetensors():
    header = json.dumps({"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}).encode()
    return struct.pack("<Q", len(header)) + header + bytes(4)


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 1600\n"
MIX_UPS = {
    "empty": b"",
    "git lfs pull": LFS_POINTER,
    "safetensors": safetensors(),
    "PyTorch checkpoint": torch_checkpoint(),
    "pickle": pickle.dumps({"weight": [1.0]}, protocol=2),
    ".ort file": struct.pack("<I", 20) + b"ORTM" + bytes(40),
    "HTML": b"\xef\xbb\xbf\n<!DOCTYPE html><html><title>404</title></html>",
    "JSON": b'{"error": "Entry not found"}',
    "GGUF": b"GGUF\x03" + bytes(40),
    "not an ONNX model": b"Entry not found",
}


@pytest.mark.parametrize("cause", MIX_UPS)
def test_mix_ups_are_named(refuse, cause):
    assert cause in refuse(MIX_UPS[cause])


@pytest.mark.parametrize("end", [1, 2, 4, 60, 900, -30, -6, -1])
def test_a_cut_file(refuse, end):
    assert "cut short" in refuse(sound_model().SerializeToString()[:end])


def edit_node(model, index, **fields):
    for name, names in fields.items():
        getattr(model.graph.node[index], name)[:] = names


def retype(tensor, **fields):
    tensor.ClearField("raw_data")
    tensor.MergeFrom(TensorProto(**fields))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda model: edit_node(model, 0, input=["v3", "v1"]), "cycle"),
        (lambda model: edit_node(model, 1, input=["v3"]), "cycle"),
        (lambda model: edit_node(model, 1, input=["nowhere"]), "'nowhere' is undefined"),
        (lambda model: edit_node(model, 1, output=["other"]), "'v3' is undefined"),
        (lambda model: edit_node(model, 0, output=["v0"]), "'v0' is defined twice"),
        (lambda model: model.graph.initializer[0].dims.append(2), "has 1600 bytes of data, but its shape needs 3200"),
        (lambda model: retype(model.graph.initializer[0], float_data=[1, 2]), "has 8 bytes of data"),
        (lambda model: retype(model.graph.initializer[0], int64_data=[1] * 400), "has 0 bytes of data"),
        (lambda model: retype(model.graph.initializer[0], double_data=[1] * 200), "another type"),
        (lambda model: retype(model.graph.initializer[0], data_type=TensorProto.STRING), "as many strings"),
        (lambda model: model.graph.initializer[0].dims.append(-1), "negative"),
        (lambda model: model.graph.initializer[0].dims.extend([2**40] * 2), "impossibly large"),
        (lambda model: model.graph.initializer[0].ClearField("data_type"), "no element type"),
        (lambda model: model.ClearField("graph"), "no graph"),
        (lambda model: model.ClearField("ir_version"), "no IR version"),
    ],
)
def test_an_inconsistent_model(refuse, damage, cause):
    model = sound_model()
    damage(model)
    assert cause in refuse(model)


def test_a_name_cannot_put_control_codes_in_the_message(refuse):
    model = sound_model()
    edit_node(model, 1, input=["\x1b[31mred\n"])
    assert "'?[31mred?' is undefined" in refuse(model)


def external_model(**entries):
    model = sound_model()
    retype(model.graph.initializer[0], data_location=TensorProto.EXTERNAL)
    for key, value in entries.items():
        model.graph.initializer[0].external_data.add(key=key, value=value)
    return model


def test_missing_data_is_named_with_how_to_send_it(refuse):
    message = refuse(external_model(location="weights.bin"))
    assert "'weights.bin', which is missing" in message and "curl -F" in message


@pytest.mark.parametrize(
    ("content", "entries", "cause"),
    [
        (bytes(1599), {"length": "1600"}, "cut short"),
        (bytes(1599), {}, "has 1599 bytes"),
        (bytes(1600), {"offset": "1601"}, "cut short"),
        (bytes(1600), {"length": "16"}, "has 16 bytes"),
        (bytes(1600), {"offset": "-4"}, "not a byte count"),
        (bytes(1600), {"offset": "9" * 20}, "not a byte count"),
        (LFS_POINTER, {}, "git lfs pull"),
    ],
    ids=lambda value: len(value) if isinstance(value, bytes) else None,
)
def test_a_data_file_that_does_not_fit(refuse, tmp_path, content, entries, cause):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/weights.bin").write_bytes(content)
    assert cause in refuse(external_model(location="weights.bin", **entries))


@pytest.mark.parametrize("location", ["../outside.bin", "sub/../../outside.bin", "{folder}/outside.bin", "link"])
def test_a_location_outside_the_folder(refuse, tmp_path, location):
    (tmp_path / "outside.bin").write_bytes(bytes(1600))
    (tmp_path / "in/sub").mkdir(parents=True)
    (tmp_path / "in/link").symlink_to(tmp_path / "outside.bin")
    assert "outside the model's folder" in refuse(external_model(location=location.format(folder=tmp_path)))


def nested_model(depth):
    """Bodies inside bodies, as bytes, since the onnx package has a lower limit of its own."""
    graph = b""
    for _ in range(depth):
        attribute = onnx.AttributeProto(name="body", type=onnx.AttributeProto.GRAPH).SerializeToString()
        node = helper.make_node("Nest", [], [], domain="custom").SerializeToString()
        graph = wire.field(1, node + wire.field(5, attribute + wire.field(6, graph)))
    head = onnx.ModelProto(ir_version=10, opset_import=[helper.make_opsetid("", 17)])
    return head.SerializeToString() + wire.field(7, graph)


def test_nesting_has_a_stated_limit(refuse, tmp_path):
    assert "limit of 30 levels" in refuse(nested_model(31))
    assert "limit of 30 levels" in refuse(nested_model(3000))
    (tmp_path / "deep.onnx").write_bytes(nested_model(30))
    assert oracle.command("optimize", tmp_path / "deep.onnx", "-o", tmp_path / "result.onnx").returncode == 0


def calling(bodies):
    """A model that calls F0, where function i calls those that `bodies[i]` lists, one after another."""
    model = sound_model()
    model.graph.node[1].op_type, model.graph.node[1].domain = "F0", "local"
    for index, callees in enumerate(bodies):
        nodes = [helper.make_node(f"F{f}", [f"t{i}"], [f"t{i + 1}"], domain="local") for i, f in enumerate(callees)]
        model.functions.append(helper.make_function("local", f"F{index}", ["t0"], [f"t{len(nodes)}"], nodes, []))
    return model


def test_functions_that_never_end(refuse):
    assert "calls itself" in refuse(calling([[1], [0]]))
    assert "limit of 30 levels" in refuse(calling([[i + 1] for i in range(40)] + [[]]))


def test_tensors_that_overlap_cannot_fill_the_disk(refuse, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/weights.bin").write_bytes(bytes(1 << 20))
    g = Graph()
    weights = [g.value(np.zeros(1, np.uint8)) for _ in range(1000)]
    for offset, tensor in enumerate(g.proto.initializer):
        retype(tensor, dims=[1_000_000], data_location=TensorProto.EXTERNAL)
        tensor.external_data.add(key="location", value="weights.bin")
        tensor.external_data.add(key="offset", value=str(offset))
    assert "overlap" in refuse(g.model(*weights))


def test_a_failure_leaves_an_earlier_result_alone(tmp_path):
    (tmp_path / "bad.onnx").write_bytes(sound_model().SerializeToString()[:-9])
    (tmp_path / "result.onnx").write_text("earlier")
    assert oracle.command("optimize", tmp_path / "bad.onnx", "-o", tmp_path / "result.onnx").returncode == 1
    assert (tmp_path / "result.onnx").read_text() == "earlier"
