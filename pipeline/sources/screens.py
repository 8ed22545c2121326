"""Tells a game from its first screen: without no-op starts, most games always open on the same.

`python -m noisydt.pipeline.sources.screens` prints `first_screens.json` anew.
"""

import functools
import json
from importlib import resources

import numpy as np
from numpy.typing import NDArray

from datasets_spec.games import GAMES, load_console
from datasets_spec.layout import entry_of


def game_opening_with(frame: NDArray[np.uint8]) -> str | None:
    """None proves nothing: another ROM of the same game may open on another screen."""
    return _table().get(entry_of(frame.tobytes())[1])


@functools.cache
def _table() -> dict[str, str]:
    return json.loads(resources.files(__package__).joinpath("first_screens.json").read_bytes())


def first_screens() -> dict[str, str]:
    from noisydt.pipeline.sample.recorder import play

    frames = {game: next(play(load_console(game), lambda ram: 0))[0] for game in sorted(GAMES)}
    # A blank screen could be any game's.
    return {entry_of(frame.tobytes())[1]: game for game, frame in frames.items() if np.ptp(frame)}


if __name__ == "__main__":
    print(json.dumps(first_screens(), indent=1))
