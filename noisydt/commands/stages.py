"""The three stages, the recorder and the demo."""

from pathlib import Path
from typing import Any

import click
from click import option

from noisydt.commands.options import (
    SEED,
    data_options,
    eval_options,
    given,
    lower_case,
    parse_settings,
    split_words,
    train_options,
    workers_option,
)


@click.command()
@option("--game", required=True, help="Such as Breakout, Pong, Qbert or Seaquest.")
@option("--noise", help="gaussian, shot, impulse or speckle; a comma list; or all.")
@option("--ratio", help="The noisy share of the steps: 0.6 or 60%; a comma list; or all.")
@data_options
@option("--seed", type=SEED, help="Of the selection, its order and its noise [0].")
def dataset(beam: tuple[str, ...], **options: Any) -> None:
    """Build a store for each noise and ratio, or find the one that exists."""
    from noisydt.pipeline.build import build_dataset
    from noisydt.recent import remember

    stores = build_dataset(**given(options), beam=split_words(beam))
    remember("dataset", stores[-1])
    click.echo("\n".join(stores))


@click.command()
@click.argument("dataset", required=False)
@train_options
@option("--out", help="The run's folder [one under runs/, named for the config].")
@option("--seed", type=SEED, help="Of the weights, the batches and dropout [0].")
def train(dataset: str | None, settings: tuple[str, ...], **options: Any) -> None:
    """Train a Decision Transformer on DATASET [the one you last made here], or resume."""
    from noisydt.recent import recall, remember

    dataset = dataset or recall("dataset")
    from noisydt.training import loop

    run = loop.train(
        dataset,
        **given(options),
        settings=parse_settings(settings),
        started=lambda f: remember("run", f),
    )
    click.echo(run)


@click.command("eval")
@click.argument("run", required=False)
@eval_options
@option("--seed", type=SEED, help="Of the emulator and the sampled actions [the run's].")
@option(
    "--test-noise",
    "--noise",
    "noise",
    callback=lower_case,
    help="Add this noise to the screens the agent sees.",
)
@option(
    "--test-strength",
    "--strength",
    "strength",
    type=float,
    help="That noise's own parameter [the paper's].",
)
@option("--temperature", type=float, help="Of the sampled actions, under matched [the run's].")
@option("--curve", help="Plot the return reached against the target asked for, in this .png file.")
@option(
    "--curve-targets", help="The curve's targets: a comma list [the data's quartiles and ends]."
)
@option("--video", help="Write the last checkpoint's median episode to this .mp4 file.")
@option("--out", help="The results' .json file [one in the run's folder].")
def evaluate(run: str | None, **options: Any) -> None:
    """Score each checkpoint of RUN [the one you last made here]."""
    from noisydt.recent import recall

    run = run or recall("run")
    from noisydt.eval import scores

    results = scores.evaluate(run, **given(options))
    click.echo(f"{scores.summary(results)}\n{results}")


@click.command()
@option("--game", required=True, help="Games other than the paper's four get a random player.")
@option("--out", default="shards", help="Folder to write <Game>/1/replay_logs in [shards].")
@option("--steps", help="How many steps to record in all [100000].")
@option("--checkpoints", type=click.IntRange(1, 50), help="Skill rises over this many [10].")
@option("--seed", type=SEED, help="Of the emulator and the players [0].")
@workers_option
def record(**options: Any) -> None:
    """Record sample shards in Dopamine's format, from scripted players."""
    from noisydt.pipeline.sample import record as sample

    click.echo(sample.record(**given(options)))


@click.command()
@option("--out", default="demo", type=Path, help="Folder for all that it makes [demo].")
def demo(out: Path) -> None:
    """Record sample Breakout, build a noisy store, train, and score the agent."""
    from noisydt.demo import run_demo
    from noisydt.eval.scores import summary

    results = run_demo(out)
    click.echo(f"{summary(results)}\n{results}")
