"""What the tests of verification share."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from builder import Graph
from oracle import command, optimize

(LIBRARY,) = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*")
WITH_LIBRARY = ("--ort-library", LIBRARY)


def verified(model, *flags):
    """The verification of a job that must succeed."""
    return optimize(model, *WITH_LIBRARY, *flags).report["verification"]


def save(model, folder, name="model.onnx"):
    if isinstance(model, Path):
        return model
    onnx.save(model, folder / name)
    return folder / name


def compare_in(folder, original, result, *flags):
    models = save(original, folder, "a.onnx"), save(result, folder, "b.onnx")
    done = command("verify", *models, *WITH_LIBRARY, *flags)
    verification = json.loads(done.stdout)
    assert done.returncode == (verification["status"] != "passed"), done.stderr
    return verification


def shapes(verification, position=0):
    return [list(feed["shapes"].values())[position] for feed in verification["inputs"]]


def finished(g, *outputs):
    """The model, with outputs whose names do not depend on how they are computed."""
    for index, output in enumerate(outputs):
        g.proto.node.append(onnx.helper.make_node("Identity", [output.name], [f"y{index}"]))
    model = g.model()
    model.graph.output.extend(onnx.ValueInfoProto(name=f"y{index}") for index in range(len(outputs)))
    return onnx.shape_inference.infer_shapes(model)


def linear(dtype=np.float32, gain=1.0, noise=0.0):
    g = Graph(dtype=dtype)
    weight = gain * g.random(16, 64) + g.random(16, 64, scale=noise)
    return g.case(g.input("batch length 16") @ weight).model


def endless(turns=2**62):
    g = Graph()
    x, body = g.input("4"), g.body()
    body.input("", np.int64)
    condition, carried = body.input("", bool), body.input("4")
    step = body.returning(body.Identity(condition), body.Sin(carried))
    return onnx.shape_inference.infer_shapes(g.model(g.Loop(np.int64(turns), np.True_, x, body=step)))


def rounding_amplifier():
    """It subtracts two spellings of one attention, of which one fuses, so its output is all rounding."""
    g = Graph()
    query, key, value = (g.input("batch 2 length 8") for _ in range(3))
    scores = (query * 0.3) @ (key * 0.7).transpose(0, 1, 3, 2) * 1.1
    weights = g.Exp(query @ g.Neg(key).transpose(0, 1, 3, 2) * (-0.3 * 0.7 * 1.1))
    noise = g.Softmax(scores, axis=-1) @ value - weights / weights.reduce("Sum", -1) @ value
    return g.case(noise, value * g.Sigmoid(value)).model
