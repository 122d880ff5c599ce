import csv
import io
from dataclasses import replace
from shlex import split

import psutil
import pytest
import torch
from click.testing import CliRunner

from compare.cli import gemm, report, tune
from compare.devices import rocm
from compare.devices.device import Device
from compare.devices.machine import Machine
from compare.errors import InputError
from compare.measure.registry import choose_backends
from compare.measure.worker_process import Worker
from compare.ops.gemm.problem import GemmProblem
from compare.ops.gemm.worker.torch_runners import TritonGemmRunner
from compare.ops.gemm.workload import GemmWorkload
from compare.ops.moe.problem import MoeProblem
from compare.ops.moe.worker.triton_solutions import Solution
from compare.ops.tuned.arch import arch_of
from compare.ops.tuned.shipped import shipped_solution
from compare.ops.worker.runner import op_config
from compare.tuning.worker import tasks as in_worker

OLD_INPUT = "quant_type,indtype,token,inter_dim,model_dim,expert,topk,q_size_n,q_size_k\n"
GEMM_HEADER = "arch,b,m,n,k,precision,layout,epilogue,sol_type,sol_id,time_us\n"
CPU = arch_of(Machine(), on_gpu=False)


@pytest.fixture
def invoke(tmp_path, monkeypatch):
    """In this process, where the scripted provider `s` can be listed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(GemmWorkload.backends, "s", "scripted_solutions:SolutionsProvider")

    def run(*arguments, command=tune.command, status=0, env=None):
        done = CliRunner().invoke(
            command, list(map(str, arguments)), catch_exceptions=False, standalone_mode=False, env=env
        )
        assert done.return_value == status, done.output
        return done

    before = set(psutil.Process().children(recursive=True))
    yield run
    assert set(psutil.Process().children(recursive=True)) <= before


@pytest.fixture
def tune_scripted(invoke, read_csv):
    def run(offers, *more, status=0):
        arguments = [
            *split("gemm --sizes 8 -b"),
            f"s,offers={offers}",
            *split("--budget 0.01 --tuned-file t.csv"),
        ]
        done = invoke(*arguments, *more, status=status)
        return done if status else [(row["sol_id"], float(row["time_us"])) for row in read_csv("t.csv")]

    return run


def listed(invoke, *arguments, env=None):
    return list(csv.DictReader(io.StringIO(invoke(*arguments, "--dry-run", env=env).stdout)))


def test_a_bad_solution_costs_only_itself(tune_scripted, read_csv):
    offers = "ms5/crashes-compiler/segfault/hang/raise/wrong/unchecked/scribble/ms2/ms3/ms4/ms6"
    assert tune_scripted(offers, "--timeout", 3, "--out", "run") == [("ms2", 2000)]
    assert {row["sol_id"]: row["status"] for row in read_csv("run/search.csv") if row["status"] != "ok"} == {
        "crashes-compiler": "failed", "segfault": "failed", "hang": "timeout", "raise": "failed",
        "wrong": "wrong", "unchecked": "skipped", "scribble": "wrong",
    }  # fmt: skip
    finalists = [(row["sol_id"], row["winner"]) for row in read_csv("run/summary.csv")]
    assert finalists == [("ms5", "0"), ("ms2", "1"), ("ms3", "0"), ("ms4", "0")]
    assert float(read_csv("run/diff.csv")[0]["speedup_low"]) == pytest.approx(2.5)


def test_a_report_of_a_damaged_tuning_run_is_bad_input(tune_scripted, invoke, tmp_path):
    tune_scripted("ms3", "--out", "run")
    records = tmp_path / "run/results.jsonl"
    records.write_text(records.read_text().replace('"trials"', '"trails"'))
    with pytest.raises(InputError, match=r"damaged record .*trials"):
        invoke("run", command=report.command)


def test_the_paired_rounds_decide_and_not_the_screening(tune_scripted):
    assert tune_scripted("ms3/lucky/ms2") == [("ms2", 2000)]


def test_a_tuned_problem_is_skipped_and_a_retune_must_beat_its_row(tune_scripted, tmp_path):
    assert tune_scripted("ms3") == [("ms3", 3000)]
    assert tune_scripted("ms1", "--out", "none") == [("ms3", 3000)] and not (tmp_path / "none").exists()
    assert tune_scripted("ms2.99/ms4", "--retune") == [("ms3", 3000)]
    assert tune_scripted("ms2/ms4", "--retune") == [("ms2", 2000)]


def test_another_archs_row_does_not_count(tune_scripted, tmp_path):
    (tmp_path / "t.csv").write_text(GEMM_HEADER + "gfx942,1,8,8,8,fp32,best,none,s,ms1,1000\n")
    assert tune_scripted("ms3") == [("ms1", 1000), ("ms3", 3000)]


def test_resuming_restores_a_winner_that_missed_the_file(tune_scripted, tmp_path):
    assert tune_scripted("ms3", "--out", "run") == tune_scripted("ms3", "--out", "run", "--resume")
    (tmp_path / "t.csv").unlink()
    assert tune_scripted("ms3", "--out", "run", "--resume") == [("ms3", 3000)]


@pytest.mark.parametrize(
    ("offers", "reason"), [("wrong/raise", "relative error"), ("nothing", "scripted refusal")]
)
def test_a_problem_without_a_winner_gets_no_row(tune_scripted, tmp_path, offers, reason):
    assert reason in tune_scripted(offers, status=3).stdout
    assert not (tmp_path / "t.csv").exists()


def test_a_row_is_run_again_and_cannot_name_a_program(invoke, read_csv, tmp_path):
    rows = [
        "8,8,8,fp32,best,none,s,ms2",
        '9,9,9,fp32,best,none,s,"ms2,python=sh"',
        "7,7,7,fp32,best,none,asm,1",
    ]
    (tmp_path / "t.csv").write_text(GEMM_HEADER + "".join(f"{CPU},1,{row},5\n" for row in rows))
    invoke(
        *split("-b tuned,device=cpu,file=t.csv --shapes t.csv --budget 0.01 --out run"), command=gemm.command
    )
    ran, *skipped = read_csv("run/summary.csv")
    assert float(ran["time_ms"]) == pytest.approx(2)
    assert [row["status"] for row in skipped] == ["skipped"] * 2 and "unknown back end 'asm'" in skipped[1][
        "note"
    ]


def test_the_old_flags_and_their_defaults(invoke):
    (usual,) = listed(invoke, "moe")
    assert usual["case"] == "moe tokens=16 hidden=7168 inter=256 experts=256 topk=8 fp16"
    flags = (
        "--tokens 2 --inter_size 128 --hidden_size 256 --experts 4 --topk 3 --quant_type int8_w8a8_channel"
    )
    (row,) = listed(invoke, "moe", *flags.split(), "--indtype", "int8", "--mp", 8, "--tuned_file", "t.csv")
    assert row["case"] == "moe tokens=2 hidden=256 inter=128 experts=4 topk=3 fp16 int8_w8a8_channel"


def test_the_variables_name_the_files_and_indtype_overrides_the_input(invoke, tmp_path):
    rows = [f"no_quant,torch.float16,{tokens},32,64,8,2,0,0" for tokens in (1, 2, 2)]
    (tmp_path / "my input.csv").write_text(OLD_INPUT + "\n".join(rows))
    (tmp_path / "t.csv").write_text(
        f"arch,{OLD_INPUT.strip()},sol_type,sol_id,time_us\n{CPU},{rows[0]},ort,graph,5"
    )
    env, on_cpu = {"MOE_TUNE_INPUT": "my input.csv", "MOE_TUNE_OUTPUT": "t.csv"}, ("moe", "-b", "ort")
    assert [(row["tokens"], row["precision"]) for row in listed(invoke, *on_cpu, env=env)] == [("2", "fp16")]
    assert [row["precision"] for row in listed(invoke, *on_cpu, "--indtype", "bf16", env=env)] == ["bf16"] * 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--experts 4 --topk 5", "only 4 experts"),
        ("--experts 4096 --hidden_size 1000000 --inter_size 1000000", "GB of memory"),
        ("--indtype int8", "does not go with no_quant"),
        ("-b ort,check=off", "check=off"),
        ("-b ort,precision=fp32", "precision="),
        ("--hidden_size 64 --tuned_file plain/t.csv", "cannot write"),
        ("--hidden_size 64 --tuned_file .", "not a plain file"),
    ],
)
def test_bad_input_is_refused_before_any_work(invoke, tmp_path, arguments, message):
    (tmp_path / "plain").touch()
    with pytest.raises(InputError, match=message):
        invoke("moe", *arguments.split())
    assert [path.name for path in tmp_path.iterdir()] == ["plain"]


def test_a_layer_is_tuned_on_the_cpu_and_run_again(cli, read_csv, tmp_path):
    (tmp_path / "aiter.csv").write_text(
        "token,model_dim,inter_dim,expert,topk,act_type,dtype,q_dtype_a,q_dtype_w,q_type,use_g1u1\n"
        "4,64,32,8,2,ActivationType.Silu,torch.float32,torch.float32,torch.float32,QuantType.No,1\n"
        "4,64,32,8,2,ActivationType.Silu,torch.bfloat16,torch.int8,torch.int8,QuantType.per_Tensor,1\n"
    )
    no_gpu, shared = {"CUDA_VISIBLE_DEVICES": ""}, ("--tuned_file", "new/t.csv", "--budget", 0.02)
    done = cli("tune", "moe", "--input_file", "aiter.csv", *shared, "--out", "tuning", env=no_gpu)
    assert "skipped" in done.stdout and "per_tensor" in done.stdout
    tried = [row for row in read_csv(tmp_path / "tuning/search.csv") if row["status"] == "ok"]
    assert {row["sol_type"] for row in tried} == {"torch", "ort"} and len(tried) >= 3
    (winner,) = read_csv(tmp_path / "new/t.csv")
    cli("moe", "-b", "ort", *shared, "--out", "again", env=no_gpu)
    _, again = read_csv(tmp_path / "again/summary.csv")
    assert (again["backend"], again["checked"], again["tokens"]) == ("tuned", "checked", "4")
    assert (again["sol_type"], again["sol_id"]) == (winner["sol_type"], winner["sol_id"])


def test_each_triton_gemm_solution_can_be_listed_compiled_and_run():
    runner = "compare.ops.gemm.worker.torch_runners:TritonGemmRunner"
    problem = GemmProblem(1, 32, 32, 64, "fp16", epilogue="bias")
    config = op_config(problem, torch.cuda.is_available(), 1)
    solutions = in_worker.list_solutions(runner, config)
    in_worker.compile_solutions(runner, config | {"sol": solutions[0]}, solutions)
    for solution in (solutions[0], solutions[-1]):
        pinned = TritonGemmRunner(config | {"sol": solution})
        pinned.prepare()
        assert (
            pinned.check().rel_error < problem.error_floor and pinned.describe().columns["sol_id"] == solution
        )


def test_a_shipped_row_holds_only_for_its_gpu_problem_and_provider():
    def machine_with(name):
        machine = Machine()
        vars(machine).update(
            listed_nvidia_gpus=[Device("nvidia", "GPU-0", name)], torch_has_gpu=True, has_amd_gpu=False
        )
        return machine

    h200, problem = machine_with("NVIDIA H200"), MoeProblem(4096, 2048, 768, 128, 8, "bf16")
    assert Solution.parse(shipped_solution(problem.case(), "triton", h200)).sorts
    assert shipped_solution(problem.case(), "torch", h200) is None
    assert shipped_solution(replace(problem, tokens=4095).case(), "triton", h200) is None
    assert shipped_solution(problem.case(), "triton", machine_with("NVIDIA H20")) is None


@pytest.mark.parametrize(
    ("flags", "build_s", "limit_s"), [((), 0, 300), ((), 1800, 1800), (("--timeout", 9), 1800, 9)]
)
def test_the_default_time_out_leaves_room_for_a_first_build(
    tune_scripted, monkeypatch, flags, build_s, limit_s
):
    limits, start = set(), Worker.__init__
    monkeypatch.setattr("scripted_solutions.SolutionsProvider.first_build_s", build_s)
    monkeypatch.setattr(
        Worker, "__init__", lambda *given, **named: limits.add(given[2]) or start(*given, **named)
    )
    tune_scripted("ms1", *flags)
    assert limits == {limit_s}


def test_parts_of_one_arch_are_tuned_apart_and_older_rows_serve_all(
    tune_scripted, invoke, tmp_path, monkeypatch
):
    def on(units):
        listing = f"Agent 1\n Name: gfx942\n Device Type: GPU\n Compute Unit:   {units}  \n"
        monkeypatch.setattr(rocm, "listed_gpus", lambda *_: rocm.gpus_in(listing))

    def runs():
        (side,) = choose_backends(["tuned,file=t.csv"], GemmWorkload.backends, Machine())
        return [entry.sol_id for entry in side.backend.entries.values()]

    for module in ("tuning.workload", "ops.tuned.backend"):
        monkeypatch.setattr(f"compare.{module}.arch_of", lambda *_: "gfx942")
    old = "gfx942,1,8,8,8,fp32,best,none,s,ms4,1"
    on(304)
    assert tune_scripted("ms1") == [("ms1", 1000)]
    on(80)
    with pytest.raises(InputError, match="gfx942 with 80 compute units, only for gfx942 with 304"):
        runs()
    assert tune_scripted("ms3") == [("ms1", 1000), ("ms3", 3000)]
    header, *rows = (tmp_path / "t.csv").read_text().splitlines()
    assert header == GEMM_HEADER.strip() + ",cu_num" and [row.split(",")[-1] for row in rows] == ["304", "80"]
    (tmp_path / "t.csv").write_text("\n".join([header, old, *(row + ".0" for row in rows)]))
    assert runs() == ["ms3"]
    on(38)
    assert runs() == ["ms4"]
