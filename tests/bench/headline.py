"""The table and the chart of the README: one model of each kind, exact and at int8, beside the peers.

`prepare` fetches what is missing, and makes onnxfuse's results anew. `time` checks them, times the rows into
docs/benchmarks.json, and publishes. `publish` writes the tables and the chart from that file.
"""

import argparse
import importlib.metadata
import json
import logging
import multiprocessing
import shutil
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import convolution_models
import generation
import pretrained
import torch
import transformers
from headline_chart import draw
from headline_rows import ROWS, Row
from headline_tables import FIGURES, write_tables
from headline_tools import Tool, onnxfuse
from timing import median_speedups, processor, take_turns

MIN_ROUNDS, SECONDS_PER_ROW = 3, 15
PACKAGES = ("onnxruntime", "openvino", "nncf", "ctranslate2")


def fetch_sampled(root: Path, name: str) -> None:
    if not (root / name / "evaluation").exists():
        pretrained.python(Path(__file__).with_name("sampled_models.py"), root, name)


FETCHERS = {
    "pretrained": lambda root, name: pretrained.main(root, {name: pretrained.MODELS[name]}),
    "seq2seq": lambda root, name: generation.prepare(generation.MODELS[name], root / name),
    "convolutional": lambda root, name: convolution_models.main(root, [name]),
    "zoo": fetch_sampled,
}


def ours(row: Row, given: argparse.Namespace) -> list[Tool]:
    options = {"exact": row.options}
    if row.int8_options is not None:
        options["int8"] = f"{row.options} {row.int8_options}".strip()
    return [onnxfuse(given.onnxfuse, given.ort_library, *each) for each in options.items()]


def make(tool: Tool, source: Path) -> None:
    """Under another name first, so that an interrupted run leaves nothing that looks finished."""
    folder = tool.folder(source)
    unfinished = folder.with_name(f"{folder.name}.part")
    for stale in (folder, unfinished):
        shutil.rmtree(stale, ignore_errors=True)
    unfinished.mkdir()
    tool.make(source, unfinished)
    unfinished.rename(folder)


def prepare(row: Row, source: Path, given: argparse.Namespace) -> None:
    FETCHERS[row.family](source.parent, source.name)
    for peer in row.peers:
        if not peer.folder(source).exists():
            make(peer, source)
    for tool in ours(row, given):
        make(tool, source)
    if row.measure.needs_verify:
        models = [folder / "model.onnx" for folder in (source, ours(row, given)[0].folder(source))]
        flags = [f"--feeds={source / 'feed.npz'}", f"--ort-library={given.ort_library}"]
        subprocess.run([given.onnxfuse, "verify", *models, *flags], check=True, stdout=subprocess.DEVNULL)


def race(source: Path, given: argparse.Namespace) -> dict:
    """In the CPU time of the process, since OpenVINO and CTranslate2 may compute on a thread of their own."""
    row = ROWS[source.name]
    tools, feeds = [*ours(row, given), *row.peers], row.feeds(source)
    binders = [tool.start(source, tool.folder(source)) for tool in (row.original, *tools)]
    wanted, *outputs = ([bind(feed)().copy() for feed in feeds] for bind in binders)
    closeness = [row.measure.closeness(wanted, got) for got in outputs]
    if not closeness[0] >= row.measure.exact_from:
        sys.exit(f"{row.label}: onnxfuse's exact result is wrong, at {closeness[0]:.1f} {row.measure.unit}")

    seconds, min_rounds = (0, 1) if given.quick else (SECONDS_PER_ROW, MIN_ROUNDS)
    rounds = take_turns([bind(feeds[0]) for bind in binders], seconds, min_rounds, time.process_time)
    # For equal amounts of output, as a quantized voice may speak for longer.
    gains = zip(median_speedups(rounds)[1:], outputs, strict=True)
    speedups = [gain * got[0].size / wanted[0].size for gain, got in gains]
    return {
        "label": row.label,
        "workload": row.workload,
        "unit": row.measure.unit,
        "rounds": len(rounds),
        "original_seconds": round(statistics.median(times[0] for times in rounds), 4),
        "contenders": [
            {"name": tool.name, "how": tool.how, "precision": tool.precision}
            | {"speedup": round(speedup, 2), "closeness": round(close, 1)}
            for tool, speedup, close in zip(tools, speedups, closeness, strict=True)
        ],
    }


def machine(program: Path) -> dict:
    ours_version = subprocess.run([program, "--version"], check=True, capture_output=True, text=True).stdout.split()[-1]
    versions = {"onnxfuse": ours_version} | {name: importlib.metadata.version(name) for name in PACKAGES}
    return {"processor": processor(), "versions": versions | {"onnxruntime-genai": pretrained.BUILDER_VERSION}}


def record(path: Path, name: str, measured: dict, program: Path) -> None:
    """Rows from another processor or other versions are dropped, since the file names only one of each."""
    here, stored = machine(program), json.loads(path.read_text()) if path.exists() else {}
    rows = (stored["rows"] if here.items() <= stored.items() else {}) | {name: measured}
    figures = here | {"rows": {name: rows[name] for name in ROWS if name in rows}}
    path.write_text(json.dumps(figures, indent=1, ensure_ascii=False) + "\n")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("phase", choices=["prepare", "time", "publish"])
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)}; the default is all")
    parser.add_argument("--onnxfuse", type=Path, default="build/onnxfuse")
    parser.add_argument("--ort-library", type=Path, default="build/onnxruntime/libonnxruntime.so")
    parser.add_argument("--project", type=Path, default=".", help="the folder with README.md and docs")
    parser.add_argument("--quick", action="store_true", help="one round, to try the benchmark out")
    for family in FETCHERS:
        parser.add_argument(f"--{family}", type=Path, default=f"build/{family}", metavar="FOLDER")
    given = parser.parse_intermixed_args()
    if unknown := given.rows - ROWS.keys():
        parser.error(f"no such row: {', '.join(unknown)}")
    return given


def main(given: argparse.Namespace) -> None:
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    logging.disable(logging.WARNING)
    for name in given.rows or ROWS:
        row = ROWS[name]
        source = getattr(given, row.family) / name
        if given.phase == "prepare":
            prepare(row, source, given)
        elif given.phase == "time":
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as apart:  # to get all its memory back
                measured = apart.submit(race, source, given).result()
            record(given.project / FIGURES, name, measured, given.onnxfuse)
            print(f"{row.label}, {measured['original_seconds']} s", *measured["contenders"], sep="\n  ", flush=True)
    if given.phase != "prepare":
        figures = json.loads((given.project / FIGURES).read_text())
        draw(figures, given.project / "docs/speed.svg")
        write_tables(figures, given.project)


if __name__ == "__main__":
    main(parse_arguments())
