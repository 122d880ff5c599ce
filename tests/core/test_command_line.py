import pytest
from processes import records

from compare.devices.machine import Machine

RUNTIMES = {"torch", "onnxruntime", "triton", "openvino", "transformers"}


def imported(stderr):
    return {
        line.rpartition("|")[2].strip() for line in stderr.splitlines() if line.startswith("import time:")
    }


def test_help_loads_nothing_heavy(cli):
    done = cli("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "bert" in done.stdout
    assert not imported(done.stderr) & (RUNTIMES | {"numpy", "scipy", "matplotlib", "rich", "pandas"})


def test_flags_multiply_out_into_cases(cli, tmp_path):
    output = cli("bert", "--batch", 1, "--batch", 64, "--batch", 1, "--int8", "--fp16", "--dry-run").stdout
    assert [line.split(",")[2:] for line in output.splitlines()] == [
        ["batch", "seq", "precision"],
        *([batch, "384", precision] for batch in ("1", "64") for precision in ("fp16", "int8")),
    ]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["brt"], "Did you mean 'bert'?"),
        (["model", "bert-tini"], "Did you mean 'bert-tiny'?"),
        (["bert-tiny", "-b", "torc"], "Did you mean 'torch'?"),
        (["bert-tiny", "-b", "torch,maxk=1"], "Did you mean 'max-k'?"),
        (["bert-tiny", "-b", "torch:eager,fuse=on"], "is a key of torch:vendor and torch:triton"),
        (["bert-tiny", "--batch", "0"], "1 or more"),
        (["bert-tiny", "--budget", "nan"], "above 0"),
        (["bert-tiny", "--btach", "1"], "--batch"),
        (["bert-tiny", "--resume"], "Add --out"),
        (["bert-tiny", "--out", "taken"], "holds another run"),
        (["bert-tiny", "--out", "notes"], "summary.csv, which would be overwritten"),
        (["bert-tiny", "--out", "notes/summary.csv/below"], "cannot write to"),
        (["report", "notes"], "not a run folder"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(cli, tmp_path, arguments, message):
    for folder, file in (("taken", "run.json"), ("notes", "summary.csv")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / file).write_text("mine")
    (line,) = cli(*arguments, status=2).stderr.splitlines()
    assert message in line
    assert {path.read_text() for path in tmp_path.glob("*/*")} == {"mine"}


@pytest.mark.skipif(Machine().torch_has_gpu, reason="needs a machine without a GPU")
def test_triton_without_a_gpu_is_bad_input(cli):
    assert "needs a GPU" in cli("bert-tiny", "-b", "torch:triton", status=2).stderr


def test_the_main_job_from_end_to_end(cli, tmp_path, read_csv):
    backends = ["-b", "ort:unfused", "-b", "ort:fused", "-b", "torch:vendor"]
    flags = ["--batch", 3, "--int8", "--budget", 0.3, "--out", "run"]
    done = cli("bert-tiny", *backends, *flags, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert not imported(done.stderr) & RUNTIMES
    assert "Output error" in done.stdout.splitlines()[-1]
    for row in read_csv(tmp_path / "run/summary.csv"):
        assert (row["status"], row["checked"], row["int8_gemms"]) == ("ok", "checked", "13")
        assert 1e-3 < float(row["rel_error"]) < 0.2
        assert float(row["time_low_ms"]) < float(row["time_ms"]) < float(row["time_high_ms"])
    assert {record["process"] for record in records(tmp_path / "run", "round")} == {0, 1, 2}
    groups = read_csv(tmp_path / "run/kernel_diff.csv")
    for row in read_csv(tmp_path / "run/diff.csv"):
        parts = [float(group["diff_ms"]) for group in groups if group["candidate"] == row["candidate"]]
        assert sum(parts) == pytest.approx(float(row["diff_ms"]), abs=1e-5)
