"""onnxfuse against cp on one model, in alternation.

usage: copy_ratio.py ONNXFUSE MODEL_FOLDER TARGET
"""

import statistics
import sys
import tempfile
from pathlib import Path

from measure import cost_of

PAIRS = 5


def pair(binary, folder, target):
    with tempfile.TemporaryDirectory(dir=folder.parent) as out:
        copy = cost_of("cp", *folder.iterdir(), out)
    with tempfile.TemporaryDirectory(dir=folder.parent) as out:
        flags = ["--target", target, "--verify", "off"]
        own = cost_of(binary, "optimize", folder / "model.onnx", "-o", Path(out, "model.onnx"), *flags)
    assert not (copy.failure or own.failure), copy.failure or own.failure
    return copy, own


def main(binary, folder, target):
    pair(binary, Path(folder), target)  # fills the page cache
    pairs = [pair(binary, Path(folder), target) for _ in range(PAIRS)]
    ratios = [own.seconds / copy.seconds for copy, own in pairs]
    copy_seconds, own_seconds = (statistics.median(cost.seconds for cost in side) for side in zip(*pairs, strict=True))
    print(
        f"{Path(folder).name}: cp {copy_seconds:.2f} s, onnxfuse {own_seconds:.2f} s, ratio "
        f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}), "
        f"{max(own.megabytes for _, own in pairs):.0f} MB"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
