"""`--tuned-file` of the op commands, which is short for one more `-b`."""

from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from compare.measure.workload import Workload
    from compare.records import Case

tuned_file_flag = click.option(
    "--tuned-file",
    "--tuned_file",
    "tuned_file",
    metavar="FILE|SET",
    help="Also run the solutions that `compare tune` recorded; unless shapes are given, on its problems.",
)


def tuned_cases(workload: "type[Workload[Any]]", flags: dict[str, Any]) -> "list[Case]":
    """The problems that the file has for this machine. For a cluster, whose GPU is not yet known, all of them."""
    from compare.devices.machine import Machine
    from compare.measure.registry import choose_backends
    from compare.ops.shape_files import shape_file
    from compare.tuning.formats import FORMATS
    from compare.tuning.tuned_file import TunedFile

    if flags["tuned_file"] is None:
        return []
    if flags["ray"] is not None:
        file = TunedFile(shape_file("tuned", flags["tuned_file"]), FORMATS[workload.kind])
        return [entry.case for entry in file.entries()]
    provider: Any = choose_backends([_spec(flags)], workload.backends, Machine())[0].backend
    return [entry.case for entry in provider.entries.values()]


def with_tuned_backend(flags: dict[str, Any]) -> dict[str, Any]:
    return flags if flags["tuned_file"] is None else flags | {"added_backends": [_spec(flags)]}


def _spec(flags: dict[str, Any]) -> str:
    return f"tuned,file={flags['tuned_file']},label=tuned"
