"""The rates of this processor's plain kernels, in nanoseconds for each unit of work, for forms.py."""

import statistics
from collections.abc import Callable
from functools import partial

import numpy as np
import onnx
from sites import model_of, numbers, weights
from timing import cpu_seconds, load

ROWS, WIDTH, SIDE, CHANNELS = 8 * 128, 768, 32, 128
STATES = f"float[{ROWS},{WIDTH}]"
STATE_BYTES = 4 * ROWS * WIDTH
ROUNDS = 41


def nanoseconds_per_step(kind: str, step: str, constants: dict[str, np.ndarray], steps: int = 8) -> float:
    """What one more step adds to a chain of them, so that the cost of a run itself drops out."""

    def chain(length: int) -> Callable[[], object]:
        body = " ".join(step.format(x=f"x{i}", y=f"x{i + 1}") for i in range(length))
        model = model_of([f"{kind} x0", "bool flag"], [f"{kind} x{length}"], body, constants)
        model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
        session = load(model.SerializeToString())
        x = np.random.default_rng(0).standard_normal(session.get_inputs()[0].shape, np.float32)
        return partial(session.run, None, {"x0": x, "flag": np.array(True)})

    short, long = chain(steps), chain(2 * steps)
    return 1e9 * statistics.median(cpu_seconds(long) - cpu_seconds(short) for _ in range(ROUNDS)) / steps


def measure_rates() -> dict[str, float]:
    products, rng = ROWS * WIDTH * WIDTH, np.random.default_rng(0)
    integers = {"w": rng.integers(-63, 64, (WIDTH, WIDTH), np.int8)} | numbers(np.float32, scale=1e-3)
    image, filters = f"float[1,{CHANNELS},{SIDE},{SIDE}]", weights(w=(CHANNELS, CHANNELS, 3, 3))
    branch = """{y} = If<then_branch = yes () => (float[1] {y}_yes) {{ {y}_yes = Neg({x}) }},
                         else_branch = no () => (float[1] {y}_no) {{ {y}_no = Abs({x}) }}>(flag)"""
    step = nanoseconds_per_step
    return {
        "FLOAT_PRODUCT": step(STATES, "{y} = MatMul({x}, w)", weights(w=(WIDTH, WIDTH)), 2) / products,
        "INTEGER_PRODUCT": step(STATES, "{y} = com.microsoft.DynamicQuantizeMatMul({x}, w, scale)", integers, 2)
        / products,
        "CONVOLUTION": step(image, "{y} = Conv<pads=[1,1,1,1]>({x}, w)", filters, 2) / (filters["w"].size * SIDE**2),
        "STREAMED_BYTE": step(STATES, "{y} = Add({x}, x0)", {}) / (3 * STATE_BYTES),
        "MOVED_BYTE": step(STATES, "{y} = Gather({x}, order)", {"order": rng.permutation(ROWS)}) / (2 * STATE_BYTES),
        "BRANCH": step("float[1]", branch, {}, 32) - step("float[1]", "{y} = Neg({x})", {}, 32),
    }
