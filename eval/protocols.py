"""How an agent is tested: what it is asked for, in which unit, and in which emulator."""

import math
from dataclasses import dataclass, replace

from datasets_spec.errors import NoisydtError
from datasets_spec.games import PAPER_GAMES, STICKY_ACTIONS
from datasets_spec.variants import CLEAN, Variant
from noisydt.eval.request import (
    MIN_TARGETS,
    PAPER_HAS_NO_CURVE,
    PAPER_HAS_NO_TEMPERATURE,
    EvalOptions,
)
from noisydt.training.config import RunConfig

MATCHED_PERCENTILE = 95
QUARTILES = slice(0, 101, 25)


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

    @property
    def unit(self) -> str:
        return "clipped return" if self.clipped else "game points"


def usual_protocol(game: str, recipe: str) -> str:
    return "paper" if recipe == "paper" and game in PAPER_GAMES else "matched"


def protocol_name(game: str, recipe: str, options: EvalOptions) -> str:
    """The protocol asked for, or else the recipe's own, once it is known to be playable."""
    name = options.protocol or usual_protocol(game, recipe)
    if name == "paper" and options.target is None and game not in PAPER_GAMES:
        raise NoisydtError(
            f"The paper has no target for {game}. Use --protocol matched, or give --target."
        )
    if name == "paper" and options.temperature is not None:
        raise NoisydtError(PAPER_HAS_NO_TEMPERATURE)
    return name


def make_protocol(config: RunConfig, options: EvalOptions, screens: Variant = CLEAN) -> Protocol:
    data, target, limit = config.dataset, options.target, options.max_episode_steps
    if (name := protocol_name(data.game, config.recipe, options)) == "paper":
        target = PAPER_GAMES[data.game].target if target is None else target
        return Protocol(name, float(target), False, 0.0, 30, limit, screens=screens)
    if target is None:
        target = math.ceil(data.return_percentiles[MATCHED_PERCENTILE])
    temperature = (
        config.settings.temperature if options.temperature is None else options.temperature
    )
    return Protocol(name, float(target), True, STICKY_ACTIONS, 0, limit, temperature, screens)


def as_played(options: EvalOptions, protocol: Protocol, last_epoch: int) -> EvalOptions:
    """With the defaults filled in, so that two ways of asking for the same are equal."""
    return replace(
        EvalOptions(**options.part(EvalOptions)),
        protocol=protocol.name,
        target=protocol.target,
        temperature=protocol.temperature,
        final_only=options.final_only and last_epoch > 1,
    )


def curve_targets(config: RunConfig, protocol: Protocol) -> list[float]:
    """The dataset's lowest return, its quartiles and its highest."""
    if not protocol.clipped:
        raise NoisydtError(PAPER_HAS_NO_CURVE)
    targets = sorted(set(config.dataset.return_percentiles[QUARTILES]))
    if len(targets) < MIN_TARGETS:
        raise NoisydtError("The data's returns vary too little for a curve. Give --curve-targets.")
    return targets
