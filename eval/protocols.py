"""How an agent is tested: what it is asked for, in which unit, and in which emulator."""

import math
from dataclasses import dataclass

from datasets_spec.errors import NoisydtError
from datasets_spec.games import MAX_EPISODE_STEPS, PAPER_GAMES, STICKY_ACTIONS
from datasets_spec.variants import CLEAN, Variant
from noisydt.training.model import return_range
from noisydt.training.runs import Run

PROTOCOLS = ("paper", "matched")
MATCHED_PERCENTILE = 95


@dataclass(frozen=True)
class Protocol:
    name: str
    target: float
    clipped: bool  # whether the target, and what is subtracted from it, are clipped rewards
    sticky_actions: float
    noop_starts: int  # an episode starts with fewer than this many no-op frames
    max_steps: int
    temperature: float = 1.0
    screens: Variant = CLEAN  # the noise on what the agent sees


def protocol_name(game: str, recipe: str, name: str | None, target: float | None) -> str:
    """The protocol asked for, or else the recipe's own, once it is known to be playable."""
    if name is None:
        name = "paper" if recipe == "paper" and game in PAPER_GAMES else "matched"
    if name not in PROTOCOLS:
        raise NoisydtError(f"Unknown protocol {name!r}. Use {' or '.join(PROTOCOLS)}.")
    if target is not None and not abs(target) < 1e9:
        raise NoisydtError(f"The target must be a return below a billion, not {target}.")
    if name == "paper" and target is None and game not in PAPER_GAMES:
        raise NoisydtError(
            f"The paper has no target for {game}. Use --protocol matched, or give --target."
        )
    return name


def make_protocol(
    run: Run,
    name: str | None,
    target: float | None = None,
    max_steps: int | None = None,
    temperature: float | None = None,
) -> Protocol:
    game = run.dataset["game"]
    name = protocol_name(game, run.config["recipe"], name, target)
    if temperature is not None and name == "paper":
        raise NoisydtError("The paper protocol samples at temperature 1. Use --protocol matched.")
    if temperature is not None and not 0 <= temperature <= 100:
        raise NoisydtError(f"The temperature must be from 0 to 100, not {temperature:g}.")
    max_steps = min(max_steps or MAX_EPISODE_STEPS, MAX_EPISODE_STEPS)
    if name == "paper":
        target = PAPER_GAMES[game].target if target is None else target
        return Protocol(name, float(target), False, 0.0, 30, max_steps)
    if target is None:
        target = math.ceil(run.dataset["return_percentiles"][MATCHED_PERCENTILE])
    temperature = run.recipe.temperature if temperature is None else float(temperature)
    return Protocol(name, float(target), True, STICKY_ACTIONS, 0, max_steps, temperature)


def range_notes(run: Run, protocol: Protocol, targets: list[float]) -> list[str]:
    """For targets that the model has never seen. In game points, that matters only with bins."""
    low, high = return_range(run.dataset["return_percentiles"])
    binned = bool(run.recipe.return_bins)
    if all(low <= target <= high for target in targets) or not (protocol.clipped or binned):
        return []
    return [
        f"A target is outside the data's returns, {low:g} to {high:g}"
        + ", and the model's input is held within them" * binned
        + "."
    ]
