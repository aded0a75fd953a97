"""The headline benchmark's figures as the tables of README.md and docs/benchmarks.md."""

import re
from collections.abc import Callable
from pathlib import Path

FIGURES = "docs/benchmarks.json"
MARKED = re.compile(r"(?<=<!-- headline -->\n).*?(?=<!-- /headline -->)", re.DOTALL)
PRECISIONS = ("exact", "int8")
SHOWN_UNITS = {"dB": " dB", "%": "%"}  # those that tell accuracy
RUINED_BELOW_DB = 10
FOOTNOTE = f"† Under {RUINED_BELOW_DB} dB: badly distorted."


def is_ruined(row: dict, contender: dict) -> bool:
    return row["unit"] == "dB" and contender["closeness"] < RUINED_BELOW_DB


def finalists(row: dict, precision: str) -> list[dict | None]:
    """onnxfuse, and the fastest peer. A ruined peer counts only if all are."""
    field = [each for each in row["contenders"] if each["precision"] == precision]
    sides = [[each for each in field if (each["name"] == "onnxfuse") == is_ours] for is_ours in (True, False)]
    return [max(side, key=lambda each: (not is_ruined(row, each), each["speedup"]), default=None) for side in sides]


def cell(row: dict, contender: dict | None, rival: dict | None, with_error: bool) -> str:
    if not contender:
        return "–"
    ruined = is_ruined(row, contender)
    wins = not ruined and (not rival or is_ruined(row, rival) or contender["speedup"] > rival["speedup"])
    words = [f"**{contender['speedup']:.2f}**" if wins else f"{contender['speedup']:.2f}{'†' * ruined}"]
    if contender["name"] != "onnxfuse":
        words.append(contender["name"])
    if with_error and row["unit"] in SHOWN_UNITS:
        words.append(f"({contender['closeness']:.0f}{SHOWN_UNITS[row['unit']]})")
    return " ".join(words)


def cells(row: dict, with_errors: bool) -> list[str]:
    found = []
    for precision in PRECISIONS:
        ours, peer = finalists(row, precision)
        with_error = with_errors and precision == "int8"
        found += [cell(row, ours, peer, with_error), cell(row, peer, ours, with_error)]
    return found


def table(first_columns: list[str], rows: list[list[str]]) -> str:
    columns = [*first_columns, "Exact", "Best peer", "int8", "Best peer"]
    lines = "\n".join([" | ".join(columns), "|".join(["---"] * len(columns)), *map(" | ".join, rows)])
    return f"\n{lines}\n\n" + f"{FOOTNOTE}\n\n" * ("†" in lines)


def compact(figures: dict) -> str:
    return table(["Model"], [[row["label"], *cells(row, with_errors=False)] for row in figures["rows"].values()])


def workload(row: dict) -> str:
    """With onnxfuse's options, and in brackets those that only int8 has."""
    exact, int8 = (ours["how"] if (ours := finalists(row, precision)[0]) else "" for precision in PRECISIONS)
    further = int8.removeprefix(exact).strip()
    return row["workload"] + f"; `{exact}`" * bool(exact) + f" (int8: `{further}`)" * bool(further)


def detailed(figures: dict) -> str:
    rows = [[row["label"], workload(row), *cells(row, with_errors=True)] for row in figures["rows"].values()]
    versions = ", ".join(f"{name} {version}" for name, version in figures["versions"].items())
    return table(["Model", "Workload; options"], rows) + f"{figures['processor']}; {versions}.\n\n"


PAGES: dict[str, Callable[[dict], str]] = {"docs/benchmarks.md": detailed, "README.md": compact}


def write_tables(figures: dict, project: Path) -> None:
    for page, render in PAGES.items():
        text = (project / page).read_text()
        marked = MARKED.search(text)
        if not marked:
            raise ValueError(f"{page} lacks the lines <!-- headline --> and <!-- /headline -->")
        (project / page).write_text(text[: marked.start()] + render(figures) + text[marked.end() :])
