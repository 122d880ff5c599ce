import shlex

import numpy as np
import onnx
import pytest
from ort_models import normal
from planted import WIDTH, error_against, save_layers, shipped_output

QUICK = "--batch", 8, "--budget", 0.05, "--out", "run"


def test_the_layer_that_int8_ruins_is_named_kept_and_shipped(cli, tmp_path, read_csv):
    save_layers(tmp_path / "net.onnx", outlier=300)
    np.savez(tmp_path / "data.npz", x=normal(64, WIDTH))
    said = cli("accuracy", "net.onnx", "--int8", "--inputs", "data.npz", "--max-error", 0.06, *QUICK).stdout
    worst, *others = rows = read_csv(tmp_path / "run/accuracy.csv")
    assert list(worst)[:5] == ["node", "op", "error_alone", "saved_ms", "keep_float"]
    assert (worst["node"], worst["op"], worst["keep_float"]) == ("third", "MatMul", "yes")
    assert worst["cause"].startswith("outlier channel: 5 ")
    assert {row["node"]: row["keep_float"] for row in others} == dict.fromkeys(
        ["first", "second", "fourth"], "no"
    )
    assert float(worst["error_alone"]) > 10 * float(others[0]["error_alone"]) > 0
    assert "Keeping 1 of them in float meets --max-error 0.06 on 32 held-out samples" in said

    inputs = {"x": normal(8, WIDTH, seed=9)}
    assert (
        1e-3
        < error_against(tmp_path / "net.onnx", inputs, shipped_output(tmp_path / "run/ship", inputs))
        < 0.06
    )
    (tmp_path / "run/accuracy.csv").unlink()
    cli("report", "run")
    assert read_csv(tmp_path / "run/accuracy.csv") == rows
    assert "outlier channel" in (tmp_path / "run/report.html").read_text()
    assert (tmp_path / "run/accuracy.png").exists()


def test_an_overflow_in_fp16_is_found(cli, tmp_path, read_csv):
    save_layers(tmp_path / "net.onnx", overflow=1e6)
    cli("accuracy", "net.onnx", "--fp16", "--max-error", 0.01, *QUICK)
    kept = [row for row in read_csv(tmp_path / "run/accuracy.csv") if row["keep_float"] == "yes"]
    assert {row["node"] for row in kept} == {"gain", "third"}
    assert all(row["cause"].startswith("overflow") for row in kept)


def test_a_limit_that_nothing_meets(cli, tmp_path):
    save_layers(tmp_path / "net.onnx")
    said = cli("accuracy", "net.onnx", "--int8", "--max-error", 1e-12, *QUICK, status=1).stdout
    assert "Nothing that was tried meets --max-error 1e-12" in said
    assert not (tmp_path / "run/ship").exists()


def test_a_wrong_side_gets_its_first_node_and_a_small_model(cli, tmp_path):
    save_layers(tmp_path / "net.onnx")
    save_layers(tmp_path / "broken.onnx", last="Sigmoid")
    said = cli("accuracy", "net.onnx", "-b", "ort,model=broken.onnx", *QUICK, status=3).stdout
    assert "first parts from the reference at squash (Tanh)" in said
    assert [node.name for node in onnx.load(tmp_path / "run/repro/model.onnx").graph.node] == ["squash"]
    for file in (tmp_path / "run/repro").iterdir():
        file.rename(tmp_path / file.name)
    assert "wrong" in cli(*shlex.split(said.partition("There, run: compare")[2]), status=3).stdout


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--int8 --fp16", "Give one -b, precision and size"),
        ("--int8 -b ort,check=off", "Remove check=off"),
        ("--int8 --max-error 0", "above 0"),
    ],
)
def test_what_it_refuses(cli, tmp_path, flags, message):
    save_layers(tmp_path / "net.onnx")
    assert message in cli("accuracy", "net.onnx", *flags.split(), status=2).stderr
