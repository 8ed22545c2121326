"""The `noisydt` command. Each command imports its stage when it runs, so that it starts at once."""

import functools
import json
import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

SEED = click.IntRange(0, 2**32 - 1)
TORCH_OUT_OF_MEMORY = "CUDA out of memory|can't allocate memory"  # both are RuntimeErrors
COUNT = click.IntRange(1, 2**31 - 1)


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except KeyboardInterrupt:
            click.echo("\nInterrupted. Nothing is harmed: run the same command again.", err=True)
            os._exit(130)  # Beam's threads cannot be stopped; every write is safe against a kill
        except Exception as error:
            from datasets_spec.errors import NoisydtError, explain

            if isinstance(error, NoisydtError):
                raise click.ClickException(str(error)) from None
            if isinstance(error, OSError) and not isinstance(error, BrokenPipeError):
                raise click.ClickException(explain(error)) from None
            if isinstance(error, MemoryError) or re.search(TORCH_OUT_OF_MEMORY, str(error)):
                raise click.ClickException(
                    "Out of memory. Give the job more, or less to do."
                ) from None
            raise


def _word(_context: click.Context, _option: click.Parameter, value: str | None) -> str | None:
    return value and value.strip().lower()


def _given(options: dict[str, Any]) -> dict[str, Any]:
    """Defaults are kept in one place: the Python functions."""
    return {name: value for name, value in options.items() if value is not None}


def _split(values: tuple[str, ...]) -> list[str]:
    try:
        return [word for value in values for word in shlex.split(value)]
    except ValueError as error:
        raise click.UsageError(f"{error} in {' '.join(values)}") from None


def _settings(values: tuple[str, ...]) -> dict[str, str]:
    words = [word for text in _split(values) for word in text.split(",") if word]
    if bad := [word for word in words if "=" not in word]:
        raise click.UsageError(f"Write each setting as name=value, not {bad[0]!r}.")
    return dict(word.split("=", 1) for word in words)


def _together(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda command: functools.reduce(lambda inner, add: add(inner), options[::-1], command)


option = click.option
store_option = option(
    "--store", envvar="NOISYDT_STORE", help="Folder or bucket of stores [$NOISYDT_STORE or stores]."
)
json_option = option("--json", "as_json", is_flag=True, help="Print JSON.")
workers_option = option(
    "--workers", type=click.IntRange(1, 1024), help="Local workers [all cores]."
)
data_options = _together(
    option(
        "--source",
        envvar="NOISYDT_SOURCE",
        help="Folder or URL of shards, or `sample` [$NOISYDT_SOURCE or the public copy].",
    ),
    store_option,
    option("--steps", help="How many steps to select, or all [500000]."),
    option("--replay-run", type=click.IntRange(1, 5), help="Which DQN run [1, or the only one]."),
    option("--strength", type=float, help="The noise law's own parameter [the paper's]."),
    option("--unit", callback=_word, help="What is drawn to be noisy: episode or frame [episode]."),
    option("--head", type=float, help="Draw from this many times each checkpoint's share [2]."),
    workers_option,
    option("--beam", multiple=True, help="Beam's own options, such as '--runner=DaskRunner'."),
)
train_options = _together(
    option("--recipe", callback=_word, help="paper (minutes on a GPU) or fast (on a CPU) [paper]."),
    option("--max-steps", type=COUNT, help="Pause after this many updates."),
    option("--set", "settings", multiple=True, help="A hyperparameter, such as batch_size=64."),
)
eval_options = _together(
    option("--protocol", callback=_word, help="paper or matched [the recipe's]."),
    option("--episodes", type=click.IntRange(1, 100_000), help="For each checkpoint [5]."),
    option("--target", type=float, help="The return to ask for, in the protocol's unit."),
    option("--final-only", is_flag=True, default=None, help="Score only the last checkpoint."),
    option(
        "--max-episode-steps", type=COUNT, help="Cut episodes short, for a quick trial [27000]."
    ),
)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="noisydt")
def main() -> None:
    """Offline RL on noise-augmented Atari data: dataset, then train, then eval."""


@main.command()
@option("--game", required=True, help="Such as Breakout, Pong, Qbert or Seaquest.")
@option("--noise", help="gaussian, shot, impulse or speckle; a comma list; or all.")
@option("--ratio", help="The noisy share of the steps: 0.6 or 60%; a comma list; or all.")
@data_options
@option("--seed", type=SEED, help="Of the selection, its order and its noise [0].")
def dataset(beam: tuple[str, ...], **options: Any) -> None:
    """Build a store for each noise and ratio, or find the one that exists."""
    from noisydt.recent import remember
    from pipeline.build import build_dataset

    stores = build_dataset(**_given(options), beam=_split(beam))
    remember("dataset", stores[-1])
    click.echo("\n".join(stores))


@main.command()
@click.argument("dataset", required=False)
@train_options
@option("--out", help="The run's folder [one under runs/, named for the config].")
@option("--seed", type=SEED, help="Of the weights, the batches and dropout [0].")
def train(dataset: str | None, settings: tuple[str, ...], **options: Any) -> None:
    """Train a Decision Transformer on DATASET [the one you last made here], or resume."""
    from noisydt.recent import recall, remember

    dataset = dataset or recall("dataset")
    from training import loop

    run = loop.train(
        dataset,
        **_given(options),
        settings=_settings(settings),
        started=lambda f: remember("run", f),
    )
    click.echo(run)


