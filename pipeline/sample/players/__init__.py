"""Scripted Atari players that read the console's RAM, with an adjustable skill."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from . import breakout, pong, qbert, seaquest

__all__ = ["SCRIPTED", "make_player"]


class _Script(NamedTuple):
    # Maps the RAM now and one step ago to an index into the minimal action set.
    act: Callable[[bytes, bytes], int]
    # The chance of a random action at evenly spaced skills from 0 to 1. Each game has its own
    # scale because the same amount of noise costs far more in some games than in others. A little
    # is left at skill 1 to break up rallies that would otherwise repeat forever.
    noise: tuple[float, ...]


SCRIPTED: Mapping[str, _Script] = {
    "Breakout": _Script(breakout.act, (1.0, 0.42, 0.25, 0.14, 0.07, 0.005)),
    "Pong": _Script(pong.act, (1.0, 0.42, 0.25, 0.16, 0.09, 0.004)),
    "Qbert": _Script(qbert.act, (1.0, 0.35, 0.25, 0.18, 0.14, 0.11, 0.08, 0.055, 0.03, 0.01)),
    "Seaquest": _Script(seaquest.act, (1.0, 0.45, 0.25, 0.15, 0.07, 0.01)),
}

_RANDOM = _Script(lambda ram, previous: 0, (1.0, 1.0))


def make_player(
    game: str, action_count: int, skill: float, rng: np.random.Generator
) -> Callable[[bytes], int]:
    """Return a player for one episode, mapping the RAM to an index into the minimal action set.

    Skill runs from 0 (uniformly random) to 1 (nearly always the script). A game without a script is
    played at random whatever the skill.
    """
    if not 0.0 <= skill <= 1.0:
        raise ValueError(f"skill must be between 0 and 1, got {skill}")
    script = SCRIPTED.get(game, _RANDOM)
    noise = float(np.interp(skill, np.linspace(0.0, 1.0, len(script.noise)), script.noise))
    last: bytes | None = None

    def play(ram: bytes) -> int:
        nonlocal last
        previous, last = last or ram, ram
        if rng.random() < noise:
            return int(rng.integers(action_count))
        return script.act(ram, previous)

    return play
