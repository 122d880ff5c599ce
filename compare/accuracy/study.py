"""One back end in one precision, tried with different sets of nodes kept in float."""

import math
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property, partial

from compare.accuracy import search
from compare.accuracy.limits import Limits
from compare.analysis.results import Comparison, analyse_case
from compare.errors import StepFailed
from compare.files.scratch import ScratchFolder
from compare.graphs.table import SourceNode
from compare.measure.backend import Job
from compare.measure.checking import check_only
from compare.measure.context import Context
from compare.measure.engine import Engine
from compare.measure.registry import ChosenBackend
from compare.measure.side import Side
from compare.model import keep_float
from compare.model.graph_facts import source_nodes
from compare.model.problem import JudgedOn
from compare.model.workload import ModelWorkload
from compare.records import Case, Measurement
from compare.store.record_sink import Discard

_MARGIN = 0.9  # of --max-error, which the search aims at, since other samples will err a little differently
_TIGHTER = 0.6  # of the error, after a set has failed on the held-out samples
_MOST_TRIES = 4


def checked(model: ModelWorkload, case: Case, chosen: ChosenBackend, context: Context) -> Side:
    """Not timed, and with nothing of its own left in the cache."""
    side = Side(chosen.spec, model.side_precision(case, chosen.spec))
    with ScratchFolder() as scratch:

        def job() -> Job:
            problem = replace(model.problem(case, chosen.spec, context), scratch=scratch)
            return chosen.backend.job(chosen.spec, problem, context)

        check_only(side, job, model.error_floor(case, side.precision), context)
    return side


def error_of(side: Measurement) -> float:
    return math.inf if side.rel_error is None else side.rel_error


class Study:
    def __init__(
        self, model: ModelWorkload, case: Case, chosen: ChosenBackend, engine: Engine, limits: Limits,
        doing: Callable[[str], None],
    ) -> None:  # fmt: skip
        self.precision = model.side_precision(case, chosen.spec)
        self._model, self._case, self._engine, self._doing = model, case, engine, doing
        self._limits = replace(limits, max_memory_mb=None)
        self._chosen = replace(
            chosen, spec=limits.allowing(chosen.spec, model.error_floor(case, self.precision))
        )
        self._tried: dict[tuple[frozenset[str], JudgedOn], Measurement] = {}
        self._trial_s = 0.0  # of the latest
        self.tries = 0  # on the held-out samples
        whole = self._checked((), "searched")
        self.whole = whole.measurement
        # Empty also where the back end cannot be checked, or cannot keep nodes out of this precision.
        self.nodes = list(dict.fromkeys(filter(None, whole.job.lowered))) if _was_judged(self.whole) else []
        limits.require_labels(self.whole)

    def side(self, kept: Collection[str], label: str) -> ChosenBackend:
        options = self._chosen.spec.options | {keep_float.KEY: keep_float.key_text(kept)}
        spec = replace(self._chosen.spec, options=options, label=label, precision=self.precision)
        return replace(self._chosen, spec=spec)

    @property
    def in_fp32(self) -> ChosenBackend:
        return replace(self._chosen, spec=replace(self._chosen.spec, label="fp32", precision="fp32"))

    @cached_property
    def graph(self) -> dict[str, SourceNode]:
        context, form = self._engine.context, "program" if self._chosen.backend.loads_programs else "onnx"
        problem = self._model.problem(self._case, self._chosen.spec, context)
        return {node.name: node for node in source_nodes(problem, form, context)}

    @cached_property
    def timing(self) -> Comparison:
        """Of all nodes lowered, against none."""
        sides = [self.in_fp32, self.side((), self.precision)]
        unchecked = [replace(side, spec=replace(side.spec, check=False)) for side in sides]
        engine = replace(self._engine, backends=unchecked, workload=self._model, patience_s=0, screens=False)
        result = engine.measure(
            self._case, Discard(), lambda _, step: self._doing(f"{step} what each node saves")
        )
        for side in result.measurements:
            if side.status != "ok":
                raise StepFailed(
                    f"{self._chosen.spec.label} cannot be timed in {side.backend}: {side.notes[0]}"
                )
        return analyse_case(result, engine.tolerance_pct).comparisons[0]

    @cached_property
    def saved_ms(self) -> dict[str, float]:
        """Nodes that share kernels, or repeat from layer to layer, share what those save by their operations.

        Where kernels name no nodes, all share the whole difference.
        """
        saved = dict.fromkeys(self.nodes, 0.0)
        groups = [(group.nodes, group.diff_ms) for group in self.timing.groups if group.matched_by == "nodes"]
        for nodes, diff_ms in groups or [(tuple(self.nodes), self.timing.diff_ms or 0.0)]:
            work = {node: 1 + self.graph[node].flops for node in nodes if node in saved}
            for node, own in work.items():
                saved[node] -= diff_ms * own / sum(work.values())
        return saved

    def groups(self, seconds: float) -> list[search.Group]:
        """The most harmful first. As many are single nodes as that time allows."""
        deadline = time.monotonic() + seconds

        def lowered_alone(nodes: Sequence[str]) -> float:
            return error_of(self._measured(set(self.nodes).difference(nodes), "searched"))

        if len(self.nodes) > 1:
            lowered_alone(self.nodes[:1])  # the first trial also made the references, so it set no pace
        whole = search.Group(self.nodes, error_of(self.whole))
        return search.split(whole, lowered_alone, lambda: (deadline - time.monotonic()) / self._trial_s)

    def cheapest_to_keep(self, groups: Sequence[search.Group]) -> list[str]:
        """It meets the limits on the held-out samples, unless not even keeping every node does."""
        most_error = _MARGIN * (self._limits.max_error or math.inf)
        while self.tries < _MOST_TRIES:
            self.tries += 1
            kept = search.cheapest_to_keep(groups, self.saved_ms, partial(self._suffices, most_error))
            if len(kept) == len(self.nodes) or not self._limits.objection(self._measured(kept, "held-out")):
                return [node for node in self.nodes if node in kept]
            most_error = _TIGHTER * error_of(self._measured(kept, "searched"))
        return self.nodes

    def _suffices(self, most_error: float, kept: Collection[str]) -> bool:
        side = self._measured(kept, "searched")
        return error_of(side) <= most_error and not self._limits.objection(side)

    def _measured(self, kept: Collection[str], judged_on: JudgedOn) -> Measurement:
        found = self._tried.get((frozenset(kept), judged_on)) or self._checked(kept, judged_on).measurement
        if not _was_judged(found):
            side = f"{self._chosen.spec.label} in {self.precision}"
            raise StepFailed(f"{side}, with {len(kept):,} nodes in float: {found.notes[0]}")
        return found

    def _checked(self, kept: Collection[str], judged_on: JudgedOn) -> Side:
        self._doing(f"trial {len(self._tried) + 1}, with {len(kept):,} nodes in float")
        self._model.judged_on, started = judged_on, time.monotonic()
        side = checked(self._model, self._case, self.side(kept, self.precision), self._engine.context)
        self._tried[frozenset(kept), judged_on], self._trial_s = side.measurement, time.monotonic() - started
        return side


def _was_judged(side: Measurement) -> bool:
    return side.status in ("ok", "wrong") and side.checked == "checked"
