"""Work replayed from one CUDA graph: otherwise a small model waits on kernel launches."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from noisydt.training.batches import IGNORED, Batch

WARM_UP_CALLS = 3  # the optimiser's state and cuDNN's plans must exist before a capture
OF_WINDOWS = ("frame_rows", "returns_to_go", "actions", "first_timesteps", "targets", "weights")

Work = Callable[[], Tensor]


def has_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


class Graphed:
    """Runs `work` on buffers of a fixed shape and address, into which its arguments are copied."""

    def __init__(self, work: Callable[..., Tensor]) -> None:
        self._work, self._calls = work, 0
        self._buffers: list[Tensor] = []
        self._replay: Work | None = None

    def __call__(self, *arguments: Tensor) -> Tensor:
        self._buffers = self._buffers or [torch.empty_like(each) for each in arguments]
        for buffer, each in zip(self._buffers, arguments, strict=True):
            buffer.copy_(each)
        work = partial(self._work, *self._buffers)
        self._calls += 1
        if self._calls <= WARM_UP_CALLS:
            return on_side_stream(work)
        self._replay = self._replay or capture(work)
        return self._replay().clone()


class GraphedUpdates:
    """One graph for each pool of frames, which it reads in place."""

    def __init__(self, update: Callable[[Batch], Tensor], batch_size: int) -> None:
        self._update, self._batch_size = update, batch_size
        self._frames: Tensor | None = None

    def __call__(self, batch: Batch) -> Tensor:
        if (frames := batch.frames) is not self._frames:
            self._frames = frames
            self._run = Graphed(lambda *windows: self._update(Batch(frames, *windows)))
        windows = {name: getattr(batch, name) for name in OF_WINDOWS}
        if missing := self._batch_size - len(batch.targets):  # the last batch of a pass is short
            for name, each in windows.items():
                after = (0,) * (2 * each.ndim - 1) + (missing,)
                windows[name] = F.pad(each, after, value=IGNORED if name == "targets" else 0)
        return self._run(*windows.values())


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
