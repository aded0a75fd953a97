"""A published model goes through the daemon, is verified there, and still tells which sentences are alike."""

import os

import numpy as np
import onnxruntime as ort
import pytest
from huggingface_hub import hf_hub_download

NAME = "Xenova/all-MiniLM-L6-v2"
# Three pairs, in words that the vocabulary has whole.
SENTENCES = [
    "the ferry leaves every twenty minutes",
    "how often does the boat cross the river",
    "rain is expected tomorrow",
    "the weather will be cold and wet all week , so please take a warm coat and an umbrella with you when you go out",
    "she plays the violin in an orchestra",
    "a musician",
]


@pytest.fixture(scope="module")
def feed():
    with open(hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "vocab.txt"), encoding="utf-8") as file:
        vocabulary = {word.rstrip("\n"): index for index, word in enumerate(file)}
    rows = [[vocabulary[word] for word in f"[CLS] {sentence} [SEP]".split()] for sentence in SENTENCES]
    ids = np.array([row + [0] * (max(map(len, rows)) - len(row)) for row in rows])
    return {"input_ids": ids, "attention_mask": (ids != 0).astype(np.int64), "token_type_ids": 0 * ids}


def embed(model, feed):
    states = ort.InferenceSession(model).run(None, feed)[0]
    sums = (states * feed["attention_mask"][..., None]).sum(1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


@pytest.mark.parametrize(("precision", "least_cosine", "most_size"), [("keep", 0.999999, 1.01), ("int8", 0.995, 0.26)])
def test_minilm_keeps_its_embeddings(serve, feed, precision, least_cosine, most_size):
    with open(hf_hub_download(NAME, "onnx/model.onnx"), "rb") as file:
        original = file.read()
    daemon = serve(ort_library=os.environ["ORT_LIBRARY"])
    response = daemon.request("POST", f"/optimize?precision={precision}&tokens=unpadded&verify=require", original)
    assert response.status == 200, response.body
    assert "6 attention" in response.headers["Onnxfuse-Summary"] and len(response.body) < most_size * len(original)
    report = daemon.get(f"/jobs/{response.headers['Onnxfuse-Job']}/report").json
    single, padded = report["verification"]["latency"]["sets"]
    is_told = f"up to {padded['speedup']:.2f} on other inputs" in response.headers["Onnxfuse-Summary"]
    assert is_told == (padded["speedup_low"] > single["speedup_high"])

    embeddings = embed(response.body, feed)
    assert (embeddings * embed(original, feed)).sum(1).min() > least_cosine
    nearest = (embeddings @ embeddings.T - np.eye(len(SENTENCES))).argmax(1)
    assert nearest.tolist() == [1, 0, 3, 2, 5, 4]
