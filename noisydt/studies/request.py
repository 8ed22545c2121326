"""The options of `study` and `tune`."""

from dataclasses import dataclass

from datasets_spec.support.options import Request, comma_list, option, switch, text, whole
from noisydt.eval.request import EvalOptions
from noisydt.pipeline.request import BuildOptions, DataOptions, Places
from noisydt.training.request import TrainOptions


@dataclass(frozen=True, kw_only=True)
class Conditions(EvalOptions, TrainOptions, DataOptions):
    """What all runs of a study have in common. No other results are ever mixed in."""

    vary_data: bool = option(False, switch, "Select other data for each run's seed.")

    def data_seed(self, seed: int) -> int:
        return (self.seed + seed) % 2**32 if self.vary_data else self.seed


@dataclass(frozen=True, kw_only=True)
class Grid(Request):
    game: str = option("all", comma_list, "A comma list, or all: the paper's four.")
    noise: str = option("all", comma_list, "A comma list, or all: the paper's four.")
    ratio: str = option("all", comma_list, "A comma list, or all. A clean control is always added.")
    seeds: int = option(3, whole(1, 1000), "Training runs for each cell.")


@dataclass(frozen=True, kw_only=True)
class Scope(Places, Grid):
    """What a later command may leave out, or change without changing the conditions."""


@dataclass(frozen=True, kw_only=True)
class GridRequest(BuildOptions, Conditions, Scope):
    out: str | None = option(None, text, "The folder to work in, or resume. [one under studies/]")
    scheduler: str | None = option(None, text, "A Dask scheduler's address, to spread the runs.")
    dry_run: bool = option(False, switch, "Only show what it would take.")


@dataclass(frozen=True, kw_only=True)
class StudyRequest(GridRequest):
    test_noise: str | None = option(
        None, comma_list, "Also score each run under these noises: a comma list, or all."
    )


@dataclass(frozen=True, kw_only=True)
class TuneRequest(GridRequest):
    game: str = option("", comma_list, "The game to tune for.")
