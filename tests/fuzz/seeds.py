"""Writes the fuzzers' first inputs into FOLDER/load, pipeline and npz, and the files that those need into FOLDER."""

import shutil
import sys
from pathlib import Path

import exports
import numpy as np
import onnx
import random_graphs
import runtime
import test_facts
import test_storage
from builder import Graph

BODIES = """<ir_version: 10, opset_import: ["": 17, "local": 1]>
    graph (float[n, 4] x, bool c, int64 count) => (float[n, 4] y) <string[1] words = {"a"}> {
        t = local.Pick <by = 3.0> (x, c)
        y = Loop (count, c, t) <body = b (int64 i, bool go, float[n, 4] u) => (on, v) {
            on = Identity (go)  s = Sigmoid (u)  v = Mul (u, s) }>
    }
    <domain: "local", opset_import: ["": 17]>
    Pick <by, slope: float = 0.2> (x, c) => (y) {
        k = Constant <value_float: float = @by> ()
        y = If (c) <then_branch = t () => (r) { r = Mul (x, k) },
                    else_branch = e () => (r) { r = LeakyRelu <alpha: float = @slope> (x) }>
    }"""
TAKES_ARRAYS = """<ir_version: 10, opset_import: ["": 17]>
    graph (int32[] x, float16[n, 3] half, bool[] flags, string[] words) => (y)
        <float16[1, 3] half = {0, 0, 0}, bool flags = {0}, string words = {"a"}> { y = Identity (x) }"""


def operator_models():
    """Between them they have nearly every operator of the table."""
    for build in test_facts.GROUPS:
        g = Graph(19)
        yield g.model(*build(g, g.input("batch 8 height width")))
    yield onnx.parser.parse_model(BODIES)


def random_models(count):
    for seed in range(count):
        try:
            yield random_graphs.Generator(seed).case().model
        except runtime.ERRORS:
            continue


def storage_models():
    for element_type in (1, 6, 7, 9, 10, 11, 13, 22):
        tensors = [onnx.helper.make_tensor(f"t{n}", element_type, [n], [1] * n) for n in (3, 300)]
        yield test_storage.holding(tensors)
    external = [onnx.TensorProto(name=f"t{n}", data_type=1, dims=[n]) for n in (3, 300)]
    for tensor in external:
        test_storage.set_external(tensor, location="model.onnx.data", offset=8, length=4 * tensor.dims[0])
    yield test_storage.holding(external)


def write(folder, models):
    folder.mkdir(parents=True, exist_ok=True)
    for index, model in enumerate(models):
        (folder / f"{index}.onnx").write_bytes(model.SerializeToString())


def write_arrays(folder):
    """Whole .npz files, and lone .npy files, which the fuzzer packs itself."""
    (folder / "npz").mkdir(exist_ok=True)
    onnx.save(onnx.parser.parse_model(TAKES_ARRAYS), folder / "takes-arrays.onnx")
    numbers = np.arange(6).reshape(2, 3) % 2
    types = ["?", "u1", ">i2", "<u8", "<f2", ">f8", ">c8", "<U2", ">U1", "S3", "O", "i1,f4"]
    arrays = [*(numbers.astype(kind) for kind in types), numbers.T, np.float32(1), np.zeros((0, 3))]
    for index, array in enumerate(arrays):
        np.save(folder / f"npz/{index}.npy", array)
    np.savez(folder / "npz/plain.npz", numbers, half=numbers, flags=numbers, words=np.array(["é"]))
    np.savez_compressed(folder / "npz/packed.npz", x=numbers.T)


def main(folder):
    fixtures = [onnx.load(exports.load(name).model) for name in exports.NAMES]
    write(folder / "load", [*operator_models(), *storage_models(), *random_models(5)])
    write(folder / "pipeline", [*operator_models(), *random_models(150), *fixtures])
    write_arrays(folder)
    shutil.copy(exports.FOLDER / "bart-encoder.t457-sdpa-external/model.onnx.data", folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
