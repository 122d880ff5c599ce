"""What a release stored opens with the same figures."""

import hashlib
import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from release import observe
from release.holds import assert_kept, assert_table_kept, each_stored, output_of

from compare import api

DIGESTS = {"0.1.0": "23ab40001cc0443b"}
RUNS = [
    (release, run.name) for release in observe.RELEASES for run in sorted((release / "stored/runs").iterdir())
]


@pytest.mark.parametrize("frozen", observe.RELEASES, ids=lambda path: path.name)
def test_the_frozen_files_are_unchanged(frozen):
    files = sorted(file for file in frozen.rglob("*") if file.is_file() and "__pycache__" not in file.parts)
    digest = hashlib.sha256(b"".join(bytes(file.relative_to(frozen)) + file.read_bytes() for file in files))
    assert digest.hexdigest()[:16] == DIGESTS[frozen.name], "restore them, and change the product instead"


@pytest.mark.parametrize(("release", "run"), RUNS, indirect=["release"], ids=lambda each: Path(each).name)
def test_a_run_folder_reports_the_same_figures(release, run, monkeypatch):
    monkeypatch.setattr(
        "compare.analysis.results.STARVED_SHARE", 1.1
    )  # the one correction, which the next test covers
    released, folder = Path("runs", run), Path("copy")
    folder.mkdir()
    for name in ("run.json", "results.jsonl.gz"):
        shutil.copy(released / name, folder)
    output_of("report copy")
    for file in released.glob("*.csv"):
        assert_table_kept(_table(folder / file.name), _table(file), file)
    for file in released.glob("rule*.json"):
        assert_kept(json.loads((folder / file.name).read_text()), json.loads(file.read_text()), file)
    pictures = (released / "files.txt").read_text().split()
    assert [name for name in ("report.html", "summary.md", *pictures) if not (folder / name).is_file()] == []
    assert (folder / "results.jsonl.gz").read_bytes() == (released / "results.jsonl.gz").read_bytes()


def test_a_starved_case_loses_its_verdict(release, read_csv):
    assert read_csv("runs/moe/diff.csv")[0]["verdict"] in ("faster", "slower")
    assert set(api.load("runs/moe").diff.verdict) == {"undecided"}


def _table(file):
    return observe.table(Path(file).read_text())


def test_the_api_loads_a_run_folder(release, read_csv):
    results = api.load("runs/model")
    assert (results.folder, results.exit_status) == (Path("runs/model"), None)
    for name in ("summary", "diff", "kernels", "kernel_diff"):
        frame, rows = getattr(results, name), read_csv(f"runs/model/{name}.csv")
        assert set(rows[0]) <= set(frame.columns)
        column = "time_ms" if "time_ms" in rows[0] else "diff_ms"
        assert list(frame[column]) == pytest.approx([float(row[column]) for row in rows], rel=1e-4, abs=1e-9)


def test_the_api_runs_a_command_on_run_folders(release, read_csv):
    results = api.run("diff", "runs/faults", "runs/faults", "--tolerance", 2, out="out")
    assert results.folder == Path("out") and results.exit_status == 3
    assert set(results.summary.status) == {row["status"] for row in read_csv("runs/faults/summary.csv")}


def test_an_interrupted_run_resumes_or_is_refused_with_the_reason(release):
    info_file, records = Path("interrupted/run.json"), Path("interrupted/results.jsonl")
    info, before = json.loads(info_file.read_text()), records.read_text()
    # As if on the same machine, with only compare upgraded.
    info["versions"] = {"compare": info["versions"]["compare"]}
    del info["settings"]["hardware"]
    info_file.write_text(json.dumps(info))
    done = observe.run_here(" ".join([*info["command"][1:], "--resume"]))
    if done.returncode == 2:
        assert "resume" in done.stderr and ("compare was" in done.stderr or "format" in done.stderr), (
            done.stderr
        )
        assert records.read_text() == before
        assert list(api.load("interrupted").summary.time_ms) == [2, 1]
    else:
        assert done.returncode == 0, done.stderr
        assert records.read_text().startswith(before)
        summary = api.load("interrupted").summary
        assert list(zip(summary.k, summary.time_ms, strict=True)) == [(8, 2), (8, 1), (16, 2), (16, 1)]


@each_stored("history.json")
def test_a_history_shows_the_same_series_and_changes(release, key, expected):
    now = output_of(f"history {key} --db history.db")
    if key.endswith("csv"):
        assert_table_kept(observe.table(now), observe.table(expected), key)
    elif key.endswith("junit"):
        assert _outcomes(now) == _outcomes(expected)
    else:
        assert_kept(json.loads(now), json.loads(expected), key)


def _outcomes(junit):
    cases = ElementTree.fromstring(junit).iter("testcase")
    return [(case.get("classname"), case.get("name"), [child.tag for child in case]) for case in cases]


def test_a_history_knows_its_runs_and_continues_its_series(stored):
    def series():
        header, *rows = observe.table(output_of("history export --db history.db"))
        return [row[header.index("series")] for row in rows]

    before = series()
    output_of("history import nights.csv runs --db history.db")
    assert series() == before

    info = json.loads(Path("runs/model/run.json").read_text())
    Path("runs/model/run.json").write_text(
        json.dumps(info | {"id": "later", "started": "2040-01-01T00:00:00+00:00"})
    )
    output_of("history import runs/model --db history.db")
    after = series()
    assert set(after) == set(before)
    assert len(after) == len(before) + len(_table("runs/model/summary.csv")) - 1
    output_of("history report --db history.db --out page.html")
    assert "the price of a fix" in Path("page.html").read_text()


def test_tuned_tables_keep_their_rows_and_count_as_tuned(release, read_csv):
    released = Path("tuned_gemm.csv").read_text()
    output_of("tune gemm --sizes 4 -b ort --budget 0.05 --out out")
    *kept, added = read_csv("tuned_gemm.csv")
    assert_table_kept(_table("tuned_gemm.csv")[:-1], observe.table(released), "tuned_gemm.csv")

    for op in ("gemm", "moe"):
        # As if they had been tuned on this machine.
        table = Path(f"tuned_{op}.csv")
        table.write_text(table.read_text().replace(kept[0]["arch"], added["arch"]))
        command = json.loads(Path(f"runs/tune-{op}/run.json").read_text())["command"][1:]
        before = table.read_text()
        listed = output_of(" ".join([*command, "--out", "unused"]))
        assert not Path("unused").exists() and table.read_text() == before
        winners = [row for row in read_csv(f"runs/tune-{op}/summary.csv") if row["winner"] == "1"]
        assert winners
        rows = [set(line.split()) for line in listed.splitlines()]
        for winner in winners:
            solution = {winner["sol_type"], winner["sol_id"]}
            assert any(solution <= words for words in rows), listed
        assert sum(bool(words & {"s", "ms", "µs"}) for words in rows) == len(winners), listed


@each_stored("suites.json")
def test_a_suite_gives_the_same_cases(release, key, expected):
    def plans(commands):
        return [output_of(line.removeprefix("compare ") + " --dry-run") for line in commands.splitlines()]

    now = output_of(f"nightly {key} --dry-run")
    assert plans(now) == plans(expected)
    for setting in (
        "--timeout=600",
        "--budget=0.05",
        "--fail-slower=5",
        "--backend=ort:fused",
        "--no-profile",
    ):
        assert now.count(setting) == expected.count(setting) > 0
