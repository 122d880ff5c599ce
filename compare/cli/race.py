"""The process that `api.race` starts. It is no command of `compare`: only that function fills its folder."""

from pathlib import Path
from typing import Unpack

import click

from compare.cli.main import main
from compare.cli.measuring import SharedFlags, conclude, execute, measuring_flags, run_options
from compare.race.workload import RaceRun


@click.command()
@click.argument("folder", type=click.Path(path_type=Path))
@click.argument("keys", nargs=-1)
@measuring_flags(())
def command(folder: Path, keys: tuple[str, ...], **flags: Unpack[SharedFlags]) -> int:
    return conclude(execute(RaceRun(folder, keys, run_options(flags))), gates=flags)


if __name__ == "__main__":
    main(command)
