import math

import numpy as np
import pytest

from compare.accuracy.search import Group, cheapest_to_keep, split
from compare.accuracy.worker.causes import cause_of

NODES = [f"n{index}" for index in range(200)]


class Model:
    """Each lowered node adds its own error, and they add as squares."""

    def __init__(self, errors, only_together=()):
        self.errors, self.only_together, self.trials = (
            dict.fromkeys(NODES, 1e-3) | errors,
            set(only_together),
            0,
        )

    def error_of(self, lowered):
        self.trials += 1
        if self.only_together and self.only_together <= set(lowered):
            return math.inf
        return math.hypot(*(self.errors[node] for node in lowered))

    def groups(self, trials):
        return split(Group(NODES, self.error_of(NODES)), self.error_of, lambda: trials - self.trials)

    def kept(self, groups, limit, saved_ms=None):
        saved = dict.fromkeys(NODES, 1.0) | (saved_ms or {})
        return sorted(
            cheapest_to_keep(groups, saved, lambda kept: self.error_of(set(NODES) - set(kept)) <= limit)
        )


@pytest.mark.parametrize("error", [0.5, math.inf])
def test_one_harmful_node_is_found_in_few_trials_even_with_no_time(error):
    model = Model({"n77": error})
    groups = model.groups(trials=0)
    assert list(groups[0].nodes) == ["n77"]
    assert sorted(node for group in groups for node in group.nodes) == sorted(NODES)
    assert model.kept(groups, 0.02) == ["n77"]
    assert model.trials < 25


def test_with_time_for_it_every_node_is_lowered_alone():
    model = Model({})
    assert {len(group.nodes) for group in model.groups(trials=300)} == {1}
    assert model.trials == 201


def test_nodes_that_harm_only_together_stay_one_group():
    model = Model({}, only_together=["n32", "n33"])
    groups = model.groups(trials=0)
    assert list(groups[0].nodes) == ["n32", "n33"]
    assert model.kept(groups, 0.02) in (["n32"], ["n33"])


@pytest.mark.parametrize(
    ("limit", "saved_ms", "kept"),
    [
        (1.0, {}, []),
        (0.45, {"n1": 50}, ["n2"]),  # either would do, and this one gives up less
        (0.45, {"n2": 50}, ["n1"]),
        (0.35, {"n1": 50}, ["n1"]),  # the cheaper one is tried first, and then proves needless
        (0.1, {"n5": -3}, ["n1", "n2"]),
        (1e-9, {}, sorted(NODES)),
    ],
)
def test_the_set_that_gives_up_least_time(limit, saved_ms, kept):
    model = Model({"n1": 0.4, "n2": 0.3})
    assert model.kept(model.groups(trials=300), limit, saved_ms) == kept


VALUES = np.random.default_rng(0).normal(size=(16, 32))


@pytest.mark.parametrize(
    ("precision", "given", "cause"),
    [
        ("int8", VALUES * np.where(np.arange(32) == 7, 100, 1), "outlier channel: 7 of its input"),
        ("int8", VALUES, ""),
        ("fp16", VALUES * 1e5, "overflow: its input"),
        ("fp16", VALUES * 1e-6, "underflow: its input"),
        ("fp16", np.where(VALUES > 0, VALUES, np.finfo(np.float32).min), ""),
        ("bf16", VALUES + 1000, "its input varies by"),
        ("bf16", VALUES * 1e5, ""),
    ],
)
def test_plain_causes(precision, given, cause):
    found = cause_of(precision, [given], [VALUES])
    assert found.startswith(cause) if cause else not found
