import pytest
from markdown_it import MarkdownIt

from compare.records import Case, CaseResult
from compare.render.markdown import MAX_CHARACTERS, literal

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def inline_parts(source):
    return [child for token in MARKDOWN.parse(source) for child in token.children or ()]


def test_the_verdict_comes_first_and_the_command_last(render, layered):
    blocks = (render([layered]) / "summary.md").read_text(encoding="utf-8").split("\n\n")
    assert blocks[1].startswith("**faster** · new is faster than old: 1.33x")
    assert "| 3 x `layer.*.up` MatMul, 8x8x8 | 6.00 ms | 3.00 ms | -3.00 ms |" in blocks[3]
    assert blocks[-1] == "```sh\ncompare net -b 'a b'\n```\n"


@pytest.mark.parametrize(
    "name",
    ["*a* _b_ ~~c~~", "<img src=x>", "[a](b) ![c](d)", "a`b ``c", "&amp; \\*", "# a", "1. a", "---", "+ a"],
)
def test_a_name_stays_text(name):
    tokens = MARKDOWN.parse(literal(name))
    assert [token.type for token in tokens] == ["paragraph_open", "inline", "paragraph_close"]
    assert "".join(part.content for part in tokens[1].children) == name


@pytest.mark.parametrize("word", ["@param", "ort#2", "http://a.b", "www.a.b", ":fire:", "$x$"])
def test_what_github_would_link_or_notify_is_code(word):
    assert [part.type for part in inline_parts(literal(word))] == ["code_inline"]


def test_a_name_cannot_leave_its_cell_or_fence(render, side):
    result = CaseResult(Case("c", "model"), [side("a|b\n|c", 1), side("d", 2)])
    tokens = MARKDOWN.parse((render([result], command=["compare", "```"]) / "summary.md").read_text("utf-8"))
    cells = [tokens[i + 1] for i, token in enumerate(tokens) if token.type == "td_open"]
    assert "".join(part.content for part in cells[0].children) == "a|b |c" and cells[5].content == "baseline"
    assert tokens[-1].content == "compare '```'\n"


def test_a_crowded_sweep_says_so_beside_its_verdict_and_in_one_note(render, side):
    def crowded(percent):
        sides = [side("gpu1", 2, notes=[f"waited {percent}%"]), side("gpu2", 1, notes=["waited 5%"])]
        facts = {"core_wait": {"gpu1": percent / 100}}
        return CaseResult(Case(f"c{percent}", "log"), sides, facts=facts)

    summary = (render([crowded(percent) for percent in range(15, 23)]) / "summary.md").read_text("utf-8")
    assert "Take care: threads waited for a core in 3 of 8 cases" in summary.split("\n\n")[1]
    assert [line for line in summary.splitlines() if "Note" in line] == [
        "- Note: gpu1: waited 15% (8 of 8 cases; the numbers vary)",
        "- Note: gpu2: waited 5% (8 of 8 cases)",
    ]


def test_a_large_run_fits_a_comment(render, side):
    sides = [side(f"{n}", 1 + n, notes=[f"{i} " + "word " * 400 for i in range(12)]) for n in range(2)]
    summary = (render([CaseResult(Case(f"c{i}", "log"), sides) for i in range(4)]) / "summary.md").read_text(
        "utf-8"
    )
    assert len(summary) < MAX_CHARACTERS + 100 and "The rest is in `report.html`" in summary


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("ort:fused: it ran", "`ort:fused`: it ran"),
        ("Processor @ 2.60GHz", "Processor @ 2.60GHz"),
        ("lowest (a*b), highest (c@d e@f).", "lowest (`a*b`), highest (`c@d` `e@f`)."),
        ("rocBLAS(k>2048).", "`rocBLAS(k>2048)`."),
    ],
)
def test_punctuation_stays_out_of_code(text, written):
    assert literal(text) == written
