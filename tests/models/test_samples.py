"""The user's own inputs, as .npz files and as ONNX's test data."""

import gzip
import io
import json
import os
import sys
import zipfile

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from oracle import ROOT, command, optimize
from verifying import LIBRARY, WITH_LIBRARY, compare_in, save

sys.path.append(str(ROOT / "tests/service"))
from harness import Daemon, make_form, make_tar, make_zip, read_tar, write_files  # noqa: E402

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def npz(*arrays, **named):
    np.savez(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


def npy(array, version=None):
    np.lib.format.write_array(file := io.BytesIO(), array, version)
    return file.getvalue()


def headed(header, data=b""):
    return b"\x93NUMPY\2\0" + len(header).to_bytes(4, "little") + header.encode() + data


def shaped(shape, data=b""):
    return headed(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}", data)


def zipped(entries, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return file.getvalue()


def model_of(signature, body):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> graph {signature} {{ {body} }}')


NEGATION = model_of("(float[batch, 3] x) => (float[batch, 3] y)", "y = Neg(x)")


def assert_arrive_as(folder, wanted, feeds):
    """One model gives its inputs, and the other `wanted`: they agree only if that is what the inputs are."""

    def model(node_for):
        def declare(name, array):
            return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)

        inputs = [declare(name, array) for name, array in wanted.items()]
        outputs = [declare(f"{name}'", array) for name, array in wanted.items()]
        graph = helper.make_graph([node_for(name) for name in wanted], "graph", inputs, outputs)
        return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])

    echo = model(lambda name: helper.make_node("Identity", [name], [f"{name}'"]))
    fixed = model(
        lambda name: helper.make_node("Constant", [], [f"{name}'"], value=numpy_helper.from_array(wanted[name]))
    )
    verification = compare_in(folder, echo, fixed, "--feeds", feeds, "--tolerance", "1e-9")
    assert (verification["status"], verification.get("refused_inputs")) == ("passed", None), verification["detail"]
    return labels(verification)


def labels(verification):
    return [feed["label"] for feed in verification["inputs"]]


def refusals(folder, model, files, *flags):
    write_files(folder / "feeds", files)
    return compare_in(folder, model, model, "--feeds", folder / "feeds", *flags)["refused_inputs"]


def assert_refused(folder, model, causes, *flags):
    refused = refusals(folder, model, {f"{i}.npz": file for i, (file, _) in enumerate(causes)}, *flags)
    assert len(refused) == len(causes), refused
    for i, (_, cause) in enumerate(causes):
        assert cause in refused[f"{i}.npz"]


# What NumPy writes.


def test_every_way_of_saving_gives_the_same_inputs(tmp_path, monkeypatch):
    cube = np.arange(24).reshape(2, 3, 4) - 7
    numbers = {kind: cube.astype(kind) for kind in ("i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8")}
    words = np.array([["", "né"], ["日本語", "a😀"], ["long word", "x"]])
    saved = numbers | {
        "flags": cube % 3 == 0,
        "scalar": np.array(16000),
        "past/key.0:0": np.zeros((2, 0, 4), np.float32),
        "größe/入力": X,
        "words": words,
        "bytes": np.char.encode(words),
    }
    swapped = {name: array.astype(array.dtype.newbyteorder(">"), order="F") for name, array in saved.items()}
    np.savez_compressed(packed := io.BytesIO(), **saved)
    files = {
        "1.npz": npz(**saved),
        "2.NPZ": packed.getvalue(),
        "3.npz": npz(**swapped),
        "4.npz": npz(*saved.values()),
        "5.npz": zipped({f"{name}.npy": npy(array, (2, 0)) for name, array in saved.items()}),
        "6.npz": zipped({f"{name}.npy": npy(array, (3, 0)) for name, array in saved.items()} | {"notes.txt": b""}),
        "7.npz": npz(**saved, labels=X, notes=np.array([{}])),
    }
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 0)
    files["10.npz"] = npz(**dict(reversed(saved.items())))
    assert b"PK\6\6" in files["10.npz"]
    write_files(tmp_path / "feeds", files | {"notes.txt": b"", "._1.npz": b""})
    wanted = saved | dict.fromkeys(("words", "bytes"), words.astype(object))
    assert assert_arrive_as(tmp_path, wanted, tmp_path / "feeds") == list(files)


