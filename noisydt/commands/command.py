"""A command line for a request: each field becomes an option or an argument."""

from collections.abc import Callable
from dataclasses import MISSING, Field, fields
from typing import Any

import click

from datasets_spec.support.options import Request, flag_of, option_of, switch


class Command(click.Command):
    """`run` gets the options that were given. Its docstring is the help."""

    def __init__(self, name: str, request: type[Request], run: Callable[..., None]) -> None:
        self.request = request
        own = vars(request).get("__annotations__", {})
        ordered = sorted(fields(request), key=lambda each: each.name not in own)
        super().__init__(
            name, callback=run, params=list(map(_parameter, ordered)), help=run.__doc__
        )

    def given(self, context: click.Context) -> dict[str, Any]:
        given = {name: value for name, value in context.params.items() if value not in (None, ())}
        for each in self.params:
            if each.multiple and each.name in given:
                given[each.name] = " ".join(given[each.name])
        return given

    def invoke(self, context: click.Context) -> None:
        given = self.given(context)
        self.request(**given).check()  # before anything slow is imported
        assert self.callback
        self.callback(**given)


def _parameter(each: Field[Any]) -> click.Parameter:
    option = option_of(each)
    required = each.default is MISSING and each.default_factory is MISSING
    if option.is_argument:
        return click.Argument([each.name], required=required, nargs=-1 if option.repeats else 1)
    how: dict[str, Any] = (
        {"is_flag": True, "default": None} if option.parse is switch else {"metavar": "VALUE"}
    )
    names = [f"--{flag_of(each)}", each.name]
    return click.Option(names, help=option.help, required=required, multiple=option.repeats, **how)
