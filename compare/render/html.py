"""Static pages that need no server and no network. Templates extend page.html; every value is escaped."""

from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from compare import __version__
from compare.files.whole import write_whole
from compare.render import text

_TEMPLATES = Path(__file__).with_name("templates")


@cache
def _environment(templates: Path) -> Environment:
    loader = FileSystemLoader([templates, _TEMPLATES])
    environment = Environment(
        loader=loader,
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"duration": text.duration, "significant": text.significant}
    environment.globals |= {
        "version": __version__,
        "asset": lambda name: Markup(loader.get_source(environment, name)[0]),
    }
    return environment


def write_page(path: Path, template: str, templates: Path = _TEMPLATES, **values: Any) -> None:
    write_whole(path, _environment(templates).get_template(template).generate(values))
