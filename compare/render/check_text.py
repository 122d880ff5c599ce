"""What was checked of an output, and how it did, for the terminal and the pages."""

from compare.analysis.results import CaseAnalysis, Summary
from compare.records import CHECK_FACT, UNCHECKED_FACT
from compare.render.text import error_text


def output_error(summary: Summary) -> str:
    measurement = summary.measurement
    if measurement.rel_error is not None:
        return error_text(measurement.rel_error)
    return measurement.checked if measurement.status == "ok" else ""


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
        error = output_error(candidate)
        if check:
            error += f" (limit {check['limit']:.3g})"
        if check and check["rows"] and check["rows"][0] < check["rows"][1]:
            error += " on {:,} of {:,} rows".format(*check["rows"])
        if baseline and not unchecked:
            error += f", against {output_error(baseline)} for the baseline"
        parts.insert(0, f"Output error: {error}.")
        if agreement is not None and agreement < 100:
            parts.append(f"{_percent(agreement)} of its top labels are the reference's.")
    return " ".join(parts)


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
