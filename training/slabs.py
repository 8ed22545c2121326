"""Memory for a batch of windows.

A DataLoader's worker sends each batch in new shared memory, whose pages cost ten times as much as
filling them. So a worker writes into slabs that it uses again, once nobody holds their last batch.
"""

import ctypes
import fcntl
import io
import itertools
import math
import mmap
import os
from collections import deque
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

KEPT = 8
ALIGNMENT = 64
CLOSE_ON_EXEC = 1
SENT = 0  # this byte of a slab is set while its batch is on the way

Columns = dict[str, NDArray[Any]]
# The batch, whose observations are still to be written through the array.
Placed = tuple[dict[str, Tensor], NDArray[np.uint8]]
Placer = Callable[[tuple[int, ...], Columns], Placed]


def private(shape: tuple[int, ...], columns: Columns) -> Placed:
    frames = np.empty(shape, np.uint8)  # NumPy asks for huge pages, and torch does not
    arrays = {"observations": frames} | columns
    return {name: torch.from_numpy(values) for name, values in arrays.items()}, frames


def shared(shape: tuple[int, ...], columns: Columns) -> Placed:
    """All in one slab: sending a storage costs more than gathering a hundred observations."""
    sizes = [math.prod(shape), *(values.nbytes for values in columns.values())]
    padded = (-(-size // ALIGNMENT) * ALIGNMENT for size in sizes)
    *starts, size = itertools.accumulate(padded, initial=ALIGNMENT)
    _travelling.difference_update([each for each in list(_travelling) if not each.bytes[SENT]])
    slab = next((each for each in _slabs if each.size >= size and each.is_free()), None)
    if not slab:
        _slabs.append(slab := _Slab(size))
    lent = torch.empty(0, dtype=torch.uint8).set_(slab.lend())
    frames = slice(starts[0], starts[0] + sizes[0])
    batch = _Batch(observations=lent[frames].view(shape))
    batch.slab, batch.lent = slab, lent
    for (name, values), start in zip(columns.items(), starts[1:], strict=True):
        span = slice(start, start + values.nbytes)
        slab.bytes[span] = values.ravel().view(np.uint8)
        batch[name] = lent[span].view(torch.from_numpy(values).dtype).view(values.shape)
    return batch, slab.bytes[frames].reshape(shape)


class _Batch(dict[str, Any]):
    slab: _Slab
    lent: Tensor

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _send(batch: _Batch) -> tuple[Any, ...]:
    """By the slab's path. torch would hand its file over a socket, which takes twice as long."""
    spans, start = {}, batch.lent.data_ptr()
    for name, value in batch.items():
        is_plain = type(value) is Tensor and value.is_contiguous() and not value.requires_grad
        if not (is_plain and 0 < value.data_ptr() - start < batch.slab.size):
            return batch.__reduce__()  # a user's collate_fn has changed it
        spans[name] = value.data_ptr() - start, value.dtype, tuple(value.shape)
    batch.slab.bytes[SENT] = True
    _travelling.add(batch.slab)
    return _receive, (batch.slab.path, spans)


def _receive(
    path: str, spans: dict[str, tuple[int, torch.dtype, tuple[int, ...]]]
) -> dict[str, Tensor]:
    with open(path, "r+b", buffering=0) as loan:
        fcntl.flock(loan, fcntl.LOCK_SH)  # the map keeps it, and each tensor keeps the map
        memory = mmap.mmap(loan.fileno(), 0)
    memory[SENT] = False
    return {
        name: torch.frombuffer(memory, dtype=dtype, count=math.prod(shape), offset=start).view(
            shape
        )
        for name, (start, dtype, shape) in spans.items()
    }


ForkingPickler.register(_Batch, _send)


class _Slab:
    def __init__(self, size: int) -> None:
        # From libc, because conda's Python is built without os.memfd_create.
        descriptor = ctypes.CDLL(None).memfd_create(b"windows", CLOSE_ON_EXEC)
        self.size, self._file = size, io.FileIO(descriptor, "r+")
        self._file.truncate(size)
        self.path = f"/proc/{os.getpid()}/fd/{self._file.fileno()}"
        self.bytes = np.frombuffer(mmap.mmap(self._file.fileno(), size), np.uint8)

    def lend(self) -> torch.UntypedStorage:
        """Under a lock, which the kernel lifts when the last process lets go of this storage."""
        with open(self.path, "r+b", buffering=0) as loan:
            fcntl.flock(loan, fcntl.LOCK_SH)
            return torch.UntypedStorage._new_shared_fd_cpu(loan.fileno(), self.size)  # type: ignore[attr-defined]

    def is_free(self) -> bool:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        is_sent = self.bytes[SENT]
        fcntl.flock(self._file, fcntl.LOCK_UN)
        return not is_sent


_slabs: deque[_Slab] = deque(maxlen=KEPT)
_travelling: set[_Slab] = set()  # their paths must stay open
