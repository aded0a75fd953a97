"""No client stalls the others, and limits hold before the memory or the disk is spent."""

import contextlib
import fcntl
import json
import os
import socket
import subprocess
import time

import numpy as np
import onnx
import pytest
from harness import PLAIN, PROGRAM, Daemon, make_tar, optimize, run, wait_for, write_files
from onnx import TensorProto, helper

MIB = 1 << 20


def model_of(nodes, initializers=(), functions=()):
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in ("v0", nodes[-1].output[0])]
    opsets = [helper.make_opsetid(domain, 3 if domain else 17) for domain in {"", nodes[0].domain}]
    graph = helper.make_graph(nodes, "model", *ends, initializers)
    return helper.make_model(graph, opset_imports=opsets, ir_version=8, functions=functions).SerializeToString()


def overlapping_model(locations, first=0):
    """Adds a tensor of 1 MiB for each location, each four bytes further into the file."""
    tensors, nodes = [], []
    for i, location in enumerate(locations):
        tensors.append(TensorProto(name=f"w{i}", data_type=TensorProto.FLOAT, dims=[MIB // 4], data_location=1))
        tensors[-1].external_data.add(key="location", value=location)
        tensors[-1].external_data.add(key="offset", value=str(4 * (first + i)))
        nodes.append(helper.make_node("Add", [f"v{i}", f"w{i}"], [f"v{i + 1}"]))
    return model_of(nodes, tensors)


def connect(daemon, source="127.0.0.2"):
    host, port = daemon.settings["listen"].split(":")
    return socket.create_connection((host, int(port)), 30, (source, 0))


def test_idle_connections_give_way(serve):
    daemon = serve(max_connections=4)
    with contextlib.ExitStack() as stack:
        idle = [stack.enter_context(connect(daemon, "127.0.0.1")) for _ in range(6)]
        assert daemon.get("/healthz").status == 200
        assert idle[0].recv(1) == b""


def test_a_probe_gets_past_another_clients_busy_connections(serve):
    daemon = serve(max_connections=1)
    with connect(daemon) as busy:
        busy.sendall(b"POST /jobs HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n")
        assert b" 100 " in busy.recv(99)
        assert daemon.get("/healthz").status == 200
        busy.sendall(b"junk")
        assert b" 202 " in busy.recv(99)


@pytest.mark.parametrize(("second", "status"), [(4, b"202"), (0, b"400"), (5, b"400")])
def test_two_lengths_must_agree(daemon, second, status):
    with connect(daemon) as client:
        client.sendall(
            b"POST /jobs HTTP/1.1\r\nHost: localhost\r\ncontent-length: %d\r\nContent-Length: 4\r\n\r\njunk" % second
        )
        assert client.recv(12)[9:] == status


def test_a_log_that_nobody_reads_is_dropped_and_counted(tmp_path):
    command = [PROGRAM, "serve", "--listen=127.0.0.1:0", f"--data-dir={tmp_path}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        try:
            fcntl.fcntl(process.stderr, fcntl.F_SETPIPE_SZ, 4096)
            url = next(entry["url"] for entry in map(json.loads, process.stderr) if entry["event"] == "listening")
            daemon = Daemon(tmp_path, listen=url.split("//")[1])
            assert all(daemon.get("/healthz").status == 200 for _ in range(60))
            os.set_blocking(process.stderr.fileno(), False)

            def read_after_a_stall():
                time.sleep(0.3)  # the daemon waits 0.2 s for a reader before it drops a line
                return process.stderr.read() or b""

            wait_for(lambda: daemon.get("/healthz") and b'"log_dropped","lines":' in read_after_a_stall())
        finally:
            process.kill()


@pytest.mark.parametrize("name", ["model.onnx", "model"])
def test_a_model_in_an_archive_meets_its_limit_as_it_is_first_read(serve, name):
    """The damage at its end is never reached."""
    damaged = PLAIN.read_bytes() + b"\xff"
    assert serve(max_nodes=10).post("/optimize", make_tar({name: damaged})).problem == (422, "model_limit")


def test_nested_functions_are_counted_before_they_are_inlined(tmp_path):
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("f", 3)]
    functions = [helper.make_function("f", "f0", ["x"], ["y"], [helper.make_node("Sin", ["x"], ["y"])], opsets)]
    for i in range(28):
        calls = [helper.make_node(f"f{i}", [source], [target], domain="f") for source, target in ("xt", "ty")]
        functions.append(helper.make_function("f", f"f{i + 1}", ["x"], ["y"], calls, opsets))
    (tmp_path / "in").write_bytes(model_of([helper.make_node("f28", ["v0"], ["y"], domain="f")], functions=functions))
    assert "[model_limit]" in run("optimize", "in", "-o", "out", "--max-job-memory=2MiB", cwd=tmp_path).stderr


def test_a_data_file_counts_once_however_it_is_spelled(tmp_path):
    model = overlapping_model(["./" * i + "w.data" for i in range(300)])
    write_files(tmp_path, {"in": model, "w.data": np.arange(MIB // 2, dtype=np.float32).tobytes()})
    assert "[model_limit]" in run("optimize", "in", "-o", "out", cwd=tmp_path).stderr


def test_many_models_write_no_more_than_one_may(serve):
    models = {f"{i}.onnx": overlapping_model(["w.data"] * 45, first=45 * i) for i in range(9)}
    upload = make_tar({**models, "w.data": np.arange(MIB // 4 + 9 * 45, dtype=np.float32).tobytes()})
    assert serve(max_unpacked="16MiB").post("/optimize", upload).problem == (422, "unpack_limit")


def test_a_tree_ensemble_passes_through_in_little_memory(tmp_path):
    lists = {"nodes_modes": [b"LEAF", b""] * 50_000, "nodes_nodeids": range(-5, 99_995), "nodes_values": [0.5] * 10**5}
    node = helper.make_node("TreeEnsembleRegressor", ["v0"], ["y"], domain="ai.onnx.ml", n_targets=1, **lists)
    (tmp_path / "in").write_bytes(model := model_of([node]))
    result = optimize(tmp_path / "in", tmp_path / "out", f"--max-job-memory={2 * len(model)}")
    assert onnx.load_from_string(result).graph.node[0].attribute == node.attribute
