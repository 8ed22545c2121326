"""The options of `eval`."""

import itertools
from dataclasses import MISSING, dataclass
from typing import TYPE_CHECKING, ClassVar

from datasets_spec.errors import NoisydtError
from datasets_spec.games import MAX_EPISODE_STEPS
from datasets_spec.support.options import (
    Request,
    UnfitError,
    any_number,
    comma_list,
    file_ending,
    game_name,
    number,
    one_of,
    option,
    seed_number,
    switch,
    text,
    whole,
)

if TYPE_CHECKING:
    from datasets_spec.variants import Variant

MIN_TARGETS, MAX_TARGETS = 3, 100
MAX_RETURN = 10**9
PAPER_HAS_NO_TEMPERATURE = "The paper protocol samples at temperature 1. Use --protocol matched."
PAPER_HAS_NO_CURVE = (
    "The paper protocol's targets are game points, which the data does not record. "
    "Use --protocol matched for the curve, or give --curve-targets."
)


def _step_limit(steps: object) -> int:
    return min(whole(1, 2**31 - 1)(steps), MAX_EPISODE_STEPS)


def _targets(typed: object) -> tuple[float, ...]:
    words = comma_list(typed).replace("−", "-").split(",")
    try:
        targets = tuple(float(word) for word in words if word.strip())
    except ValueError:
        targets = ()
    # Sorting them instead would turn 1,000,5,000 into 0, 1 and 5.
    rising = all(a < b for a, b in itertools.pairwise([-MAX_RETURN, *targets, MAX_RETURN]))
    if not (rising and MIN_TARGETS <= len(targets) <= MAX_TARGETS):
        raise UnfitError(
            f"{MIN_TARGETS} to {MAX_TARGETS} rising returns below a billion, with commas only "
            "between them, such as 0,500,1000"
        )
    return targets


_protocol = one_of("paper", "matched")
_epoch = whole(1, 10**9)


@dataclass(frozen=True, kw_only=True)
class Asking(Request):
    """What a run is asked for, and how it draws its actions."""

    protocol: str | None = option(None, _protocol, "paper or matched. [the recipe's]")
    target: float | None = option(
        None, number(-MAX_RETURN, MAX_RETURN), "The return to ask for, in the protocol's unit."
    )
    temperature: float | None = option(
        None, number(0, 100), "Of the sampled actions, under matched. [the run's]"
    )


@dataclass(frozen=True, kw_only=True)
class Limit(Request):
    max_episode_steps: int = option(
        MAX_EPISODE_STEPS, _step_limit, "Cut episodes short, for a quick trial."
    )


@dataclass(frozen=True, kw_only=True)
class EvalOptions(Limit, Asking):
    """How a run is scored. Results record these, and a study pools only those that agree."""

    episodes: int = option(5, whole(1, 100_000), "For each checkpoint.")
    final_only: bool = option(False, switch, "Score only the last checkpoint.", undoes=True)


@dataclass(frozen=True, kw_only=True)
class Screens(Request):
    noise: str | None = option(
        None, comma_list, "Add this noise to the screens the agent sees.", flag="test-noise"
    )
    strength: float | None = option(
        None, any_number, "That noise's own parameter. [the usual one]", flag="test-strength"
    )
    severity: int | None = option(
        None, whole(1, 5), "Or its severity, 1 to 5.", flag="test-severity", alias="severity"
    )

    def screens(self) -> Variant:
        from datasets_spec.variants import CLEAN, parse_test_noises

        found = parse_test_noises(self.noise, self.strength, self.severity)
        if len(found) > 1:
            raise NoisydtError("One evaluation takes one noise. Run it once for each.")
        return found[0] if found else CLEAN


@dataclass(frozen=True, kw_only=True)
class EvalRequest(Screens, EvalOptions):
    run: str = option("", text, "The run's folder.", is_argument=True)
    seed: int | None = option(
        None, seed_number, "Of sticky actions, no-op starts and sampled actions. [the run's]"
    )
    curve: str | None = option(
        None, file_ending(".png"), "Plot the return reached against the target, in this .png file."
    )
    curve_targets: tuple[float, ...] | None = option(
        None, _targets, "The curve's targets: a comma list. [the data's quartiles and ends]"
    )
    video: str | None = option(
        None, file_ending(".mp4"), "Write the last checkpoint's median episode to this .mp4 file."
    )
    out: str | None = option(
        None, file_ending(".json"), "The results' .json file. [one in the run's folder]"
    )

    def check(self) -> None:
        self.screens()
        if self.protocol == "paper" and self.temperature is not None:
            raise NoisydtError(PAPER_HAS_NO_TEMPERATURE)
        if self.protocol == "paper" and self.curve and not self.curve_targets:
            raise NoisydtError(PAPER_HAS_NO_CURVE)


@dataclass(frozen=True, kw_only=True)
class ExportRequest(Request):
    run: str = option("", text, "The run's folder.", is_argument=True)
    epoch: int | None = option(None, _epoch, "Whose checkpoint. [the last]")
    out: str | None = option(None, file_ending(".onnx"), "The file. [one in the run's folder]")


@dataclass(frozen=True, kw_only=True)
class OutsideRequest(EvalRequest):
    """`evaluate`, for an agent."""

    NAMING: ClassVar[str] = "{name}"

    dataset: str | None = option(None, text)
    game: str | None = option(None, game_name)
    name: str | None = option(None, text)
    epoch: int = option(1, _epoch)


@dataclass(frozen=True, kw_only=True)
class AgentRequest(Asking):
    """`load_agent`."""

    NAMING: ClassVar[str] = "{name}"

    epoch: int | None = option(None, _epoch)
    seed: int | None = option(None, seed_number)


@dataclass(frozen=True, kw_only=True)
class EnvironmentRequest(Screens, Limit):
    """`make_env`."""

    NAMING: ClassVar[str] = "{name}"

    game: str = option(MISSING, game_name)
    protocol: str = option("matched", _protocol)
    stacked: bool = option(True, switch)
    render_mode: str | None = option(None, one_of("rgb_array"))