def test_types_are_converted_where_the_meaning_stays(tmp_path):
    pairs = [
        (np.array([0.1, -1e-60, 3e38]), np.float32),
        (np.array([0.1, 65504], np.float32), np.float16),
        (np.array([0.1], np.float16), np.float64),
        (np.array([-(2**31), 2**31 - 1]), np.int32),
        (np.array([-5, 7], np.int32), np.int64),
        (np.array([2**63 - 1], np.uint64), np.int64),
        (np.array([0, 1, 1]), bool),
        (np.array([1.0, 0.0]), bool),
        (np.array([True, False]), np.int64),
        (np.array([True, False]), np.float32),
        (np.array([-3, 2**24]), np.float32),
        (np.array([16000.0]), np.int64),
        (np.array([]), np.int64),
    ]
    saved = {f"x{i}": array for i, (array, _) in enumerate(pairs)}
    files = {f"test_data_set_0/input_{i}.pb": numpy_helper.from_array(array) for i, (array, _) in enumerate(pairs)}
    write_files(tmp_path / "feeds", {name: tensor.SerializeToString() for name, tensor in files.items()})
    np.savez(tmp_path / "feeds/a.npz", **saved)
    wanted = {f"x{i}": array.astype(kind) for i, (array, kind) in enumerate(pairs)}
    assert assert_arrive_as(tmp_path, wanted, tmp_path / "feeds") == ["a.npz", "test_data_set_0"]


def test_a_mismatch_names_the_input_and_both_sides(tmp_path):
    model = model_of("(float[batch, 3] x, int32[n] ids, bool[n] on) => (float[batch, 3] y)", "y = Neg(x)")
    good = {"x": X, "ids": [1], "on": [True]}
    changes = [
        ({"x": X.T}, "the input 'x' has the shape [batch=2, 3], but the array 'x' has [3, 2]"),
        ({"x": X[:1]}, "the shape [batch=2, 3], but the array 'x' has [1, 3]"),
        ({"ids": 1}, "the input 'ids' has the shape [n], but the array 'ids' has []"),
        ({"ids": [2**31]}, "the input 'ids' is int32, but the array 'ids' is int64 and holds 2147483648"),
        ({"ids": [0.5]}, "is int32, but the array 'ids' is float64 and holds 0.5"),
        ({"ids": [np.nan]}, "is float64 and holds nan"),
        ({"on": [2]}, "the input 'on' is bool, but the array 'on' is int64 and holds 2"),
        ({"x": np.full((2, 3), 1e39)}, "is float32, but the array 'x' is float64 and holds 1e+39"),
        ({"x": np.full((2, 3), 2**24 + 1)}, "is int64 and holds 16777217"),
        ({"ids": ["1"]}, "the input 'ids' is int32, but the array 'ids' is string"),
        ({"x": X * 1j}, "is float32, but the array 'x' is complex64"),
    ]
    causes = [(npz(**good | change), cause) for change, cause in changes] + [
        (npz(x=X, ids=[1]), "it has no array for the input 'on'"),
        (npz(x=X, ids=[1], off=[True]), "no input for the array 'off'; it takes 'x', 'ids', 'on'"),
        (npz(X, **good), "it gives the input 'x' twice"),
        (npz(*good.values(), X), "no input for the array 'arr_3'"),
    ]
    assert_refused(tmp_path, model, causes, "--dim", "batch=2")


