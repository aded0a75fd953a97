"""What a folder's models have in common gets the same bits in each, and can be stored once."""

import json

import numpy as np
import onnx
import oracle
import pytest
import verifying
from builder import Graph
from onnx import external_data_helper, numpy_helper

WIDTH = 128
BYTES = WIDTH * WIDTH * 4
MATRICES = np.random.default_rng(0).normal(size=(12, WIDTH, WIDTH)).astype(np.float32) / WIDTH**0.5
FEEDS = {"x": np.random.default_rng(1).normal(size=(3, WIDTH)).astype(np.float32)}
EITHER_WAY = pytest.mark.parametrize("verify", [(), verifying.WITH_LIBRARY], ids=["unverified", "verified"])


def layers(matrices):
    g = Graph()
    x = g.input(f"batch {WIDTH}")
    for matrix in matrices:
        x = g.Tanh(x @ matrix)
    model = g.case(x).model
    model.graph.input[0].name = model.graph.node[0].input[0] = "x"
    return model


def save(folder, models, places=None):
    """`places` has a data file for each of MATRICES, which all models then share."""
    offsets = {}
    for index, place in enumerate(places or []):
        (folder / place).parent.mkdir(parents=True, exist_ok=True)
        with open(folder / place, "ab") as file:
            offsets[index] = file.tell()
            file.write(MATRICES[index].tobytes())
    for name, indices in models.items():
        model, path = layers(MATRICES[list(indices)]), folder / name
        for tensor, index in zip(model.graph.initializer, indices, strict=True) if places else ():
            location = str((folder / places[index]).relative_to(path.parent))
            external_data_helper.set_external_data(tensor, location, offsets[index], BYTES)
            tensor.ClearField("raw_data")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(model.SerializeToString())
    return folder


def optimize(folder, *flags, name="out"):
    done = oracle.command("optimize", folder, "-o", folder.with_name(name), "--report", "-", *flags)
    assert done.returncode == 0, done.stderr
    return folder.with_name(name), json.loads(done.stdout)


def files_of(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def matrices_by_file(folder):
    return {name: len(data) / BYTES for name, data in files_of(folder).items() if not name.endswith(".onnx")}


def assert_same_models(original, result):
    for file in original.rglob("*.onnx"):
        oracle.assert_same_outputs(onnx.load(file), onnx.load(result / file.relative_to(original)), [FEEDS])


def test_shared_storage_has_each_tensor_once_in_each_directory(tmp_path):
    folder = save(tmp_path / "in", {"a.onnx": [0, 1, 2], "b.onnx": [2, 3, 0], "sub/c.onnx": [0, 4]})
    result, _ = optimize(folder, "--storage", "shared")
    assert matrices_by_file(result) == {"shared.onnx_data": 4, "sub/shared.onnx_data": 2}
    assert_same_models(folder, result)
    verified, _ = optimize(folder, "--storage", "shared", *verifying.WITH_LIBRARY, name="verified")
    again, _ = optimize(result, "--storage", "shared", name="again")
    assert files_of(verified) == files_of(result) == files_of(again)


def test_tensors_that_differ_in_one_element_stay_apart(tmp_path):
    variants = np.repeat(MATRICES[:1], 6, axis=0)
    for variant, (row, change) in zip(variants[1:], [(-1, 1), (-1, 2), (-2, 1), (9, 1), (9, 2)], strict=True):
        variant[row, -1] += change
    (tmp_path / "in").mkdir()
    for name, matrices in {"a": variants, "b": variants[::-1]}.items():
        onnx.save(layers(matrices), tmp_path / f"in/{name}.onnx")
    result, _ = optimize(tmp_path / "in", "--storage", "shared")
    assert matrices_by_file(result) == {"shared.onnx_data": len(variants)}
    stored = [numpy_helper.to_array(tensor) for tensor in onnx.load(result / "b.onnx").graph.initializer]
    np.testing.assert_array_equal(stored, variants[::-1])


@EITHER_WAY
@pytest.mark.parametrize(
    ("models", "places", "expected"),
    [
        ({"a.onnx": [0, 1], "b.onnx": [1, 2]}, ["all.bin"] * 3, {"all.bin": 3}),
        ({"a.onnx": [0], "b.onnx": [1], "c.onnx": [0, 1, 2], "d.onnx": [3]}, "pqrs", {"p": 3, "d.onnx.data": 1}),
        (
            {"a.onnx": [1, 2], "b.onnx": [0, 1, 2, 3]},
            ["b.onnx_data", "b.onnx_data_1"] * 2,
            {"b.onnx_data": 2, "b.onnx_data_1": 2},
        ),
        ({"a.onnx": [0, 1], "sub/b.onnx": [1]}, ["sub/all.bin"] * 2, {"sub/all.bin": 2}),
    ],
    ids=["one file", "by way of a third", "fetched names", "from above"],
)
def test_models_that_shared_a_data_file_still_do(models, places, expected, verify, tmp_path):
    folder = save(tmp_path / "in", models, places)
    result, _ = optimize(folder, *verify)
    assert matrices_by_file(result) == expected
    assert_same_models(folder, result)


def test_a_shared_file_is_as_private_as_each_model(tmp_path):
    folder = save(tmp_path / "in", {"a.onnx": [0], "b.onnx": [1]})
    (folder / "b.onnx").chmod(0o600)
    result, _ = optimize(folder, "--storage", "shared")
    assert (result / "shared.onnx_data").stat().st_mode & 0o077 == 0


def test_a_file_in_the_way_of_the_shared_one_is_an_error(tmp_path):
    folder = save(tmp_path / "in", {"a.onnx": [0], "b.onnx": [1]})
    (folder / "shared.onnx_data").write_text("notes")
    done = oracle.command("optimize", folder, "-o", tmp_path / "out", "--storage", "shared")
    assert done.returncode and "a result needs that name" in done.stderr


def test_no_result_replaces_a_shared_file(tmp_path):
    folder = save(
        tmp_path / "in", {"a.onnx": [0], "b.onnx": [1], "sub/c.onnx": [2]}, ["sub/c.onnx.data"] * 2 + ["sub/own"]
    )
    done = oracle.command("optimize", folder, "-o", tmp_path / "out")
    assert done.returncode and "the result of 'sub/c.onnx' needs that name" in done.stderr


def test_a_weight_gets_the_most_bits_that_any_model_gives_it(tmp_path):
    models = {"a.onnx": range(12), "b.onnx": [4, 5, 6, 0, 1, 2, 3, 7, 11]}
    folder = save(tmp_path / "in", models)

    def bits_of(report, indices):
        return dict(zip(indices, [matrix["bits"] for matrix in report["matrices"]], strict=True))

    a, b = (bits_of(oracle.optimize(folder / name, "--precision", "int4").report, models[name]) for name in models)
    most = {index: max(a[index], b.get(index, 4)) for index in a}
    assert most != a and any(most[index] != b[index] for index in b) and 4 in most.values()

    result, report = optimize(folder, "--precision", "int4", "--storage", "shared")
    for entry in report["models"]:
        assert bits_of(entry, models[entry["path"]]).items() <= most.items()
    needed = sum(matrix["bytes"] for matrix in report["models"][0]["matrices"])
    assert (result / "shared.onnx_data").stat().st_size <= needed

    (tmp_path / "report.json").write_text(json.dumps(report))
    assert files_of(optimize(folder, "--plan", tmp_path / "report.json", name="again")[0]) == files_of(result)
