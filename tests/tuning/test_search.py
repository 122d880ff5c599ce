import random

import pytest

from compare.tuning.search import search

SPACE = [f"s{s}+u{u}+d{d}" for s in range(3) for u in range(5) for d in range(5)]


def searched(solutions, time_of, **options):
    times = {}

    def once(solution):
        assert solution not in times
        times[solution] = time_of(solution)
        return times[solution]

    search(solutions, once, **options)
    return times


def fastest(times):
    return min((solution for solution in times if times[solution]), key=times.get)


def additive(seed):
    def time_of(solution):
        family, *parts = solution.split("+")
        return sum(random.Random(f"{seed}{family}{part}").uniform(1, 2) for part in parts)

    return time_of


@pytest.mark.parametrize("seed", range(20))
def test_it_finds_the_fastest_of_a_separable_space_in_under_half_the_timings(seed):
    times = searched(SPACE, additive(seed))
    assert fastest(times) == min(SPACE, key=additive(seed))
    assert next(iter(times)) == SPACE[0] and len(times) < len(SPACE) / 2


def test_one_disturbed_timing_does_not_hide_the_fastest():
    true = {"u0": 2.0, "u1": 1.0, "d0": 2.0, "d1": 1.0}
    space = [f"s+{up}+{down}" for up in ("u0", "u1") for down in ("d0", "d1")]
    times = searched(space, lambda s: 9.0 if s == "s+u1+d0" else sum(true[p] for p in s.split("+")[1:]))
    assert fastest(times) == "s+u1+d1"


def test_broken_first_tiles_cost_few_trials_and_not_their_family():
    space = SPACE[:25]
    times = searched(space, lambda s: None if "u0" in s or "d0" in s else additive(1)(s))
    assert fastest(times) == min((s for s in space if "u0" not in s and "d0" not in s), key=additive(1))
    assert list(times)[:2] == ["s0+u0+d0", "s0+u1+d1"]


@pytest.mark.parametrize("space", [["a", "b", "c"], ["a+x", "a+y", "b+x", "b+y", "a"]])
def test_ids_with_at_most_one_part_are_all_tried(space):
    assert set(searched(space, len)) == set(space)


def test_everything_is_tried_when_asked_or_when_nothing_works():
    assert list(searched(SPACE, additive(0), exhaustive=True)) == SPACE
    assert set(searched(SPACE, lambda _: None)) == set(SPACE)
