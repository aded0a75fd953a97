"""A published ONNX file goes through the daemon with curl, and gives the same embeddings."""

import socket
import subprocess

import onnx
import oracle
import transformers
from huggingface_hub import hf_hub_download

NAME = "Xenova/all-MiniLM-L6-v2"
SENTENCES = ["The ferry leaves every twenty minutes.", "Rain is expected.", "How long will the bridge stay closed?"]


def test_minilm_gives_the_same_embeddings(tmp_path):
    original, optimized = hf_hub_download(NAME, "onnx/model.onnx"), tmp_path / "out.onnx"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    with subprocess.Popen([oracle.ONNXFUSE, "serve", "--listen", address, "--data-dir", tmp_path / "data"]) as daemon:
        try:
            curl = ["curl", "-sS", "--fail-with-body", "--retry", "10", "--retry-connrefused", "-D", "-"]
            upload = ["--data-binary", f"@{original}", f"{address}/optimize", "-o", optimized]
            headers = subprocess.run([*curl, *upload], check=True, capture_output=True, text=True).stdout
        finally:
            daemon.terminate()
    assert "6 attention" in headers

    feed = dict(transformers.AutoTokenizer.from_pretrained(NAME)(SENTENCES, padding=True, return_tensors="np"))
    oracle.assert_same_outputs(onnx.load(original), onnx.load(optimized), [feed])
