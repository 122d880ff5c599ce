from markdown_it import MarkdownIt
from saved_logs import perf_log

from compare.records import CHECK_FACT, Case, CaseResult, Measurement, RunInfo
from compare.render.markdown import MAX_CHARACTERS
from compare.store.run_folder import RunFolder

LIMIT = {CHECK_FACT: {"limit": 1e-3, "worst": "", "rows": None}}


def rows(text):
    return [line[2:-2].split(" | ") for line in text.splitlines() if line.startswith("| ")]


def model(name, *sides, batch=64):
    return CaseResult(
        Case(f"{name} batch={batch} fp16", "model", {"model": name, "batch": batch}), list(sides)
    )


def save(path, results, **tags):
    settings = {"tolerance_pct": 1.0, "case_count": len(results)}
    info = RunInfo(path.name, "2026-01-02T03:04:05+00:00", ["compare"], {}, {}, settings, tags)
    with RunFolder.create(path, info, "run") as folder:
        for result in results:
            folder.save(result)
    return folder.path


def test_rates_statuses_checks_and_the_kernels_of_real_changes(cli, tmp_path, side, layered):
    wrong = side("new", 1, status="wrong", rel_error=0.5, facts=LIMIT, notes=["far off"])
    results = [
        model("slow", side("old", 8), side("new", 10, facts=LIMIT)),
        model("steady", side("old", 8), side("new", 8), batch=1),
        model("bad", side("old", 8), wrong),
        model("mended", Measurement("old", "failed", notes=["crashed"]), side("new", 8)),
        layered,
    ]
    folder = save(tmp_path / "run", results)
    before = sorted(folder.iterdir())
    text = cli("report", folder, "--format", "pr").stdout
    heading, slow, steady, bad, mended, *_ = rows(text)
    assert heading[:6] == ["Test", "Batch", "New Rate (new)", "Old Rate (old)", "Diff", "Status"]
    # The fixture's times are 0.1% over those named.
    assert slow[:6] == ["slow fp16", "64", "6,393.61", "7,992.01", "-20.00%", ":red_circle: slower"]
    assert slow[6:] == ["-20.00% to -20.00%", "passed: 2.0e-04 (limit 0.001)"]
    assert steady[1:6] == ["1", "124.88", "124.88", "+0.00%", ":white_check_mark: same"]
    assert bad[2:] == ["", "7,992.01", "", ":x: wrong", "", "wrong: 0.5 (limit 0.001); old passed: 2.0e-04"]
    assert mended[5] == ":x: old failed" and "old (failed): crashed" in text.partition("<details>")[0]
    slow_fold, fast_fold = (fold for fold in text.split("<details>") if fold.startswith("<summary><code>"))
    assert "-20.00%" in slow_fold and "| 6.00 ms | 3.00 ms | -3.00 ms |" in fast_fold
    assert sorted(folder.iterdir()) == before


def test_saved_logs_of_one_run_a_side(cli, tmp_path):
    (tmp_path / "develop.log").write_text(perf_log(8.0, batch=64))
    (tmp_path / "branch.log").write_text(perf_log(4.0, [("gpu::gemm", 2.0, 12)], batch=64))
    cli("diff", "develop.log", "branch.log", "--out", "d")
    text = cli("report", "d", "--format", "pr").stdout
    assert rows(text)[1][1:] == [
        "64",
        "16,000.00",
        "8,000.00",
        "+100.00%",
        ":grey_question: undecided",
        "",
        "unchecked",
    ]
    assert "run each command 4 times" in text.partition("<details>")[0] and "-4.00 ms" in text


def test_a_night_counts_each_entry_once_and_hides_none(cli, tmp_path, side):
    night = tmp_path / "night"
    save(night / "01-a", [model("a", side("old", 8), side("new", 8))], commit="abc123")
    save(night / "01-a-again-2", [model("a", side("old", 8), side("new", 9))], remeasures="01-a")
    save(night / "02-b", [model("b", side("old", 8), side("new", 4))])
    for name in ("01-a", "01-a-again-2", "01-a-again-3", "02-b"):
        (night / f"{name}.log").touch()
    text = cli("report", "night", "--format", "pr", "--fail-slower", "5").stdout
    assert [row[4] for row in rows(text)[1:]] == ["+0.00%", "+100.00%"] and "commit abc123" in text
    (night / "03-c.log").touch()
    assert (
        ":x: The entry 03-c did not begin"
        in cli("report", "night", "--format", "pr", "--fail-slower", "5", status=4).stdout
    )
    assert "add --format pr" in cli("report", "night", status=2).stderr


def test_two_nights_of_one_back_end_meet_through_diff(cli, tmp_path, side):
    for night, ms in (("monday", 8), ("tuesday", 10)):
        for name in "ab":
            save(tmp_path / night / f"01-{name}", [model(name, side("ort", ms))])
    assert rows(cli("report", "monday", "--format", "pr").stdout)[1][2:6] == [
        "7,992.01",
        "",
        "",
        "no baseline",
    ]
    cli("diff", "monday", "tuesday", "--out", "d")
    found = [(row[0], row[1], row[4]) for row in rows(cli("report", "d", "--format", "pr").stdout)[1:]]
    assert found == [("a fp16", "64", "-20.00%"), ("b fp16", "64", "-20.00%")]


def test_a_sweep_fits_a_comment_with_its_worst_cases_first(cli, tmp_path, sweep):
    text = cli("report", save(tmp_path / "run", sweep), "--format", "pr").stdout
    assert len(text) < MAX_CHARACTERS + 100 and "**1 failed, 255 slower, 256 faster**" in text
    assert [row[5] for row in rows(text)[1:3]] == [":x: failed", ":red_circle: slower"]


def test_names_stay_text(cli, tmp_path, side):
    name = "</summary><img src=x> @someone | x"
    folder = save(tmp_path / "run", [model(name, side(name, 8), side(name + "2", 4))])
    page = MarkdownIt("commonmark").enable("table").render(cli("report", folder, "--format", "pr").stdout)
    assert "<img" not in page and page.count("<td") == 8
