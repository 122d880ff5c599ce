"""What an op gets from the skeleton, shown on one that only the tests have."""

import csv
import subprocess
import sys

import pytest
from click.testing import CliRunner

from compare.cli.op import command_of
from compare.errors import InputError
from compare.ops.registry import OPS, Op

LINE = Op("softmax_op.workload:SoftmaxWorkload", "Sweep row-wise softmax.")
WITH_THE_LINE = f"""
from compare.ops.registry import OPS, Op
OPS["softmax"] = {LINE!r}
from compare.cli.main import main
main()
"""


@pytest.fixture
def softmax(monkeypatch, tmp_path):
    monkeypatch.setitem(OPS, "softmax", LINE)
    monkeypatch.chdir(tmp_path)
    return lambda words: CliRunner().invoke(command_of("softmax"), words, catch_exceptions=False).stdout


def names(plan):
    return [row["case"] for row in csv.DictReader(plan.splitlines())]


def test_flags_follow_from_the_fields(softmax):
    assert "The length of a row.  [default: 128,4096]" in softmax("--help")
    assert len(names(softmax("-b ort --dry-run"))) == 4
    assert names(softmax("-b ort --rows 2 --cols 8,4 --fp16 --log --dry-run")) == [
        "softmax rows=2 cols=8 fp16 log",
        "softmax rows=2 cols=4 fp16 log",
    ]


def test_so_does_a_shape_file(softmax, tmp_path):
    (tmp_path / "mine.csv").write_text("Width;Rows;dtype;log\n8;2;torch.float16;yes\n4;3;;\n")
    assert names(softmax("-b ort --shapes mine.csv --dry-run")) == [
        "softmax rows=2 cols=8 fp16 log",
        "softmax rows=3 cols=4 fp32",
    ]
    with pytest.raises(InputError, match="--rows and --shapes both"):
        softmax("--shapes mine.csv --rows 2")


def test_one_line_gives_a_checked_sweep_and_its_files(tmp_path, read_csv):
    flags = (
        "--rows 64 --cols 256,512 -b torch,device=cpu -b ort -b mistaken,device=cpu --budget 0.02 --out run"
    )
    command = [sys.executable, "-c", WITH_THE_LINE, "softmax", *flags.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 3, done.stderr
    assert "ort against torch" in done.stdout
    rows = read_csv(tmp_path / "run/summary.csv")
    assert [(row["cols"], row["status"]) for row in rows] == [
        (cols, status) for cols in ("256", "512") for status in ("ok", "ok", "wrong")
    ]
    assert float(rows[1]["gbps"]) * float(rows[1]["time_ms"]) == pytest.approx(2 * 64 * 256 * 4 / 1e6)
    floor, multiple, time = (float(rows[1][name]) for name in ("floor_ms", "floor_multiple", "time_ms"))
    assert floor > 0 and floor * multiple == pytest.approx(time)
    assert len(read_csv(tmp_path / "run/diff.csv")) == 4
    assert (tmp_path / "run/speedup-fp32-candidate1.png").is_file()
