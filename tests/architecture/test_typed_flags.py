"""mypy checks a command's body against its signature. This checks the signature against the flags that click passes."""

import inspect
from typing import Any, Unpack, get_args, get_type_hints, is_typeddict

import click
import pytest

from compare.cli import legacy
from compare.cli.main import cli
from compare.cli.measuring import OutputFlags, PrecisionFlags, output_flags
from compare.measure.spec import PRECISIONS
from compare.ops.registry import OPS, workload_of


def commands_in(command, name=""):
    if not isinstance(command, click.Group):
        return {name.strip(): command}
    context = click.Context(command)
    members = (
        commands_in(command.get_command(context, word), f"{name} {word}")
        for word in command.list_commands(context)
    )
    return {path: found for member in members for path, found in member.items()}


COMMANDS = commands_in(cli) | {"--bert": legacy.command}


def mismatches(command, op=None):
    required, optional = set(), set()
    for name, parameter in inspect.signature(command.callback).parameters.items():
        if parameter.kind is not parameter.VAR_KEYWORD:
            required.add(name)
        elif is_typeddict(flags := next(iter(get_args(parameter.annotation)), None)):
            required |= flags.__required_keys__
            optional |= flags.__optional_keys__
        else:
            return {f"**{name}"}
    passed = {flag.name for flag in command.params if flag.expose_value}
    if op:  # `field_flags` gathers these
        fields = workload_of(op).problem_type.axes().keys() - {"precision"}
        passed = (passed ^ fields) | {"choices"}
    return (required - passed) | (passed - required - optional)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_declares_the_flags_that_it_gets(name):
    kind = name.split()[-1]
    assert mismatches(COMMANDS[name], kind if kind in OPS else None) == set()


def test_every_precision_is_a_flag():
    assert tuple(get_type_hints(PrecisionFlags)) == PRECISIONS


def test_a_planted_mismatch_is_found():
    @click.command()
    @click.option("--sise")
    @output_flags
    def misspelt(size, **flags: Unpack[OutputFlags]): ...

    @click.command()
    @output_flags
    def untyped(**flags: Any): ...

    assert (mismatches(misspelt), mismatches(untyped)) == ({"sise", "size"}, {"**flags"})
