"""Write one machine's figures into core/target/costs.def, for forms.py."""

import re
from pathlib import Path

from timing import processor

TABLE = Path(__file__).resolve().parents[2] / "core/target/costs.def"
FOOTER = "/* clang-format on */\n"

Rows = dict[tuple[str, str], tuple[float, str]]  # by macro and name: the figure and its source


def processor_class() -> str:
    features = processor()
    for feature, name in (("vnni", "VNNI"), ("avx512f", "AVX512"), ("avx2", "AVX2")):
        if feature in features:
            return name
    raise SystemExit(f"{TABLE.name} has no class for {features}")


def guess_rates(classes: dict[str, Rows]) -> None:
    known = {key: figure for key, (figure, _) in classes["AVX2"].items() if key[0] == "RATE"}
    for name, rows in classes.items():
        guesses = known | ({("RATE", "INTEGER_PRODUCT"): known["RATE", "FLOAT_PRODUCT"] / 4} if name == "VNNI" else {})
        for key, guess in guesses.items():
            if key not in rows or rows[key][1] == "GUESSED":
                rows[key] = guess, "GUESSED"


def write_costs(rates: dict[str, float], speeds: dict[str, float]) -> None:
    """The rows that were not measured this time stay."""
    text, own = TABLE.read_text(), processor_class()
    machines = dict(re.findall(r'^PROCESSOR\((\w+), CPU, "(.*)"\)', text, re.MULTILINE)) | {own: processor()}
    classes: dict[str, Rows] = {name: {} for name in sorted(machines)}
    for macro, name, row, figure, source in re.findall(r"^(RATE|SPEED)\((\w+), (\w+), (.+), (\w+)\)", text, re.M):
        classes[name][macro, row] = float(figure), source
    for macro, figures in (("RATE", rates), ("SPEED", speeds)):
        classes[own] |= {(macro, row): (figure, "MEASURED") for row, figure in figures.items()}
    guess_rates(classes)
    text = text[: text.index("\nPROCESSOR(")]
    for name, rows in classes.items():
        text += f'\nPROCESSOR({name}, CPU, "{machines[name]}")\n'
        for (macro, row), (figure, source) in sorted(rows.items()):
            text += f"{macro}({name}, {row}, {float(f'{figure:.3g}'):g}, {source})\n"
    TABLE.write_text(text + FOOTER)
