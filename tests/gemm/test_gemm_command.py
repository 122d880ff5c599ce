import json
from itertools import product
from shlex import split

import pytest

from compare.analysis.results import analyse_case
from compare.analysis.sweeps import Rates
from compare.cli.measuring import conclude
from compare.devices.machine import Machine
from compare.errors import InputError
from compare.measure.run import new_run_info
from compare.measure.spec import parse_spec
from compare.ops.gemm.problem import GemmProblem
from compare.ops.gemm.workload import GemmWorkload
from compare.ops.workload import OpWorkload
from compare.records import CORE_WAIT_FACT, CaseResult, Measurement, Round
from compare.store.rule_file import load_rule
from compare.store.run_folder import RunFolder
from compare.triton_kernels.gemm_rule import Rule


def saved_sweep(folder, times, starved=()):
    """`times` holds (case, baseline's time, candidate's); None is a failure."""

    def side(name, case, time_ms):
        if time_ms is None:
            return Measurement(name, "failed", notes=[f"crashed on {case.name}"])
        problem = GemmProblem.of(case)
        facts = {"flops": problem.flops, "bytes": problem.bytes, "ceilings": {"tflops": 1.0, "gbps": 100.0}}
        return Measurement(name, facts=facts, rounds=[Round(0, index, [time_ms]) for index in range(4)])

    info = new_run_info({"backends": ["torch,label=vendor", "triton"]}, Machine())
    with RunFolder.create(folder, info, "gemm") as run:
        for case, *pair in times:
            sides = [
                side(name, case, time_ms) for name, time_ms in zip(("vendor", "triton"), pair, strict=True)
            ]
            facts = {CORE_WAIT_FACT: {"vendor": 0.6}} if case in starved else {}
            run.save(CaseResult(case, sides, design="shared", notes=["the GPU was hot"], facts=facts))
    return conclude(folder)


@pytest.mark.parametrize("clean", [9, 12])
def test_starved_cases_do_not_feed_the_rule(tmp_path, capsys, monkeypatch, clean):
    monkeypatch.setattr("compare.render.sweep_view.SweepView.write_files", lambda *_: [])
    cases = [GemmProblem(1, 64, 64, 64 * k, "fp16").case() for k in range(1, 25)]
    saved_sweep(tmp_path, [(c, 9.0 if c in cases[clean:] else 1.0, 2.0) for c in cases], cases[clean:])
    assert f"no rule uses the {24 - clean} cases" in capsys.readouterr().out
    if clean < 10:
        assert not (tmp_path / "rule.json").exists()
    else:
        assert load_rule(tmp_path / "rule.json").trees == {"fp16": False}


def test_a_sweep_is_a_few_lines_its_plots_and_a_rule(tmp_path, capsys, read_csv):
    times = [
        (GemmProblem(1, m, n, k, "fp16").case(), 4.0, None if m == n == 64 else 2.0 if k < 500 else 8.0)
        for m, n, k in product((64, 128, 512, 1000), repeat=3)
    ]
    assert saved_sweep(tmp_path, times) == 3
    printed = capsys.readouterr().out
    assert len(printed.splitlines()) < 35
    assert "30 faster, 30 slower, 0 same, 0 undecided, 4 failed" in printed
    assert "geometric mean 1.000x over 60 cases" in printed and "on 4 cases such as" in printed
    assert printed.count("the GPU was hot") == 1 and "note: on 64 cases such as" in printed
    assert {path.name for path in tmp_path.glob("*.png")} == {
        "speedup-fp16.png",
        "scatter-fp16.png",
        "roofline-fp16.png",
    }
    rule = load_rule(tmp_path / "rule.json")
    assert (rule.baseline, rule.candidate) == ("torch", "triton")
    choices = [
        rule.prefers_candidate("fp16", 1, *sizes) for sizes in ((512, 512, 64), (512, 512, 512), (64, 64, 64))
    ]
    assert choices == [True, False, False]
    assert "The rule for fp16" in (tmp_path / "report.html").read_text()
    last = read_csv(tmp_path / "summary.csv")[-2]
    assert [last[name] for name in ("tflops", "gbps", "roofline_pct", "bound")] == [
        "0.5",
        "1.5",
        "50",
        "compute",
    ]


