"""The files of one Dopamine replay buffer, addressed by position: the count of rows added before.

A position's row in the files is position % capacity.
"""

import io
import pickle
import tokenize
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datasets_spec.games import FRAME_BYTES, FRAME_SHAPE
from datasets_spec.support.places import Place
from datasets_spec.support.terminal import say
from noisydt.pipeline.sources.ledger import Ledger
from noisydt.pipeline.sources.shards import (
    Checkpoint,
    blaming,
    corrupt,
    inflated,
    require_frame_shape,
)

PADDING = 3  # blank rows before each episode
MAX_COLUMN_BYTES = 1 << 27  # over 30 times DQN-Replay's


@dataclass(frozen=True)
class Ring:
    """The valid rows of everything but the frames, oldest first."""

    number: int
    capacity: int
    oldest: int
    count: int
    actions: NDArray[Any]
    rewards: NDArray[Any]
    terminal: NDArray[np.bool_]
    ends: NDArray[np.bool_]  # terminal, or listed as timed out
    lists_timeouts: bool
    is_counted: bool  # by an add_count file; otherwise the count is an upper bound

    def rows(self, start: int, stop: int) -> slice:
        return slice(start - self.oldest, stop - self.oldest)


def read_ring(checkpoint: Checkpoint) -> Ring:
    files = checkpoint.files
    columns = {role: _load(files[role]) for role in ("action", "reward", "terminal")}
    capacity = columns["action"].size
    for role, column in columns.items():
        kinds = "iu" if role == "action" else "biuf"
        if column.shape != (capacity,) or not capacity or column.dtype.kind not in kinds:
            raise corrupt(files[role], f"it holds {column.dtype}{list(column.shape)}")
    listed = _listed_ends(files.get("episode_end_indices"))
    if "add_count" in files:
        count = _added(files["add_count"])
    else:  # DQN-Replay's last row is from the lap before, or was never written
        used = np.any([column != 0 for column in columns.values()], axis=0)
        used[[row for row in listed or [] if 0 <= row < capacity]] = True
        count = int(np.flatnonzero(used[:-1]).max(initial=-1)) + 1
    oldest = max(0, count - capacity)
    valid = np.arange(oldest, count) % capacity
    actions, rewards, terminal = (column[valid] for column in columns.values())
    return Ring(
        checkpoint.number,
        capacity,
        oldest,
        count,
        actions,
        rewards,
        terminal=terminal != 0,
        ends=(terminal != 0) | np.isin(valid, listed or []),
        lists_timeouts=listed is not None,
        is_counted="add_count" in files,
    )


def _added(file: Place) -> int:
    added = _load(file)
    if added.size != 1 or added.dtype.kind not in "iu" or added.item() < 0:
        raise corrupt(file, "it is not a count of rows")
    return added.item()


def _header(stream: Any) -> tuple[tuple[int, ...], np.dtype[Any]]:
    npy = np.lib.format
    read = (
        npy.read_array_header_1_0 if npy.read_magic(stream)[0] == 1 else npy.read_array_header_2_0
    )
    try:
        shape, fortran_order, dtype = read(stream)
    except (SyntaxError, TypeError, tokenize.TokenError) as error:
        raise ValueError(error) from None
    if fortran_order or dtype.hasobject:
        raise ValueError("it is not a plain array of numbers")
    return shape, dtype


def _content(file: Place) -> bytes:
    """All of it, so that gzip's CRC is checked before anything is parsed."""
    with blaming(file), file.stream() as source:
        stream, content = inflated(source), bytearray()
        while piece := stream.read(1 << 22):
            content += piece
            if len(content) > MAX_COLUMN_BYTES:
                raise ValueError(f"it inflates to over {MAX_COLUMN_BYTES >> 20} MB")
    return bytes(content)


def _load(file: Place) -> NDArray[Any]:
    stream = io.BytesIO(_content(file))
    with blaming(file):
        shape, dtype = _header(stream)
        return np.frombuffer(stream.read(), dtype).reshape(shape)


class _Inert:
    """Stands in for every class and function that a pickle names, so that nothing can run."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return set if name == "set" else _Inert


def _listed_ends(file: Place | None) -> list[int] | None:
    """The rows in `episode_end_indices`: a pickled set of Python's or NumPy's integers."""
    if file is None:
        return None
    data = _content(file)
    try:
        rows = _InertUnpickler(io.BytesIO(data)).load()
        return [
            row if isinstance(row, int) else int.from_bytes(row.arguments[1], "little")
            for row in rows
        ]
    except Exception:  # a pickle can fail in any way
        say(f"{file} is not a set of rows. Finding timed-out episodes by their padding instead.")
        return None


class FrameFile:
    """Reads frames by position, inflating no further than the last one asked for."""

    def __init__(self, file: Place, capacity: int, ledger: Ledger) -> None:
        self._file, self._ledger = file, ledger
        self._capacity = capacity
        self._open_files = ExitStack()
        self._last_start, self._last = 0, np.empty((0, *FRAME_SHAPE), np.uint8)
        self._rewind()

    def read(self, start: int, stop: int) -> NDArray[np.uint8]:
        """May begin inside the block read last, at no cost."""
        frames = np.empty((stop - start, *FRAME_SHAPE), np.uint8)
        offset = start - self._last_start
        known = self._last[offset : offset + len(frames)] if offset >= 0 else frames[:0]
        filled = len(known)
        frames[:filled] = known
        while filled < len(frames):
            row = (start + filled) % self._capacity
            part = frames[filled : filled + self._capacity - row]
            self._skip_to(row)
            self._fill(part)
            filled += len(part)
        self._last_start, self._last = start, frames
        return frames

    def close(self) -> None:
        self._open_files.close()

    def _rewind(self) -> None:
        self.close()
        self._stream = self._open_files.enter_context(self._ledger.open(self._file))
        self._row = 0
        with blaming(self._file):
            shape, dtype = _header(self._stream)
        require_frame_shape(self._file, shape[1:], dtype)
        if shape[0] != self._capacity:
            raise corrupt(self._file, f"it has {shape[0]} rows for {self._capacity} actions")

    def _skip_to(self, row: int) -> None:
        if row < self._row:
            self._rewind()
        while self._row < row:
            self._fill(np.empty((min(row - self._row, 128), FRAME_BYTES), np.uint8))

    def _fill(self, frames: NDArray[np.uint8]) -> None:
        with blaming(self._file):
            if self._stream.readinto(frames.reshape(-1).data) != frames.nbytes:
                raise ValueError("it is shorter than its header says")
        self._row += len(frames)
