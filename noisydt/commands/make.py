"""The Makefile's side of the commands: GAME=Pong becomes --game=Pong.

`python -m noisydt.commands.make GOAL 'ALL GOALS' NAME=value…` runs one goal, once all are checked.
"""

import os
import sys
from dataclasses import Field, fields
from typing import Any

import click

from datasets_spec.errors import NoisydtError
from datasets_spec.support.options import UnfitError, flag_of, option_of, switch
from noisydt.cli import COMMANDS, main, reporting
from noisydt.training.recipes import Recipe


def variables(goal: str) -> dict[str, Field[Any]]:
    return {flag_of(f).upper().replace("-", "_"): f for f in fields(COMMANDS[goal].request)}


def values_for(goal: str, typed: dict[str, str]) -> dict[str, str]:
    """As usual with make, the environment counts too."""
    inherited = {name: value for name, value in os.environ.items() if value}
    return {name: value for name, value in (inherited | typed).items() if name in variables(goal)}


def arguments(goal: str, typed: dict[str, str]) -> list[str]:
    options, positional = [], []
    for name, value in values_for(goal, typed).items():
        each = variables(goal)[name]
        if option_of(each).is_argument:
            positional += ["--", value]
        elif option_of(each).parse is not switch:
            options.append(f"--{flag_of(each)}={value}")
        elif _is_on(name, value):
            options.append(f"--{flag_of(each)}")
        elif option_of(each).undoes:
            options.append(f"--no-{flag_of(each)}")
    return options + positional


def _is_on(name: str, value: str) -> bool:
    try:
        return switch(value)
    except UnfitError:
        raise NoisydtError(f"Write {name}=1 or {name}=0.") from None


def check(goals: list[str], typed: dict[str, str]) -> None:
    """A mistake that only the last goal would meet must not wait for hours of training."""
    accepted = sorted({name for goal in goals for name in variables(goal)})
    if unknown := [name for name in typed if name not in accepted]:
        settings = {each.name for each in fields(Recipe)} if "SET" in accepted else set()
        if (name := unknown[0]).lower() in settings:
            raise NoisydtError(f"{name} is a setting. Write SET={name.lower()}={typed[name]}.")
        raise NoisydtError(
            f"make {' '.join(goals)} does not take {', '.join(unknown)}. "
            f"It takes {', '.join(accepted)}."
        )
    if empty := [name for name, value in typed.items() if not value]:
        raise NoisydtError(f"{empty[0]} is empty. Give it a value, or leave it out.")
    if len(writers := [goal for goal in goals if "OUT" in values_for(goal, typed)]) > 1:
        raise NoisydtError(
            f"{' and '.join(writers)} cannot both write to OUT. Run them one after the other."
        )
    for goal in goals:
        command = COMMANDS[goal]
        try:
            context = command.make_context(goal, arguments(goal, typed))
        except click.MissingParameter as error:
            name = str(error.param and error.param.name).upper()
            raise NoisydtError(f"make {goal} needs {name}=.") from None
        command.request(**command.given(context)).check()


def run(goal: str, goals: str, *assignments: str) -> None:
    typed = dict(assignment.split("=", 1) for assignment in assignments)
    with reporting():
        check([each for each in dict.fromkeys([*goals.split(), goal]) if each in COMMANDS], typed)
    if inherited := sorted(values_for(goal, typed).keys() - typed.keys()):
        click.echo(f"Taking {', '.join(inherited)} from the environment.", err=True)
    main([goal, *arguments(goal, typed)], "noisydt")


if __name__ == "__main__":
    run(*sys.argv[1:])
