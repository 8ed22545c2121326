"""Studies, their reports, and tuning."""

import json
from typing import Any

import click
from click import option
from click.core import ParameterSource

from noisydt.commands.options import (
    SEED,
    data_options,
    eval_options,
    given,
    parse_settings,
    split_words,
    together,
    train_options,
)

study_options = together(
    option("--noise", help="A comma list, or all [all]."),
    option("--ratio", help="A comma list, or all [all]. The clean control is always there."),
    option("--seeds", type=click.IntRange(1, 1000), help="Training runs for each cell [3]."),
    option("--out", help="The folder to work in, or to resume [one under studies/]."),
    option("--seed", type=SEED, help="Of the data [0]."),
    option(
        "--vary-data", is_flag=True, default=None, help="Select other data for each run's seed."
    ),
    option("--scheduler", help="A Dask scheduler's address, to spread the runs over its workers."),
    option("--dry-run", is_flag=True, help="Only show what it would take."),
    data_options,
    train_options,
    eval_options,
)


def _study_request(options: dict[str, Any]) -> dict[str, Any]:
    lists = {"beam": split_words(options["beam"]), "settings": parse_settings(options["settings"])}
    request = given(options | {name: value or None for name, value in lists.items()})
    origin = click.get_current_context().get_parameter_source
    from_environment = [name for name in request if origin(name) == ParameterSource.ENVIRONMENT]
    lab = {name: request.pop(name) for name in from_environment}
    return request | {"lab": lab}


@click.command()
@option("--game", help="A comma list, or all: the paper's four [all].")
@option("--test-noise", help="Also score each run under these noises: a comma list, or all.")
@study_options
def study(**options: Any) -> None:
    """Build, train and evaluate games × noises × ratios × seeds, or resume."""
    from noisydt.recent import remember
    from noisydt.studies.running import run_study

    folder, failures = run_study(**_study_request(options), started=lambda f: remember("study", f))
    if not options["dry_run"]:
        click.echo(folder)
    if failures:
        raise click.ClickException(
            f"{len(failures)} run(s) failed. The same command tries them again."
        )


@click.command()
@option("--game", required=True, help="The game to tune for.")
@study_options
def tune(**options: Any) -> None:
    """Find the best noise and ratio for a game, and test it against the control on fresh seeds."""
    from noisydt.recent import remember
    from noisydt.studies.tuning import run_tuning

    if file := run_tuning(**_study_request(options), started=lambda f: remember("study", f)):
        click.echo(f"{json.loads(file.read_bytes())['answer']}\n{file}")


@click.command()
@click.argument("study", required=False)
def report(study: str | None) -> None:
    """Write the page and the tables of STUDY [the one you last ran here], finished or not."""
    from noisydt.recent import recall
    from noisydt.studies.report import write_report

    click.echo(write_report(study or recall("study")))
