"""Derives perf-compare-core from the main project, so that the two cannot drift apart."""

import runpy
import tomllib
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging.requirements import Requirement

RUNTIMES = {"onnxruntime", "torch", "transformers"}

_HERE = Path(__file__).resolve().parent
_COPY = "main"  # an sdist cannot reach outside itself, so it carries the main project in this folder
_MAIN = _HERE / _COPY if (_HERE / _COPY).is_dir() else _HERE.parents[1]
_SETTINGS = tomllib.loads((_MAIN / "pyproject.toml").read_text(encoding="utf-8"))


class Metadata(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        main = _SETTINGS["project"]
        extras = main["optional-dependencies"]
        metadata |= {key: main[key] for key in ("description", "requires-python", "scripts")}
        metadata["version"] = runpy.run_path(_MAIN / _SETTINGS["tool"]["hatch"]["version"]["path"])[
            "__version__"
        ]
        metadata["readme"] = {
            "content-type": "text/markdown",
            "text": (_MAIN / main["readme"]).read_text(encoding="utf-8"),
        }
        metadata["dependencies"] = [
            text for text in main["dependencies"] if Requirement(text).name not in RUNTIMES
        ]
        metadata["optional-dependencies"] = {name: extras[name] for name in extras if name != "dev"}


class Files(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        wheel = _SETTINGS["tool"]["hatch"]["build"]["targets"]["wheel"]
        places = {name: name for name in wheel["packages"]} | wheel["force-include"]
        if self.target_name == "sdist":
            places = {
                name: f"{_COPY}/{name}"
                for name in (*places, "pyproject.toml", _SETTINGS["project"]["readme"])
            }
        build_data["force_include"] |= {str(_MAIN / name): place for name, place in places.items()}
