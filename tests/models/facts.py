"""Compares what the core infers of each value with what ONNX Runtime really produces.

As a script, `facts.py FOLDER...` does so for folders of model.onnx and feed*.npz, and prints the totals.
"""

import json
import math
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import exports
import numpy as np
import onnx
import oracle
import runtime
from builder import element_type

DUMP_FACTS = oracle.ONNXFUSE.parent / "tests/tools/dump_facts"
DERIVED = {"floor_div": lambda a, b: a // b, "min": min, "max": max, "broadcast": lambda a, b: b if a == 1 else a}


class Assignment:
    """The number that each atom stands for in one run."""

    def __init__(self, atoms):
        self.atoms, self.numbers, self.open = atoms, {}, set()

    def atom(self, atom):
        about = self.atoms[atom]
        if atom not in self.numbers and about["kind"] != "free" and atom not in self.open:
            self.open.add(atom)  # an operand may have been learned to equal an expression in this very atom
            operands = [self.evaluate(operand) for operand in about["operands"]]
            self.open.remove(atom)
            if None not in operands:
                self.bind(atom, DERIVED[about["kind"]](*operands))
        return self.numbers.get(atom)

    def bind(self, atom, number):
        about = self.atoms[atom]
        assert about["low"] <= number <= (math.inf if about["high"] is None else about["high"]), (number, about)
        self.numbers[atom] = number

    def evaluate(self, polynomial):
        terms = [[coefficient, *map(self.atom, atoms)] for coefficient, *atoms in polynomial]
        return None if any(None in term for term in terms) else sum(map(math.prod, terms))

    def observe(self, polynomial, number):
        """True if that tests the polynomial, and False if it only tells what a new atom is."""
        value = self.evaluate(polynomial)
        if value is None and len(polynomial) == 1 and polynomial[0][0] == 1 and len(polynomial[0]) == 2:
            self.bind(polynomial[0][1], number)
        assert value in (None, number), f"inferred as {value}, but is {number}"
        return value is not None


def inferred(model):
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(model.SerializeToString())
        return json.loads(subprocess.run([DUMP_FACTS, file.name], stdout=subprocess.PIPE, check=True).stdout)


def produced(model, feeds):
    """For each feed, every tensor of the main graph by name."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    outputs = {value.name for value in model.graph.output}
    names = [name for node in model.graph.node for name in node.output if name and name not in outputs]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    for feed, results in zip(feeds, runtime.run(model, feeds), strict=True):
        values = feed | {value.name: result for value, result in zip(model.graph.output, results, strict=True)}
        yield {name: value for name, value in values.items() if isinstance(value, np.ndarray)}


def compare_value(fact, actual, assignment, totals):
    totals["values"] += 1
    if fact["type"]:
        totals["types"] += 1
        assert fact["type"] == element_type(actual.dtype), f"inferred as type {fact['type']}, but is {actual.dtype}"
    if fact["shape"] is not None:
        totals["ranks"] += 1
        totals["sizes"] += actual.ndim
        for polynomial, size in zip(fact["shape"], actual.shape, strict=True):
            totals["sizes predicted"] += assignment.observe(polynomial, size)
    for polynomial, element in zip(fact["contents"], actual.flat, strict=False):
        totals["elements predicted"] += polynomial is not None and assignment.observe(polynomial, int(element))


def compare(case):
    """Asserts that no fact is false, and counts how much was known."""
    model = onnx.load(case.model) if isinstance(case.model, Path) else case.model
    facts, totals = inferred(model), Counter()
    for feed, values in zip(case.feeds, produced(model, case.feeds), strict=True):
        assignment = Assignment(facts.get(""))
        for name in facts:
            try:
                # A value that is fed tests nothing: it may be a dummy, and only tells what the atoms are.
                if name in feed:
                    _read_input(facts[name], feed[name], assignment)
                elif name in values:
                    compare_value(facts[name], values[name], assignment, totals)
            except (AssertionError, ValueError) as error:
                raise AssertionError(f"'{name}': {error}") from error
    return totals


def _read_input(fact, actual, assignment):
    for polynomial, size in zip(fact["shape"] or [], actual.shape, strict=False):
        if assignment.evaluate(polynomial) is None:
            assignment.observe(polynomial, size)


def main(folders):
    totals = Counter()
    for folder in map(Path, folders):
        try:
            totals += compare(exports.load_folder(folder))
            totals["models"] += 1
        except Exception as error:
            print(f"{folder.name}: {error}"[:200])
            totals["false" if isinstance(error, AssertionError) else "not runnable"] += 1
    print(dict(totals))
    return bool(totals["false"])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
