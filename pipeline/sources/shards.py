"""What the readers of all shard formats have in common."""

import gzip
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from isal import igzip, isal_zlib
from numpy.typing import NDArray

from datasets_spec.errors import BadShardError
from datasets_spec.games import FRAME_SHAPE
from datasets_spec.info import Origin
from datasets_spec.support.places import Place

GZIP_MAGIC = b"\x1f\x8b\x08"


@dataclass(frozen=True)
class Checkpoint:
    number: int
    files: dict[str, Place]  # by role; "observation" is the one that holds the frames
    previous: Checkpoint | None = None
    # In a source without checkpoints, each episode stands for one, and its length is known.
    steps: int | None = None
    checksum: str | None = None

    @property
    def frames_file(self) -> Place:
        return self.files["observation"]


@dataclass(frozen=True)
class Label:
    """What a source says that it holds."""

    game: str | None
    origin: Origin | None = None
    sample: bool = False


@dataclass(frozen=True)
class LoggedEpisode:
    """A whole episode. Its frames stay compressed until the selection needs them."""

    pieces: list[bytes]
    actions: NDArray[Any]
    rewards: NDArray[np.float32]
    terminated: bool


def corrupt(file: Place | str, detail: object) -> BadShardError:
    return BadShardError(
        f"{file} is cut off or corrupt ({detail}). Copy or download it again, or move that "
        "checkpoint out of the source."
    )


def require_frame_shape(file: Place | str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if shape not in (FRAME_SHAPE, (*FRAME_SHAPE, 1)) or dtype != np.uint8:
        raise BadShardError(
            f"{file} holds {dtype} frames of {'×'.join(map(str, shape))}, not grey uint8 frames of "
            "84×84. Use shards with DQN-Replay's preprocessing."
        )


@contextmanager
def blaming(file: Place) -> Iterator[None]:
    """Turns what a decoder raises on bad bytes into an error that names the file."""
    try:
        yield
    except (EOFError, gzip.BadGzipFile, isal_zlib.error, ValueError) as error:  # type: ignore[misc]
        raise corrupt(file, error) from None


def inflated(source: IO[bytes] | io.RawIOBase) -> Any:
    """The file's content, whether or not someone has gunzipped it."""
    stream = io.BufferedReader(source)  # type: ignore[type-var]
    if stream.peek(len(GZIP_MAGIC)).startswith(GZIP_MAGIC):
        return igzip.IGzipFile(fileobj=stream, mode="rb")
    return stream


def is_gzip(file: Place) -> bool:
    return file.read(0, len(GZIP_MAGIC)) == GZIP_MAGIC
