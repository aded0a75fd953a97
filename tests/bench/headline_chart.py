"""The headline benchmark's figures as a bar chart, in colours that read on a light page and on a dark one."""

from pathlib import Path

import matplotlib
from headline_tables import finalists, is_ruined
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

INK, PEER = "#768390", "#9aa4af"
COLOURS = {"exact": "#2f81f7", "int8": "#e8803a"}
BAR, GAP = 0.2, 0.03
STYLE = {
    "font.family": "sans-serif",
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "font.size": 10,
    "svg.fonttype": "none",
    "svg.hashsalt": "onnxfuse",  # the same figures give the same bytes
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], INK),
}


def draw_row(axes: Axes, place: int, row: dict) -> None:
    for (precision, colour), left in zip(COLOURS.items(), (place - 2 * BAR - GAP / 2, place + GAP / 2), strict=True):
        for contender, fill, x in zip(finalists(row, precision), (colour, PEER), (left, left + BAR), strict=True):
            if contender:
                height, ruined = contender["speedup"], is_ruined(row, contender)
                axes.bar(x, height, BAR * 0.92, align="edge", color=fill, alpha=0.35 if ruined else 1)
                axes.text(x + BAR * 0.46, height + 0.04, f"{height:.1f}{'†' * ruined}", ha="center", size=7.5)


def draw(figures: dict, path: Path) -> None:
    rows = list(figures["rows"].values())
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(11, 2.9), layout="constrained")
        axes = figure.subplots()
        for place, row in enumerate(rows):
            draw_row(axes, place, row)
        axes.axhline(1, color=INK, linewidth=0.7, linestyle=(0, (4, 3)), zorder=0)
        axes.set_xticks(range(len(rows)), [row["label"].replace(" ", "\n") for row in rows], size=9)
        axes.set_yticks([1], ["1×"])
        axes.set_xlim(-0.55, len(rows) - 0.45)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        axes.set_title("Speed-up over the original in ONNX Runtime, one thread", loc="left", size=10, pad=14)
        keys = {f"onnxfuse, {precision}": colour for precision, colour in COLOURS.items()} | {"best peer": PEER}
        patches = [Patch(color=colour, label=label) for label, colour in keys.items()]
        axes.legend(handles=patches, loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False, handlelength=1)
        figure.savefig(path, transparent=True, metadata={"Date": None, "Creator": None})