@main.command("eval")
@click.argument("run", required=False)
@eval_options
@option("--seed", type=SEED, help="Of the emulator and the sampled actions [the run's].")
@option(
    "--test-noise",
    "--noise",
    "noise",
    callback=_word,
    help="Add this noise to the screens the agent sees.",
)
@option(
    "--test-strength",
    "--strength",
    "strength",
    type=float,
    help="That noise's own parameter [the paper's].",
)
@option("--video", help="Write the last checkpoint's median episode to this .mp4 file.")
@option("--out", help="The results' .json file [one in the run's folder].")
def evaluate(run: str | None, **options: Any) -> None:
    """Score each checkpoint of RUN [the one you last made here]."""
    from noisydt.recent import recall

    run = run or recall("run")
    from eval import scores

    results = scores.evaluate(run, **_given(options))
    click.echo(f"{scores.summary(results)}\n{results}")


@main.command()
@option("--game", required=True, help="Games other than the paper's four get a random player.")
@option("--out", default="shards", help="Folder to write <Game>/1/replay_logs in [shards].")
@option("--steps", help="How many steps to record in all [100000].")
@option("--checkpoints", type=click.IntRange(1, 50), help="Skill rises over this many [10].")
@option("--seed", type=SEED, help="Of the emulator and the players [0].")
@workers_option
def record(**options: Any) -> None:
    """Record sample shards in Dopamine's format, from scripted players."""
    from pipeline import sample

    click.echo(sample.record(**_given(options)))


@main.command()
@option("--out", default="demo", type=Path, help="Folder for all that it makes [demo].")
def demo(out: Path) -> None:
    """Record sample Breakout, build a noisy store, train, and score the agent."""
    from eval.scores import summary
    from noisydt.demo import run_demo

    results = run_demo(out)
    click.echo(f"{summary(results)}\n{results}")


study_options = _together(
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
    lists = {"beam": _split(options["beam"]), "settings": _settings(options["settings"])}
    request = _given(options | {name: value or None for name, value in lists.items()})
    origin = click.get_current_context().get_parameter_source
    from_environment = [name for name in request if origin(name) == ParameterSource.ENVIRONMENT]
    lab = {name: request.pop(name) for name in from_environment}
    return request | {"lab": lab}


@main.command()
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


@main.command()
@option("--game", required=True, help="The game to tune for.")
@study_options
def tune(**options: Any) -> None:
    """Find the best noise and ratio for a game, and test it against the control on fresh seeds."""
    from noisydt.recent import remember
    from noisydt.studies.tuning import run_tuning

    if file := run_tuning(**_study_request(options), started=lambda f: remember("study", f)):
        click.echo(f"{json.loads(file.read_bytes())['answer']}\n{file}")


@main.command()
@click.argument("study", required=False)
def report(study: str | None) -> None:
    """Write the page and the tables of STUDY [the one you last ran here], finished or not."""
    from noisydt.recent import recall
    from noisydt.studies.report import write_report

    click.echo(write_report(study or recall("study")))


@main.command("ls")
@click.argument("root", required=False)
@store_option
@json_option
def list_stores(root: str | None, store: str | None, as_json: bool) -> None:
    """List the stores under ROOT, or under --store."""
    from datasets_spec.places import Place
    from noisydt import listing

    place = Place.at(root or store or "stores")
    if (root or store) and not place.exists():
        raise click.ClickException(
            f"{place} does not exist. Give the folder that holds the stores."
        )
    stores = listing.list_stores(place)
    if as_json:
        click.echo(json.dumps(stores, indent=2))
    else:
        click.echo(listing.stores_table(stores) if stores else f"There are no stores in {place}.")


@main.command()
@click.argument("dataset", required=False)
@json_option
def info(dataset: str | None, as_json: bool) -> None:
    """Show where DATASET came from, and its returns."""
    from datasets_spec import open_store
    from noisydt import listing
    from noisydt.recent import recall

    facts = listing.information(open_store(dataset or recall("dataset")))
    click.echo(json.dumps(facts, indent=2) if as_json else listing.information_table(facts))


@main.command()
@click.argument("dataset", required=False)
@option("--out", help="The picture's .png file [<Game>-<variant>.png].")
def preview(dataset: str | None, out: str | None) -> None:
    """Draw DATASET's frames, clean and noisy, and the histogram of its returns."""
    from datasets_spec import open_store
    from datasets_spec.places import output_file
    from noisydt.pictures import draw_preview
    from noisydt.recent import recall

    store = open_store(dataset or recall("dataset"))
    file = output_file(out or f"{store.game}-{store.variant.name}.png", ".png")
    draw_preview(store, file)
    click.echo(file)


@main.command()
@click.argument("dataset", required=False)
def verify(dataset: str | None) -> None:
    """Check every file of DATASET, or of all the stores in a folder, against its checksum."""
    from datasets_spec import catalog
    from datasets_spec.places import Place
    from noisydt.listing import printable
    from noisydt.recent import recall

    root = Place.at(dataset or recall("dataset"))
    places = catalog.find_stores(root) or [root]
    found = catalog.verify(places)
    for damage in found:
        click.echo(printable(f"DAMAGED {damage.store}"))
        for line in [
            *damage.problems,
            *([f"Rebuild it: {damage.remedy}"] if damage.remedy else []),
        ]:
            click.echo(printable(f"  {line}"))
    if found:
        raise click.ClickException(
            f"{len(found)} store(s) damaged. Rebuild them in the order shown."
        )
    click.echo(f"{len(places)} store(s) intact: {root}")


@main.command("rm")
@click.argument("datasets", nargs=-1, required=True)
def remove(datasets: tuple[str, ...]) -> None:
    """Delete stores, or a stopped build's work folder. Other variants are not harmed."""
    from datasets_spec import catalog
    from datasets_spec.places import Place

    places = list(dict.fromkeys(map(Place.at, datasets)))
    for place in places:
        catalog.require_removable(place)
    for place in places:
        catalog.remove(place)
        click.echo(f"Deleted {place}")
