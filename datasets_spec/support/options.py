"""Requests: frozen records whose fields are the options.

A field has its default, its check and its help. The command, the Makefile, the Python function and
the study all take them from there. This module and the requests import nothing slow, for `--help`.
"""

import math
import os
import shlex
from collections.abc import Callable, Iterable
from dataclasses import Field, dataclass, field, fields
from decimal import Decimal
from typing import Any, ClassVar

from datasets_spec.errors import NoisydtError
from datasets_spec.games import parse_game

Parser = Callable[[Any], Any]


class UnfitError(ValueError):
    """Raised by a parser, with what the value must be."""


@dataclass(frozen=True)
class Option:
    parse: Parser
    help: str
    flag: str | None = None  # if it is not the field's name
    alias: str | None = None  # a second flag, for the command line only
    undoes: bool = False  # it has a --no- form, for a study that would keep it on
    is_argument: bool = False
    repeats: bool = False


def option(
    default: Any,
    parse: Parser,
    help: str = "",
    *,
    environment: str | None = None,
    compare: bool = True,
    **how: Any,
) -> Any:
    """A request's field. With `MISSING` as its default, it is required."""
    if environment:
        help += f" [${environment} or {default}]"
    elif type(default) in (int, float, str) and default != "":
        help += f" [{default}]"
    metadata = {"option": Option(parse, help, **how)}
    if environment or default == {}:

        def look_up() -> Any:
            return os.environ.get(environment or "") or default

        # Out of the repr: a source may carry a login.
        return field(default_factory=look_up, metadata=metadata, compare=compare, repr=False)
    return field(default=default, metadata=metadata, compare=compare)


@dataclass(frozen=True, kw_only=True)
class Request:
    """Holds each option in its clean form, however it was typed."""

    NAMING: ClassVar[str] = "--{flag}"
    SPELLING: ClassVar[str] = "--{flag} {value}"

    def __post_init__(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            if value is not None or each.default is not None:
                object.__setattr__(self, each.name, self.parse(each, value))

    def check(self) -> None:
        """Refuses options that do not go together, as far as that needs no file."""

    @classmethod
    def parse(cls, each: Field[Any], value: object) -> Any:
        try:
            return option_of(each).parse(value)
        except UnfitError as error:
            name = cls.NAMING.format(flag=flag_of(each), name=each.name)
            name = f"The {each.name}" if option_of(each).is_argument else name
            raise NoisydtError(f"{name} must be {error}, not {value!r}.") from None

    def part(self, group: type[Request]) -> dict[str, Any]:
        """The options that it shares with another request."""
        return {each.name: getattr(self, each.name) for each in fields(group)}

    def changed(self) -> dict[str, Any]:
        """What default folders are named for, so that a new option renames none."""
        values = ((each, getattr(self, each.name)) for each in fields(self) if each.compare)
        return {each.name: value for each, value in values if value != each.default}


def option_of(each: Field[Any]) -> Option:
    return each.metadata["option"]


def flag_of(each: Field[Any]) -> str:
    return option_of(each).flag or each.name.replace("_", "-")


def _checked(convert: Parser, holds: Callable[[Any], bool], allowed: str) -> Parser:
    def parse(value: object) -> Any:
        try:
            if holds(clean := convert(str(value).strip().lower())):
                return clean
        except KeyError, ValueError:
            pass
        raise UnfitError(allowed)

    return parse


def whole(low: int, high: int) -> Parser:
    return _checked(int, lambda n: low <= n <= high, f"a whole number from {low:,} to {high:,}")


def number(low: float, high: float) -> Parser:
    return _checked(float, lambda x: low <= x <= high, f"from {low:,} to {high:,}")


def one_of(*choices: str) -> Parser:
    listed = " or ".join(filter(None, [", ".join(choices[:-1]), choices[-1]]))
    return _checked(str, lambda text: text in choices, listed)


_TRUTH = dict.fromkeys(["true", "1", "yes", "y", "on"], True)
_TRUTH |= dict.fromkeys(["false", "0", "no", "n", "off"], False)
switch = _checked(_TRUTH.__getitem__, lambda _: True, "true or false (1 or 0)")
any_number = _checked(float, lambda _: True, "a number")
positive = _checked(float, lambda x: 0 < x < math.inf, "above 0")
fraction = _checked(float, lambda x: 0 <= x < 1, "at least 0 and below 1")
seed_number = whole(0, 2**32 - 1)


def as_share(typed: str) -> float:
    """`0.6` or `60%`; NaN for anything else."""
    try:
        number = Decimal(typed.removesuffix("%"))
        # 0.6000000000000001, from a computed grid, is 0.6.
        return round(float(number / 100 if typed.endswith("%") else number), 12)
    except ArithmeticError, ValueError:
        return math.nan


share = _checked(as_share, lambda x: 0 < x <= 1, "above 0 and up to 100%, such as 10% or 0.1")
spare_share = _checked(as_share, lambda x: 0 <= x < 1, "a share below 100%, such as 5% or 0.05")


def text(value: object) -> str:
    if not isinstance(value, str | os.PathLike):
        raise UnfitError("one name or path")
    return str(os.fspath(value))


def game_name(name: object) -> str:
    return parse_game(text(name))


def file_ending(suffix: str) -> Parser:
    def parse(value: object) -> str:
        if not text(value).lower().endswith(suffix) or "://" in text(value):
            raise UnfitError(f"the name of a local {suffix} file")
        return text(value)

    return parse


def comma_list(value: object) -> str:
    """Python's lists become what one would type, and its functions their names."""
    items = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return ",".join(
        f"{item.__module__}:{getattr(item, '__qualname__', '?')}" if callable(item) else str(item)
        for item in items
    )


def shell_words(value: str | Iterable[str]) -> tuple[str, ...]:
    """Text is split as a shell would; a list is taken as split already."""
    try:
        return tuple(shlex.split(value) if isinstance(value, str) else value)
    except ValueError:
        raise UnfitError("words whose quotes are closed") from None
