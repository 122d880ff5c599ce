"""The `-b` flag: `name[:preset][,key=value]...`."""

import contextlib
import math
import os
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from compare.devices.machine import Machine
from compare.errors import InputError, unknown
from compare.privacy import safe_argument, safe_value

PRECISIONS = ("fp32", "fp16", "bf16", "int8", "fp8")

# Turns a key's text into its value. A ValueError's message says what the key expects.
KeyParser = Callable[[str], Any]

_THREADS_ALWAYS_ALLOWED = 1024
_KEY_START = re.compile(r",\s*(?=[A-Za-z_][\w.-]*=)")


@dataclass(frozen=True)
class Spec:
    """One side of a comparison, as the user asked for it."""

    name: str
    preset: str
    label: str  # unique in its run
    text: str  # as typed, less secrets
    options: dict[str, Any] = field(default_factory=dict)  # the back end's own keys, parsed
    env: dict[str, str] = field(default_factory=dict)
    python: str | None = None
    model: str | None = None
    precision: str | None = None
    check: bool = True
    error_floor: float | None = None  # from `check=NUMBER`

    def prefixed(self, prefix: str) -> dict[str, Any]:
        """The options of a family such as `option.NAME=`, by NAME."""
        return {
            key.removeprefix(prefix): value for key, value in self.options.items() if key.startswith(prefix)
        }


def backend_name(text: str) -> str:
    return re.split("[:,]", text, maxsplit=1)[0].strip().lower()


def given_keys(text: str) -> list[tuple[str, str]]:
    """Each key and its value, as typed."""
    return [
        (key, value) for pair in _KEY_START.split(text.strip())[1:] for key, _, value in [pair.partition("=")]
    ]


def parse_spec(
    text: str, presets: Sequence[str], keys: Mapping[str, KeyParser], moved: Mapping[str, str] = {}
) -> Spec:
    """The first of `presets` is the default. A key that ends in a dot is a family, like `env.`.

    `moved` says where the files and programs that keys name are, on a machine other than the user's.
    """
    head = _KEY_START.split(text.strip())[0]
    name, shown = backend_name(text), safe_argument(text.strip())
    if "," in head or "=" in head:
        raise InputError(f"cannot read -b {shown}: write it as name[:preset][,key=value]...")
    preset = head.partition(":")[2].strip().lower()
    if preset and preset not in presets:
        raise unknown(f"{name} preset", preset, presets)
    parsers = {**SHARED_KEYS, **keys}
    values: dict[str, Any] = {}
    for key, value in given_keys(text):
        family, dot, member = key.partition(".")
        parser = None if dot and not member else parsers.get(family + dot)
        if parser is None:
            raise unknown(f"{name} key", key, (k + "NAME" if k.endswith(".") else k for k in parsers))
        if key in values:
            raise InputError(f"-b {shown} sets {key}= twice. Keep one.")
        try:
            values[key] = parser(moved.get(value, value) if parser in _PATH_PARSERS else value)
        except ValueError as error:
            raise InputError(f"-b {shown}: {key}= expects {error}, not {safe_value(key, value)!r}.") from None
    check = values.pop("check", True)
    env = {key.removeprefix("env."): values.pop(key) for key in list(values) if key.startswith("env.")}
    return Spec(
        name=name,
        preset=preset or (presets[0] if presets else ""),
        label=values.pop("label", shown),
        text=shown,
        env=env,
        python=values.pop("python", None),
        model=values.pop("model", None),
        precision=values.pop("precision", None),
        check=check is not False,
        error_floor=None if isinstance(check, bool) else check,
        options=values,
    )


def on_off(text: str) -> bool:
    if text.lower() in ("on", "true", "yes", "1"):
        return True
    if text.lower() in ("off", "false", "no", "0"):
        return False
    raise ValueError("on or off")


def positive_int(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text) > 0):
        raise ValueError("a whole number of 1 or more")
    return int(text)


def thread_count(text: str) -> int:
    """Runtimes start as many as they are told to, until the machine has none left."""
    most = max(_THREADS_ALWAYS_ALLOWED, os.cpu_count() or 1)
    if (count := positive_int(text)) > most:
        raise ValueError(f"at most {most}")
    return count


def threads_of(spec: Spec, machine: Machine) -> int:
    """The same for every runtime, whose own defaults differ, unless this side asks for another count."""
    with contextlib.suppress(ValueError):
        return spec.options.get("threads") or thread_count(spec.env.get("OMP_NUM_THREADS", ""))
    return machine.threads


def one_of(*choices: str) -> KeyParser:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError("one of " + ", ".join(choices))
        return text.lower()

    return parse


def nonempty(text: str) -> str:
    if not text.strip():
        raise ValueError("some text")
    return text


def existing_file(text: str) -> str:
    # Path's own methods raise for an unknown user, a forbidden folder or too long a name.
    path = Path(os.path.expanduser(text))  # noqa: PTH111
    if not os.path.isfile(path):  # noqa: PTH113
        raise ValueError("the path of a file that exists")
    return str(path.absolute())


def file_or_set(text: str) -> str:
    """A file of the user's, or the name of one that comes with compare."""
    return nonempty(text)


def program(text: str) -> str:
    # Not resolved: a virtual environment's python is a link, and is that environment only under its own name.
    # $NAME is for suites, which no shell reads.
    named = os.path.expanduser(text)  # noqa: PTH111 (Path would drop a leading "./")
    found = shutil.which(named) or shutil.which(os.path.expandvars(named))
    if found is None:
        hint = " (set the variable to its absolute path)" * text.startswith("$")
        raise ValueError(f"a program that exists and can be run{hint}")
    return str(Path(found).absolute())


def _check(text: str) -> bool | float:
    """Every number is a limit, so that check=0 cannot turn the check off for one who wanted it exact."""
    try:
        floor = float(text)
    except ValueError:
        with contextlib.suppress(ValueError):
            return on_off(text)
    else:
        if 0 < floor < math.inf:
            return floor
    raise ValueError("on, off, or the largest relative error to accept, above 0")


_PATH_PARSERS = (existing_file, file_or_set, program)
SHARED_KEYS: dict[str, KeyParser] = {
    "label": nonempty,
    "env.": str,
    "python": program,
    "model": nonempty,
    "precision": one_of(*PRECISIONS),
    "check": _check,
}
