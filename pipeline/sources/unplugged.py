"""RL Unplugged files: a gzipped TFRecord for each checkpoint, a tf.Example for each episode."""

import re
from collections.abc import Generator, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datasets_spec.errors import BadShardError
from datasets_spec.games import FRAME_SHAPE
from datasets_spec.support.places import Place
from noisydt.pipeline.sources import tfrecords
from noisydt.pipeline.sources.doubts import Doubt
from noisydt.pipeline.sources.ledger import Ledger
from noisydt.pipeline.sources.shards import Checkpoint, LoggedEpisode, corrupt, require_frame_shape

NAME = "rl_unplugged"
FRAMES_PER_PIECE = 1
FILE = re.compile(r"run_(\d+)-(\d{5})-of-(\d{5})(?:\.gz)?")


@dataclass(frozen=True)
class Keys:
    """What a record calls its features."""

    frames: str = "observations"
    actions: str = "actions"
    rewards: str = "clipped_rewards"
    discounts: str = "discounts"
    checkpoint: str = "checkpoint_idx"
    index: str = "episode_idx"


def file_name(run: int, number: int, total: int) -> str:
    return f"run_{run}-{number:05}-of-{total:05}"


def runs(names: Iterable[str]) -> set[int | None]:
    return {int(match[1]) for name in names if (match := FILE.fullmatch(name))}


def checkpoints(folder: Place, names: Iterable[str], run: int) -> list[Checkpoint]:
    files = [m for name in sorted(names) if (m := FILE.fullmatch(name)) and int(m[1]) == run]
    if len({match[3] for match in files}) > 1:
        raise BadShardError(
            f"{folder} mixes copies of run {run} that are split into different numbers of files, "
            "so episodes could repeat. Keep one copy there."
        )
    by_number = {int(match[2]): match[0] for match in files}
    return [Checkpoint(n, {"observation": folder / name}) for n, name in by_number.items()]


def stamp(file: Place, ledger: Ledger) -> str:
    return ledger.stamp(file, tfrecords.checksums)


def episodes(checkpoint: Checkpoint, ledger: Ledger) -> Generator[LoggedEpisode | Doubt]:
    """Each record has a CRC of its own, so the ledger has nothing to add."""
    return whole_episodes(checkpoint, Keys())


def whole_episodes(checkpoint: Checkpoint, keys: Keys) -> Generator[LoggedEpisode | Doubt]:
    """A checkpoint's first and last episodes are cut at its edges, and nothing in them says so.

    So number 0 is left out, and each checkpoint's highest is held back until a higher one comes.
    """
    highest: dict[int | None, tuple[int, LoggedEpisode]] = {}
    records = ((f, record) for f in checkpoint.files.values() for record in tfrecords.examples(f))
    position = -1
    for position, (file, record) in enumerate(records):
        episode, index = _episode(file, record, keys), _number(record, keys.index)
        origin = None if index is None else _number(record, keys.checkpoint)
        latest = position if index is None else index, episode  # older copies do not count
        if origin not in highest:
            highest[origin] = latest
            continue
        (index, episode), highest[origin] = sorted([highest[origin], latest], key=lambda e: e[0])
        if 0 < index < highest[origin][0]:
            yield episode
    # No checkpoint's own file has each record from another checkpoint: someone picked these.
    if len(highest) == position + 1:
        for index, episode in highest.values():
            if index > 0 and episode.terminated:
                yield Doubt("excerpt", checkpoint.number)
                yield episode


def decode_piece(piece: bytes, file: str) -> NDArray[np.uint8]:
    import cv2  # slow to import, and a request for an existing store does not need it

    frame = cv2.imdecode(np.frombuffer(piece, np.uint8), cv2.IMREAD_UNCHANGED) if piece else None
    if frame is None:
        raise corrupt(file, "a frame is not a valid PNG")
    require_frame_shape(file, frame.shape, frame.dtype)
    return np.reshape(frame, (1, *FRAME_SHAPE))


def _number(record: dict[str, Any], key: str) -> int | None:
    return next(iter(record[key].int64_list.value), None) if key in record else None


def _episode(file: Place, record: dict[str, Any], keys: Keys) -> LoggedEpisode:
    if "o_t" in record:
        raise BadShardError(
            f"{file} holds RL Unplugged's shuffled transitions (rl_unplugged/atari), from which no "
            "episodes can be made. Use its files in rl_unplugged/atari_episodes_ordered: leave "
            "--source out to stream them."
        )
    for key in (keys.frames, keys.actions, keys.rewards, keys.discounts):
        if key not in record:
            raise corrupt(file, f"an episode has no {key}")
    frames = list(record[keys.frames].bytes_list.value)
    actions = np.array(record[keys.actions].int64_list.value, np.int64)
    early = np.array(record[keys.rewards].float_list.value, np.float32).clip(-1, 1)
    discounts = record[keys.discounts].float_list.value
    if not 0 < len(frames) == len(actions) == len(early) == len(discounts):
        raise corrupt(file, "an episode is empty, or its lists differ in length")
    # The file's reward t is what action t + 1 earned. The last has no later row, so it stays.
    rewards = np.append(np.float32(0), early[:-1])
    rewards[-1] += early[-1]
    return LoggedEpisode(frames, actions, rewards, terminated=discounts[-1] == 0)
