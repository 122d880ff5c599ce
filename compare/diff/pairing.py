"""Set the entries of several saved files side by side, as the cases of one run."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from compare.analysis.group_labels import distinct
from compare.diff.caveats import add_caveats
from compare.diff.entries import Entry
from compare.errors import InputError
from compare.graphs.table import GRAPHS_FACT
from compare.records import Case, CaseResult, Cell, Measurement

Item = TypeVar("Item")
Problem = dict[str, Cell]

_UNLABELLED = ("model", "precision")  # their values speak for themselves in a case's name


def pair_files(labels: Sequence[str], files: Sequence[list[Entry]]) -> list[CaseResult]:
    """Entries meet by problem, then by variant. The first file is the baseline."""
    keys = _distinguishing_keys(files)
    by_problem: list[dict[str, list[Entry]]] = []
    for entries in files:
        by_problem.append(defaultdict(list))
        for entry in entries:
            by_problem[-1][_describe({key: entry.problem.get(key) for key in keys})].append(entry)
    results: list[CaseResult] = []
    for problem, groups, problems_in_order in _align(by_problem):
        variants = _align([_by_variant(group or []) for group in groups])
        for variant, row, variants_in_order in variants:
            result = _case(labels, row, keys, problem, variant if len(variants) > 1 else "")
            if problems_in_order or variants_in_order:
                result.notes.append(
                    "the files name their runs differently, so they were paired in the order written"
                )
            results.append(result)
    for result, name in zip(results, distinct([result.case.name for result in results]), strict=True):
        result.case.name = name
    if not any(_is_present(r.measurements[0]) and any(map(_is_present, r.measurements[1:])) for r in results):
        held = "; ".join(
            f"{label} has {_some(list(groups))}" for label, groups in zip(labels, by_problem, strict=True)
        )
        raise InputError(
            f"the files have no run in common: {held}. Give files of the same commands, or of one each."
        )
    return results


def split_file(entries: list[Entry]) -> tuple[list[str], list[list[Entry]]]:
    """Treat one file's variants as sides; where it has none, its problems."""
    by_problem: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        by_problem[_describe(entry.problem)].append(entry)
    sides: dict[str, list[Entry]] = defaultdict(list)
    for problem, group in by_problem.items():
        for variant, entry in _by_variant(group).items():
            sides[variant if len(by_problem) < len(entries) else problem].append(entry)
    return list(sides), list(sides.values())


def _distinguishing_keys(files: Sequence[list[Entry]]) -> list[str]:
    """The parts of a problem that every file states and that vary within one. The others only draw warnings."""
    stated = [dict.fromkeys(key for entry in entries for key in entry.problem) for entries in files]
    return [
        key
        for key in stated[0]
        if all(key in keys for keys in stated)
        and any(len({entry.problem.get(key) for entry in entries}) > 1 for entries in files)
    ]


def _by_variant(entries: list[Entry]) -> dict[str, Entry]:
    """Names the entries by whatever differs among them."""
    if len(entries) == 1:
        return {entries[0].variant or "default": entries[0]}
    varying = _distinguishing_keys([entries])
    aspects = [
        [_describe({key: entry.problem.get(key) for key in varying}) for entry in entries],
        [entry.variant for entry in entries],
        [entry.measurement.facts["tool"] for entry in entries],
        ["+".join(entry.measurement.facts.get("gemm_providers", ())) for entry in entries],
    ]
    names = [""] * len(entries)
    for aspect in aspects:
        longer = [f"{name} {word}".strip() for name, word in zip(names, aspect, strict=True)]
        if len(set(longer)) > len(set(names)):
            names = longer
    unnamed = "default" if any(names) else "run"
    return dict(zip(distinct([name or unnamed for name in names]), entries, strict=True))


def _align(sides: Sequence[dict[str, Item]]) -> list[tuple[str, list[Item | None], bool]]:
    """Rows of (name, each side's item, whether any was placed by order alone).

    A side that shares no name with the others is set against every row if it has one item, and goes by order
    if it has as many as there are rows.
    """
    names = list(next((side for side in sides if len(side) > 1), next(filter(None, sides))))
    placed: list[dict[str, Item]] = []
    in_order = False
    for side in sides:
        if side.keys().isdisjoint(names) and len(side) == 1:
            side = dict.fromkeys(names, next(iter(side.values())))
        elif side.keys().isdisjoint(names) and len(side) == len(names):
            side, in_order = dict(zip(names, side.values(), strict=True)), True
        placed.append(side)
    every_name = dict.fromkeys(name for side in placed for name in side)
    return [(name, [side.get(name) for side in placed], in_order) for name in every_name]


def _case(
    labels: Sequence[str], row: list[Entry | None], keys: list[str], problem_name: str, variant: str
) -> CaseResult:
    problems = [entry.problem for entry in row if entry]
    stated = {key: value for problem in problems for key, value in problem.items()}
    agreed = {
        key: value for key, value in stated.items() if all(problem.get(key) == value for problem in problems)
    }
    if all(key in agreed or key not in stated for key in keys):
        problem_name = _describe(agreed)
    measurements = [
        replace(
            entry.measurement,
            backend=label,
            notes=[*entry.measurement.notes],
            unlike=[*entry.measurement.unlike],
            variations=[],
            columns={**entry.measurement.columns},
        )
        if entry
        else Measurement(label, "skipped", notes=["its file has no such run"])
        for label, entry in zip(labels, row, strict=True)
    ]
    columns = {key: value for key, value in agreed.items() if key != "case"}
    case = Case(" / ".join(filter(None, (problem_name, variant))) or "logs", "log", columns)
    result = CaseResult(case, measurements, design="independent")
    graphs = {
        key: graph for entry in row if entry for key, graph in entry.case_facts.get(GRAPHS_FACT, {}).items()
    }
    if graphs:
        result.facts[GRAPHS_FACT] = graphs
    add_caveats(result, [entry.problem if entry else {} for entry in row])
    return result


def _describe(problem: Problem) -> str:
    if problem.get("case"):
        return str(problem["case"])
    stated = {key: value for key, value in problem.items() if value is not None}
    return " ".join(str(value) if key in _UNLABELLED else f"{key}={value}" for key, value in stated.items())


def _is_present(measurement: Measurement) -> bool:
    return "tool" in measurement.facts


def _some(names: list[str]) -> str:
    return ", ".join(repr(name) for name in names[:3]) + (
        f" and {len(names) - 3} more" if len(names) > 3 else ""
    )
