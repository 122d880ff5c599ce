"""What report.html and summary.md both say about a run."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from compare.analysis.results import FAILURES, Analysis, CaseAnalysis, Comparison, Summary
from compare.analysis.sweeps import floor_multiple
from compare.graphs.table import SIDE_FACT
from compare.records import CHECK_FACT, UNCHECKED_FACT, Json
from compare.render.check_text import check_sentence, check_tally
from compare.render.sentences import conclusion, contention_warning, lacks_repeats, profile_warning
from compare.render.text import command_line, duration, ratio

FEW_CASES = 6  # up to here each comparison gets a sentence; beyond, each candidate does
_BY_CONCERN = (*FAILURES, "slower", "faster", "undecided", "skipped", "same")
# Results and bookkeeping, as opposed to conditions.
_NOT_CONDITIONS = {
    SIDE_FACT, "graph", "ceilings", "driver_log", "flops", "bytes", "report", "rate", "node_shapes", "sole_kernel",
    CHECK_FACT, UNCHECKED_FACT, "aiter_row",
}  # fmt: skip


@dataclass(frozen=True)
class Finding:
    verdict: str
    subject: str  # its case, where the run has several
    text: str
    measured: str = ""  # leads in place of a verdict that only lacks repeats


def title(analysis: Analysis) -> str:
    cases = [case.result.case for case in analysis.cases]
    if len(cases) == 1:
        return cases[0].name
    subjects = dict.fromkeys(str(case.columns.get("model") or case.kind) for case in cases)
    return f"{', '.join(list(subjects)[:3])}: {len(cases):,} cases" if cases else "No finished cases"


def findings(analysis: Analysis) -> list[Finding]:
    if analysis.cases and analysis.cases[0].result.case.kind == "tune":
        return []  # each problem has finalists of its own; its view sums them up
    if len(analysis.cases) > FEW_CASES:
        return list(_tallies(analysis))
    budget_s, found = analysis.info.settings.get("budget_s"), []
    for case in analysis.cases:
        subject = case.result.case.name if len(analysis.cases) > 1 else ""
        found += [Finding(c.verdict, subject, _sentence(c, budget_s), _measured(c)) for c in case.comparisons]
        if not case.comparisons:
            found += [Finding(s.measurement.status, subject, _alone(s)) for s in case.summaries]
    return found


def unfinished(analysis: Analysis) -> str:
    done, planned = len(analysis.cases), analysis.planned
    return f"Only {done:,} of this run's {planned:,} cases are finished." if analysis.unfinished else ""


def verdict_tally(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in _BY_CONCERN if counts[verdict])


def by_concern(cases: Sequence[CaseAnalysis]) -> list[CaseAnalysis]:
    """Broken ones, then those shown to be slower, then the rest; the lowest speed-up first among each.

    Without a candidate, the worst is the furthest from its floor.
    """

    def rank(case: CaseAnalysis) -> tuple[bool, bool, float]:
        is_broken = any(summary.measurement.status in FAILURES for summary in case.summaries)
        is_slower = any(comparison.verdict == "slower" for comparison in case.comparisons)
        speedups = [c.speedup.value if c.speedup else math.inf for c in case.comparisons]
        return (
            not is_broken,
            not is_slower,
            min(speedups or [-(floor_multiple(s) or 0) for s in case.summaries]),
        )

    return sorted(cases, key=rank)


def sides(case: CaseAnalysis) -> Iterator[tuple[Summary, Comparison | None, str]]:
    """Each back end, its comparison with the baseline, and the word for how it did."""
    for summary, comparison in zip(case.summaries, [None, *case.comparisons], strict=False):
        word: str = summary.measurement.status
        if word == "ok" and comparison is None:
            word = "baseline"
        elif word == "ok" and comparison is not None:
            word = comparison.verdict if comparison.baseline.measurement.status == "ok" else "no baseline"
        yield summary, comparison, word


def notes(case: CaseAnalysis) -> list[str]:
    shows_parts = case.result.case.kind in ("model", "log")
    of_sides = ((s.backend, [*s.notes, profile_warning(s) * shows_parts]) for s in case.summaries)
    return [*case.result.notes, *(f"{name}: {note}" for name, own in of_sides for note in own if note)]


def kind_of_note(note: str) -> str:
    """Notes that differ only in their numbers are of one kind."""
    return re.sub(r"\d[\d.,e+-]*", "", note)


def common_notes(analysis: Analysis) -> list[str]:
    """The first note of each kind, with the number of cases that have one; the most frequent first."""
    cases_of: dict[tuple[str, str], set[int]] = {}
    wordings: dict[tuple[str, str], dict[str, None]] = {}
    for position, case in enumerate(analysis.cases):
        for prefix, own in [("", case.result.notes), *((f"{s.backend}: ", s.notes) for s in case.summaries)]:
            for note in own:
                kind = prefix, kind_of_note(note)
                cases_of.setdefault(kind, set()).add(position)
                wordings.setdefault(kind, {})[prefix + note] = None
    lines = []
    for kind in sorted(cases_of, key=lambda kind: -len(cases_of[kind])):
        first, *others = wordings[kind]
        varying = "; the numbers vary" if others else ""
        lines.append(f"{first} ({len(cases_of[kind]):,} of {len(analysis.cases):,} cases{varying})")
    return lines


def differences(case: CaseAnalysis) -> dict[str, list[str]]:
    """The conditions that were not alike for all sides that ran: name -> each side's value."""
    conditions = [_flattened(summary.measurement.facts) for summary in case.summaries]
    ran = [facts for facts, s in zip(conditions, case.summaries, strict=True) if s.measurement.status == "ok"]
    names = sorted({name for facts in ran for name in facts})
    return {
        name: [facts.get(name, "") for facts in conditions]
        for name in names
        if len({facts.get(name) for facts in ran}) > 1
    }


