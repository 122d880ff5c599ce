"""The configurations that a search may try. Each is the text of a `-b` flag, in one spelling."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from compare.devices.machine import Machine
from compare.errors import InputError
from compare.measure.registry import ChosenBackend, backend_for, choose_backends, known_backends
from compare.measure.spec import backend_name, given_keys, parse_spec
from compare.model.workload import ERROR_FLOORS, ModelWorkload
from compare.privacy import safe_argument
from compare.records import Json


@dataclass(frozen=True)
class Family:
    """What one back end offers, within what the user's `-b` fixed."""

    given: str
    starts: list[str]
    refinements: list[list[str]]

    def refined(self, config: str, *changes: str) -> str:
        """A preset that the user named stays too."""
        return changed(config, *changes, self.given)


@dataclass(frozen=True)
class Space:
    default: str
    families: list[Family]

    @classmethod
    def of(cls, stored: Json) -> "Space":
        return cls(stored["default"], [Family(**family) for family in stored["families"]])

    def family_of(self, config: str) -> Family:
        """Where the user gave a back end twice, the one whose settings it has."""
        own = (f for f in self.families if backend_name(f.given) == backend_name(config))
        return min(own, key=lambda family: family.refined(config) != config)

    def every_config(self) -> list[str]:
        return list(dict.fromkeys([self.default, *self._combinations()]))

    def _combinations(self) -> Iterator[str]:
        for family in self.families:
            for start, *changes in product(family.starts, *(["", *axis] for axis in family.refinements)):
                yield family.refined(start, *changes)


def changed(config: str, *changes: str) -> str:
    """A change is `[name][:preset][,key=value]...`, and replaces what came before it."""
    preset, keys = "", dict[str, str]()
    for text in (config, *changes):
        preset = text.partition(",")[0].partition(":")[2].strip().lower() or preset
        keys |= dict(given_keys("name" + text))
    pairs = sorted(keys.items(), key=lambda pair: (pair[0] != "precision", pair[0]))
    head = ":".join(filter(None, [backend_name(config), preset]))
    return ",".join([head, *(f"{key}={value}" for key, value in pairs)])


def precision_of(config: str) -> str:
    return dict(given_keys(config)).get("precision", "").lower()


def complexity(config: str) -> tuple[float, int]:
    """A finer precision is the simpler, and then the one with fewer settings."""
    return ERROR_FLOORS[precision_of(config)], len(given_keys(config))


def find_space(
    model: ModelWorkload, given: Sequence[str], precisions: Sequence[str], machine: Machine
) -> Space:
    """The default is the first `-b`, or else the baseline of `compare model`. All run on its kind of device."""
    known = known_backends(model.kind, model.backends)

    def offer(text: str) -> tuple[Family, ChosenBackend]:
        backend = backend_for(text, known)
        spec = parse_spec(text, backend.presets, backend.keys, machine.moved)
        if not spec.check or spec.label != spec.text:
            key = "label=" if spec.check else "check=off"
            raise InputError(f"-b {spec.text}: a search names and checks all that it tries. Remove {key}.")
        if backend.loads_programs and not (model.model.has_program or spec.model):
            raise InputError(
                f"-b {spec.text} runs PyTorch programs, and {model.name} has none. Leave it out."
            )
        options = backend.search_options(spec, machine)
        starts = [changed(f"{spec.name}:{spec.preset}", start, text) for start in options.starts or [""]]
        (side,) = choose_backends(starts[:1], known, machine)
        return Family(text, starts, [list(axis) for axis in options.refinements]), side

    offers = [offer(text) for text in given]
    lead, side = offers[0] if given else offer(model.default_backends(machine)[0])
    on_gpu = side.backend.uses_gpu(side.spec, machine)
    for name in () if given else dict.fromkeys([side.spec.name, *model.backends, *known]):
        with contextlib.suppress(InputError):  # it cannot run here
            offers.append(offer(name))
    families = []
    for family, other in offers:
        if other.backend.uses_gpu(other.spec, machine) == on_gpu:
            families.append(family)
        elif given:
            raise InputError(
                f"-b {safe_argument(family.given)} runs on another device than the first -b. "
                "Choose for one device at a time."
            )
    finest = sorted(precisions, key=ERROR_FLOORS.__getitem__)[:1]
    usual = str(model.cases(finest, [side.spec], on_gpu)[0].columns["precision"])
    stored = model.model.stored_precision
    allowed = list(precisions) or (list(ERROR_FLOORS) if stored == "fp32" else [stored])
    default = changed(lead.starts[0], f",precision={usual}", lead.given)
    return Space(default, [_in_precisions(family, allowed, usual) for family in families])


def _in_precisions(family: Family, allowed: Collection[str], usual: str) -> Family:
    """A back end that offers none of them is tried in the default's."""
    starts = [changed(start, f",precision={precision_of(start) or usual}") for start in family.starts]
    if not precision_of(family.given):
        starts = [s for s in starts if precision_of(s) in allowed] or [
            changed(starts[0], f",precision={usual}")
        ]
    return Family(family.given, list(dict.fromkeys(starts)), family.refinements)
