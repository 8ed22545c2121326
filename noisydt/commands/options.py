"""Options that several commands share."""

import functools
import shlex
from collections.abc import Callable
from typing import Any

import click
from click import option

SEED = click.IntRange(0, 2**32 - 1)
COUNT = click.IntRange(1, 2**31 - 1)


def lower_case(_context: click.Context, _option: click.Parameter, value: str | None) -> str | None:
    return value and value.strip().lower()


def given(options: dict[str, Any]) -> dict[str, Any]:
    """Defaults are kept in one place: the Python functions."""
    return {name: value for name, value in options.items() if value is not None}


def split_words(values: tuple[str, ...]) -> list[str]:
    try:
        return [word for value in values for word in shlex.split(value)]
    except ValueError as error:
        raise click.UsageError(f"{error} in {' '.join(values)}") from None


def parse_settings(values: tuple[str, ...]) -> dict[str, str]:
    words = [word for text in split_words(values) for word in text.split(",") if word]
    if bad := [word for word in words if "=" not in word]:
        raise click.UsageError(f"Write each setting as name=value, not {bad[0]!r}.")
    return dict(word.split("=", 1) for word in words)


def together(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda command: functools.reduce(lambda inner, add: add(inner), options[::-1], command)


store_option = option(
    "--store", envvar="NOISYDT_STORE", help="Folder or bucket of stores [$NOISYDT_STORE or stores]."
)
json_option = option("--json", "as_json", is_flag=True, help="Print JSON.")
workers_option = option(
    "--workers", type=click.IntRange(1, 1024), help="Local workers [all cores]."
)
data_options = together(
    option(
        "--source",
        envvar="NOISYDT_SOURCE",
        help="Folder or URL of shards, or `sample` [$NOISYDT_SOURCE or the public copy].",
    ),
    store_option,
    option("--steps", help="How many steps to select, or all [500000]."),
    option("--replay-run", type=click.IntRange(1, 5), help="Which DQN run [1, or the only one]."),
    option("--strength", type=float, help="The noise law's own parameter [the paper's]."),
    option(
        "--unit", callback=lower_case, help="What is drawn to be noisy: episode or frame [episode]."
    ),
    option("--head", type=float, help="Draw from this many times each checkpoint's share [2]."),
    workers_option,
    option("--beam", multiple=True, help="Beam's own options, such as '--runner=DaskRunner'."),
)
train_options = together(
    option("--recipe", callback=lower_case, help="paper (for a GPU) or fast (for a CPU) [paper]."),
    option("--max-steps", type=COUNT, help="Pause after this many updates."),
    option("--set", "settings", multiple=True, help="A hyperparameter, such as batch_size=64."),
)
eval_options = together(
    option("--protocol", callback=lower_case, help="paper or matched [the recipe's]."),
    option("--episodes", type=click.IntRange(1, 100_000), help="For each checkpoint [5]."),
    option("--target", type=float, help="The return to ask for, in the protocol's unit."),
    option("--final-only", is_flag=True, default=None, help="Score only the last checkpoint."),
    option(
        "--max-episode-steps", type=COUNT, help="Cut episodes short, for a quick trial [27000]."
    ),
)