def environment(analysis: Analysis) -> dict[str, str]:
    """Where the run was measured. Saved logs were not measured on the machine that compared them."""
    info, machine = analysis.info, analysis.info.machine
    devices = dict.fromkeys(case.result.device for case in analysis.cases if case.result.device)
    weights = dict.fromkeys(str(w) for case in analysis.cases if (w := case.result.facts.get("weights")))
    rows = {"device": ", ".join(devices), "weights": ", ".join(weights), **info.tags}
    if any(case.result.design != "independent" for case in analysis.cases):
        host = (("cpu", "{}"), ("cores", "{} cores"), ("memory_gb", "{} GB"), ("system", "{}"))
        rows["host"] = ", ".join(form.format(machine[key]) for key, form in host if key in machine)
        rows["GPUs"] = "; ".join(
            ", ".join(f"{key} {gpu[key]}" for key in ("name", "arch", "memory", "driver") if gpu.get(key))
            for gpu in machine.get("gpus", [])
        )
        rows["libraries"] = ", ".join(f"{name} {version}" for name, version in info.versions.items())
    if "tolerance_pct" in info.settings:
        rows["tolerance"] = f"{info.settings['tolerance_pct']:g}%"
    return {name: value for name, value in rows.items() if value}


def reproduction(command: Sequence[str]) -> str:
    """Without --out and --resume, with which it would be refused or measure nothing."""
    return command_line([word for word in _without(command, "--out") if word != "--resume"])


def case_command(analysis: Analysis, case: CaseAnalysis) -> str:
    """Empty unless it is one of several cases that a command measured."""
    if len(analysis.cases) < 2 or "cases_hash" not in analysis.info.settings:
        return ""
    return reproduction([*_without(analysis.info.command, "--case"), "--case", case.result.case.name])


def _without(command: Sequence[str], flag: str) -> Iterator[str]:
    """Of a flag that takes a value."""
    words = iter(command)
    for word in words:
        if word == flag:
            next(words, None)
        elif not word.startswith(f"{flag}="):
            yield word


def _tallies(analysis: Analysis) -> Iterator[Finding]:
    pairs: dict[tuple[str, str], list[Comparison]] = {}
    for comparison in analysis.comparisons:
        pairs.setdefault((comparison.candidate.backend, comparison.baseline.backend), []).append(comparison)
    for (candidate, baseline), comparisons in pairs.items():
        counts = Counter(comparison.verdict for comparison in comparisons)
        text = f"{candidate} against {baseline} in {len(comparisons):,} cases: {verdict_tally(counts)}."
        if timed := sorted((c.speedup.value, c.result.case.name) for c in comparisons if c.speedup):
            text += (
                f" Geometric mean speed-up {ratio(geometric_mean(value for value, _ in timed))}; "
                f"lowest {ratio(timed[0][0])} ({timed[0][1]}), highest {ratio(timed[-1][0])} ({timed[-1][1]})."
            )
        verdict = next(verdict for verdict in _BY_CONCERN if counts[verdict])
        if verdict == "slower" and counts["faster"]:
            verdict = "mixed"
        elif len(counts) > 1:
            verdict = f"some {verdict}"
        checks = check_tally([side for c in comparisons for side in (c.baseline, c.candidate)])
        yield Finding(verdict, "", " ".join(filter(None, [text, checks, contention_warning(comparisons)])))
    if not pairs:
        statuses = Counter(s.measurement.status for case in analysis.cases for s in case.summaries)
        tally = ", ".join(f"{count:,} {status}" for status, count in statuses.most_common())
        worst = next((status for status in (*FAILURES, "ok") if status in statuses), "skipped")
        checks = check_tally([summary for case in analysis.cases for summary in case.summaries])
        yield Finding(worst, "", f"One back end, so nothing to compare: {tally}. {checks}".rstrip())


def _sentence(comparison: Comparison, budget_s: float | None) -> str:
    sentence = conclusion(comparison, budget_s).removeprefix("Undecided: ")  # the verdict stands beside it
    for side in (comparison.candidate, comparison.baseline):
        if side.measurement.status != "ok" and side.notes:
            return f"{sentence} Cause: {side.notes[0]}"
    return sentence


def _measured(comparison: Comparison) -> str:
    return ratio(comparison.speedup.value) if comparison.speedup and lacks_repeats(comparison) else ""


def _alone(summary: Summary) -> str:
    if summary.time is None:
        return f"{summary.backend} has no time: {'; '.join(summary.notes) or summary.measurement.status}"
    return f"{summary.backend} takes {duration(summary.time.value)}. {check_sentence(summary)}"


def _flattened(facts: Json) -> dict[str, str]:
    flat: dict[str, str] = {}
    for name, value in facts.items():
        if name in _NOT_CONDITIONS or value is None:
            continue
        words = name.replace("_", " ")
        if isinstance(value, dict):
            prefix = {"versions": "version of ", "switches": "switch "}.get(name, f"{words}: ")
            flat |= {prefix + str(key): _text(part) for key, part in value.items()}
        else:
            flat[words] = _text(value)
    return flat


def _text(value: object) -> str:
    return (
        value if isinstance(value, str) else re.sub(r'^\[|\]$|"', "", json.dumps(value, ensure_ascii=False))
    )
