"""Static pages that need no server and no network. Templates extend page.html; every value is escaped."""

from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from compare import __version__
from compare.render import text
from compare.whole_files import write_whole

_TEMPLATES = Path(__file__).with_name("templates")


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"duration": text.duration, "significant": text.significant}
    environment.globals |= {
        "version": __version__,
        "asset": lambda name: Markup((_TEMPLATES / name).read_text(encoding="utf-8")),
    }
    return environment


def write_page(path: Path, template: str, **values: Any) -> None:
    write_whole(path, _environment().get_template(template).generate(values))
