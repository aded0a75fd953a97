"""Writes the fuzzers' first inputs into FOLDER/load and FOLDER/pipeline, and their external data into FOLDER."""

import shutil
import sys
from pathlib import Path

import exports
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


def main(folder):
    fixtures = [onnx.load(exports.load(name).model) for name in exports.NAMES]
    write(folder / "load", [*operator_models(), *storage_models(), *random_models(5)])
    write(folder / "pipeline", [*operator_models(), *random_models(150), *fixtures])
    shutil.copy(exports.FOLDER / "bart-encoder.t457-sdpa-external/model.onnx.data", folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
