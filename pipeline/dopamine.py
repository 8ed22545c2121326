"""Dopamine checkpoints: finds the whole episodes in a replay buffer's ring of rows."""

import re
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from datasets_spec.errors import BadShardError
from datasets_spec.games import FRAME_SHAPE
from datasets_spec.layout import compress, decompress
from datasets_spec.places import Place
from pipeline.ring import FrameFile, Ring, read_ring
from pipeline.shards import Checkpoint, LoggedEpisode, corrupt

NAME = "dopamine"
FRAMES_PER_PIECE = 128
PADDING = 3
COLUMNS = ("observation", "action", "reward", "terminal")
REQUIRED = (*COLUMNS, "add_count")
ROLES = (*REQUIRED, "episode_end_indices")
FILE = re.compile(rf"(?:\$store\$_)?({'|'.join(ROLES)})_ckpt\.(\d+)\.gz")


def file_name(role: str, number: int) -> str:
    return f"{'$store$_' if role in COLUMNS else ''}{role}_ckpt.{number}.gz"


def runs(names: Iterable[str]) -> set[int | None]:
    """The file names do not tell the run."""
    return {None for name in names if FILE.fullmatch(name)}


def checkpoints(folder: Place, names: Iterable[str], run: int) -> list[Checkpoint]:
    files: dict[int, dict[str, Place]] = defaultdict(dict)
    for name in sorted(names):
        if match := FILE.fullmatch(name):
            files[int(match[2])][match[1]] = folder / name
    found: list[Checkpoint] = []
    for number in sorted(files):
        if missing := [role for role in REQUIRED if role not in files[number]]:
            raise BadShardError(
                f"{folder} lacks {file_name(missing[0], number)}. Copy it there, or move the "
                f"other files of checkpoint {number} away."
            )
        previous = replace(found[-1], previous=None) if found else None
        found.append(Checkpoint(number, files[number], previous))
    return found


def episodes(checkpoint: Checkpoint) -> Generator[LoggedEpisode]:
    """The whole episodes that no earlier checkpoint holds, in the order of the file's rows."""
    ring = read_ring(checkpoint)
    taken_until = _taken_until(ring, checkpoint.previous)
    bounds = [ring.oldest, *(np.flatnonzero(ring.ends) + ring.oldest + 1).tolist()]
    if bounds[-1] < ring.count and not ring.lists_timeouts:
        bounds.append(ring.count)  # the unfinished tail may hide episodes that timed out
    stretches = [span for span in pairwise(bounds) if span[1] > taken_until]
    with closing(FrameFile(checkpoint.frames_file, ring.capacity)) as frames:
        try:
            for start, stop in sorted(stretches, key=lambda span: span[0] % ring.capacity):
                for end, episode in _split(checkpoint, ring, frames, start, stop):
                    if end > taken_until:
                        yield episode
        except GeneratorExit:  # the reader has enough
            pass
        frames.check_if_cheap()


def decode_piece(piece: bytes, file: Place) -> NDArray[np.uint8]:
    return np.frombuffer(decompress(piece), np.uint8).reshape(-1, *FRAME_SHAPE)


def _taken_until(ring: Ring, previous: Checkpoint | None) -> int:
    """Episodes that end at or before this position belong to an earlier checkpoint."""
    if previous is None:
        return 0
    before = read_ring(previous)
    if not ring.oldest < before.count <= ring.count or before.oldest > ring.oldest:
        return 0
    # A final checkpoint restarts its count, so equal positions alone do not prove an overlap.
    ours, theirs = ring.rows(ring.oldest, before.count), before.rows(ring.oldest, before.count)
    if not (
        np.array_equal(ring.actions[ours], before.actions[theirs])
        and np.array_equal(ring.rewards[ours], before.rewards[theirs])
        and np.array_equal(ring.terminal[ours], before.terminal[theirs])
    ):
        return 0
    return before.count if before.ends[-1] else before.count - 1


def _split(
    checkpoint: Checkpoint, ring: Ring, frames: FrameFile, start: int, stop: int
) -> Iterator[tuple[int, LoggedEpisode]]:
    """The whole episodes between two known ends, each with the position after its last row."""
    if stop - start <= PADDING and (start == ring.oldest or stop == ring.count):
        return
    head = frames.read(start, min(start + PADDING + 1, stop))
    whole = len(head) > PADDING and bool(_blank(ring, head, start)[:PADDING].all())
    if start > ring.oldest and not whole:
        raise corrupt(
            checkpoint.frames_file,
            f"three padding rows should follow the episode's end, at row {start % ring.capacity}",
        )
    if start == ring.oldest and (start or checkpoint.number):
        whole = whole and bool(head[PADDING].any())  # or it begins in a game's black-out
    start += PADDING * whole
    while start < stop:
        pieces, end = _read_to_padding(ring, frames, start, stop)
        rows = ring.rows(start, end)
        if whole and (end < stop or ring.ends[rows][-1]):
            rewards = ring.rewards[rows].astype(np.float32).clip(-1, 1)
            yield end, LoggedEpisode(pieces, ring.actions[rows], rewards, ring.terminal[rows][-1])
        start, whole = end + PADDING, True


def _read_to_padding(
    ring: Ring, frames: FrameFile, start: int, stop: int
) -> tuple[list[bytes], int]:
    """Compresses frames up to `stop`, or up to padding that shows an unlisted time-out."""
    pieces = []
    for at in range(start, stop, FRAMES_PER_PIECE):
        block = frames.read(at, min(at + FRAMES_PER_PIECE + PADDING + 1, stop))
        cut = None if ring.lists_timeouts else _find_padding(ring, block, at)
        pieces.append(compress(block[: cut or FRAMES_PER_PIECE]))
        if cut:
            return pieces, at + cut
    return pieces, stop


def _find_padding(ring: Ring, block: NDArray[np.uint8], at: int) -> int | None:
    """Exactly three blank rows between two lit frames. Longer darkness is the game's own."""
    blank = _blank(ring, block, at)
    for row in np.flatnonzero(blank[1:-PADDING]) + 1:
        if blank[row : row + PADDING].all() and block[row - 1].any() and block[row + PADDING].any():
            return int(row)
    return None


def _blank(ring: Ring, block: NDArray[np.uint8], at: int) -> NDArray[np.bool_]:
    rows = ring.rows(at, at + len(block))
    black = block.reshape(len(block), -1).max(axis=1) == 0
    return black & (ring.actions[rows] == 0) & (ring.rewards[rows] == 0)
