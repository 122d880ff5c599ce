"""The order of a search: try every start, refine those near the best, and confirm the winner on fresh rounds."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from compare.accuracy.limits import Limits
from compare.analysis.results import Comparison, analyse_case
from compare.choose.heats import CUT_SHORT_FACT, FINAL, MIXED_FACT, MIXING, PLAYOFF, TRIAL, Heat
from compare.choose.space import Space, complexity, precision_of
from compare.choose.trials import Trial
from compare.records import CaseResult

# Of the best time. Trials are not side by side, so a machine's drift must not decide among them.
_WORTH_REFINING, _WORTH_A_PLAYOFF = 1.4, 1.25
_WORTH_MIXING = 0.8  # what it keeps in float takes some of its lead
_MOST_REFINED, _MOST_IN_A_PLAYOFF, _MOST_FINALS = 3, 5, 3
_TRIAL_SHARE, _PLAYOFF_SHARE = 0.08, 0.5  # of the budget


@dataclass(frozen=True)
class Decision:
    final: CaseResult  # the default first
    chosen: str | None  # a configuration
    level_with: str | None = None  # the one that measured faster or next, but cannot be told from it


class Search:
    def __init__(
        self, space: Space, limits: Limits, final: Heat, tolerance_pct: float,
        measure: Callable[[Sequence[Heat]], list[CaseResult]], can_mix: Callable[[str], bool],
    ) -> None:  # fmt: skip
        """`final` has the whole budget, and the deadline of all heats but itself."""
        self._space, self._limits, self._final, self._tolerance_pct = space, limits, final, tolerance_pct
        self._measure, self._can_mix = measure, can_mix
        self.trials: dict[str, Trial] = {}  # the latest of each configuration

    def run(self) -> Decision:
        default = self._space.default
        (first,) = self._run([replace(self._heat(TRIAL, [default]), deadline=None)])
        self._limits.require_labels(first.measurements[0])
        self._try(start for family in self._space.families for start in family.starts)
        self._mix()
        self._refine()
        if len(rivals := self._near_the_best(_WORTH_A_PLAYOFF, _MOST_IN_A_PLAYOFF)) > 2:
            self._run([self._heat(PLAYOFF, rivals, _PLAYOFF_SHARE)])
        ranking = sorted(self._near_the_best(math.inf), key=lambda config: config not in rivals)
        for finals in range(_MOST_FINALS):
            configs = list(dict.fromkeys([default, *ranking[2 * finals : 2 * finals + 2]]))
            decision = self._decide(configs)
            if decision.chosen not in (None, default) or not self._were_refused(configs[1:]):
                break
        return decision

    def _heat(self, stage: str, configs: Sequence[str], share: float = _TRIAL_SHARE) -> Heat:
        return Heat(stage, configs, share * self._final.budget_s, self._final.deadline)

    def _run(self, heats: Sequence[Heat]) -> list[CaseResult]:
        results = self._measure(heats) if heats else []
        for heat, result in zip(heats, results, strict=True):
            for config, side in zip(heat.configs, result.measurements, strict=True):
                trial = Trial.of(side, heat.stage, self._limits)
                if side.status == "timeout" and result.facts.get(CUT_SHORT_FACT):
                    trial = replace(trial, objection="--time-limit stopped it")
                # A playoff that ran out of time says nothing against them.
                if heat.stage != PLAYOFF or side.status not in ("skipped", "timeout"):
                    self.trials[config] = trial
        return results

    def _try(self, configs: Iterable[str]) -> None:
        self._run(
            [self._heat(TRIAL, [config]) for config in dict.fromkeys(configs) if config not in self.trials]
        )

    def _near_the_best(self, factor: float, most: int | None = None) -> list[str]:
        """Of those that meet the limits, the fastest first."""
        sound = sorted(
            (c for c, t in self.trials.items() if not t.objection), key=lambda c: self.trials[c].pace
        )
        return [c for c in sound if self.trials[c].pace <= factor * self.trials[sound[0]].pace][:most]

    def _mix(self) -> None:
        """The fastest that is not accurate enough, with some nodes in float."""
        best_ms = min((self.trials[config].pace for config in self._near_the_best(1)), default=math.inf)
        hopes = [
            config
            for config, trial in self.trials.items()
            if trial.pace < _WORTH_MIXING * best_ms
            and (trial.peak_memory_mb or 0) <= (self._limits.max_memory_mb or math.inf)
            and precision_of(config) != "fp32"
            and self._can_mix(config)
        ]
        if hopes:
            fastest = min(hopes, key=lambda config: self.trials[config].pace)
            (result,) = self._measure([self._heat(MIXING, [fastest], _PLAYOFF_SHARE)])
            self._try(filter(None, [result.facts.get(MIXED_FACT)]))

    def _refine(self) -> None:
        """Each change by itself, and then together those that helped."""
        plans = {
            start: [
                {change: family.refined(start, change) for change in axis}
                for axis in family.refinements
                if axis
            ]
            for start in self._near_the_best(_WORTH_REFINING, _MOST_REFINED)
            for family in [self._space.family_of(start)]
        }
        self._try(config for axes in plans.values() for axis in axes for config in axis.values())

        def pace(config: str) -> float:
            return math.inf if self.trials[config].objection else self.trials[config].pace

        combined = []
        for start, axes in plans.items():
            best = [min((pace(config), change) for change, config in axis.items()) for axis in axes]
            helpful = [change for time_ms, change in best if time_ms < pace(start)]
            combined.append(self._space.family_of(start).refined(start, *helpful))
        self._try(combined)

    def _were_refused(self, configs: Sequence[str]) -> bool:
        return bool(configs) and all(self.trials[config].objection for config in configs)

    def _decide(self, configs: list[str]) -> Decision:
        """The fastest that meets the limits on the held-out samples, or a simpler one that is not shown slower."""
        (result,) = self._run([replace(self._final, stage=FINAL, configs=configs, deadline=None)])
        sound = sorted(
            (c for c in configs if not self.trials[c].objection), key=lambda c: self.trials[c].pace
        )
        if not sound:
            return Decision(result, None)
        summaries = dict(zip(configs, analyse_case(result, self._tolerance_pct).summaries, strict=True))
        level = [
            config
            for config in sound
            if Comparison(result, summaries[config], summaries[sound[0]], self._tolerance_pct).verdict
            != "faster"
        ]
        chosen = min(level, key=lambda config: (complexity(config), config != configs[0]))
        return Decision(result, chosen, next((config for config in level if config != chosen), None))
