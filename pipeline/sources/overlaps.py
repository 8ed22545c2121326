"""Which rows of a replay buffer are new. An episode counts only if its last row is."""

import numpy as np
from numpy.typing import NDArray

from noisydt.pipeline.sources.ring import PADDING, Ring

FINAL_CHECKPOINT = 50
REPEAT_ROWS = 20  # two laps of the ring do not agree for this long around an end by chance

Rows = NDArray[np.bool_]


def new_rows(ring: Ring, before: Ring | None) -> Rows | None:
    """One flag for each valid row. None if they cannot be told from the old ones."""
    if ring.is_counted and (before is None or before.is_counted):
        taken_until = _taken_until(ring, before) if before else 0
        return np.arange(ring.oldest, ring.count) >= taken_until
    stale = _repeated(ring, before) if before else np.zeros(len(ring.ends), bool)
    if ring.is_counted:
        return ~stale
    # DQN-Replay saved whole laps, and then one last time with the cursor anywhere. The episode
    # at that cursor has one game's start and another's end, and looks like any other.
    if ring.number >= FINAL_CHECKPOINT:
        follows = before is not None and before.number == ring.number - 1
        if not (follows and ((stale & ring.ends).any() or stale[-REPEAT_ROWS:].all())):
            return None
    return ~stale


def _taken_until(ring: Ring, before: Ring) -> int:
    """Episodes that end at or before this position belong to an earlier checkpoint."""
    if not ring.oldest < before.count <= ring.count or before.oldest > ring.oldest:
        return 0
    # A final checkpoint restarts its count, so equal positions alone do not prove an overlap.
    ours, theirs = ring.rows(ring.oldest, before.count), before.rows(ring.oldest, before.count)
    if not _agree(ring, ours, before, theirs).all():
        return 0
    return before.count if before.ends[-1] else before.count - 1


def _agree(
    ring: Ring, ours: slice | NDArray[np.int64], before: Ring, theirs: slice | NDArray[np.int64]
) -> Rows:
    return (
        (ring.actions[ours] == before.actions[theirs])
        & (ring.rewards[ours] == before.rewards[theirs])
        & (ring.terminal[ours] == before.terminal[theirs])
    )


def _repeated(ring: Ring, before: Ring) -> Rows:
    """Long runs of rows that the earlier file has in the same place, and any at the file's end."""
    same = np.zeros(len(ring.ends), bool)
    if before.capacity == ring.capacity:
        theirs = (np.arange(ring.oldest, ring.count) - before.oldest) % ring.capacity
        ours = np.flatnonzero(theirs < len(before.ends))
        same[ours] = _agree(ring, ours, before, theirs[ours])
    edges = np.flatnonzero(np.diff(same, prepend=False, append=False))
    lengths = edges[1::2] - edges[::2]
    same[same] = np.repeat((lengths >= REPEAT_ROWS) | (edges[1::2] == len(same)), lengths)
    return same


def first_unpadded_end(ring: Ring, is_new: Rows) -> int | None:
    """With no count, rows never written may hold anything. An end that no padding follows does."""
    used = ((ring.actions != 0) | (ring.rewards != 0) | ring.terminal) & is_new
    ends = np.flatnonzero(ring.ends & is_new).tolist()
    return next((end for end in ends if used[end + 1 : end + 1 + PADDING].any()), None)
