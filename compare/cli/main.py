"""The `compare` command. Subcommands are imported only when used, so that help is instant."""

import os
import signal
import sys
from typing import Any, NoReturn

import click
from click.shell_completion import CompletionItem

from compare import __version__
from compare.errors import InputError, StepFailed, is_full_disk, unknown
from compare.files.shipped import data_folder
from compare.ops.registry import OPS
from compare.plugins import resolve

# But for the ops, each is `command` in compare.cli.<name>.
COMMANDS = {
    "model": "Compare back ends on a whole model.",
    "accuracy": "Find the layers that cost accuracy, and the cheapest fix.",
    "choose": "Find the fastest way to run a model within limits.",
    **{name: op.summary for name, op in OPS.items()},
    "tune": "Search MoE or GEMM solutions and record the winners.",
    "diff": "Compare saved logs, profiles or run folders.",
    "report": "Rebuild a run's tables, plots and page.",
    "nightly": "Run a suite, record it and look for changes.",
    "history": "Import, search, report and export past results.",
    "doctor": "List what can run here, and why the rest cannot.",
    "cache": "Show or shrink the cache.",
}
_LEGACY_FLAGS = ("--bert", "--gemm")
_BAD_INPUT = 2
_MEASUREMENT_FAILED = 3


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in OPS:
            from compare.cli.op import command_of

            return command_of(cmd_name)
        return resolve(f"compare.cli.{cmd_name}:command") if cmd_name in COMMANDS else None

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        name, models = args[0], _catalogue_names()
        if name in models or name.startswith("hf:") or name.lower().endswith((".onnx", ".pt2")):
            args = ["model", *args]
        elif name not in COMMANDS and not ctx.resilient_parsing:
            raise unknown("command or model", name, [*COMMANDS, *models])
        return super().resolve_command(ctx, args)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        names = COMMANDS | dict.fromkeys(_catalogue_names(), "A model.")
        items = [
            CompletionItem(name, help=text) for name, text in names.items() if name.startswith(incomplete)
        ]
        return items + click.Command.shell_complete(self, ctx, incomplete)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))
        with formatter.section("Models (`compare bert` is short for `compare model bert`)"):
            formatter.write_text(", ".join(_catalogue_names()))


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(__version__, prog_name="compare")
def cli() -> None:
    """Which back end is faster, by how much, why, and is its output still right?

    \b
      compare bert --batch 64 --int8
      compare bert -b ort:unfused -b ort:fused --fail-slower 3
      compare --bert --gemm    # the old MIGraphX script's runs and files

    Exit status: 0 done, 1 a gate tripped, 2 bad input, 3 a measurement failed or was wrong, 4 undecided.
    """


def main(root: click.Command | None = None) -> NoReturn:
    signal.signal(signal.SIGTERM, _interrupt)
    is_legacy = len(sys.argv) > 1 and sys.argv[1] in _LEGACY_FLAGS
    command = resolve("compare.cli.legacy:command") if is_legacy else root or cli
    name = os.path.basename(sys.argv[0])  # noqa: PTH119
    try:
        status = command.main(prog_name=name if name == "perf-compare" else "compare", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(_BAD_INPUT)
    except click.ClickException as error:
        _stop(error.format_message(), _BAD_INPUT)
    except InputError as error:
        _stop(str(error), _BAD_INPUT)
    except click.Abort as error:
        _stop(
            "interrupted.",
            128 + (signal.SIGTERM if isinstance(error.__cause__, _Terminated) else signal.SIGINT),
        )
    except StepFailed as error:
        _stop(f"{str(error).rstrip('.')}.", _MEASUREMENT_FAILED)
    except MemoryError:
        _stop("out of memory. Lower the sizes, or free some.", _MEASUREMENT_FAILED)
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}."
        _stop(cause + " Free some space." * is_full_disk(error), _MEASUREMENT_FAILED)
    sys.exit(status if isinstance(status, int) else 0)


class _Terminated(KeyboardInterrupt):
    """SIGTERM, which unwinds as Ctrl-C does."""


def _interrupt(*_: object) -> NoReturn:
    raise _Terminated


def _stop(message: str, status: int) -> NoReturn:
    click.echo(f"compare: {' '.join(message.splitlines())}", err=True)
    sys.exit(status)


def _catalogue_names() -> list[str]:
    return sorted(path.stem for path in data_folder("models").glob("*.toml"))
