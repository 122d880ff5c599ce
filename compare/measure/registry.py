"""Finds back ends by name, ours and those of other packages."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import entry_points
from typing import Any

from compare.devices.machine import Machine
from compare.errors import InputError, unknown
from compare.measure.backend import Backend
from compare.measure.interpreters import lacking, require
from compare.measure.spec import Spec, backend_name, parse_spec
from compare.plugins import resolve

# By name: "package.module:Class", or what makes one.
BackendSource = str | Callable[[], Backend[Any]]
Backends = Mapping[str, BackendSource]


@dataclass(frozen=True)
class ChosenBackend:
    spec: Spec
    backend: Backend[Any]


def known_backends(kind: str, built_in: Backends) -> dict[str, BackendSource]:
    """Other packages add theirs under the entry point group `compare.backends.<kind>`."""
    plug_ins = {point.name: point.value for point in entry_points(group=f"compare.backends.{kind}")}
    return {**plug_ins, **built_in}


def backend_for(text: str, known: Backends) -> Backend[Any]:
    name = backend_name(text)
    if name not in known:
        raise unknown("back end", name, sorted(known))
    source = known[name]
    try:
        return resolve(source)() if isinstance(source, str) else source()
    except (ImportError, AttributeError) as error:
        raise InputError(f"cannot load the back end {name!r}: {error}. Reinstall its package.") from error


def installed(texts: Sequence[str], known: Backends) -> list[str]:
    """The `-b` flags whose runtimes we have."""
    return [text for text in texts if not lacking(backend_for(text, known).runtimes)]


def choose_backends(texts: Sequence[str], known: Backends, machine: Machine) -> list[ChosenBackend]:
    """The parsed and validated `-b` flags, each with a label of its own."""
    chosen: list[ChosenBackend] = []
    for text in texts:
        backend = backend_for(text, known)
        spec = parse_spec(text, backend.presets, backend.keys, machine.moved)
        label = unique_label(spec.label, [each.spec.label for each in chosen])
        chosen.append(ChosenBackend(replace(spec, label=label), backend))
    for one in chosen:
        one.backend.validate(one.spec, [each.spec for each in chosen], machine)
        require(["numpy", *one.backend.runtimes], f"-b {one.spec.text}", one.spec)
    return chosen


def unique_label(wanted: str, taken: Sequence[str]) -> str:
    label, number = wanted, 1
    while label in taken:
        number += 1
        label = f"{wanted}#{number}"
    return label
