"""Folders of tiny models that can generate: the fixtures, with logits and a generation_config.json."""

import json

import decoder_graphs
import exports
import numpy as np
import onnx
from builder import Graph, awkward_mask, below
from onnx import helper, numpy_helper

VOCABULARY, WIDTH, END, PAD = 64, 32, 2, 1
FOLDERS = {
    "separate": ["bart-encoder.t457-sdpa", "bart-decoder.t457-sdpa", "bart-past.t457-sdpa"],
    "eager": ["bart-encoder.t433-eager", "bart-decoder.t433-eager", "bart-past.t433-eager"],
    "llama": ["llama.t517-dynamo20"],
    "gpt2": ["gpt2.t433-eager"],
}


def add_encoder_caches(graph):
    """A first step's fixture does not return them."""
    graph.initializer.append(numpy_helper.from_array(np.int64([0, 0, 4, 8]), "heads"))
    for i, name in enumerate(f"present.{layer}.encoder.{kind}" for layer in "01" for kind in ("key", "value")):
        weights = np.random.default_rng(i).normal(0, 0.3, (WIDTH, WIDTH)).astype(np.float32)
        graph.initializer.append(numpy_helper.from_array(weights, f"w{i}"))
        graph.node.append(helper.make_node("MatMul", ["encoder_hidden_states", f"w{i}"], [f"merged{i}"]))
        graph.node.append(helper.make_node("Reshape", [f"merged{i}", "heads"], [f"split{i}"]))
        graph.node.append(helper.make_node("Transpose", [f"split{i}"], [name], perm=[0, 2, 1, 3]))
        graph.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", 4, "enc_seq", 8]))


def merged_folder():
    """An encoder that only multiplies with its mask, and a decoder with both steps under an If."""
    g, decoder = Graph(17), decoder_graphs.Decoder()
    ids, mask = g.input("batch keys", np.int64, below(30)), g.input("batch keys", np.int64, awkward_mask)
    encoder = g.case(g.Gather(g.weight(30, decoder_graphs.WIDTH), ids) * mask.cast(np.float32).unsqueeze(2)).model
    return {"encoder": encoder, "merged": decoder.with_cache_names()}


def with_logits(name):
    """The fixtures end in hidden states. Their other inputs and outputs but the caches get names that say nothing."""
    model = onnx.load(exports.load(name).model)
    if "encoder." in name:
        return model
    graph = model.graph
    head = np.random.default_rng(0).normal(0, 0.4, (WIDTH, VOCABULARY)).astype(np.float32)
    graph.initializer.append(numpy_helper.from_array(head, "head"))
    graph.node.append(helper.make_node("MatMul", [graph.output[0].name, "head"], ["result"]))
    graph.output[0].CopyFrom(helper.make_tensor_value_info("result", onnx.TensorProto.FLOAT, [None, None, VOCABULARY]))
    if "decoder." in name:
        add_encoder_caches(graph)
    for i, value in enumerate(graph.input):
        if "past" not in value.name:
            kind = value.type.tensor_type.elem_type
            graph.node.insert(0, helper.make_node("Cast", [f"x{i}"], [value.name], to=kind))
            value.name = f"x{i}"
    return model


def make_folder(tmp_path, kind, config):
    folder = tmp_path / "in"
    folder.mkdir()
    models = merged_folder() if kind == "merged" else {name.split(".")[0]: with_logits(name) for name in FOLDERS[kind]}
    for name, model in models.items():
        onnx.save(model, folder / f"{name}.onnx")
    (folder / "generation_config.json").write_text(json.dumps(config))
    return folder
