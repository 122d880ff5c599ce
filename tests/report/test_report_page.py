import shutil
from dataclasses import replace

import pytest
from browser import chromium, open_page  # noqa: F401

from compare.analysis.results import analyse_case
from compare.records import Case, CaseResult, Kernel, Measurement
from compare.render.report_charts import waterfall

MARKUP = '</script></style></title><img src=x onerror="alert(1)"> {{7*7}} &amp;'


def first_cells(page):
    return page.locator(".sortable").first.locator("tbody:visible > tr:visible > td.name").all_inner_texts()


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def test_one_file_tells_the_whole_story_in_order(render, layered, open_page, tmp_path):  # noqa: F811
    page = open_page(shutil.copy(render([layered]) / "report.html", tmp_path / "alone.html"))
    assert "new is faster than old: 1.33x" in page.inner_text("#verdict")
    parts = ["#verdict", ".waterfall", ".sortable", ".samples", ".differences", "#reproduce"]
    tops = [page.locator(part).first.bounding_box()["y"] for part in parts]
    assert tops == sorted(tops)
    steps = page.locator(".step .number").all_inner_texts()
    assert steps == ["10.0 ms", "-3.00 ms", "+0.250 ms", "+0.248 ms", "7.51 ms"]
    assert page.locator(".samples circle").count() == 12
    assert "2.0e-04" in page.inner_text(".sides")
    assert page.locator(".differences tr").all_inner_texts()[1:] == ["version of runtime\t1.0\t2.0"]
    assert page.inner_text("#reproduce pre") == "compare net -b 'a b'"
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True, True]


def test_the_kernel_table_sorts_filters_and_expands(render, layered, open_page):  # noqa: F811
    page = open_page(render([layered]) / "report.html", width=360)
    products, norm = first_cells(page)
    assert products.startswith("3 x layer.*.up")
    page.get_by_role("button", name="Change").first.click()
    assert first_cells(page) == [norm, products]
    page.get_by_role("button", name="Change").first.click()
    assert first_cells(page) == [products, norm]
    for word, rows in (("FINAL_NORM", [norm]), ("nothing", []), ("fast_gemm mm2", [products])):
        page.fill("input", word)
        assert first_cells(page) == rows
    page.locator(".expand:visible").click()
    assert [cell[:10] for cell in first_cells(page)[1:]] == [f"layer.{i}.up" for i in range(3)]
    assert page.get_by_text("slow_gemm").first.is_visible()
    assert not overflows(page)


def test_names_stay_text(render, side, open_page):  # noqa: F811
    def named(suffix, ms):
        kernels = [Kernel(MARKUP, "other", MARKUP, None, ms), Kernel("x" * 900, "other", "", 1, ms)]
        return side(MARKUP + suffix, ms, kernels, notes=[MARKUP], facts={MARKUP: MARKUP + suffix})

    result = CaseResult(
        Case(MARKUP, "log"), [named("a", 1), named("b", 2)], device=MARKUP, design="independent"
    )
    page = open_page(render([result], command=["compare", MARKUP]) / "report.html", width=360)
    assert page.inner_text("h1") == MARKUP and MARKUP in first_cells(page)
    assert page.locator("img:not([src^='data:'])").count() == 0
    assert "a CPU" not in page.inner_text("#reproduce")  # logs were not measured where they were compared
    assert not overflows(page)


def test_a_sweep_shows_its_maps_and_its_worst_cases_first(render, sweep, open_page):  # noqa: F811
    file = render(sweep) / "report.html"
    page = open_page(file, width=360)
    assert "512 cases: 1 failed, 255 slower, 256 faster" in page.inner_text("#verdict")
    assert page.locator("#plots img").count() > 0 and file.stat().st_size < 2 << 20
    assert first_cells(page)[0] == "gemm 4096x4096x4096" and len(first_cells(page)) == 15
    page.click("#cases a >> nth=0")
    assert "out of memory" in page.inner_text("details[open]")
    page.fill("#cases input", "faster 64x32x")
    assert len(first_cells(page)) == 4
    page.fill("#cases input", "")
    page.click("#cases .more")
    page.click("#cases th:has-text('Speed-up')")
    assert first_cells(page)[511:] == ["gemm 4096x4096x4096"]  # no speed-up sorts last
    assert not overflows(page)


def test_failed_lone_and_unfinished_runs_have_pages_too(render, side, open_page):  # noqa: F811
    lone = CaseResult(Case("lone", "model"), [side("a", 2, [Kernel("its_kernel", "gemm", "p", 1, 1.5)])])
    broken = CaseResult(Case("broken", "model"), [Measurement("a", "timeout", notes=["hung"]), side("b", 1)])
    page = open_page(render([lone, broken], planned=5) / "report.html", java_script_enabled=False)
    verdict = page.inner_text("#verdict")
    assert all(words in verdict for words in ("Only 2 of this run's 5", "a takes 2.00 ms", "Cause: hung"))
    assert page.locator("#case-1 .sortable td.name").all_inner_texts() == ["its_kernel"]


