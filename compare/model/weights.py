"""Which weights a model of the transformers library gets. Settled before any case is named."""

import json
from dataclasses import dataclass
from pathlib import Path

from compare import cache
from compare.errors import InputError
from compare.model.files import identify

SEEDED = "seeded"


@dataclass(frozen=True)
class Weights:
    identity: str = SEEDED
    revision: str | None = None  # of a model on the hub
    folder: Path | None = None  # of a model on this disk
    problem: str = ""  # why pretrained ones, though wanted, could not be had

    @property
    def are_seeded(self) -> bool:
        return self.identity == SEEDED


def hub_weights(repository: str, wanted: str | None = None, file: str = "config.json") -> Weights:
    """The first download is remembered, so that warm runs neither ask the hub nor follow its changes."""
    if pin := cache.lookup(cache.PINS, _pin_key(repository, wanted)):
        revision = json.loads((pin / "download.json").read_text())["revision"]
    else:
        from compare.model import hub

        try:
            revision = hub.find_revision(repository, wanted, file)
        except hub.Unavailable as error:
            if wanted:  # no other weights may stand in for those
                raise InputError(
                    f"cannot fetch {repository}@{wanted}: {error}. Check the revision and the network."
                ) from error
            return Weights(problem=str(error))
    return Weights(f"{repository}@{revision}", revision=revision)


def remember_download(repository: str, wanted: str | None, revision: str) -> None:
    record = json.dumps({"revision": revision})
    key = _pin_key(repository, wanted)
    cache.cached(cache.PINS, key, lambda folder: (folder / "download.json").write_text(record))


def _pin_key(repository: str, wanted: str | None) -> dict[str, str]:
    return {"hub": repository} | ({"revision": wanted} if wanted else {})


def folder_weights(folder: Path) -> Weights:
    from compare.model import hub

    contents = identify(folder / hub.CONFIG, hub.weight_files(folder, str(folder)))
    return Weights(f"{folder.name}@{contents.hash}", folder=folder)
