"""`run_study`: builds the stores, then trains and evaluates whatever is not done yet."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from datasets_spec import NoisydtError, open_store
from datasets_spec.errors import explain
from datasets_spec.notes import HOLDS_PARTS
from datasets_spec.support.places import Location, Place
from datasets_spec.support.terminal import progress_bar, say
from datasets_spec.variants import CLEAN
from noisydt.pipeline.build import build_variants
from noisydt.pipeline.sample import record as sample
from noisydt.pipeline.sources.find import find_source
from noisydt.pipeline.sources.ledger import Ledger
from noisydt.studies.estimates import estimate
from noisydt.studies.findings import read_findings
from noisydt.studies.jobs import run_job
from noisydt.studies.plans import PLAN_FILE, Study, Trial, open_study, plan_study, printable_source


@dataclass(frozen=True)
class Means:
    """Where and how the work is done. None of it changes a result, and none of it is saved."""

    source: str | None = None  # as typed, with any login
    workers: int | None = None
    beam: Sequence[str] = ()
    scheduler: str | None = None

    def source_of(self, study: Study) -> str:
        printed = study.request["source"]
        return (
            str(self.source)
            if self.source and printable_source(self.source) == printed
            else printed
        )

    @staticmethod
    def split_from(options: dict[str, Any]) -> "Means":
        taken = {
            name: options.pop(name) for name in ("workers", "beam", "scheduler") if name in options
        }
        return Means(options.get("source") or options.get("lab", {}).get("source"), **taken)


def run_study(
    out: Location | None = None,
    *,
    dry_run: bool = False,
    started: Callable[[Path], None] = lambda folder: None,
    **options: Any,
) -> tuple[Path, dict[Trial, str]]:
    """The study's folder, and why any run failed. The options are `noisydt study`'s."""
    means = Means.split_from(options)
    study = plan_study(out, options)
    study = replace(study, test_noises=study.merged().test_noises)
    left = [trial for trial in study.trials if missing_results(study, trial)]
    say(f"{len(study.trials)} runs in {study.folder}, of which {len(left)} are still to do.")
    if study.conditions.vary_data and not read_findings(study).selects_anew:
        say("Every seed gets the same episodes: --vary-data changes only their order and noise.")
    if left:
        say(estimate(study, left))
    if dry_run:
        return study.folder, {}
    return study.folder, run_trials(study, means, started)


def missing_results(study: Study, trial: Trial) -> list[str | None]:
    noises = [None, *study.test_noises]
    return [noise for noise in noises if not study.result_file(trial, noise).exists()]


def run_trials(study: Study, means: Means, started: Callable[[Path], None]) -> dict[Trial, str]:
    trials = [trial for trial in study.trials if missing_results(study, trial)]
    untrained = [trial for trial in trials if None in missing_results(study, trial)]
    failures: dict[Trial, str] = {}

    def fail(trial: Trial, reason: str) -> None:
        failures[trial] = reason
        say(f"FAILED {trial}: {reason}")
        study.failure_file(trial).parent.mkdir(parents=True, exist_ok=True)
        Place.at(study.failure_file(trial)).write(reason.encode())

    with _executors(means.scheduler) as (trainer, evaluator):
        _require_same_source(study, means)
        if untrained:
            _require_whole_episodes(study)
        study.save()
        started(study.folder)
        stores = _build_stores(study, untrained, means, fail)
        pending: dict[Future[str | None], tuple[Trial, str]] = {}

        def score(trial: Trial) -> None:
            pending[evaluator.submit(run_job, "eval", _eval_calls(study, trial))] = trial, "eval"

        for trial in trials:
            if trial in stores:
                call = study.conditions.pick("recipe", "settings", "max_steps")
                call |= {
                    "dataset": stores[trial],
                    "out": study.run_folder(trial),
                    "seed": trial.seed,
                }
                pending[trainer.submit(run_job, "train", [call])] = trial, "train"
            elif trial not in failures:
                score(trial)
        with progress_bar("Study", len(trials), "run", len(failures)) as bar:
            while pending:
                for future in wait(pending, return_when=FIRST_COMPLETED).done:
                    trial, stage = pending.pop(future)
                    if reason := future.exception() or future.result():
                        fail(trial, str(reason))
                    elif stage == "train":
                        score(trial)
                        continue
                    else:
                        study.failure_file(trial).unlink(missing_ok=True)
                    bar.update()
    if left_out := read_findings(study.merged()).left_out:
        raise NoisydtError(left_out[0])
    return failures


def _require_same_source(study: Study, means: Means) -> None:
    """The shards may have moved, but must be the same for every game that the study has."""
    if not (study.folder / PLAN_FILE).exists():
        return
    old, new = open_study(study.folder), means.source_of(study)
    if old.request["source"] != study.request["source"]:
        for game, fingerprint in old.sources.items():
            run, ledger = study.conditions.replay_run, Ledger(Place.at(study.request["store"]))
            if (
                sample.is_named(new)
                or find_source(new, game, run).fingerprint(ledger) != fingerprint
            ):
                raise NoisydtError(
                    f"{study.folder} is a study of {old.request['source']}, and results from "
                    "other shards are never pooled. Give another --out."
                )


def _require_whole_episodes(study: Study) -> None:
    if HOLDS_PARTS.text in read_findings(study.merged()).warnings:
        raise NoisydtError(
            f"{study.folder} was trained on parts of episodes, by noisydt 0.2.0 or earlier, and "
            "such results are never pooled with new ones. Give another --out."
        )


def _eval_calls(study: Study, trial: Trial) -> list[dict[str, Any]]:
    call = study.conditions.pick(
        "protocol", "episodes", "target", "final_only", "max_episode_steps"
    )
    return [
        call
        | {"run": study.run_folder(trial), "noise": noise, "out": study.result_file(trial, noise)}
        for noise in missing_results(study, trial)
    ]


def _build_stores(
    study: Study, trials: list[Trial], means: Means, fail: Callable[[Trial, str], None]
) -> dict[Trial, str]:
    """All variants of a selection in one pass."""

    def selection(trial: Trial) -> tuple[str, int]:
        return trial.game, study.conditions.data_seed(trial.seed)

    stores: dict[Trial, str] = {}
    broken: dict[Trial, str] = {}
    for (game, seed), group in itertools.groupby(sorted(trials, key=selection), selection):
        members = list(group)
        variants = list(dict.fromkeys([CLEAN, *(trial.variant for trial in members)]))
        try:
            paths = build_variants(
                game,
                variants,
                source=means.source_of(study),
                store=study.request["store"],
                seed=seed,
                workers=means.workers,
                beam=means.beam,
                **study.conditions.pick("steps", "replay_run", "head"),
            )
        except (NoisydtError, OSError) as error:
            broken |= dict.fromkeys(
                members, explain(error) if isinstance(error, OSError) else str(error)
            )
            continue
        clean = open_store(paths[0])
        sources = {game: clean.attrs["source"]["fingerprint"]}
        replace(study, sources=sources, data="sample" if clean.is_sample else "real").save()
        stores |= {trial: paths[variants.index(trial.variant)] for trial in members}
    if broken and not stores:
        raise NoisydtError(next(iter(broken.values())))
    for trial, reason in broken.items():
        fail(trial, reason)
    return stores


@contextmanager
def _executors(scheduler: str | None) -> Iterator[tuple[Executor, Executor]]:
    """One for training and one for evaluation, so that the GPU never waits for the emulator."""
    if not scheduler:
        trainer, evaluator = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        try:
            yield trainer, evaluator
        finally:
            for executor in (trainer, evaluator):
                executor.shutdown(wait=False, cancel_futures=True)
        return
    try:
        from distributed import Client

        client = Client(scheduler, timeout=10, set_as_default=False)
    except ImportError:
        raise NoisydtError(
            "A scheduler needs Dask. In noisydt's folder: pip install '.[dask]'"
        ) from None
    except (OSError, ValueError):
        raise NoisydtError(
            f"No Dask scheduler answers at {scheduler}. Check the address."
        ) from None
    with client:
        yield client.get_executor(pure=False), client.get_executor(pure=False)