def test_a_run_with_no_finished_case(render):
    assert "No finished cases" in (render([], planned=3) / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("totals_ms", [(100, 99), (None, None)])
def test_the_waterfall_arrives_at_the_candidate(side, totals_ms):
    def kernels(change):
        return [Kernel(f"k{i}", "other", "", 1, 3 + change * i) for i in range(30)]

    sides = [side("a", totals_ms[0], kernels(0)), side("b", totals_ms[1], kernels(-0.01))]
    comparison = analyse_case(CaseResult(Case("c", "log"), sides, design="independent"), 1).comparisons[0]
    chart = waterfall(comparison)
    first, *steps, last = chart.bars
    assert (first.end_ms, last.end_ms) == pytest.approx(comparison.totals_ms or (90, 85.65))
    assert [step.start_ms for step in steps] + [last.end_ms] == [bar.end_ms for bar in (first, *steps)]
    assert steps[10].label == "20 smaller groups" and chart.low_ms > 0
    assert ("sum of kernels" in last.label) == (comparison.totals_ms is None)


@pytest.fixture
def selections(side):
    """Thirty wins of a top-k, which shrink as k grows, and then one loss. Each is profiled once."""

    def case(k, speedup):
        facts = {"flops": 0, "bytes": 1e6 * k, "ceilings": {"gbps": 1e3}}
        sides = [
            side(name, ms, [Kernel(f"{name}_kernel", "other", "", 1, ms)], facts=facts)
            for name, ms in (("torch", 2 + k), ("ours", (2 + k) / speedup))
        ]
        for each in sides:
            del each.profiles[1:]
        return CaseResult(Case(f"select k={k}", "select", {"k": k}), sides, design="shared")

    return [*(case(k, 40 - k) for k in range(1, 31)), case(1024, 0.73)]


def test_any_case_of_a_sweep_opens_and_its_kernels_do_not_dispute_it(render, selections, open_page):  # noqa: F811
    page = open_page(render(selections) / "report.html")
    assert first_cells(page)[:3] == ["select k=1024", "select k=30", "select k=29"]
    page.click("#cases a >> nth=0")
    worst = page.inner_text("details[open]")
    assert "slower" in worst and "undecided" not in worst and "within noise" not in worst
    page.goto(page.url.replace("#case-1", "#case-31"))
    page.reload()
    best = page.locator("#case-31")
    assert best.locator(".sortable").is_visible()
    assert best.locator("pre").inner_text() == "compare net -b 'a b' --case 'select k=1'"


def test_cases_sort_by_their_distance_from_the_floor(render, selections, open_page):  # noqa: F811
    page = open_page(render(selections) / "report.html")
    for _ in range(2):
        page.get_by_role("button", name="Time / floor").click()
    nearest = page.locator("#cases tbody:visible td").all_inner_texts()[:9]
    assert (nearest[0], nearest[7], nearest[8]) == ("select k=7", "7.00 µs", "39.0x")


def test_a_filter_takes_whole_values_and_survives_going_back(render, selections, open_page):  # noqa: F811
    page = open_page(render(selections) / "report.html")
    page.fill("#cases input", "k=77")
    assert page.inner_text("#cases [role=status]") == "Nothing matches."
    page.fill("#cases input", "k=1")
    page.goto("about:blank")
    page.go_back()
    page.get_by_text("1 of 31 shown").wait_for()
    assert (page.input_value("#cases input"), first_cells(page)) == ("k=1", ["select k=1"])


def test_the_kernel_table_can_show_the_category_that_the_headline_names(render, layered, open_page):  # noqa: F811
    page = open_page(render([layered]) / "report.html")
    assert "in GEMM kernels, which take 3.00 ms less" in page.inner_text("#verdict")
    page.select_option(".groupings select", "category")
    assert page.locator(".groupings tbody:visible td").all_inner_texts()[:2] == ["GEMM", "-3.00 ms"]


def test_a_phone_shows_the_answer_for_each_of_several_cases(render, layered, open_page):  # noqa: F811
    layered.measurements[1].facts["check"] = {"limit": 1e-3, "worst": "", "rows": None}
    other = replace(layered, case=Case("a-model-with-a-long-name batch=64 seq=384 fp32", "model"))
    page = open_page(render([layered, other]) / "report.html", width=360)
    assert "The check passed. Output error: 2.0e-04 (limit 0.001)" in page.inner_text("#verdict")
    assert first_cells(page) == [layered.case.name, other.case.name]
    speedups = page.locator("#cases, .sides").get_by_role("cell", name="1.33x", exact=True).all()
    assert [box["x"] + box["width"] < 360 for box in (cell.bounding_box() for cell in speedups)] == [True] * 4
