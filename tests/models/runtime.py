"""ONNX Runtime's CPU provider, and how close two of its results must be."""

import numpy as np
import onnxruntime as ort
from onnxruntime.capi import onnxruntime_pybind11_state as state

ERRORS = (state.Fail, state.InvalidArgument, state.InvalidGraph, state.NotImplemented, state.RuntimeException)

# The largest error, as a share of the largest magnitude in the expected tensor.
TOLERANCE = {np.dtype(np.float16): 2e-2, np.dtype(np.float32): 1e-4, np.dtype(np.float64): 1e-9}


def session(model, optimized=False):
    options = ort.SessionOptions()
    levels = ort.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_ENABLE_ALL if optimized else levels.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def run(model, feeds, optimized=False):
    """A list of outputs for each feed."""
    loaded = session(model, optimized)
    return [loaded.run(None, feed) for feed in feeds]


def assert_close(expected, actual, label, tolerance=None):
    """Elements that the original leaves infinite or NaN are outside the promise."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), (
        f"{label} is {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}"
    )
    if expected.dtype not in TOLERANCE:
        np.testing.assert_array_equal(actual, expected, label)
        return
    # Mask values are compared apart, as their size would hide any other error.
    ordinary = np.abs(expected) < np.finfo(expected.dtype).max / 4
    for chosen in (ordinary, np.isfinite(expected) & ~ordinary):
        want, got = expected[chosen].astype(np.float64), actual[chosen].astype(np.float64)
        error, magnitude = np.abs(got - want).max(initial=0), np.abs(want).max(initial=0)
        limit = (tolerance or TOLERANCE[expected.dtype]) * magnitude
        assert error <= limit, f"{label} is off by {error:.3g}, at a magnitude of {magnitude:.3g}"


def assert_same_runs(expected, actual, tolerance=None):
    for feed, (wanted, got) in enumerate(zip(expected, actual, strict=True)):
        for index, pair in enumerate(zip(wanted, got, strict=True)):
            assert_close(*pair, f"output {index} on feed {feed}", tolerance)


def last_real_tokens(output, mask=None):
    """The row of each sequence's last token that is not padding, as `tokens=last` returns it."""
    real = np.ones(output.shape[:2], bool) if mask is None else mask[:, -output.shape[1] :] != 0
    places = [max(np.flatnonzero(row), default=-1) for row in real]
    return output[np.arange(len(output)), places][:, None]
