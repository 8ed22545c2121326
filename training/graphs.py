"""Updates replayed from one CUDA graph: otherwise a small model waits on kernel launches."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from noisydt.training.batches import IGNORED, Batch

WARM_UP_UPDATES = 3  # the optimiser's state and cuDNN's plans must exist before a capture
BUFFERS = ("frame_rows", "returns_to_go", "actions", "first_timesteps", "targets", "weights")

Work = Callable[[], Tensor]


class Replayer:
    """Runs `update` on buffers of a fixed size and address, into which each batch is copied."""

    def __init__(self, update: Callable[[Batch], Tensor], batch_size: int) -> None:
        self._update, self._batch_size = update, batch_size
        self._batch: Batch | None = None
        self._replay: Work | None = None
        self._calls = 0

    def __call__(self, batch: Batch) -> Tensor:
        if self._batch is None or self._batch.frames is not batch.frames:  # a new pool
            buffers = {name: self._buffer(getattr(batch, name)) for name in BUFFERS}
            self._batch, self._replay, self._calls = replace(batch, **buffers), None, 0
        fixed, count = self._batch, len(batch.targets)
        for name in BUFFERS:
            getattr(fixed, name)[:count] = getattr(batch, name)
        fixed.targets[count:] = IGNORED  # the last batch of a pass is short
        self._calls += 1
        if self._calls <= WARM_UP_UPDATES:
            return on_side_stream(lambda: self._update(fixed))
        self._replay = self._replay or capture(lambda: self._update(fixed))
        return self._replay().clone()

    def _buffer(self, like: Tensor) -> Tensor:
        return like.new_zeros(self._batch_size, *like.shape[1:])


def on_side_stream(work: Work) -> Tensor:
    """PyTorch requires this of the runs before a capture."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        result = work()
    torch.cuda.current_stream().wait_stream(stream)
    return result.clone()


def capture(work: Work) -> Work:
    """Records `work` without running it."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        result = work()

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay
