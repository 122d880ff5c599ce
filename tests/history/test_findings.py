import numpy as np
import pytest
from histories import night, noisy, readings, stepped, upgrade_that_unfuses

from compare.history.output.explanation import explain


@pytest.fixture
def alerts_night_by_night(history, findings):
    def replay(times):
        raised = []
        for number, reading in enumerate(readings(times)):
            history.add([reading])
            for finding in findings():
                if finding.is_news:
                    history.save_alert(finding.as_alert())
                    raised.append((number, finding.direction))
        return raised

    return replay


def test_a_change_names_its_runs_kernels_and_versions(history, findings):
    history.add(upgrade_that_unfuses())
    (finding,) = findings()
    assert explain(finding, history).lines == [
        "Last good run: 2026-01-30 (commit c029)",
        "First bad run: 2026-01-31 (commit c030)",
        "Kernel MatMul (at output) is slower: 5.94 ms to 7.58 ms",
        "Kernel Erf appeared: 1.52 ms",
        "Kernel Gelu vanished: 0.990 ms",
        "onnxruntime differed: 1.30, then 1.31",
    ]


def test_a_step_is_found_across_failed_nights(history, findings):
    history.add(readings([*noisy(20), "failed", "timeout", *noisy(10) * 1.2]))
    (finding,) = findings()
    assert (finding.last_good, finding.first) == (19, 22)


def test_each_step_alerts_once(alerts_night_by_night):
    times = stepped(stepped(stepped(noisy(70), 20, 10), 27, 10), 50, -30)
    assert alerts_night_by_night(times) == [(22, "slower"), (29, "slower"), (52, "faster")]


@pytest.mark.parametrize("seed", range(3))
def test_a_faint_step_alerts_once_although_its_place_wanders(alerts_night_by_night, seed):
    raised = alerts_night_by_night(stepped(noisy(90, seed, noise=0.018), 40, 5))
    assert [direction for _, direction in raised] == ["slower"]


def test_a_drift_alerts_once(alerts_night_by_night):
    raised = alerts_night_by_night(noisy(120, noise=0.005) * np.exp(np.maximum(np.arange(120) - 30, 0) / 800))
    assert [direction for _, direction in raised] == ["slower"]


def test_each_outage_alerts_once(alerts_night_by_night):
    times = [10, 10, "failed", "wrong", "missing", 10, "missing", "missing"]
    assert alerts_night_by_night(times) == [(2, "broken"), (6, "broken")]


def test_a_series_that_was_always_skipped_is_not_broken(history, findings):
    history.add(readings(["skipped", "skipped"]) + readings(["failed"], "never"))
    assert [(finding.series.key.case, finding.last_good) for finding in findings()] == [("never", None)]


@pytest.mark.parametrize(("back_pct", "undone"), [(-16.7, True), (-6, False)])
def test_a_regression_needs_attention_until_it_is_undone(history, findings, back_pct, undone):
    history.add(readings(stepped(stepped(noisy(90), 30, 20), 60, back_pct)))
    assert [found.needs_attention for found in findings() if found.direction == "slower"] == [not undone]


@pytest.mark.parametrize(
    ("baseline_step", "together"), [((30, 18), True), ((30, 0), False), ((20, 18), False)]
)
def test_the_machine_is_named_when_all_back_ends_move_together(history, findings, baseline_step, together):
    history.add(readings(stepped(noisy(50, 1), *baseline_step), backend="baseline"))
    history.add(readings(stepped(noisy(50, 2), 30, 20), backend="candidate"))
    (finding,) = (found for found in findings() if found.series.key.backend == "candidate")
    assert any("The machine" in line for line in explain(finding, history).lines) is together


@pytest.mark.parametrize(("again", "statuses"), [((12.1, 11.9), ["confirmed"]), ((10.0, 10.1), [])])
def test_remeasurements_count_towards_their_night(history, findings, again, statuses):
    *_, jump = taken = readings([*noisy(10), 12])
    history.add(taken)
    assert [finding.status for finding in findings()] == ["suspected"]
    for number, time_ms in enumerate(again, 11):
        history.add([jump._replace(run=night(number, remeasures=jump.run.key), time_ms=time_ms)])
    assert [finding.status for finding in findings()] == statuses
    assert len(history.series()[0].runs) == 11


def with_values(name, values, times=None):
    taken = readings(noisy(len(values), noise=0.002) if times is None else times)
    return [reading._replace(values={name: value}) for reading, value in zip(taken, values, strict=True)]


@pytest.mark.parametrize(
    ("name", "values", "headline"),
    [
        ("rel_error", [0.004, 0.004, 0.40], "output error worse, 4.0e-03 to 0.4"),
        ("rel_error", [0.004 * 1.1**night for night in range(7)], "output error worse"),
        ("rel_error", [1e-7, 0, 9e-7], None),
        ("agreement_pct", [100, 100, 93.75], "agreement worse, 100% to 93.75%"),
        ("agreement_pct", [93.75, 100], None),
        ("peak_memory_mb", [400, 401, 399, 400, 400, 800, 801, 799], "peak memory worse, 400 MB to 800 MB"),
    ],
)
def test_a_worse_output_or_metric_alerts(history, findings, name, values, headline):
    history.add(with_values(name, values))
    alerts = [explain(finding, history).headline for finding in findings() if finding.needs_attention]
    assert [alert[: len(headline)] for alert in alerts] == ([headline] if headline else [])


def test_a_metric_that_only_follows_the_time_shares_its_alert(history, findings):
    times = stepped(noisy(30, noise=0.002), 20, 50)
    history.add(with_values("p99_ms", times * 1.1, times))
    (finding,) = findings()
    assert [each.quantity.name for each in finding.along] == ["p99_ms"]


def test_a_new_method_starts_a_new_level_and_is_watched_from_there(history, findings):
    old, new = readings(noisy(20)), readings(stepped(noisy(20), 12, 20) * 1.5, first=20)
    history.add([*old, *(reading._replace(method="2") for reading in new)])
    assert [(finding.first, round(finding.change.pct, -1)) for finding in findings()] == [(32, 20)]


def test_a_drift_gives_the_range_in_which_it_began(history, findings):
    history.add(readings(noisy(120, noise=0.005) * np.exp(np.clip(np.arange(120) - 40, 0, 50) / 400)))
    (finding,) = findings()
    assert finding.earliest <= 41 < finding.shown
    assert explain(finding, history).lines[1].startswith("First bad run: between ")
