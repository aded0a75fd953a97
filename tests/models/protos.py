"""Walking an ONNX graph and its bodies."""


def bodies(node):
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def graphs(graph):
    yield graph
    for node in graph.node:
        for body in bodies(node):
            yield from graphs(body)


def nodes(graph):
    return [node for inner in graphs(graph) for node in inner.node]


def initializers(graph):
    return {tensor.name: tensor for inner in graphs(graph) for tensor in inner.initializer}


def opset_of(model):
    return next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 0)


def without_webgpu_guard(model):
    """Takes out the nodes and constants on which WebGPU fails, so that a test counts only those that do work."""
    graph, prefix = model.graph, "onnxfuse.guard."
    for node in [node for node in graph.node if any(name.startswith(prefix) for name in node.output)]:
        graph.node.remove(node)
    for tensor in [tensor for tensor in graph.initializer if tensor.name.startswith(prefix)]:
        graph.initializer.remove(tensor)
    return model
