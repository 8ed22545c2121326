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
from datasets_spec.support.places import Place
from noisydt.pipeline.sources.doubts import Doubt
from noisydt.pipeline.sources.ledger import Ledger
from noisydt.pipeline.sources.overlaps import first_unpadded_end, new_rows
from noisydt.pipeline.sources.ring import PADDING, FrameFile, Ring, read_ring
from noisydt.pipeline.sources.screens import game_opening_with
from noisydt.pipeline.sources.shards import Checkpoint, LoggedEpisode, corrupt, is_gzip

NAME = "dopamine"
FRAMES_PER_PIECE = 128
COLUMNS = ("observation", "action", "reward", "terminal")
ROLES = (*COLUMNS, "add_count", "episode_end_indices")
_ROLE, _SUFFIX = f"(?P<role>{'|'.join(ROLES)})", r"(?:\.npy)?(?:\.gz)?"
FILE = re.compile(rf"(?:\$store\$_)?{_ROLE}_ckpt\.(?P<number>\d+){_SUFFIX}")
# d4rl-atari's cache has a folder for each checkpoint.
BARE_FILE = re.compile(_ROLE + _SUFFIX)
CACHED_FILE = re.compile(rf"(?P<number>\d+)/{BARE_FILE.pattern}")

Frames = NDArray[np.uint8]


class _UnknownBoundaryError(Exception):
    """Blank rows that may be padding, or may be the game's own."""


def file_name(role: str, number: int) -> str:
    return f"{'$store$_' if role in COLUMNS else ''}{role}_ckpt.{number}.gz"


def _match(name: str) -> re.Match[str] | None:
    return FILE.fullmatch(name) or CACHED_FILE.fullmatch(name)


def runs(names: Iterable[str]) -> set[int | None]:
    """The file names do not tell the run."""
    return {None for name in names if _match(name)}


def checkpoints(folder: Place, names: Iterable[str], run: int) -> list[Checkpoint]:
    files: dict[int, dict[str, Place]] = defaultdict(dict)
    # Beside its gunzipped copy, the file with a checksum wins.
    for name in sorted(names, key=lambda name: (name.endswith(".gz"), name.removesuffix(".gz"))):
        if match := _match(name):
            files[int(match["number"])][match["role"]] = folder / name
    found: list[Checkpoint] = []
    for number in sorted(files):
        if missing := [role for role in COLUMNS if role not in files[number]]:
            is_cached = any(file.parent != folder for file in files[number].values())
            name = f"{number}/{missing[0]}.gz" if is_cached else file_name(missing[0], number)
            raise BadShardError(
                f"{folder} lacks {name}. Copy it there, or move the other files of checkpoint "
                f"{number} away."
            )
        previous = replace(found[-1], previous=None) if found else None
        found.append(Checkpoint(number, files[number], previous))
    return found


def stamp(file: Place, ledger: Ledger) -> str:
    return ledger.stamp(file)


def episodes(checkpoint: Checkpoint, ledger: Ledger) -> Generator[LoggedEpisode | Doubt]:
    """The whole episodes that no earlier checkpoint holds, in the order of the file's rows."""
    ring = read_ring(checkpoint)
    is_new = new_rows(ring, read_ring(checkpoint.previous) if checkpoint.previous else None)
    if is_new is None:
        yield Doubt("unknown_cursor", ring.number)
        return
    if not ring.is_counted:
        yield Doubt("no_count", ring.number)
        if (rubbish := first_unpadded_end(ring, is_new)) is not None:
            is_new[rubbish:] = False
            yield Doubt("unpadded", ring.number, ring.count - rubbish)
    if not all(map(is_gzip, checkpoint.files.values())):
        yield Doubt("no_checksum", ring.number)
    bounds = [ring.oldest, *(np.flatnonzero(ring.ends) + ring.oldest + 1).tolist()]
    if bounds[-1] < ring.count and not ring.lists_timeouts:
        bounds.append(ring.count)  # the unfinished tail may hide episodes that timed out
    stretches = [span for span in pairwise(bounds) if is_new[ring.rows(*span)][-1]]
    with closing(FrameFile(checkpoint.frames_file, ring.capacity, ledger)) as frames:
        for start, stop in sorted(stretches, key=lambda span: span[0] % ring.capacity):
            for end, found in _split(checkpoint, ring, frames, start, stop):
                if is_new[ring.rows(start, end)][-1]:
                    yield found


