"""Whether a value that was read from a file is of the type that the code takes it for."""

import re
import reprlib
from collections.abc import Callable, Mapping
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

# Times lie between a picosecond and 30 years. Beyond that, their sums and ratios may overflow.
_SHORTEST_MS, _LONGEST_MS = 1e-9, 1e12
MOST_COUNTED = 10**18  # a size or a count has up to 18 digits, as in a flag


def is_time(value: float) -> bool:
    return _SHORTEST_MS <= value <= _LONGEST_MS


def is_duration(value: float) -> bool:
    """A part of a time, which may be nothing."""
    return 0 <= value <= _LONGEST_MS


_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")  # JSON can spell one, and no file can hold it

Text = Annotated[str, lambda value: value.isascii() or not _HALF_A_CHARACTER.search(value)]
ShapeText = Annotated[Text, lambda value: len(value) < 80]  # MxNxK, whose product must fit a float
Time = Annotated[float, is_time]
Duration = Annotated[float, is_duration]
Finite = Annotated[float, lambda value: abs(value) < 1e100]
Amount = Annotated[float, lambda value: 0 <= value < 1e100]
Count = Annotated[int, lambda value: 0 <= value < MOST_COUNTED]
Size = Annotated[int, lambda value: 1 <= value < MOST_COUNTED]


def require_types(values: Mapping[str, Any], types: Mapping[str, Any]) -> None:
    """Raises ValueError. A name that either of the two lacks is passed over."""
    type_check(types)(values)


def type_check(types: Mapping[str, Any]) -> Callable[[Mapping[str, Any]], bool]:
    """`require_types`, prepared once for many records. It returns True, and so can annotate a dict."""
    tests = [(name, _test_for(annotation)) for name, annotation in types.items() if annotation is not Any]

    def check(values: Mapping[str, Any]) -> bool:
        for name, test in tests:
            if name in values and not test(values[name]):
                raise ValueError(f"{name} cannot be {reprlib.repr(values[name])}")
        return True

    return check


@cache
def _test_for(annotation: Any) -> Callable[[Any], bool]:
    origin, parts = get_origin(annotation), get_args(annotation)
    if annotation is Any:
        return lambda value: True
    if origin is Literal:
        return parts.__contains__
    if origin is Annotated:
        is_base, holds = _test_for(parts[0]), parts[1]
        return lambda value: is_base(value) and holds(value)
    tests = [_test_for(part) for part in parts]
    if origin in (Union, UnionType):
        return lambda value: any(test(value) for test in tests)
    if origin is list:
        return lambda value: isinstance(value, list) and all(map(tests[0], value))
    if origin is dict:
        return lambda value: isinstance(value, dict) and all(map(tests[1], value.values()))
    classes = (float, int) if annotation is float else annotation
    return lambda value: isinstance(value, classes)
