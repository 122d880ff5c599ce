"""The `keep-float=` key: the nodes that a side leaves out of its lower precision."""

import difflib
from collections.abc import Iterable, Sequence
from urllib.parse import quote, unquote

from compare import cache
from compare.analysis.graph_ties import ties_by_scope
from compare.errors import InputError
from compare.files.limits import SETTINGS
from compare.files.table import read_table
from compare.files.text import read_lines
from compare.graphs.table import SourceNode
from compare.measure.backend import Job
from compare.measure.context import Context
from compare.measure.spec import Spec, file_or_set, on_off
from compare.model.graph_facts import source_nodes
from compare.model.problem import ModelProblem

KEY = "keep-float"
KEYS = {KEY: file_or_set}
_FILES = (".csv", ".txt")


def key_text(nodes: Iterable[str]) -> str:
    """The key's value for these nodes."""
    text = "+".join(quote(node, safe="/:~'") for node in nodes)
    return f"{text[:-4]}%2E{text[-3:]}" if text.lower().endswith(_FILES) else text


def given_names(spec: Spec) -> list[str]:
    """Of nodes or modules, from an accuracy.csv, a file with one on each line, or the key itself."""
    text = spec.options.get(KEY, "").strip()
    if not text.lower().endswith(_FILES):
        return [unquote(name.strip()) for name in text.split("+") if name.strip()]
    if text.lower().endswith(".txt"):
        return [line.strip() for line in read_lines(text, SETTINGS) if line.strip()]
    names = []
    for row in read_table(text, ["node", "keep_float"]):
        try:
            names += [row.text("node")] * on_off(row.text("keep_float", "no"))
        except ValueError:
            raise row.error(f"keep_float is {row.text('keep_float')!r}. Write yes or no.") from None
    return names


def kept_nodes(spec: Spec, problem: ModelProblem, context: Context, form: str = "onnx") -> list[str]:
    """Those of the file that the side runs. The names may be from the model's other form."""
    if problem.precision == problem.model.stored_precision or not (names := given_names(spec)):
        return []
    own = source_nodes(problem, form, context)
    kept, missing = _matches(names, own)
    if missing and problem.model.has_program:
        other = source_nodes(problem, "onnx" if form == "program" else "program", context)
        theirs, unknown = _matches(missing, other)
        ties = [(ours, nodes) for ours, nodes in ties_by_scope(own, other) if theirs.intersection(nodes)]
        kept.update(node for ours, _ in ties for node in ours)
        missing = unknown or sorted(theirs.difference(*(nodes for _, nodes in ties)))
    if missing:
        known = {text for node in own for text in (node.name, node.scope)}
        guess = "".join(f" Did you mean {n!r}?" for n in difflib.get_close_matches(missing[0], known, n=1))
        raise InputError(
            f"-b {spec.label}: {problem.model.name} has no node or module {missing[0]!r} to keep in float.{guess} "
            "`compare accuracy` lists its nodes."
        )
    return [node.name for node in own if node.name in kept]


def record_kept(job: Job, kept: Sequence[str]) -> None:
    if kept:
        job.facts["keep_float"] = f"{len(kept)} nodes, {cache.key_hash(kept)[:8]}"
        job.notes.append(f"{len(kept):,} of its nodes {'is' if len(kept) == 1 else 'are'} kept in float")


def _matches(names: Sequence[str], graph: Sequence[SourceNode]) -> tuple[set[str], list[str]]:
    """The nodes that they name, and the names that match none. A module stands for all that is in it."""
    found, missing, nodes = set(), [], {node.name for node in graph}
    for name in names:
        exact = nodes & {name, name.removeprefix("'")}  # as a CSV file guards what looks like a formula
        matching = exact or {node.name for node in graph if f".{name}." in f".{node.scope}."}
        found |= matching
        missing += [name] * (not matching)
    return found, missing
