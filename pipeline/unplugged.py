"""RL Unplugged files: a gzipped TFRecord for each checkpoint, a tf.Example for each episode."""

import functools
import re
import struct
from collections.abc import Generator, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datasets_spec.errors import BadShardError
from datasets_spec.games import FRAME_SHAPE
from datasets_spec.places import Place
from pipeline.shards import (
    Checkpoint,
    LoggedEpisode,
    blaming,
    corrupt,
    inflating,
    require_frame_shape,
)

NAME = "rl_unplugged"
FRAMES_PER_PIECE = 1
FILE = re.compile(r"run_(\d+)-(\d{5})-of-(\d{5})")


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
    return [Checkpoint(int(match[2]), {"observation": folder / match[0]}) for match in files]


def episodes(checkpoint: Checkpoint) -> Generator[LoggedEpisode]:
    file = checkpoint.frames_file
    with blaming(file), inflating(file) as stream:
        for record in _records(stream):
            yield _episode(record)


def decode_piece(piece: bytes, file: Place) -> NDArray[np.uint8]:
    import cv2  # slow to import, and a request for an existing store does not need it

    frame = cv2.imdecode(np.frombuffer(piece, np.uint8), cv2.IMREAD_UNCHANGED) if piece else None
    if frame is None:
        raise corrupt(file, "a frame is not a valid PNG")
    require_frame_shape(file, frame.shape, frame.dtype)
    return np.reshape(frame, (1, *FRAME_SHAPE))


def _records(stream: Any) -> Iterator[bytes]:
    if not stream.peek(1):
        raise ValueError("it is empty")
    while stream.peek(1):
        (length,) = struct.unpack("<Q", _checked(stream, 8))
        yield _checked(stream, length)


def _checked(stream: Any, length: int) -> bytes:
    import google_crc32c

    if length >= 1 << 31:
        raise ValueError("a record is longer than a tf.Example can be")
    data, stored = stream.read(length), stream.read(4)
    if len(stored) < 4:
        raise ValueError("it ends in the middle of a record")
    crc = google_crc32c.value(data)
    if ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF != int.from_bytes(stored, "little"):
        raise ValueError("a record fails its checksum")
    return data


def _episode(record: bytes) -> LoggedEpisode:
    from google.protobuf.message import DecodeError

    try:
        features = _example_class().FromString(record).features.feature
    except DecodeError:
        raise ValueError("a record is not a tf.Example") from None
    lists = {entry.key.decode(): entry.value for entry in features}
    for key in ("observations", "actions", "clipped_rewards", "discounts"):
        if key not in lists:
            raise ValueError(f"an episode has no {key}")
    frames = list(lists["observations"].bytes_list.value)
    actions = np.array(lists["actions"].int64_list.value, np.int64)
    early = np.array(lists["clipped_rewards"].float_list.value, np.float32).clip(-1, 1)
    discounts = lists["discounts"].float_list.value
    if not 0 < len(frames) == len(actions) == len(early) == len(discounts):
        raise ValueError("an episode is empty, or its lists differ in length")
    # The file's reward t is what action t + 1 earned. The last has no later row, so it stays.
    rewards = np.append(np.float32(0), early[:-1])
    rewards[-1] += early[-1]
    return LoggedEpisode(frames, actions, rewards, terminated=discounts[-1] == 0)


@functools.cache
def _example_class() -> Any:
    """tf.Example's wire format, declared here so that TensorFlow need not be installed."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    Field = descriptor_pb2.FieldDescriptorProto
    one, many = Field.LABEL_OPTIONAL, Field.LABEL_REPEATED
    messages = {
        "Bytes": [("value", many, Field.TYPE_BYTES)],
        "Floats": [("value", many, Field.TYPE_FLOAT)],
        "Ints": [("value", many, Field.TYPE_INT64)],
        "Lists": [
            ("bytes_list", one, "Bytes"),
            ("float_list", one, "Floats"),
            ("int64_list", one, "Ints"),
        ],
        "Entry": [("key", one, Field.TYPE_BYTES), ("value", one, "Lists")],
        "Features": [("feature", many, "Entry")],
        "Example": [("features", one, "Features")],
    }
    schema = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    for name, fields in messages.items():
        message = schema.message_type.add(name=name)
        for number, (field, label, kind) in enumerate(fields, start=1):
            typed = {"type_name": kind} if isinstance(kind, str) else {"type": kind}
            message.field.add(name=field, number=number, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))
