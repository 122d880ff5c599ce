import json
import shlex
from functools import partial
from xml.etree import ElementTree

import pytest
from browser import chromium, open_page  # noqa: F401
from histories import noisy, readings, stepped, upgrade_that_unfuses

from compare.history.database import open_history
from compare.history.importers.saved_files import read_history_file
from compare.history.output import exports as history_exports
from compare.history.output.dashboard import write_dashboard
from compare.history.output.explanation import explain

MARKUP = '=1+1 </script><img src=x onerror="alert(1)"> [red]'


@pytest.fixture(autouse=True)
def _filled(history):
    history.add(upgrade_that_unfuses(kernel=MARKUP))
    history.add(readings(stepped(noisy(40, 1), 20, -10), MARKUP, device="d" * 80))
    history.add(readings([*noisy(39, 2), "failed"], "gpt2"))


def test_changes_as_csv(cli):
    header, *rows = (line.rsplit(",", 5) for line in cli("history", "changes", "--csv").stdout.splitlines())
    assert header == ["series", "date", "before_ms", "after_ms", "change_pct", "status"]
    assert [(row[1], round(float(row[2])), round(float(row[4])), row[5]) for row in rows] == [
        ("2026-01-21", 10, -10, "confirmed"),
        ("2026-01-31", 10, 20, "confirmed"),
    ]
    assert rows[0][0].startswith("\"'=1+1")


def test_acknowledging(cli, findings):
    (change,) = json.loads(cli("history", "changes", "--json", "--series", "BERT*cpu").stdout)["changes"]
    assert (change["first_bad"]["commit"], change["kernels"][0]["name"]) == ("c030", MARKUP)
    cli("history", "ack", change["id"], "--note", "the price of a fix")
    assert [found.series.key.case for found in findings() if found.needs_attention] == ["gpt2"]
    said = cli("history", "changes").stdout
    assert f"[acknowledged, id {change['id']}]" in said and "Note: the price of a fix" in said


def test_the_history_is_never_overwritten(cli, history):
    assert "the history itself" in cli("history", "export", "--out", "compare-history.db", status=2).stderr
    assert len(history.series()) == 3


@pytest.mark.parametrize("command", ["export", "report"])
def test_a_link_given_as_out_stays_and_its_file_is_written(cli, tmp_path, command):
    (tmp_path / "latest.html").symlink_to("published")
    cli("history", command, "--out", "latest.html")
    assert (tmp_path / "latest.html").is_symlink() and "gpt2" in (tmp_path / "published").read_text()


def test_the_csv_export_imports_to_the_same_series(history, tmp_path):
    text = "".join(history_exports.history_csv(history.series()))
    (tmp_path / "all.csv").write_text(text)
    assert history.add(read_history_file(tmp_path / "all.csv")) == (0, 120)
    with open_history(tmp_path / "copy.db", create=True) as copy:
        copy.add(read_history_file(tmp_path / "all.csv"))
        assert "".join(history_exports.history_csv(copy.series())) == text


def test_junit(history, reviews):
    suite = ElementTree.fromstring(
        "".join(history_exports.junit(reviews(), partial(explain, history=history)))
    )[0]
    assert [suite.get(count) for count in ("tests", "failures", "errors")] == ["3", "1", "1"]
    assert [[problem.tag for problem in test] for test in suite] == [[], ["failure"], ["error"]]
    assert f"Kernel {MARKUP} (at output) is slower" in suite[1][0].text


