"""Dates as people and spreadsheets write them. One without a time zone is taken as UTC."""

import re
import warnings
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from functools import cached_property

from dateutil import parser

_DAY_AND_MONTH = re.compile(r"(?<![\d:./-])(\d{1,2})([./-]) ?(\d{1,2})\2 ?(\d{4}|\d\d)(?!\d)")
_YEAR_MONTH_DAY = re.compile(r"(\d{4})\s*年\s*(\d+)\s*月\s*(\d+)\s*日")
_OFFSET_FROM_UTC = re.compile(r"\b(?:GMT|UTC)(?=[+-]\d)")  # dateutil would turn its sign round
_SPREADSHEET_DAY_0 = datetime(1899, 12, 30, tzinfo=UTC)
_ZONE_HOURS = {
    "PST": -8, "PDT": -7, "MST": -7, "MDT": -6, "CDT": -5, "EST": -5, "EDT": -4, "BST": 1, "CET": 1, "CEST": 2,
    "EET": 2, "EEST": 3, "JST": 9, "KST": 9,
}  # fmt: skip
_ZONES = {name: hours * 3600 for name, hours in _ZONE_HOURS.items()}
_LONGEST_DATE = 200
_ORDER_NAMES = {"dmy": "day first", "mdy": "month first"}


class DateReader:
    """Reads the dates of one file. Whether 01/02 is in January or February is decided by its other dates.

    `all_dates` is called only if that question comes up. `order` is "dmy", "mdy" or "ymd", if the user said.
    """

    def __init__(self, all_dates: Callable[[], Iterable[str]], order: str | None = None) -> None:
        self._all_dates, self._given_order = all_dates, order

    def seconds(self, text: str) -> float:
        """Since 1970. Raises ValueError with the cause and the fix."""
        try:
            moment = self._parse(text) if len(text) < _LONGEST_DATE else None
        except (parser.ParserError, ArithmeticError, OSError):
            moment = None
        if moment is None or not 1971 <= moment.year <= 2200:
            raise ValueError(
                f"{text[:_LONGEST_DATE]!r} is not a date. Write it like 2026-03-31 or 2026-03-31 02:00."
            )
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()

    def _parse(self, text: str) -> datetime | None:
        if re.fullmatch(r"\d{5}([.,]\d+)?", text):
            days = float(text.replace(",", "."))
            return _SPREADSHEET_DAY_0 + timedelta(seconds=round(days * 86400))
        if re.fullmatch(r"\d{9,10}(\.\d+)?|\d{13}", text):
            return datetime.fromtimestamp(float(text) / (1000 if float(text) > 1e11 else 1), UTC)
        try:
            return datetime.fromisoformat(text)
        except ValueError:
            pass
        text = _OFFSET_FROM_UTC.sub("", _YEAR_MONTH_DAY.sub(r"\1-\2-\3 ", text))
        text = _DAY_AND_MONTH.sub(self._year_first, text, count=1)
        with warnings.catch_warnings(action="ignore", category=parser.UnknownTimezoneWarning):
            # Two defaults give one answer only if the text has its own year, month and day.
            one, other = (
                parser.parse(re.sub(r"\(.*\)$", "", text), default=default, tzinfos=_ZONES)
                for default in (datetime(2000, 1, 1), datetime(2004, 3, 2))
            )
        written = re.search(r"(\d{4})[./-](\d\d?)[./-]\d", text)
        swapped = written is not None and int(written[2]) != one.month
        return one if one == other and not swapped else None

    def _year_first(self, date: re.Match[str]) -> str:
        first, mark, second, last = date.groups()
        order = self._given_order or self._order_shown
        if order is None and (mark == "." or int(first) == int(second)):  # no country puts dots after a month
            order = "dmy"
        if order is None:
            raise ValueError(
                f"{date[0]!r} may have its day or its month first, and no other date in the file shows which. "
                "Add --date-order dmy or --date-order mdy."
            )
        parts = dict(zip(order, (first, second, last), strict=True))
        return f"{int(parts['y']) + (2000 if len(parts['y']) <= 2 else 0)}-{parts['m']}-{parts['d']} "

    @cached_property
    def _order_shown(self) -> str | None:
        examples: dict[str, str] = {}
        for date in filter(None, map(_DAY_AND_MONTH.search, self._all_dates())):
            if int(date[1]) > 12 >= int(date[3]):
                examples.setdefault("dmy", date[0])
            elif int(date[3]) > 12 >= int(date[1]):
                examples.setdefault("mdy", date[0])
        if len(examples) > 1:
            both = " and ".join(f"{date} has its {_ORDER_NAMES[order]}" for order, date in examples.items())
            raise ValueError(f"the file mixes two orders: {both}. Write all dates like 2026-03-31.")
        return next(iter(examples), None)
