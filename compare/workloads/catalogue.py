"""The models that have a name: one TOML file each in models/."""

import tomllib
from dataclasses import dataclass, field

from compare.data import data_folder
from compare.errors import InputError, unknown
from compare.store.records import Json

FORMAT_VERSION = 1


@dataclass(frozen=True)
class CatalogueEntry:
    name: str
    description: str
    model_type: str  # transformers' name for the architecture
    inputs: list[str]
    outputs: list[str]
    seq: int
    config: Json = field(default_factory=dict)  # the architecture, so that seeded weights need no download
    hub: str | None = None  # where its pretrained weights are


def catalogue_names() -> list[str]:
    return sorted(path.stem for path in data_folder("models").glob("*.toml"))


def load_entry(name: str) -> CatalogueEntry:
    if name not in catalogue_names():
        raise unknown("model", name, catalogue_names())
    path = data_folder("models") / f"{name}.toml"
    try:
        fields = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        if fields.pop("format", FORMAT_VERSION) > FORMAT_VERSION:
            raise InputError(f"{path} is in a newer format than this compare reads. Upgrade compare.")
        return CatalogueEntry(name=name, **fields)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{path} is not a valid catalogue entry: {error}. Compare it with bert.toml."
        ) from error
