"""`api.race`, on functions that exist only in this process."""

import threading

import pytest
import torch

from compare import api


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_sound_functions_are_timed_and_cheats_are_wrong(tmp_path, device):
    layer, answers = torch.nn.Linear(64, 32).to(device), {}

    def remembers(x):
        return answers.setdefault(x.data_ptr(), layer(x)).clone()

    def changes_its_input(x):
        out = layer(x)
        x[0] += 1
        return out

    def leaves_work_running(x):
        out, answer = torch.zeros(len(x), 32, device=x.device), layer(x)
        threading.Timer(0.02, out.copy_, [answer]).start()
        return out

    functions = {
        "old, as a module": layer,
        "new": lambda x: x @ layer.weight.T + layer.bias,
        "no bias": lambda x: x @ layer.weight.T,
        "remembers": remembers,
        "changes": changes_its_input,
        "leaves": leaves_work_running,
    }
    results = api.race(functions, torch.randn(8, 64, device=device), budget=0.05, out=tmp_path / "run")
    assert results.summary.backend.tolist() == list(functions)
    assert results.summary.status.tolist() == ["ok", "ok", "wrong", "wrong", "wrong", "wrong"]
    assert results.diff.speedup.notna().tolist() == [True, False, False, False, False]
    assert results.exit_status == 3
    assert "it changed its input" in repr(results)
    assert "<td>old, as a module</td>" in results._repr_html_()
    assert (tmp_path / "run/report.html").exists()


@pytest.mark.parametrize(
    ("functions", "inputs", "options", "message"),
    [
        ([abs], torch.ones(2), {}, "give the functions by name"),
        ({"old": torch.ones(2)}, torch.ones(2), {}, "without calling it"),
        ({"old": abs}, (1, 2), {}, "no tensor or array"),
        ({"old": abs}, torch.ones(2), {"fresh": torch.ones(3)}, "fresh= must have"),
        ({"old": abs}, torch.ones(2), {"bugdet": 1}, "Did you mean 'budget'"),
        ({"old": threading.Lock().acquire}, torch.ones(2), {}, "cannot be sent to another process"),
        ({"old": lambda x: x * torch.rand(2)}, torch.ones(2), {}, "another output at each call"),
    ],
)
def test_what_cannot_be_raced(tmp_path, functions, inputs, options, message):
    with pytest.raises(api.InputError, match=message):
        api.race(functions, inputs, out=tmp_path / "run", **options)
