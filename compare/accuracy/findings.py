"""What `compare accuracy` keeps among its case's facts, and says of it."""

from typing import TypedDict

from compare.accuracy.first_fault import FOLDER, Fault
from compare.analysis.results import CaseAnalysis
from compare.render.sentences import speed_text
from compare.render.text import command_line, error_text

FACT = "accuracy"


class NodeRow(TypedDict):
    node: str
    op: str
    module: str  # that it came from, where the export says
    error_alone: float | None  # None if the output is then wrong under any limit
    group_size: int  # of the nodes that were lowered together for that error
    saved_ms: float
    keep_float: bool
    cause: str


class Findings(TypedDict):
    backend: str
    precision: str
    limits: str
    nodes: list[NodeRow]  # most harmful first; empty if the back end was only checked
    whole_error: float | None  # with every node lowered
    held_out: str
    tries: int
    objection: str  # to the mixed model; empty if it meets the limits
    is_wrong: bool  # the back end, with every node lowered
    fault: Fault | None
    shipped: str  # what became of ship/


def sentences(case: CaseAnalysis) -> list[str]:
    found: Findings = case.result.facts[FACT]
    subject = f"{found['backend']} in {found['precision']}"
    said = [_worst_node(found), _fix(case, found)] if found["nodes"] else []
    if fault := found["fault"]:
        said.append(
            f"{subject} is wrong, and first parts from the reference at {fault['node']} ({fault['op']}): "
            f"{fault['finding']}. {FOLDER}/ holds a model of {fault['nodes']:,} node{'s' * (fault['nodes'] > 1)} that "
            f"shows it. There, run: {command_line(fault['command'])}"
        )
    elif found["is_wrong"] and not said:
        said.append(f"{subject} is wrong, but no part of an ONNX graph shows it by itself.")
    elif not said and case.summaries[0].measurement.status == "ok":
        outcome = (
            f"misses {found['limits']}: {found['objection']}"
            if found["objection"]
            else f"passes {found['limits']}"
        )
        said.append(f"{subject} {outcome}. It lowers no node that could be kept in float.")
    return said


def _worst_node(found: Findings) -> str:
    worst, precision = found["nodes"][0], found["precision"]
    others = f" and {worst['group_size'] - 1:,} more" * (worst["group_size"] > 1)
    what = " in ".join(filter(None, (worst["op"], worst["module"])))
    cause = f" Cause: {worst['cause']}." * bool(worst["cause"])
    return (
        f"With all {len(found['nodes']):,} nodes in {precision}, {_error(found['whole_error'])} on the searched "
        f"samples. The most harmful is {worst['node']} ({what}){others}: "
        f"lowered alone, {_error(worst['error_alone'])}.{cause}"
    )


def _fix(case: CaseAnalysis, found: Findings) -> str:
    kept, (comparison,) = sum(row["keep_float"] for row in found["nodes"]), case.comparisons
    if found["objection"]:
        return f"Nothing that was tried meets {found['limits']}. With {kept:,} nodes in float, {found['objection']}."
    side = comparison.candidate.measurement
    figures = f"error {error_text(side.rel_error or 0)}"
    figures += f", agreement {side.agreement_pct:.4g}%" if side.agreement_pct is not None else ""
    tries = f", at try {found['tries']}" * (found["tries"] > 1)
    return (
        f"Keeping {kept or 'none'} of them in float meets {found['limits']} on {found['held_out']}{tries}: {figures}. "
        f"That model is {speed_text(comparison)}. {found['shipped']}"
    )


def _error(error: float | None) -> str:
    return "the output is lost" if error is None else f"the error is {error_text(error)}"
