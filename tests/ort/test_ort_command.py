import sys
from shlex import split

import onnxruntime
import pytest


def test_fused_bert_is_proven_in_fp32_and_int8(cli, read_csv, tmp_path):
    sides = ["-b", "ort:unfused", "-b", f"ort,python={sys.executable},threads=1,label=fused"]
    cli("bert-tiny", *sides, "--fp32", "--int8", "--bf16", "--budget", "0.2", "--out", "run")
    summary = {(row["precision"], row["backend"]): row for row in read_csv(tmp_path / "run/summary.csv")}
    kernels = read_csv(tmp_path / "run/kernels.csv")
    for precision, largest_error in (("fp32", 1e-5), ("int8", 0.1)):
        row = summary[precision, "fused"]
        assert float(row["rel_error"]) < largest_error
        assert row["note"].split("; ")[0] == "fused kernels in the profile: 2 attention, 2 GELU, 5 layer norm"
        attention = [k for k in kernels if k["precision"] == precision and k["category"] == "attention"]
        assert [(k["backend"], float(k["calls"])) for k in attention] == [("fused", 2)]
    assert summary["bf16", "fused"]["status"] == "skipped"


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("ort,provider=QNNExecutionProvider", "has no qnn provider here"),
        ("ort,provider=cudaa", "Did you mean 'cuda'?"),
        ("ort,option.device_id=1", "the cpu provider takes no option"),
    ],
)
def test_a_provider_that_cannot_work_is_refused_before_any_work(cli, tmp_path, spec, message):
    assert message in cli("bert", "-b", spec, "--out", "run", status=2).stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.gpu
@pytest.mark.skipif(
    "CUDAExecutionProvider" not in onnxruntime.get_available_providers(), reason="needs its GPU build"
)
def test_cuda_provider(cli, read_csv, tmp_path):
    cli(*split("bert-tiny -b ort:unfused,provider=cuda -b ort,provider=cuda --budget 0.5 --out run"))
    assert [row["status"] for row in read_csv(tmp_path / "run/summary.csv")] == ["ok", "ok"]
