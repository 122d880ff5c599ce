"""What a parent and its worker or agent send each other, as lines of JSON.

A request is a method of a Service, so its annotations are the types that both ends share. Dataclasses in them arrive as
dataclasses. Anything else must be plain JSON.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, ClassVar, ParamSpec, TypedDict, TypeVar, get_args, get_origin, get_type_hints

from compare.records import Json

Arguments = ParamSpec("Arguments")
Reply = TypeVar("Reply")
Method = Callable[..., Any]


@dataclass(frozen=True)
class News:
    """Sent ahead of a reply: something to say or, with the share of the case that is done, what is happening."""

    text: str
    share: float | None = None


class Service:
    role: ClassVar[str]  # what messages call its process

    def __init__(self, tell: Callable[[News], None]) -> None:
        self.tell = tell


class Request(TypedDict):
    method: str
    arguments: Json


class Failure(TypedDict):
    kind: str
    message: str
    fatal: bool  # the process can do no more


class Message(TypedDict, total=False):
    """It holds one of these."""

    news: Json
    reply: Any
    failure: Failure
    full_disk: tuple[int | None, str | None, str]  # the arguments of the OSError


def request_for(method: Method, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Request:
    types = _types_of(method)
    given = dict(zip(types, args, strict=False)) | dict(kwargs)
    arguments = {name: _recast(types[name], value, to_json=True) for name, value in given.items()}
    return {"method": method.__name__, "arguments": arguments}


def answer(service: Service, request: Request) -> Message:
    method = getattr(type(service), request["method"])
    types = _types_of(method)
    arguments = {name: _recast(types[name], value) for name, value in request["arguments"].items()}
    return {"reply": _recast(types["return"], method(service, **arguments), to_json=True)}


def reply_in(message: Message, method: Callable[..., Reply]) -> Reply:
    return _recast(_types_of(method)["return"], message["reply"])


_types_of = cache(get_type_hints)


def _recast(kind: Any, value: Any, to_json: bool = False) -> Any:
    origin, inner = get_origin(kind), get_args(kind)
    if value is None:
        return None
    if isinstance(kind, type) and is_dataclass(kind):
        given, types = vars(value) if to_json else value, _types_of(kind)
        parts = {part.name: _recast(types[part.name], given[part.name], to_json) for part in fields(kind)}
        return parts if to_json else kind(**parts)
    if origin is list:
        return [_recast(inner[0], item, to_json) for item in value]
    if origin is UnionType and inner[1:] == (type(None),):
        return _recast(inner[0], value, to_json)
    return tuple(value) if origin is tuple else value
