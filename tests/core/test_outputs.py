"""From saved records to tables, sentences and exit statuses."""

import gzip
import json

import pytest

from compare.analysis.results import analyse
from compare.devices.machine import Machine
from compare.doctor.calibration import calibrate
from compare.errors import InputError
from compare.measure.run import new_run_info
from compare.outputs import write_outputs
from compare.records import Case, CaseResult, Kernel, Measurement, Profile, Round, Run
from compare.render.sentences import conclusion, profile_warning
from compare.store.run_folder import RunFolder, read_run

INFO = new_run_info({"tolerance_pct": 1.0, "budget_s": 6.0}, Machine())


def side(label, time_ms, scatter=0.0, **fields):
    places = [(process, index) for process in range(3) for index in range(2)]
    rounds = [Round(p, i, [time_ms * (1 + scatter) ** (p - 1)]) for p, i in places]
    kernels = [Kernel("=matmul", "gemm", "cublas", 2, time_ms - 3), Kernel("norm", "norm", "torch", 1, 2.0)]
    profiles = [Profile(p, i, kernels) for p, i in places]
    return Measurement(label, checked="checked", rel_error=0.002, rounds=rounds, profiles=profiles, **fields)


def case(*sides, name="case"):
    return CaseResult(Case(name, "model", {"batch": 64}), list(sides))


def analysed(*cases):
    return analyse(Run(INFO, list(cases)))


@pytest.fixture
def saved(tmp_path):
    result = case(side("a", 10), side("[b]$x$\x1b[2J", 8), Measurement("c", "failed", notes=["it crashed"]))
    with RunFolder.create(tmp_path / "run", INFO, "run") as folder:
        folder.save(result)
    return folder.path, result


def test_records_come_back_as_they_were_saved(saved):
    assert read_run(saved[0]) == Run(INFO, [saved[1]])


def test_gzipped_records_are_read_too(saved):
    records = saved[0] / "results.jsonl"
    records.with_suffix(".jsonl.gz").write_bytes(gzip.compress(records.read_bytes()))
    records.unlink()
    assert read_run(saved[0]) == Run(INFO, [saved[1]])


def test_the_four_tables(saved, read_csv):
    folder = saved[0]
    write_outputs(folder)
    baseline, _, failed = read_csv(folder / "summary.csv")
    assert [baseline[key] for key in ("batch", "time_ms", "gemm_ms", "rel_error")] == [
        "64",
        "10",
        "7",
        "0.002",
    ]
    assert [failed[key] for key in ("status", "time_ms", "gemm_ms", "note")] == [
        "failed",
        "",
        "",
        "it crashed",
    ]
    faster, absent = read_csv(folder / "diff.csv")
    assert [faster[key] for key in ("diff_ms", "speedup", "verdict")] == ["-2", "1.25", "faster"]
    assert [absent[key] for key in ("baseline_ms", "diff_ms", "speedup", "verdict")] == [
        "10",
        "",
        "",
        "failed",
    ]
    assert read_csv(folder / "kernels.csv")[0]["kernel"] == "'=matmul"
    groups = read_csv(folder / "kernel_diff.csv")
    assert (groups[0]["category"], groups[-1]["group"]) == ("gemm", "unattributed")
    assert sum(float(row["diff_ms"]) for row in groups) == pytest.approx(-2)


def test_report_rebuilds_everything_and_prints_names_as_text(saved, cli):
    output = cli("report", saved[0]).stdout
    assert "[b]$x$" in output and "\x1b" not in output
    assert {"latency.png", "categories.png", "summary.csv"} <= {path.name for path in saved[0].iterdir()}


