"""opset=: each operator whose definition changed computes what it did, or the job is refused."""

import numpy as np
import onnx
import oracle
import protos
import pytest
from builder import Graph, ints

IMAGE = "batch 4 height width"


def floats(*values):
    return np.array(values, np.float32)


def batch_norm(g, x, **attributes):
    return g.BatchNormalization(x, *(g.random(4) ** 2 for _ in range(4)), **attributes)


def roi_align(g, x):
    return g.RoiAlign(x, floats(0.5, 1, 3, 3.5)[None], ints(0), output_height=2, output_width=2)


def in_a_branch(g, x):
    bodies = [g.body(), g.body()]
    then, otherwise = (body.returning(body.adopt(x).reduce("Mean", axis)) for axis, body in enumerate(bodies, 2))
    return g.If(g.Greater(x.size(0), np.int64(1)), then_branch=then, else_branch=otherwise)


# The opset of the model, the one after the change, and the graph.
CHANGED = {
    "batch_norm": (8, 9, lambda g, x: batch_norm(g, x, spatial=1)),
    "upsample_attribute": (8, 9, lambda g, x: g.Upsample(x, scales=[1.0, 1.0, 2.0, 1.5])),
    "upsample_nearest": (9, 10, lambda g, x: g.Upsample(x, floats(1, 1, 2.5, 3))),
    "upsample_linear": (9, 11, lambda g, x: g.Upsample(x, floats(1, 1, 2, 3), mode="linear")),
    "resize_up": (10, 11, lambda g, x: g.Resize(x, floats(1, 1, 2.5, 3))),
    "resize_down": (10, 11, lambda g, x: g.Resize(x, floats(1, 1, 0.6, 0.75))),
    "resize_sizes": (11, 13, lambda g, x: g.Resize(x, floats(), floats(), g.sizes(x.size(0), 4, 5, 7))),
    "slice": (9, 10, lambda g, x: g.Slice(x, starts=[1, -3], ends=[3, 100], axes=[1, 3])),
    "top_k": (9, 10, lambda g, x: g.TopK(x, k=2, axis=1, outputs=2)[0]),
    "clip": (10, 11, lambda g, x: g.Clip(x, max=0.5) + g.Clip(x, min=-0.25)),
    "pad": (10, 11, lambda g, x: g.Pad(x, pads=[0, 0, 1, 2, 0, 0, 3, 0], value=1.5)),
    "scatter": (10, 11, lambda g, x: g.Scatter(x, ints(2).reshape(1, 1, 1, 1), g.random(1, 1, 1, 1), axis=1)),
    "dropout": (9, 12, lambda g, x: g.Dropout(x, ratio=0.3, outputs=2)[0]),
    "softmax_last": (12, 13, lambda g, x: g.Softmax(x, axis=3)),
    "softmax_coerced": (12, 13, lambda g, x: g.Softmax(x) + g.LogSoftmax(x, axis=-2) + g.Hardmax(x, axis=2)),
    "softmax_unit_axes": (12, 13, lambda g, x: g.Softmax(g.GlobalMaxPool(x))),
    "axes": (12, 13, lambda g, x: x.reduce("Sum", 1, 3).squeeze(1).unsqueeze(0, -1)),
    "split": (12, 13, lambda g, x: x.split(1, 1, 3)[1]),
    "equal_split": (17, 18, lambda g, x: g.Split(x, axis=1, outputs=2)[1]),
    "reductions": (17, 18, lambda g, x: g.Sum(*(g.Abs(x).reduce(kind, 1, -1) for kind in REDUCTIONS))),
    "whole_reduction": (17, 18, lambda g, x: g.ReduceMax(x)),
    "branch": (17, 18, in_a_branch),
    "dft": (19, 20, lambda g, x: g.DFT(x.unsqueeze(4))),
    "grid_sample": (19, 20, lambda g, x: g.GridSample(x.slice(0, 0, 1), g.random(1, 3, 3, 2), mode="bicubic")),
    "group_norm": (20, 21, lambda g, x: g.GroupNormalization(x, g.random(2), g.random(2), num_groups=2)),
}
REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")


def case_of(opset, build):
    g = Graph(opset)
    case = g.case(build(g, g.input(IMAGE)))
    case.model.ir_version = 4
    return case


def check_raised(case, opset, target="cpu"):
    result = oracle.check(case, "--opset", opset, target=target)
    assert protos.opset_of(result.model) == opset
    assert result.model.ir_version >= onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
    return result


@pytest.mark.parametrize("name", CHANGED)
def test_changed_operators_keep_their_meaning(name):
    old, new, build = CHANGED[name]
    for opset in (new, 23):
        result = check_raised(case_of(old, build), opset, "onnx")
        onnx.checker.check_model(result.model, full_check=True)


def test_roi_align_keeps_its_coordinates():
    check_raised(case_of(15, roi_align), 16)


REFUSED = {
    "spatial=0": (8, lambda g, x: batch_norm(g, x, spatial=0)),
    "training mode": (13, lambda g, x: batch_norm(g, x, outputs=5)[1]),
    "its mask is read": (11, lambda g, x: g.Dropout(x, outputs=2)[1]),
    "both enlarge and shrink": (10, lambda g, x: g.Resize(x, floats(1, 1, 0.5, 2))),
    "experimental": (8, lambda g, x: g.ImageScaler(x, scale=2.0)),
    "withdrawn": (9, lambda g, x: g.Scale(x, scale=2.0)),
    "no longer takes integers": (12, lambda g, x: g.Erf(x.cast(np.int32))),
    "has no kernel": (16, roi_align),
    "malformed": (12, lambda g, x: g.Softmax(None)),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_node_that_cannot_be_converted_is_named(cause):
    opset, build = REFUSED[cause]
    g = Graph(opset)
    model = g.model(build(g, g.input(IMAGE)))
    message = oracle.refusal(model, "--opset", 23)
    assert cause in message and f"'{model.graph.node[-1].name}'" in message


def test_the_opset_is_never_lowered():
    model = case_of(17, lambda g, x: -x).model
    assert "under the model's own, which is 17" in oracle.refusal(model, "--opset", 16)
    assert "from 7 to" in oracle.refusal(model, "--opset", "17.5")
    assert "loads opsets up to 21" in oracle.refusal(model, "--opset", 23, "--runtime", "1.20")
    model.opset_import[0].version = 6
    assert "cannot be changed" in oracle.refusal(model, "--opset", 17)