def test_an_input_with_a_default_may_be_left_out_but_not_misspelled(tmp_path):
    model = model_of("(float[2, 3] x, int64 k) => (float[2, 3] y) <int64 k = {2}>", "y = Pow(x, k)")
    files = {"a.npz": npz(x=X), "b.npz": npz(x=X, k=3), "c.npz": npz(x=X, K=3)}
    assert list(refusals(tmp_path, model, files, "--input-type", "int32")) == ["c.npz"]


class Planted:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_what_is_damaged_pickled_or_past_a_limit_is_refused(tmp_path):
    whole = npz(x=X)
    arrays = [
        (npy(np.array([Planted(tmp_path / "planted")])), "the array 'x' holds Python objects, which are never"),
        (npy(np.zeros(2, "i1,f4")), "has named fields"),
        (npy(np.zeros(2, "M8[s]")), "a type that ONNX does not have"),
        (npy(np.array(["a\0b"])), "a zero character"),
        (npy(np.array(["\ud800"])), "is not Unicode"),
        (b"1, 2, 3, 4, 5", "is not in NumPy's format"),
        (b"\x93NUMPY\4\0", "another version"),
        (npy(X)[:-1], "is cut short"),
        (npy(X) + b"\0", "has more data than its shape needs"),
        (shaped((-2, 3)), "malformed header"),
        (headed("{'descr': '<f4', 'shape': ()}"), "malformed header"),
        (headed(" " * 10001), "a header of over 10,000 bytes"),
        (shaped((1,) * 33), "over 32 axes"),
        (shaped((0, 2**32, 2**32)), "impossibly large"),
        (shaped((2**28 + 1,)), "more than 1 GiB"),
    ]
    causes = [(zipped({"x.npy": content}), cause) for content, cause in arrays] + [
        (b"", "is not the zip that numpy.savez writes"),
        (npy(X), "is not the zip"),
        (whole[:-30], "it is damaged"),
        (whole.replace(X.tobytes(), X[::-1].tobytes()), "CRC"),
        (zipped({"x.npy": npy(X)}, zipfile.ZIP_LZMA), "another method"),
        (npz(*[0] * 1024, x=X), "more than 1024 arrays"),
    ]
    assert_refused(tmp_path, NEGATION, causes)
    assert not (tmp_path / "planted").exists()


def test_sets_past_the_limit_are_told_of(tmp_path):
    files = {f"{i}.npz": npz(x=X) for i in range(502)}
    assert refusals(tmp_path, NEGATION, files) == {"500.npz": "only the first 500 sets are read"}


# Where the sets are, and whose.


def test_a_lone_model_takes_only_the_npz_files_that_are_named(tmp_path):
    model = save(NEGATION, write_files(tmp_path, {"mine.npz": npz(x=X), "wide.npz": npz(x=X.T)}))
    assert "mine.npz" not in labels(optimize(model, *WITH_LIBRARY).report["verification"])
    report = optimize(model, *WITH_LIBRARY, "--feeds", tmp_path / "mine.npz").report
    assert labels(report["verification"]) == ["mine.npz"]
    report = optimize(model, *WITH_LIBRARY, "--feeds", tmp_path).report
    assert "were left out (wide.npz: the input 'x' has the shape [batch, 3]" in report["warnings"][0]
    done = command("optimize", model, "-o", tmp_path / "out.onnx", "--feeds", tmp_path / "absent.npz")
    assert done.returncode == 2 and "--feeds names no inputs" in done.stderr