def test_a_newer_format_and_a_damaged_line_are_refused(saved):
    folder = saved[0]
    records = folder / "results.jsonl"
    records.write_text("nonsense\n" + records.read_text())
    with pytest.raises(InputError, match="line 1 is damaged"):
        read_run(folder)
    (folder / "run.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="newer compare"):
        read_run(folder)


def test_a_folder_has_one_writer(saved):
    with RunFolder.resume(saved[0], INFO), pytest.raises(InputError, match="another run is writing"):
        RunFolder.resume(saved[0], INFO)


def test_the_conclusion_gives_winner_size_sureness_cause_and_error():
    (comparison,) = analysed(case(side("a", 10), side("b", 8, scatter=0.01))).comparisons
    assert conclusion(comparison) == (
        "b is faster than a: 1.25x the speed (95% interval 1.22x to 1.28x, from 6 rounds in 3 processes a side). "
        "The largest part is in GEMM kernels, which take 2.00 ms less (the whole difference is 2.00 ms). "
        "The check passed. Output error: 2.0e-03, against 2.0e-03 for the baseline."
    )


def test_products_that_only_moved_into_fused_attention_are_not_called_a_saving():
    def with_kernels(label, *kernels):
        measurement = side(label, sum(kernel.time_ms for kernel in kernels))
        measurement.profiles = [Profile(p.process, p.index, list(kernels)) for p in measurement.profiles]
        return measurement

    plain = with_kernels(
        "a",
        Kernel("MatMul", "gemm", "cpu", 1, 5.0, ["scores"]),
        Kernel("Gelu", "pointwise", "cpu", 1, 3.0, ["act"]),
    )
    fused = with_kernels(
        "b",
        Kernel("Mha", "attention", "cpu", 1, 5.0, ["scores"]),
        Kernel("Gelu", "pointwise", "cpu", 1, 1.0, ["act"]),
    )
    (comparison,) = analysed(case(plain, fused)).comparisons
    assert "The largest part is in pointwise kernels, which take 2.00 ms less" in conclusion(comparison)


def test_an_undecided_conclusion_gives_bounds_and_a_budget():
    (comparison,) = analysed(case(side("a", 10), side("b", 9.7, scatter=0.03))).comparisons
    text = conclusion(comparison, budget_s=6)
    assert "0.958x to 1.11x" in text
    assert "About --budget 40 would decide" in text  # 6 s, times (7.3% / 3.0%) squared


def test_unlike_timers_and_quantization_draw_notes():
    facts = [
        {"precision": "int8", "timer": timer, "int8_gemms": count}
        for timer, count in (("graph", 73), ("events", 48))
    ]
    (result,) = analysed(case(side("a", 10, facts=facts[0]), side("b", 8, facts=facts[1]))).cases
    assert result.summaries[1].notes == [
        "its timer (events) is not the baseline's (graph)",
        "its count of int8 GEMMs (48) is not the baseline's (73)",
    ]


def test_no_category_is_called_the_largest_part_when_more_lies_outside_the_kernels():
    slow = side("b", 20)
    slow.profiles = side("b", 11).profiles
    (comparison,) = analysed(case(side("a", 10), slow)).comparisons
    assert "The largest part lies outside the profiled kernels; GEMM kernels take 1.00 ms more" in (
        conclusion(comparison)
    )


def test_kernel_times_far_above_the_latency_get_a_warning():
    disturbed = side("b", 10)
    disturbed.profiles = side("b", 21).profiles
    quiet, loud = map(profile_warning, analysed(case(side("a", 10), disturbed)).cases[0].summaries)
    assert not quiet and "add up to 2.00x its time" in loud


def test_a_part_that_exceeds_its_whole_is_explained():
    slow = side("a", 10)
    slow.profiles = [Profile(0, 0, [Kernel("product", "gemm", "", 1, 10.4)])]
    (analysed_case,) = analysed(case(slow, side("b", 5))).cases
    assert "rounds of their own" in profile_warning(analysed_case.summaries[0])
    assert "the whole difference is 5.00 ms, " in conclusion(analysed_case.comparisons[0])


@pytest.mark.parametrize(("share", "warned"), [(0.03, False), (0.45, True)])
def test_a_side_that_was_starved_of_cores_is_named(share, warned):
    result = case(side("a", 10), side("b", 20))
    result.facts["core_wait"] = {"a": 0.01, "b": share}
    assert ("of b waited for a core 45%" in conclusion(analysed(result).comparisons[0])) == warned
    assert ("waited" in conclusion(analysed(result).comparisons[0])) == warned
    assert ("waited" in calibrate(analysed(result).comparisons).warning) == warned
