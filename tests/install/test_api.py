import pytest

from compare import api


def test_run_and_load_give_the_tables_as_frames(tmp_path, monkeypatch, read_csv):
    monkeypatch.chdir(tmp_path)
    results = api.run(
        "bert-tiny", "-b", "ort,label==x", "-b", "ort,check=1e-30", "--batch", 2, "--budget", 0.1
    )
    assert results.exit_status == 3
    summary = results.summary.set_index("backend")
    assert list(summary.status) == ["ok", "wrong"]
    assert summary.batch.tolist() == [2, 2]
    assert summary.time_ms["=x"] == pytest.approx(
        float(read_csv(results.folder / "summary.csv")[0]["time_ms"])
    )
    assert results.diff.speedup.isna().all() and results.diff.speedup.dtype == float
    assert results.kernel_diff.empty and "diff_ms" in results.kernel_diff
    assert api.load(results.folder).kernels.equals(results.kernels)


def test_bad_input_raises_and_leaves_no_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(api.InputError, match="Did you mean 'bert'"):
        api.run("brt")
    assert not list(tmp_path.glob("compare-runs/*"))
