"""A command line for a request: each field becomes an option or an argument."""

import pkgutil
from annotationlib import Format, get_annotations
from collections.abc import Callable
from dataclasses import MISSING, Field, fields
from functools import cached_property
from typing import Any

import click

from datasets_spec.support.options import Request, flag_of, option_of, switch


class Command(click.Command):
    """`run` gets the options that were given. Its docstring is the help.

    The request is given by name, so that a command line pays for importing only its own.
    """

    def __init__(self, name: str, request: str, run: Callable[..., None]) -> None:
        super().__init__(name, callback=run, help=run.__doc__)
        self._request = request
        del self.params  # click's empty list would hide the property

    @property
    def request(self) -> type[Request]:
        return pkgutil.resolve_name(f"noisydt.{self._request}")

    @cached_property
    def params(self) -> list[click.Parameter]:  # type: ignore[override]
        own = get_annotations(self.request, format=Format.STRING)
        return [
            _parameter(f) for f in sorted(fields(self.request), key=lambda f: f.name not in own)
        ]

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
    names = [*(f"--{flag}" for flag in (flag_of(each), option.alias) if flag), each.name]
    names[0] += f"/--no-{flag_of(each)}" * option.undoes
    return click.Option(names, help=option.help, required=required, multiple=option.repeats, **how)
