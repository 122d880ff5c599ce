"""`--tuned-file` of the op commands, which is short for one more `-b`."""

from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from compare.measure.workload import Workload
    from compare.store.records import Case

tuned_file_flag = click.option(
    "--tuned-file",
    "--tuned_file",
    "tuned_file",
    metavar="FILE|SET",
    help="Also run the solutions that `compare tune` recorded; unless shapes are given, on its problems.",
)


def tuned_cases(workload: "type[Workload[Any]]", flags: dict[str, Any]) -> "list[Case]":
    """The problems that the file has for this machine."""
    from compare.backends.registry import choose_contenders
    from compare.measure.machine import Machine

    if flags["tuned_file"] is None:
        return []
    provider: Any = choose_contenders([_spec(flags)], workload.backends, Machine())[0].backend
    return [entry.case for entry in provider.entries.values()]


def with_tuned_backend(workload: "Workload[Any]", flags: dict[str, Any]) -> dict[str, Any]:
    from compare.measure.machine import Machine

    if flags["tuned_file"] is None:
        return flags
    return flags | {"backends": [*(flags["backends"] or workload.default_backends(Machine())), _spec(flags)]}


def _spec(flags: dict[str, Any]) -> str:
    return f"tuned,file={flags['tuned_file']},label=tuned"
