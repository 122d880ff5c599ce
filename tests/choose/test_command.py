import json

import numpy as np
import pytest
import torch
from ort_models import normal
from planted import WIDTH, error_against, save_layers, shipped_output

QUICK = "--budget", 0.1, "--out", "run"


def test_a_search_ranks_ships_and_resumes(cli, tmp_path, read_csv):
    save_layers(tmp_path / "net.onnx", outlier=300)
    sides = "-b", "ort:fused,threads=1", "-b", "openvino,threads=1,precision=fp32"
    command = "choose", "net.onnx", "--batch", 8, *sides, "--max-error", 1e-4, *QUICK
    assert "Ship o" in cli(*command).stdout
    chosen, *others = rows = read_csv(tmp_path / "run/choices.csv")
    assert list(chosen)[:8] == "spec status time_ms rel_error agreement_pct peak_memory_mb chosen why".split()  # noqa: SIM905
    assert (chosen["chosen"], chosen["stage"], {row["chosen"] for row in others}) == ("yes", "final", {"no"})
    assert float(chosen["peak_memory_mb"]) > 10
    assert all("error" in row["why"] for row in rows if row["spec"].endswith("int8,threads=1"))
    inputs = {"x": normal(8, WIDTH, seed=9)}
    assert error_against(tmp_path / "net.onnx", inputs, shipped_output(tmp_path / "run/ship", inputs)) < 1e-4
    assert (tmp_path / "run/ship/model.onnx").exists()

    # As if it had been killed in the final.
    steps = tmp_path / "run/search/results.jsonl"
    earlier = [
        line for line in steps.read_text().splitlines() if not json.loads(line)["case"].startswith("final")
    ]
    steps.write_text("\n".join(earlier) + "\n")
    (tmp_path / "run/results.jsonl").write_text("")
    cli(*command, "--resume")
    added = {json.loads(line)["case"] for line in steps.read_text().splitlines()[len(earlier) :]}
    assert [name.split()[0] for name in added] == ["final"]


def test_when_nothing_meets_the_limits_the_closest_is_named(cli, tmp_path, read_csv):
    save_layers(tmp_path / "net.onnx")
    flags = "-b", "ort:fused,threads=1", "--max-memory", 1, "--time-limit", 0.1
    said = cli("choose", "net.onnx", *flags, *QUICK, status=1).stdout
    assert (
        "Nothing meets --max-memory 1. The closest is ort:fused,precision=fp32,threads=1: its memory" in said
    )
    assert "--time-limit left some configurations untried" in said
    assert [row["status"] for row in read_csv(tmp_path / "run/choices.csv")] == ["ok", "skipped", "skipped"]
    assert not (tmp_path / "run/ship").exists()


@pytest.mark.parametrize("side", ["torch:vendor,device=cpu,precision=int8", "openvino,precision=fp32"])
def test_each_runtime_ships_what_loads_without_compare(cli, tmp_path, side):
    layer, x = torch.nn.Linear(WIDTH, WIDTH), torch.from_numpy(normal(32, WIDTH))
    if side.startswith("torch"):
        torch.export.save(torch.export.export(layer, (x,)), model := tmp_path / "net.pt2")
    else:
        save_layers(model := tmp_path / "net.onnx")
    cli("choose", model, "--batch", 32, "-b", f"{side},threads=1", *QUICK)
    name = "input" if side.startswith("torch") else "x"
    output = shipped_output(tmp_path / "run/ship", {name: x.numpy()})
    if side.startswith("torch"):
        assert 1e-4 < np.abs(output - layer(x).detach().numpy()).max() < 0.05
    else:
        assert error_against(model, {name: x.numpy()}, output) < 1e-4


def test_the_search_is_listed_and_narrowed(cli, tmp_path):
    save_layers(tmp_path / "net.onnx")

    def listed(*flags):
        return [
            line.strip('"') for line in cli("choose", "net.onnx", *flags, "--dry-run").stdout.splitlines()[1:]
        ]

    assert {spec.split(",")[0] for spec in listed("-b", "ort", "-b", "openvino")} == {
        "ort:fused",
        "ort:unfused",
        "openvino",
    }
    assert listed("-b", "ort:fused,threads=1", "--int8") == [
        "ort:fused,precision=int8,threads=1",
        "ort:fused,precision=int8,int8=static,threads=1",
    ]
    assert "has none" in cli("choose", "net.onnx", "-b", "torch", status=2).stderr