def test_benchmark_services_get_the_latest_times_and_no_failed_series(history):
    def exported(writer):
        return json.loads("".join(writer(history.series())))

    name, latest = "bert | ort | cpu", history.series()[1].times_ms[-1]
    _, entry = exported(history_exports.github_action_benchmark)
    assert entry == {
        "name": name,
        "unit": "ms",
        "value": latest,
        "range": "± 0.121",
        "extra": "2026-02-09 (commit c039)",
    }
    latency = exported(history_exports.bencher_v0)[name]["latency"]
    assert latency == pytest.approx(
        {"value": latest * 1e6, "lower_value": latest * 0.99e6, "upper_value": latest * 1.01e6}
    )
    by_case = exported(history_exports.bencher_v1)
    parameters = {"backend": "ort", "device": "cpu", "timer": "host"}
    assert by_case["bert"] == [{"parameters": parameters, "measures": {"latency": latency}}]
    assert len(by_case[MARKUP][0]["parameters"]["device"]) == 64


@pytest.fixture
def dashboard(history, reviews, tmp_path):
    history.add(readings([3.0], "one run") + readings(["wrong"], "never right"))
    write_dashboard(tmp_path / "page.html", reviews(), history, 2.5, tmp_path / "compare-history.db")
    return tmp_path / "page.html"


def test_the_dashboard_leads_from_a_change_to_its_kernels(open_page, dashboard):  # noqa: F811
    page = open_page(dashboard)
    assert page.locator("#changes table").first.locator("td.number").all_inner_texts() == [
        "failed",
        "+20.2%",
        "wrong",
    ]
    assert page.locator(".series").count() == 5
    page.fill("#filter", "BERT cpu")
    card = page.locator(".series:visible")
    card.locator("summary").click()
    assert not card.locator(".kernels").is_visible()
    card.locator(".mark rect").click(position={"x": 1, "y": 20})
    assert card.locator(".kernels").is_visible()
    assert card.locator(".kernels code").all_inner_texts() == [MARKUP, "Erf", "Gelu"]
    assert page.locator("img").count() == 0


def test_the_mark_stands_on_the_first_bad_run(open_page, dashboard):  # noqa: F811
    page = open_page(dashboard)
    page.fill("#filter", "bert")
    page.locator(".mark:visible rect").hover(position={"x": 3, "y": 20})
    time, run = page.inner_text("#tip").splitlines()
    assert (round(float(time.removesuffix(" ms"))), run) == (12, "2026-01-31 (commit c030)")


def test_the_dashboard_fits_a_phone_and_needs_no_script(open_page, dashboard):  # noqa: F811
    page = open_page(dashboard, width=390, java_script_enabled=False)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.locator(".chart .times").count() == 4


def test_the_dashboard_counts_sorts_and_marks_what_stopped(open_page, dashboard):  # noqa: F811
    page = open_page(dashboard)
    assert page.inner_text("#answer") == "3 need attention · 2 stopped"
    assert page.locator(".series .badge", has_text="stopped 2026-01-01").count() == 2
    table = page.locator("#changes table").first
    table.get_by_role("button", name="Series").click()
    names = table.locator("td.name a").all_inner_texts()
    assert [name.split(" |")[0] for name in names] == ["bert", "gpt2", "never right"]
    page.fill("#filter", "no such thing")
    assert page.inner_text("#matches") == "No series matches."


def test_the_ack_command_works_as_pasted(open_page, history, reviews, cli, tmp_path):  # noqa: F811
    history.add(readings([*noisy(20), 15], "jumped"))
    (db := tmp_path / "my history.db").symlink_to(tmp_path / "compare-history.db")
    write_dashboard(tmp_path / "page.html", reviews(), history, 2.5, db)
    card = open_page(tmp_path / "page.html").locator(".series", has_text="jumped")
    assert "suspected" in card.locator("summary").inner_text()
    assert "Acknowledged: 1" in cli(*shlex.split(card.locator(".command").text_content())[1:]).stdout


def test_a_phone_shows_the_state_and_the_newest_run(open_page, dashboard):  # noqa: F811
    page = open_page(dashboard, width=390)
    for part in ("#changes .badge", "#changes td.number", ".chart"):
        boxes = [each.bounding_box() for each in page.locator(f"{part}:visible").all()]
        assert boxes
        assert all(0 <= box["x"] < box["x"] + box["width"] <= 390 for box in boxes)