def test_a_prediction_weighs_shapes_by_their_counts(tmp_path, read_csv):
    cases = [GemmProblem(1, 8, 8, k, "fp16").case() for k in (64, 4096, 128)]
    for case, count, rule in zip(cases, (10, 2, 1), (False, True, True), strict=True):
        case.params = {"counts": {"net": count}, "rule": rule}
    saved_sweep(tmp_path, zip(cases, (1.0, 5.0, 1.0), (0.5, 6.0, None), strict=True))
    rows = read_csv(tmp_path / "prediction.csv")
    assert {row["policy"]: float(row["gemm_ms"]) for row in rows} == pytest.approx(
        {
            "always_baseline": 20,
            "always_candidate": 17,
            "baseline_above_k_2048": 15,
            "given_rule": 22,
            "winner": 15,
        }
    )
    assert rows[0]["left_out"] == "1" and not (tmp_path / "rule.json").exists()


def test_a_rate_above_the_ceiling_is_flagged_unless_the_cache_explains_it():
    assert "200% of the memory ceiling" in Rates(1.0, 200.0, 10.0, 100.0, from_cache=False).warning
    assert not Rates(1.0, 200.0, 10.0, 100.0, from_cache=True).warning
    assert Rates(0.0, 50.0, None, 100.0, from_cache=False).roofline_share == 0.5


def test_a_real_sweep_goes_on_past_a_refusal(cli, read_csv, tmp_path):
    providers = ["-b", "torch,device=cpu,threads=1", "-b", "ort,threads=1"]
    cli(
        *split("gemm --m 200 --n 96 --k 160 --batch 2,1 --int8"),
        *providers,
        *split("--budget 0.05 --out run"),
    )
    rows = read_csv(tmp_path / "run/summary.csv")
    assert [row["status"] for row in rows] == ["skipped", "ok", "ok", "ok"]
    for row in rows[1:]:
        assert (row["checked"], row["rel_error"]) == ("checked", "0")
        assert row["gemm_ms"] == row["time_ms"]
        assert float(row["tflops"]) * float(row["time_ms"]) == pytest.approx(
            int(row["b"]) * 2 * 200 * 96 * 160 / 1e9
        )
        assert float(row["roofline_pct"]) > 0


@pytest.mark.gpu
def test_the_default_gpu_sweep(cli, read_csv, tmp_path):
    cli("gemm", "--sizes", "64,264", "--fp16", "--int8", "--budget", "0.04", "--out", "run")
    assert {(row["status"], row["timer"]) for row in read_csv(tmp_path / "run/summary.csv")} == {
        ("ok", "graph")
    }


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-b", "triton", "-b", "torch"], "needs a GPU"),
        (["-b", "torch,blas=ck"], "AMD GPU"),
        (["--m", "8", "--shapes", "odd"], "--m and --shapes both"),
        (["--seq", "8"], "Add --from-model"),
        (["--rule", "rule.json"], "Give -b torch -b triton"),
    ],
)
def test_bad_input(cli, tmp_path, arguments, cause):
    stored = {
        "format": 1,
        "baseline": "torch",
        "candidate": "triton",
        "precisions": {"fp32": {"tree": "baseline"}},
    }
    (tmp_path / "rule.json").write_text(json.dumps(stored))
    assert cause in cli("gemm", *arguments, status=2, env={"CUDA_VISIBLE_DEVICES": ""}).stderr
    assert not (tmp_path / "compare-runs").exists()


def test_a_rule_between_two_forms_of_one_provider_refuses_them_swapped():
    texts = ["migraphx:rocblas", "migraphx:ck"]
    rule = Rule("migraphx", "migraphx", "", {"fp16": True}, tuple(texts))
    workload = GemmWorkload([{"m": 8, "n": 8, "k": 8}], rule=rule)
    specs = [parse_spec(text, ["rocblas", "ck"], {}) for text in texts]
    assert workload.cases(["fp16"], specs, True)[0].params["rule"] is True
    with pytest.raises(InputError, match="Give -b migraphx:rocblas -b migraphx:ck"):
        workload.cases(["fp16"], specs[::-1], True)


@pytest.mark.parametrize(("epilogue", "gemm_ms"), [("none", pytest.approx(2.0)), ("gelu", None)])
def test_a_bare_product_on_a_cpu_is_its_own_kernel(monkeypatch, epilogue, gemm_ms):
    monkeypatch.setattr(OpWorkload, "annotate", lambda *_: None)  # it would measure the ceilings
    workload = GemmWorkload([{"m": 8, "n": 8, "k": 8}], {"epilogue": [epilogue]})
    (case,) = workload.cases(["fp32"], [parse_spec("torch", [""], {})], False)
    side = Measurement("torch", facts={"on_gpu": False}, rounds=[Round(0, 0, [1.0]), Round(0, 1, [4.0])])
    workload.annotate(result := CaseResult(case, [side]), None)
    assert analyse_case(result, 1.0).summaries[0].gemm_ms == gemm_ms
