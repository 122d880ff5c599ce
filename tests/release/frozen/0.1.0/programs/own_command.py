"""A measuring command, as docs/architecture.md says to write one."""

import sys

import click
from own_workload import Letters

from compare.cli.measuring import measure, measuring_flags


@click.command()
@click.option("--letters")
@measuring_flags(("fp32", "fp16"))
def command(letters, **flags):
    sys.exit(measure(Letters(letters), flags))


command()