def decode_piece(piece: bytes, file: str) -> Frames:
    return np.frombuffer(decompress(piece), np.uint8).reshape(-1, *FRAME_SHAPE)


def _split(
    checkpoint: Checkpoint, ring: Ring, frames: FrameFile, start: int, stop: int
) -> Iterator[tuple[int, LoggedEpisode | Doubt]]:
    """The whole episodes between two known ends, each with the position after its last row."""
    if stop - start <= PADDING and (start == ring.oldest or stop == ring.count):
        return
    head = frames.read(start, min(start + PADDING + 1, stop))
    whole = len(head) > PADDING and bool(_blank(ring, head, start)[:PADDING].all())
    if start > ring.oldest and not whole:
        raise corrupt(
            checkpoint.frames_file,
            f"no padding follows the end at row {(start - 1) % ring.capacity}; the checkpoint's "
            "action, reward or terminal file may be the wrong one",
        )
    opening = head[PADDING] if whole else None
    if start == ring.oldest and (start or checkpoint.number):
        whole = whole and bool(head[PADDING].any())  # or it begins in a game's black-out
    start += PADDING if whole else 0
    while start < stop:
        try:
            pieces, end = _read_to_padding(ring, frames, start, stop, opening if whole else None)
        except _UnknownBoundaryError:
            yield stop, Doubt("unknown_boundary", ring.number, stop - start)
            return
        rows = ring.rows(start, end)
        if whole and (end < stop or ring.ends[rows][-1]):
            rewards = ring.rewards[rows].astype(np.float32).clip(-1, 1)
            yield end, LoggedEpisode(pieces, ring.actions[rows], rewards, ring.terminal[rows][-1])
        start, whole = end + PADDING, True


def _read_to_padding(
    ring: Ring, frames: FrameFile, start: int, stop: int, opening: Frames | None
) -> tuple[list[bytes], int]:
    """Compresses frames up to `stop`, or up to padding that shows an unlisted time-out."""
    pieces = []
    for at in range(start, stop, FRAMES_PER_PIECE):
        block = frames.read(at, min(at + FRAMES_PER_PIECE + PADDING + 1, stop))
        cut = None if ring.lists_timeouts else _find_padding(ring, block, at, opening)
        pieces.append(compress(block[: cut or FRAMES_PER_PIECE]))
        if cut:
            return pieces, at + cut
    return pieces, stop


def _find_padding(ring: Ring, block: Frames, at: int, opening: Frames | None) -> int | None:
    """Exactly three blank rows between two lit frames. Longer darkness is the game's own.

    Either is in doubt if the next frame tells otherwise, going by how this episode opened.
    """
    blank = _blank(ring, block, at)
    for row in np.flatnonzero(blank[1:-PADDING]) + 1:
        if not blank[row : row + PADDING].all():
            continue
        following = block[row + PADDING]
        is_padding = block[row - 1].any() and following.any()
        if opening is not None:
            reopens = np.array_equal(following, opening)
            # Only the emulator's own opening screen is expected to come again.
            opens_alike = not opening.any() or game_opening_with(opening)
            if reopens != is_padding and (reopens or opens_alike):
                raise _UnknownBoundaryError
        if is_padding:
            return int(row)
    return None


def _blank(ring: Ring, block: NDArray[np.uint8], at: int) -> NDArray[np.bool_]:
    rows = ring.rows(at, at + len(block))
    black = block.reshape(len(block), -1).max(axis=1) == 0
    return black & (ring.actions[rows] == 0) & (ring.rewards[rows] == 0)
