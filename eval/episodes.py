"""Plays whole episodes."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from datasets_spec.variants import CLEAN
from noisydt.eval.emulator import Game
from noisydt.eval.policy import Policy
from noisydt.eval.protocols import Protocol


@dataclass
class Episode:
    seed: int
    score: float = 0.0
    clipped_return: float = 0.0
    terminated: bool = False
    actions: list[int] = field(default_factory=list)

    def reached(self, protocol: Protocol) -> float:
        """The return so far, in the unit of the protocol's target."""
        return self.clipped_return if protocol.clipped else self.score


def play(policy: Policy, name: str, protocol: Protocol, fresh: list[Episode]) -> Iterator[int]:
    """Plays the episodes side by side to their ends, yielding how many have just ended."""
    playing = [(e, Game(name, protocol, e.seed), np.random.RandomState(e.seed)) for e in fresh]
    while playing:
        episodes, games, randoms = zip(*playing, strict=True)
        logits = policy.logits(
            np.stack([_seen(game, episode, protocol) for episode, game, _ in playing]),
            [protocol.target - episode.reached(protocol) for episode in episodes],
            [episode.actions[-1] if episode.actions else 0 for episode in episodes],
        )
        # Adding Gumbel noise and taking the largest is sampling from the softmax.
        noise = np.stack([random.gumbel(size=logits.shape[1]) for random in randoms])
        for episode, game, action in zip(
            episodes, games, (logits + protocol.temperature * noise).argmax(1), strict=True
        ):
            episode.actions.append(int(action))
            game.send(episode.actions[-1])
        going_on = []
        for place, (episode, game, _) in enumerate(playing):
            points = game.receive()
            episode.score += points
            episode.clipped_return += max(-1, min(1, points))
            episode.terminated = game.over
            if not (game.over or game.timed_out or len(episode.actions) >= protocol.max_steps):
                going_on.append(place)
        if len(going_on) < len(playing):
            yield len(playing) - len(going_on)
            playing = [playing[place] for place in going_on]
            policy.keep(going_on)


def _seen(game: Game, episode: Episode, protocol: Protocol) -> NDArray[np.uint8]:
    if (screens := protocol.screens) == CLEAN:
        return game.frame
    from datasets_spec.noising import add_noise  # Numba is slow to import

    return add_noise(
        game.frame, screens.noise, screens.strength, episode.seed, len(episode.actions)
    )
