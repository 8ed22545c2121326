"""Plays the emulator as DQN-Replay was played, and writes one Dopamine checkpoint."""

import json
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import cv2
import numpy as np
from ale_py import ALEInterface
from isal import igzip
from numpy.typing import NDArray

from datasets_spec.games import (
    FRAME_BYTES,
    FRAME_SHAPE,
    FRAME_SKIP,
    MAX_EPISODE_STEPS,
    load_console,
)
from datasets_spec.support.places import Place
from noisydt.pipeline.sample.players import make_player
from noisydt.pipeline.sources.dopamine import file_name
from noisydt.pipeline.sources.ring import PADDING


def play(
    console: ALEInterface, player: Callable[[bytes], int]
) -> Iterator[tuple[NDArray[Any], int, int]]:
    """One episode: each frame, the action taken on seeing it, and the points that earned."""
    console.reset_game()
    action_set = console.getMinimalActionSet()
    screens = np.stack([console.getScreenGrayscale()] * 2)
    for _ in range(MAX_EPISODE_STEPS):
        frame = cv2.resize(np.maximum(*screens), FRAME_SHAPE, interpolation=cv2.INTER_AREA)
        action, points = player(console.getRAM().tobytes()), 0
        for left in reversed(range(FRAME_SKIP)):
            points += console.act(action_set[action])
            if left < len(screens):
                console.getScreenGrayscale(screens[left])
        yield frame, action, points
        if console.game_over():
            return


def record_checkpoint(
    game: str, url: str, number: int, steps: int, skill: float, seeds: list[int]
) -> None:
    """A partly filled buffer of whole episodes, with `steps` steps or a little more."""
    random = np.random.default_rng(seeds)
    console = load_console(game, seed=int(random.integers(2**31)))
    action_count = len(console.getMinimalActionSet())
    # The header comes first, so leave room for the padding and for a last game of any length.
    capacity = steps + steps // 10 + MAX_EPISODE_STEPS + PADDING + 1
    actions, rewards = np.zeros(capacity, np.int32), np.zeros(capacity, np.float32)
    terminal = np.zeros(capacity, np.uint8)
    ends: list[int] = []

    @contextmanager
    def shard(role: str) -> Iterator[Any]:
        with (
            (Place(url) / file_name(role, number)).writing() as file,
            igzip.IGzipFile("", "wb", 1, file, mtime=0) as stream,
        ):
            yield stream

    with shard("observation") as stream:
        header = {"descr": "|u1", "fortran_order": False, "shape": (capacity, *FRAME_SHAPE)}
        np.lib.format.write_array_header_1_0(stream, header)
        row = 0
        while row - PADDING * len(ends) < steps:
            stream.write(bytes(PADDING * FRAME_BYTES))
            row += PADDING
            for frame, action, points in play(
                console, make_player(game, action_count, skill, random)
            ):
                stream.write(frame.tobytes())
                actions[row], rewards[row] = action, np.sign(points)
                row += 1
            terminal[row - 1] = console.game_over()
            ends.append(row - 1)
        for start in range(row, capacity, 512):
            stream.write(bytes(min(512, capacity - start) * FRAME_BYTES))
    with shard("episode_end_indices") as stream:
        pickle.dump(set(ends), stream, protocol=4)
    arrays: dict[str, NDArray[Any]] = {"action": actions, "reward": rewards, "terminal": terminal}
    arrays["invalid_range"] = np.arange(row - 1, row + PADDING + 1) % capacity
    arrays["add_count"] = np.array(row)  # last: it marks the checkpoint as finished
    for role, values in arrays.items():
        with shard(role) as stream:
            np.save(stream, values)


if __name__ == "__main__":
    record_checkpoint(*json.loads(sys.argv[1]))
