"""What was checked of an output, and how it did, for the terminal and the pages."""

from collections import Counter
from collections.abc import Sequence

from compare.analysis.results import CaseAnalysis, Summary
from compare.records import CHECK_FACT, UNCHECKED_FACT
from compare.render.text import error_text


def output_error(summary: Summary) -> str:
    measurement = summary.measurement
    if measurement.rel_error is not None:
        return error_text(measurement.rel_error)
    return measurement.checked if measurement.status == "ok" else ""


def check_outcome(summary: Summary) -> str:
    """For a table's cell."""
    measurement = summary.measurement
    word = "wrong" if measurement.status == "wrong" else "passed"
    if measurement.status not in ("ok", "wrong"):
        return ""
    if measurement.rel_error is None:
        return word if word == "wrong" or measurement.checked == "checked" else measurement.checked
    return f"{word}: {_error_and_limit(summary)}"


def check_tally(summaries: Sequence[Summary]) -> str:
    """Of many outputs, with the one that came nearest to its limit."""
    counts = Counter(check_outcome(summary).partition(":")[0] for summary in summaries)
    parts = [
        f"{counts[word]:,} {word}"
        for word in ("wrong", "passed", "self-checked", "unchecked")
        if counts[word]
    ]
    if not parts:
        return ""
    text = f"Outputs: {', '.join(parts)}."
    if passed := [
        s for s in summaries if s.measurement.status == "ok" and s.measurement.rel_error is not None
    ]:
        worst = max(passed, key=_share_of_limit)
        text += f" The worst error that passed is {_error_and_limit(worst)}."
    return text


def check_lines(case: CaseAnalysis) -> list[str]:
    """One for each side that was held to a limit."""
    return [
        f"{summary.backend}: {'; '.join(_details(summary))}"
        for summary in case.summaries
        if CHECK_FACT in summary.measurement.facts and summary.measurement.status in ("ok", "wrong")
    ]


def check_sentence(candidate: Summary, baseline: Summary | None = None) -> str:
    """For sides whose status is ok."""
    sides = [candidate, *filter(None, [baseline])]
    unchecked = [side for side in sides if side.measurement.checked == "unchecked"]
    if len(unchecked) == len(sides) and len(set(map(_why_unchecked, sides))) == 1:
        return f"Outputs were not checked: {_why_unchecked(candidate)}."
    parts = [f"{side.backend} is unchecked: {_why_unchecked(side)}." for side in unchecked]
    if candidate.measurement.checked != "unchecked":
        check, agreement = candidate.measurement.facts.get(CHECK_FACT), candidate.measurement.agreement_pct
        error = _error_and_limit(candidate)
        if check and check["rows"] and check["rows"][0] < check["rows"][1]:
            error += " on {:,} of {:,} rows".format(*check["rows"])
        if baseline and not unchecked:
            error += f", against {output_error(baseline)} for the baseline"
        passed = "The check passed. " * (candidate.measurement.checked == "checked")
        parts.insert(0, f"{passed}Output error: {error}.")
        if agreement is not None and agreement < 100:
            parts.append(f"{_percent(agreement)} of its top labels are the reference's.")
    return " ".join(parts)


def _error_and_limit(summary: Summary) -> str:
    check = summary.measurement.facts.get(CHECK_FACT)
    return output_error(summary) + (f" (limit {check['limit']:.3g})" if check else "")


def _share_of_limit(summary: Summary) -> tuple[float, float]:
    error, limit = (
        summary.measurement.rel_error or 0.0,
        summary.measurement.facts.get(CHECK_FACT, {}).get("limit"),
    )
    return error / limit if limit else 0.0, error


def _details(summary: Summary) -> list[str]:
    measurement = summary.measurement
    check = measurement.facts[CHECK_FACT]
    word = "passed" if measurement.status == "ok" else "wrong"
    parts = [f"{word}, with an error of {output_error(summary)} and a limit of {check['limit']:.3g}"]
    if check["rows"]:
        parts.append("{:,} of {:,} rows checked".format(*check["rows"]))
    if check["worst"] and measurement.rel_error:
        parts.append(f"worst in {check['worst']}")
    if measurement.agreement_pct is not None:
        parts.append(f"agreement {_percent(measurement.agreement_pct)}")
    if measurement.cosine is not None:
        parts.append(f"cosine {measurement.cosine:.4f}")
    return parts


def _why_unchecked(summary: Summary) -> str:
    facts = summary.measurement.facts
    is_log = facts.get("tool", "compare") != "compare"
    return facts.get(UNCHECKED_FACT) or (
        "a log holds no outputs" if is_log else "none was compared with a reference"
    )


def _percent(agreement_pct: float) -> str:
    """One flipped label in a million must not read as none."""
    return f"{min(agreement_pct, 99.99) if agreement_pct < 100 else 100:.4g}%"
