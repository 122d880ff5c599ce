import csv
import io
from pathlib import Path

import pytest
from click.testing import CliRunner

from compare.cli import main
from compare.errors import InputError
from compare.ops.moe.problem import MoeProblem
from compare.ops.moe.workload import MoeWorkload
from compare.ops.shape_files import named_sets

SAMPLES = Path(__file__).parents[3] / "shared/samples/shapes"
OLD = "quant_type,indtype,token,inter_dim,model_dim,expert,topk,q_size_n,q_size_k\n"
AITER = "token,model_dim,inter_dim,expert,topk,act_type,dtype,q_dtype_a,q_dtype_w,q_type,use_g1u1,doweight_stage1\n"


def listed(*arguments):
    done = CliRunner().invoke(main.cli, ["moe", *map(str, arguments), "--dry-run"], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return list(csv.DictReader(io.StringIO(done.stdout)))


def problems_in(tmp_path, text):
    (tmp_path / "shapes.csv").write_text(text, encoding="utf-8")
    return [MoeProblem(**shape) for shape in MoeWorkload.read_shapes(str(tmp_path / "shapes.csv"))]


def test_a_run_has_stages_a_floor_and_a_plot(cli, read_csv, tmp_path):
    sizes = "--tokens", "1,8", "--hidden-size", 64, "--inter-size", 32, "--experts", 8, "--topk", 2
    cli("moe", *sizes, "-b", "torch,device=cpu", "-b", "ort,sol=graph", "--budget", 0.02, "--out", "run")
    rows = read_csv(tmp_path / "run/summary.csv")
    assert [(row["tokens"], row["status"], row["checked"]) for row in rows[1::2]] == [
        ("1", "ok", "checked"),
        ("8", "ok", "checked"),
    ]
    assert (rows[1]["sol_id"], rows[1]["experts_touched"]) == ("graph", "2") and float(
        rows[0]["floor_ms"]
    ) > 0
    stages = {row["kernel"] for row in read_csv(tmp_path / "run/kernels.csv")}
    assert stages == {"sort", "gate_up", "activation", "down", "sum"}
    assert (tmp_path / "run/tokens.png").is_file()


def test_the_default_layer():
    (case,) = listed()
    assert case["case"].startswith("moe tokens=16 hidden=7168 inter=256 experts=256 topk=8 ")


def test_the_ck_examples_options():
    flags = "--num_tokens 10 --num_experts 8 --hidden_size 4096 --shard_intermediate_size 4096 --topk 2"
    (case,) = listed(
        *flags.split(), "--dtype", "fp16", "--use_int8_w8a16", 1, "--use_fp8_w8a8", 0, "--repeat", 5
    )
    assert case["case"] == "moe tokens=10 hidden=4096 inter=2048 experts=8 topk=2 fp16 int8_w8a16"


def test_flags_override_a_set_and_repeats_go():
    cases = listed("--shapes", "mixtral-8x7b", "--tokens", "4,2", "--fp16", "--quant-type", "f8_w8a8_block")
    assert [(c["tokens"], c["inter_size"], c["q_size_k"]) for c in cases] == [
        ("4", "14336", "128"),
        ("2", "14336", "128"),
    ]
    assert all(len(MoeWorkload.read_shapes(name)) == 18 for name in named_sets("moe"))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--topk 9 --experts 8", "only 8 experts"),
        ("--shard_intermediate_size 3", "must be even"),
        ("--shard_intermediate_size 4 --inter-size 2", "Keep one"),
        ("--shapes mixtral", "mixtral-8x7b"),
        ("--inter-size 90000000", "GB of memory"),
        ("--tokens 9000000000000", "GB of memory"),
        ("--quant-type int4_w4a16 --hidden-size 7", "must be even"),
        ("-b torch,precision=int8", "--quant-type"),
    ],
)
def test_bad_flags_are_refused_at_once(flags, words):
    with pytest.raises(InputError, match=words):
        CliRunner().invoke(main.cli, ["moe", *flags.split()], catch_exceptions=False)


def test_the_old_tuners_rows(tmp_path):
    text = (
        OLD
        + "int4_w4a8,torch.float16,1,256,7168,256,8,0,0\n\nf8_w8a8_channel,torch.float8_e4m3fn,2,64,128,4,2,,\n"
    )
    assert problems_in(tmp_path, text) == [
        MoeProblem(1, 7168, 256, 256, 8, "fp16", "int4_w4a8", 0, 64),
        MoeProblem(2, 128, 64, 4, 2, "fp16", "f8_w8a8_channel"),
    ]


def test_aiters_rows_and_those_that_cannot_run(tmp_path):
    row = "4,128,64,8,2,ActivationType.{},torch.bfloat16,torch.{t},torch.{t},QuantType.{},{}\n".format
    rows = [
        row("Gelu", "per_1x128", "0,1", t="float8_e4m3fnuz"),
        row("Silu", "per_1x32", "1,0", t="float4_e2m1fn_x2"),
        row("Silu", "per_Tensor", "True,FALSE", t="int8"),
        row("Swiglu", "No", "1,0", t="bfloat16"),
    ]
    first, *others = problems_in(tmp_path, AITER + "".join(rows))
    assert first == MoeProblem(4, 128, 64, 8, 2, "bf16", "f8_w8a8_block", 128, 128, "gelu", True, True)
    assert not first.refusal
    assert all(
        word in each.refusal for word, each in zip(("fp4", "per_tensor", "swiglu"), others, strict=True)
    )


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("no_quant,f16,,64,128,4,2,0,0", "line 2: tokens is empty"),
        ("no_quant,f16,1,256.9,128,4,2,0,0", "whole number"),
        ("no_quant,f16,1,64,128,4,5,0,0", "line 2: top-k is 5"),
        ("no_quant,f17,1,64,128,4,2,0,0", "unknown type"),
        ("Total,,3,128,256,8,4,0,0", "adds up the others"),
        ("", "no shapes"),
    ],
)
def test_bad_rows(tmp_path, row, words):
    with pytest.raises(InputError, match=words):
        problems_in(tmp_path, OLD + row)


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="needs the sample files")
@pytest.mark.parametrize(
    ("name", "rows"),
    {
        "hygon_untuned_fmoe_ck": 30, "hygon_tuned_fmoe_ck_noarch": 30, "hygon_tuned_fmoe_ck_int8_w8a8_group": 59,
        "hygon_tuned_fmoe_asm_w4a8_group": 20, "aiter_untuned_fmoe": 13, "aiter_tuned_fmoe": 60,
        "aiter_glm5_fp4_tuned_fmoe": 60, "aiter_a8w8_blockscale_tuned_fmoe_glm5_1": 31,
    }.items(),
)  # fmt: skip
def test_real_files(name, rows):
    assert len(listed("--shapes", SAMPLES / f"{name}.csv")) == rows


def test_aiters_row_for_any_topk_is_skipped_with_its_reason(tmp_path, capsys):
    text = "token,model_dim,inter_dim,expert,topk\n2,64,32,8,-1\n4,64,32,8,2\n"
    assert [problem.tokens for problem in problems_in(tmp_path, text)] == [4]
    assert "line 2: topk is -1" in capsys.readouterr().err