def folder_report(folder, files, *flags):
    write_files(folder / "in", files)
    done = command("optimize", folder / "in", "-o", folder / "out", "--report", "-", *WITH_LIBRARY, *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def given_sets(report):
    """For each model, the files that ran and the warnings about others."""
    return {
        model["path"]: (
            [label for label in labels(model["verification"]) if label.endswith(".npz")],
            [warning for warning in model["warnings"] if "given inputs" in warning],
        )
        for model in report["models"]
    }


CHAIN = {
    "encoder.onnx": model_of("(float[b, n, 16] x) => (float[b, n, 16] hidden)", "hidden = Sin(x)"),
    "decoder.onnx": model_of("(float[b, n, 16] hidden) => (float y)", "y = ReduceMax <keepdims = 0> (hidden)"),
}
CHAIN = {name: model.SerializeToString() for name, model in CHAIN.items()}
STATES = np.ones((3, 17, 16))


@pytest.mark.parametrize("is_named", [False, True])
def test_a_chain_starts_from_the_given_inputs_and_only_its_first_model_tells_of_a_misfit(tmp_path, is_named):
    sets = {"a.npz": npz(STATES), "b.npz": npz(x=STATES), "c.npz": npz(hidden=STATES), "d.npz": npz(wrong=STATES)}
    write_files(feeds := tmp_path / ("mine" if is_named else "in/feeds"), sets)
    report = folder_report(tmp_path, CHAIN, *(["--feeds", feeds] if is_named else []))
    place = "" if is_named else "feeds/"
    ran, (warning,) = given_sets(report)["encoder.onnx"]
    assert ran == [f"{place}a.npz", f"{place}b.npz"] and "d.npz: the model has no input for the array" in warning
    assert given_sets(report)["decoder.onnx"] == ([f"{place}c.npz"], [])
    assert report["chains"][0]["verification"]["inputs"][0]["shapes"] == {"x": [3, 17, 16]}


def test_each_set_goes_to_the_nearest_models_that_it_suits(tmp_path):
    narrow, wide = NEGATION.SerializeToString(), model_of("(float[b, 5] x) => (float[b, 5] y)", "y = Abs(x)")
    files = {"a/narrow.onnx": narrow, "a/wide.onnx": wide.SerializeToString(), "ab/narrow.onnx": narrow}
    files |= {"all.npz": npz(x=X), "a/own.npz": npz(x=X), "a/more/five.npz": npz(x=np.ones((1, 5)))}
    assert given_sets(folder_report(tmp_path, files)) == {
        "a/narrow.onnx": (["own.npz", "all.npz"], []),
        "a/wide.onnx": (["more/five.npz"], []),
        "ab/narrow.onnx": (["all.npz"], []),
    }


def test_other_arrays_in_a_folder_are_no_inputs_and_stay(tmp_path):
    others = {
        "a-voices.npz": npz(**{f"voice{i}": X[0] for i in range(1100)}),
        "statistics.npz": npz(X, X),
        "words.npz": npz(vocabulary=np.array([{}])),
    }
    report = folder_report(tmp_path, others | {"model.onnx": NEGATION.SerializeToString()})
    assert not [warning for warning in report["warnings"] if "given inputs" in warning]
    assert report["verification"]["status"] == "passed"
    assert "'a-voices.npz' was not used" in report["verification"]["detail"]
    assert {name: (tmp_path / "out" / name).read_bytes() for name in others} == others


def test_every_kind_of_upload_brings_its_inputs(tmp_path):
    model, arrays = {"model.onnx": NEGATION.SerializeToString()}, {"Mine.NPZ": npz(x=X), "voices.npz": npz(anna=X)}
    uploads = [
        (make_tar(model | arrays), {}),
        (make_zip(model | arrays), {}),
        make_form(model | arrays),
        make_form({"export.zip": make_zip(model)} | arrays),
        make_form({"model.onnx.gz": gzip.compress(model["model.onnx"])} | arrays),
    ]
    daemon = Daemon(tmp_path, ort_library=LIBRARY).start()
    try:
        for body, headers in uploads:
            files = read_tar(daemon.post("/optimize", body, headers).body)
            assert labels(json.loads(files["report.json"])["verification"]) == ["Mine.NPZ"]
            assert files.keys() == {"report.json", *model, *arrays} and files | arrays == files
    finally:
        daemon.stop()
