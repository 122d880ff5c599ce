"""GitHub's Markdown, in which names stay text and the whole fits a comment."""

import html
import re
from collections.abc import Iterable, Sequence

from compare.render.text import printable, shortened

MAX_CHARACTERS = 60_000  # GitHub refuses a comment of over 65,536
LONGEST_CELL = 120
LONGEST_PARAGRAPH = 1500
# A word that no renderer takes for markup, a mention, an issue, a link or an emoji.
_PLAIN_WORD = re.compile(
    r"@|(?!.*(?:://|www\.|:.*:|GH-\d))(?:[^\W_]|(?<=[^\W_])_(?=[^\W_])|[-+.,:;=/%()'±…?])*", re.I
)
_OPENS_A_BLOCK = re.compile(r"[-+=]+|\d+[.)]")


def literal(text: str, length: int = LONGEST_PARAGRAPH) -> str:
    """Risky words become code, since a backslash does not stop GitHub from notifying whoever is called @param."""
    words = shortened(printable(text), length).split()
    safe = [word if _PLAIN_WORD.fullmatch(word) else _name_as_code(word) for word in words]
    if safe and _OPENS_A_BLOCK.fullmatch(safe[0]):
        safe[0] = _code(safe[0])
    return " ".join(safe)


def cell(text: str) -> str:
    return literal(text, LONGEST_CELL).replace("|", r"\|")


def row(cells: Iterable[str]) -> str:
    """Of cells that are Markdown already."""
    return "| " + " | ".join(cells) + " |"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], numbers: range = range(0)) -> str:
    """The columns in `numbers` are aligned to the right."""
    rule = "|" + "".join("--:|" if column in numbers else "---|" for column in range(len(headings)))
    return "\n".join([row(map(cell, headings)), rule, *(row(map(cell, cells)) for cells in rows)])


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {literal(item)}" for item in items)


def folded(heading: str, block: str) -> str:
    """`heading` is HTML, so a name in it goes through `html_code`."""
    return f"<details><summary>{heading}</summary>\n\n{block}\n\n</details>"


def html_code(text: str) -> str:
    return f"<code>{html.escape(shortened(printable(text), LONGEST_CELL))}</code>"


def shell_block(command: str) -> str:
    fence = _fence(command, 3)
    return f"{fence}sh\n{command}\n{fence}"


def comment(blocks: Iterable[str], when_cut: str, closing: Sequence[str] = ()) -> str:
    """As many of the blocks as fit."""
    kept, room = [], MAX_CHARACTERS - sum(map(len, closing))
    for block in blocks:
        if (room := room - len(block) - 2) < 0:
            kept.append(when_cut)
            break
        kept.append(block)
    return "\n\n".join([*kept, *closing]) + "\n"


def _name_as_code(word: str) -> str:
    """The sentence's own punctuation stays outside."""
    name = word if word.startswith(":") else word.rstrip(".,:;")
    before, after = "", word[len(name) :]
    if name.startswith("(") and (name.endswith(")") or ")" not in name):
        before, name = "(", name[1:]
    if name.endswith(")") and name.count(")") > name.count("("):
        name, after = name[:-1], ")" + after
    return before + _code(name) + after if name else _code(word)


def _code(word: str) -> str:
    fence, space = _fence(word, 1), " " * ("`" in word)
    return f"{fence}{space}{word}{space}{fence}"


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])
