import json
import math
import random
from itertools import product

import pytest

from compare.errors import InputError
from compare.ops.gemm import dispatch
from compare.ops.gemm.dispatch import Point
from compare.ops.gemm.problem import DEFAULT_SIZES
from compare.store.rule_file import load_rule
from compare.triton_kernels.gemm_rule import Split, conditions, decide, tree_json

GRID = [(1, *sizes) for sizes in product(DEFAULT_SIZES, repeat=3)]
STORED = {
    "format": 1,
    "baseline": "torch",
    "candidate": "triton",
    "precisions": {"fp16": {"tree": tree_json(Split("k", 2048, True, Split("m", 100, True, False)))}},
}


def sweep(wins):
    return [Point(sizes, 1.0, 0.8 if wins(*sizes[1:]) else 1.25) for sizes in GRID]


def test_a_planted_threshold_is_found():
    found = dispatch.derive(sweep(lambda m, n, k: k <= 768))
    assert found.tree == found.threshold == Split("k", 890, True, False)
    assert found.losses["tree"].mean_pct == found.losses["threshold"].mean_pct == 0
    assert found.losses["always_baseline"].mean_pct == pytest.approx(100 * (1.25**0.5 - 1))
    assert found.losses["baseline_above_k_2048"].mean_pct == pytest.approx(100 * (1.25**0.25 - 1))


def test_splits_that_pay_only_together_are_found():
    found = dispatch.derive(sweep(lambda m, n, k: (m > 768) != (k > 768)))
    assert found.losses["tree"].mean_pct == 0
    assert found.losses["threshold"].mean_pct > 5


def test_the_loss_is_on_shapes_that_the_fit_did_not_see():
    rng = random.Random(1)
    points = [Point(sizes, 1.0, math.exp(rng.gauss(0, 0.2))) for sizes in rng.sample(GRID, 40)]
    found = dispatch.derive(points)
    tree = dispatch.fit(points, dispatch.TREE_DEPTH)
    seen = dispatch.loss(points, [decide(tree, *point.sizes) for point in points])
    assert found.losses["tree"].mean_pct > 2 * seen.mean_pct
    # The same shape in another layout must not leak into the fit.
    assert dispatch.derive(points * 3).losses["tree"].mean_pct == pytest.approx(found.losses["tree"].mean_pct)


def test_a_tree_that_learnt_the_noise_gives_way_to_one_back_end():
    rejected = []
    for seed in range(4):
        rng = random.Random(seed)
        points = [Point(sizes, 1.0, math.exp(rng.gauss(0.1, 0.2))) for sizes in rng.sample(GRID, 16)]
        found = dispatch.derive(points)
        best = min(found.losses[name].mean_pct for name in ("always_baseline", "always_candidate"))
        assert max(found.losses["tree"].mean_pct, found.losses["threshold"].mean_pct) <= best
        if {"rejected_tree", "rejected_threshold"} <= set(found.losses):
            assert isinstance(dispatch.fit(points, dispatch.TREE_DEPTH), Split)
            rejected.append((found.tree, found.threshold))
    assert rejected and set(rejected) == {(False, False)}


def test_a_rule_carries_over_to_more_rows_than_were_swept():
    tree = dispatch.fit(sweep(lambda m, n, k: m * n > 3_000_000), dispatch.TREE_DEPTH)
    assert decide(tree, 1, 24576, 768, 768) and not decide(tree, 1, 3072, 768, 768)


def test_a_tree_avoids_where_the_candidate_fails():
    found = dispatch.derive([Point(sizes, 1.0, None if sizes[1] == 64 else 0.9) for sizes in GRID])
    assert conditions(found.tree) == ["m > 130"]
    assert (found.losses["tree"].unusable, found.losses["always_candidate"].unusable) == (0, 64)


def test_losses_by_hand():
    loss = dispatch.loss([Point(GRID[0], 1.0, 4.0), Point(GRID[1], 9.0, 5.0)], [True, True])
    assert (loss.mean_pct, loss.total_pct, loss.worst_pct) == pytest.approx((100, 50, 300))


def test_few_shapes_give_no_rule():
    assert dispatch.derive(sweep(lambda *_: True)[:9]) is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_stored_rule_is_applied(tmp_path, encoding):
    (tmp_path / "rule.json").write_text(json.dumps(STORED), encoding=encoding)
    rule = load_rule(tmp_path / "rule.json")
    choices = [rule.prefers_candidate("fp16", 1, m, 8, k) for m, k in ((999, 2048), (999, 2049), (100, 2049))]
    assert choices == [True, False, True]
    assert rule.precisions == ("fp16",) and not rule.prefers_candidate("int8", 1, 8, 8, 8)
    assert conditions(rule.trees["fp16"]) == ["k <= 2,048", "m <= 100"]
    assert conditions(Split("k", 9, False, Split("k", 99, True, False))) == ["9 < k <= 99"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "rule.json"),
        ("[1]", "not a dispatch rule"),
        ('{"format": 1}', "lacks 'precisions'"),
        (json.dumps(STORED | {"format": 2}), "newer compare"),
        (json.dumps(STORED).replace('"k"', '"depth"'), "'depth'"),
        (json.dumps(STORED).replace("2048", "NaN"), "not a number"),
        (json.dumps(STORED).replace('"above": "baseline"', '"above": "torch"'), "a leaf is"),
    ],
)
def test_a_bad_rule_names_its_fault(tmp_path, text, cause):
    (tmp_path / "rule.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        load_rule(tmp_path / "rule.json")
