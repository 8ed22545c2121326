"""The options of `train`."""

from dataclasses import dataclass
from typing import Any

from datasets_spec.support.options import (
    Request,
    one_of,
    option,
    seed_number,
    spare_share,
    text,
    whole,
)
from noisydt.training.recipes import RECIPES, Recipe, make_recipe, parse_settings


@dataclass(frozen=True, kw_only=True)
class TrainOptions(Request):
    """What all runs of a study share."""

    recipe: str = option(
        "paper", one_of(*RECIPES), "paper (for a GPU), or fast, strong or small (for a CPU)."
    )
    # Compared as the recipe that they give: naming a default changes nothing.
    settings: dict[str, Any] = option(
        {},
        parse_settings,
        "A hyperparameter, such as batch_size=64.",
        flag="set",
        repeats=True,
        compare=False,
    )
    max_steps: int | None = option(None, whole(1, 2**31 - 1), "Pause after this many updates.")
    holdout: float = option(
        0.0, spare_share, "Keep this share out of training, and log its loss and accuracy: 5%."
    )

    def recipe_for(self, game: str) -> Recipe:
        return make_recipe(self.recipe, game, self.settings)

    def check(self) -> None:
        self.recipe_for("Breakout")


@dataclass(frozen=True, kw_only=True)
class TrainRequest(TrainOptions):
    dataset: str = option("", text, "The store.", is_argument=True)
    out: str | None = option(None, text, "The run's folder. [one under runs/]")
    seed: int = option(0, seed_number, "Of the weights, the batches and dropout.")
