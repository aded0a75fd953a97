"""The headline tables show the figures that the benchmark stored."""

import json
import runpy

import pytest
from harness import ROOT

tables = runpy.run_path(ROOT / "tests/bench/headline_tables.py")
FIGURES = json.loads((ROOT / tables["FIGURES"]).read_text())
MOST_WORDS_IN_THE_README = 150


@pytest.mark.parametrize("page", tables["PAGES"])
def test_a_page_has_the_stored_figures(page):
    assert tables["MARKED"].findall((ROOT / page).read_text()) == [tables["PAGES"][page](FIGURES)]


def test_the_table_of_the_readme_is_short():
    assert len(tables["compact"](FIGURES).split()) <= MOST_WORDS_IN_THE_README


@pytest.mark.parametrize(
    ("peers", "shown"),
    [
        ({"A": (1.2, 30), "B": (1.4, 20)}, ["**1.50**", "1.40 B"]),
        ({"A": (1.2, 30), "B": (1.9, 20)}, ["1.50", "**1.90** B"]),
        ({"A": (1.2, 30), "B": (1.9, 5)}, ["**1.50**", "1.20 A"]),
        ({"B": (1.9, 5)}, ["**1.50**", "1.90† B"]),
    ],
)
def test_the_best_peer_is_the_fastest_that_is_not_ruined(peers, shown):
    contenders = [
        {"name": name, "precision": "int8", "speedup": speedup, "closeness": decibels}
        for name, (speedup, decibels) in ({"onnxfuse": (1.5, 25)} | peers).items()
    ]
    assert tables["cells"]({"unit": "dB", "contenders": contenders}, with_errors=False) == ["–", "–", *shown]
