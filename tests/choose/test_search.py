"""The order of a search, on invented times."""

import pytest

from compare.accuracy.limits import Limits
from compare.choose.heats import FINAL, MIXED_FACT, MIXING, Heat
from compare.choose.search import Search
from compare.choose.space import Family, Space, changed
from compare.records import Case, CaseResult, Measurement, Round

FP32, INT8, OTHER = "a,precision=fp32", "a,precision=int8", "b,precision=fp32"
SPACE = Space(
    FP32, [Family("a", [FP32, INT8], [[",x=1", ",x=2"], [",y=1"]]), Family("b", [OTHER], [[",z=1"]])]
)


def searched(times, errors={}, held_out={}, limits=Limits(0.01)):  # noqa: B006, B008
    """A configuration that `times` lacks takes 100 ms, and one whose time is None crashes."""
    heats = []

    def side(config, stage):
        if (time_ms := times.get(config, 100)) is None:
            return Measurement(config, "failed", notes=["it crashed"])
        error = held_out.get(config) if stage == FINAL and config in held_out else errors.get(config, 1e-6)
        rounds = [
            Round(p, i, [time_ms * (1 + (hash((config, p)) % 5) / 1e4)]) for p in range(3) for i in range(2)
        ]
        return Measurement(config, checked="checked", rel_error=error, rounds=rounds)

    def measure(wanted):
        heats.extend(wanted)
        facts = {MIXING: {MIXED_FACT: f"{INT8},keep-float=n"}}
        return [
            CaseResult(
                Case("", ""), [side(c, heat.stage) for c in heat.configs], facts=facts.get(heat.stage, {})
            )
            for heat in wanted
        ]

    search = Search(SPACE, limits, Heat(FINAL, (), 1), 1.0, measure, lambda config: True)
    return search.run(), search.trials, heats


def test_only_starts_near_the_best_are_refined_and_changes_combine():
    times = {FP32: 10, INT8: 5, f"{INT8},x=2": 4.5, f"{INT8},y=1": 4, f"{INT8},x=2,y=1": 3, OTHER: None}
    decision, trials, heats = searched(times)
    assert decision.chosen == f"{INT8},x=2,y=1"
    assert not any(config.startswith(f"{FP32},") for config in trials)
    assert trials[OTHER].objection == "it crashed"
    assert (heats[-1].stage, heats[-1].configs) == (FINAL, [FP32, decision.chosen, f"{INT8},y=1"])


def test_of_two_that_cannot_be_told_apart_the_simpler_is_taken():
    decision, *_ = searched({FP32: 10, INT8: 5, f"{INT8},x=1": 4.99})
    assert (decision.chosen, decision.level_with) == (INT8, f"{INT8},x=1")


def test_a_fast_side_that_errs_too_much_is_mixed():
    mixed = f"{INT8},keep-float=n"
    assert searched({FP32: 10, INT8: 5, mixed: 6}, {INT8: 0.1})[0].chosen == mixed


def test_a_winner_that_fails_on_the_held_out_samples_is_not_chosen():
    times = {FP32: 10, INT8: 5, f"{INT8},x=1": 5.5, OTHER: 8}
    decision, trials, _ = searched(times, held_out={INT8: 0.02, f"{INT8},x=1": 0.02})
    assert decision.chosen == OTHER
    assert trials[INT8].objection == "its error, 0.02, is over 0.01"


@pytest.mark.parametrize("limits", [Limits(1e-9), Limits(max_memory_mb=1e9)])
def test_nothing_is_chosen_on_a_figure_that_is_too_high_or_missing(limits):
    assert searched({}, limits=limits)[0].chosen is None


def test_a_change_replaces_what_came_before_it():
    assert (
        changed("ort:fused,threads=2", ":unfused,precision=int8", ",threads=1")
        == "ort:unfused,precision=int8,threads=1"
    )
