"""A gate passes only on evidence. No time here is a measurement."""

import pytest
from saved_logs import perf_log

from compare.analysis.gates import Exit, Gates, outcome
from compare.analysis.results import analyse
from compare.devices.machine import Machine
from compare.measure.run import new_run_info
from compare.records import Case, CaseResult, Kernel, Measurement, Profile, Round, Run
from compare.render.sentences import conclusion
from compare.store.run_folder import RunFolder

STRICT = ("--fail-slower", "5", "--require-decision")


def side(label, time_ms, scatter=0.0, **fields):
    turns = [(process, index) for process in range(3) for index in range(2)]
    rounds = [Round(p, i, [time_ms * (1 + scatter) ** (p - 1)]) for p, i in turns]
    profiles = [Profile(p, i, [Kernel("matmul", "gemm", "cublas", 1, time_ms)]) for p, i in turns]
    return Measurement(label, rel_error=0.002, rounds=rounds, profiles=profiles, **fields)


def case(*candidates, name="case", **facts):
    return CaseResult(Case(name, "model"), [side("a", 10, agreement_pct=100.0), *candidates], facts=facts)


def info(planned):
    return new_run_info({"tolerance_pct": 1.0, "case_count": planned}, Machine())


def analysed(*cases):
    return analyse(Run(info(len(cases)), list(cases)))


@pytest.mark.parametrize(
    ("candidates", "limit", "alone", "with_require_decision"),
    [
        ([side("b", 11)], None, 0, 0),
        ([side("b", 11, scatter=0.2)], None, 0, 4),
        ([], None, 0, 4),
        ([side("b", 11)], 5, 1, 1),
        ([side("b", 11)], 15, 0, 0),
        ([side("b", 11, scatter=0.2)], 5, 0, 4),
        ([side("b", 12.9, scatter=0.095)], 5, 0, 4),  # slower, with an interval that reaches under 5%
        ([side("b", 9.9, scatter=0.115)], 50, 0, 0),  # undecided, from 0.77x to 1.32x
        ([], 5, 4, 4),
        ([Measurement("c", "skipped")], 5, 4, 4),
        ([side("b", 10), Measurement("c", "skipped")], 5, 0, 4),
        ([side("b", 11), Measurement("c", "wrong")], 5, 3, 3),
        ([Measurement("b", rounds=side("b", 5).rounds[::2])], 5, 0, 4),
        ([side("b", 5, unlike=["its batch size is another"])], 5, 4, 4),
        ([side("b", 20, unlike=["its batch size is another"])], 5, 4, 4),
        ([side("b", 5, variations=["its precision is another"])], 5, 0, 4),
        ([side("b", 5, incomplete=["it crashed twice"])], 5, 4, 4),
        ([side("b", 20, incomplete=["it crashed twice"])], 5, 1, 1),
    ],
)
def test_exit_statuses(candidates, limit, alone, with_require_decision):
    analysis = analysed(case(*candidates))
    lenient, strict = (outcome(analysis, Gates(limit, required)) for required in (False, True))
    assert (lenient.status, strict.status) == (alone, with_require_decision)
    assert bool(lenient.reason) == (limit is not None and strict.status != Exit.DONE), "it passed in silence"


def test_the_noisy_rows_above_have_the_verdicts_that_they_claim():
    noisy = analysed(case(side("b", 12.9, scatter=0.095), side("c", 9.9, scatter=0.115)))
    assert [comparison.verdict for comparison in noisy.comparisons] == ["slower", "undecided"]


def test_tripping_is_corrected_for_the_number_of_cases():
    marginal = case(side("b", 11, scatter=0.015))
    level = [case(side("b", 10), name=str(number)) for number in range(20)]
    assert outcome(analysed(marginal), Gates(5)).status == Exit.GATE_TRIPPED
    assert outcome(analysed(marginal, *level), Gates(5)).status == Exit.DONE
    assert outcome(analysed(marginal, *level), Gates(5, True)).status == Exit.UNDECIDED


@pytest.mark.parametrize("starved", ["a", "b"])
@pytest.mark.parametrize(("time_ms", "alone"), [(5, Exit.DONE), (20, Exit.UNDECIDED)])
def test_a_starved_case_has_no_verdict(starved, time_ms, alone):
    analysis = analysed(case(side("b", time_ms), core_wait={starved: 0.4}))
    (comparison,) = analysis.comparisons
    assert {row.verdict for row in (comparison, *comparison.groups, *comparison.categories)} == {"undecided"}
    assert f"the threads of {starved} waited for a core 40% of the time" in conclusion(comparison)
    assert outcome(analysis, Gates(5)).status == alone
    assert outcome(analysis, Gates(5, True)).status == Exit.UNDECIDED


@pytest.mark.parametrize(("agreement", "least", "status"), [(93.75, 99, 1), (93.75, 93.75, 0), (None, 0, 4)])
def test_agreement(agreement, least, status):
    analysis = analysed(case(side("b", 5, agreement_pct=agreement)))
    assert outcome(analysis, Gates.of({"min_agreement": least})).status == status


def runs(count, total=8.0, **fields):
    return "".join(perf_log(total + number / 1000, **fields) for number in range(count))


CRASH = perf_log().partition("Running performance")[0] + "Segmentation fault (core dumped)\n"


@pytest.mark.parametrize(
    ("before", "after", "status", "said"),
    [
        (runs(5), runs(5), 0, ""),
        (runs(10), runs(4) + CRASH * 6, 4, "6 of its 10 runs"),
        (runs(5, batch=64) + runs(5, batch=128), runs(5, 1.0), 4, "batch size (1)"),
        (runs(5), runs(5, batch=64) + runs(5, batch=128), 4, "batch size (64)"),
        (runs(5), runs(5, flags="--int8"), 4, "precision (int8)"),
    ],
    ids=["alike", "crashes", "smaller batch", "larger batches", "precision"],
)
def test_saved_logs_and_their_report(cli, tmp_path, before, after, status, said):
    (tmp_path / "a.log").write_text(before)
    (tmp_path / "b.log").write_text(after)
    assert said in cli("diff", "a.log", "b.log", "--out", "out", *STRICT, status=status).stderr
    if said.startswith("6"):
        assert said in cli("report", "out", *STRICT, status=status).stderr


def test_a_killed_runs_folder_passes_no_gate(cli, tmp_path):
    with RunFolder.create(tmp_path / "killed", info(planned=3), "run") as folder:
        folder.save(case(side("b", 10)))
    for command in (["report", "killed"], ["diff", "killed", "killed"]):
        assert "3 cases are finished" in cli(*command, "--fail-slower", "5", status=4).stderr
    assert "at most 100" in cli("report", "killed", "--min-agreement", "101", status=2).stderr


@pytest.mark.parametrize(
    ("megabytes", "alone", "with_require_decision"),
    [([100, 101, 100], 0, 0), ([500, 501, 500], 1, 1), ([110, 125, 140], 0, 4), ([], 4, 4)],
)
def test_a_limit_on_a_metric(megabytes, alone, with_require_decision):
    result = case(side("new", 10))
    for measurement, values in zip(result.measurements, ([100] * 3, megabytes), strict=True):
        measurement.metrics["peak_memory_mb"] = [(process, 0, mb) for process, mb in enumerate(values)]
    for strict, status in enumerate((alone, with_require_decision)):
        gates = Gates(require_decision=bool(strict), fail_worse=(("peak_memory_mb", 25),))
        assert outcome(analysed(result), gates).status == status
