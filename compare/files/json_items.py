"""Stream the items of a JSON array, so that a large trace needs little memory and a cut-off one still reads."""

import json
import re
from collections.abc import Iterator

from compare.errors import InputError
from compare.records import Json

_BETWEEN_ITEMS = re.compile(r"[\s,]*")
_LONGEST_ITEM = 1 << 25


class JsonItems:
    """The objects of the array that `text` starts inside. After iteration, `complete` says if it closed."""

    def __init__(self, text: str, more: Iterator[str], source: str, before: str = "") -> None:
        self.before = before  # the text in front of the array
        self._text, self._more, self._source = text, more, source
        self.complete = False
        self._rest = ""

    def __iter__(self) -> Iterator[Json]:
        decode = json.JSONDecoder(strict=False).raw_decode  # profilers leave control characters unescaped
        text, position, count = self._text, 0, 0
        while True:
            position = _BETWEEN_ITEMS.match(text, position).end()  # type: ignore[union-attr]
            if text.startswith("]", position):
                self.complete, self._rest = True, text[position + 1 :]
                return
            try:
                item, position = decode(text, position)
            except (ValueError, RecursionError) as error:
                block = next(self._more, "")
                if block and len(text) - position < _LONGEST_ITEM:
                    text, position = text[position:] + block, 0
                    continue
                if block or not _is_cut_short(error, text):
                    raise InputError(
                        f"{self._source} is damaged: entry {count + 1} is not valid JSON. Export it again."
                    ) from None
                return
            count += 1
            if not isinstance(item, dict):
                raise InputError(f"{self._source} is damaged: entry {count} is no object. Export it again.")
            yield item

    def after(self) -> str:
        """The start of what follows the array, once that has been read."""
        return self._rest + next(self._more, "")


def _is_cut_short(error: Exception, text: str) -> bool:
    if not isinstance(error, json.JSONDecodeError):
        return False
    return error.msg.startswith("Unterminated string") or "}" not in text[error.pos :]
