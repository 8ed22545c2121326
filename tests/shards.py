"""Writers of both shard formats, made from the formats' descriptions and from none of our code."""

import gzip
import io
import pickle
import struct
from dataclasses import dataclass

import google_crc32c
import numpy as np
from PIL import Image


@dataclass
class Logged:
    frames: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminated: bool = True

    def __len__(self):
        return len(self.actions)

    @property
    def key(self):
        return (
            self.frames.tobytes(),
            self.actions.tolist(),
            self.rewards.tolist(),
            bool(self.terminated),
        )


def make_episode(random, length, terminated=True, actions=4):
    """No two frames are alike or black. The first reward is 0, as RL Unplugged needs."""
    frames = np.full((length, 84, 84), 90, np.uint8)
    frames[:, 0] = random.integers(1, 256, (length, 84))
    rewards = random.choice(np.float32([-1, 0, 0, 1, 1]), length)
    rewards[0] = 0
    return Logged(frames, random.integers(actions, size=length), rewards, terminated)


def make_episodes(lengths, seed=0):
    random = np.random.default_rng(seed)
    return [make_episode(random, length) for length in lengths]


class Buffer:
    """Dopamine's ring, one row at a time. Rows never written hold rubbish."""

    def __init__(self, capacity):
        self.capacity, self.count, self.ends = capacity, 0, set()
        self.columns = {
            "observation": np.full((capacity, 84, 84), 7, np.uint8),
            "action": np.full(capacity, 99, np.int32),
            "reward": np.full(capacity, np.nan, np.float32),
            "terminal": np.ones(capacity, np.uint8),
        }

    def add_row(self, frame, action, reward, terminal, end):
        row = np.int64(self.count % self.capacity)
        for column, value in zip(
            self.columns.values(), (frame, action, reward, terminal), strict=True
        ):
            column[row] = value
        (self.ends.add if end else self.ends.discard)(row)
        self.count += 1

    def save(self, folder, number, list_ends=False, count=None):
        folder.mkdir(parents=True, exist_ok=True)
        arrays = {f"$store$_{name}": column for name, column in self.columns.items()}
        arrays["add_count"] = np.array(self.count if count is None else count)
        for name, values in arrays.items():
            save_array(folder / f"{name}_ckpt.{number}.gz", values)
        if list_ends:
            data = gzip.compress(pickle.dumps(self.ends))
            (folder / f"episode_end_indices_ckpt.{number}.gz").write_bytes(data)


def save_array(file, values):
    with gzip.open(file, "wb", compresslevel=1) as stream:
        np.save(stream, values)


def rows_of(episodes):
    for episode in episodes:
        yield from [(0, 0, 0, 0, False)] * 3
        for step, row in enumerate(
            zip(episode.frames, episode.actions, episode.rewards, strict=True)
        ):
            last = step == len(episode) - 1
            yield (*row, last and episode.terminated, last)


def write_dopamine(folder, checkpoints, list_ends=False):
    """Each list of episodes as one checkpoint, the count going on from file to file."""
    count = 0
    for number, episodes in enumerate(checkpoints):
        rows = list(rows_of(episodes))
        buffer = Buffer(len(rows))
        for row in rows:
            buffer.add_row(*row)
        count = (count // len(rows) + 2) * len(rows) if number else len(rows)
        buffer.save(folder, number, list_ends, count)
    return folder


def _varint(number):
    low, high = number & 127, number >> 7
    return bytes([low | 128]) + _varint(high) if high else bytes([low])


def _field(number, data):
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def png(frame):
    buffer = io.BytesIO()
    Image.fromarray(frame).save(buffer, "png")
    return buffer.getvalue()


def example(episode, pngs=None):
    def floats(values):
        return _field(2, _field(1, np.asarray(values, "<f4").tobytes()))

    features = {
        "observations": _field(1, b"".join(_field(1, p) for p in pngs or map(png, episode.frames))),
        "actions": _field(3, _field(1, b"".join(_varint(int(a) % 2**64) for a in episode.actions))),
        "clipped_rewards": floats([*episode.rewards[1:], 0]),
        "discounts": floats([1] * (len(episode) - 1) + [not episode.terminated]),
        "episode_id": _field(3, _field(1, _varint(5))),
    }
    entries = (_field(1, key.encode()) + _field(2, value) for key, value in features.items())
    return _field(1, b"".join(_field(1, entry) for entry in entries))


def tfrecord(records):
    def checked(data):
        crc = google_crc32c.value(data)
        return data + struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) % 2**32)

    return b"".join(checked(struct.pack("<Q", len(record))) + checked(record) for record in records)


def write_unplugged(folder, checkpoints, run=1):
    folder.mkdir(parents=True, exist_ok=True)
    for number, episodes in enumerate(checkpoints):
        data = gzip.compress(tfrecord(map(example, episodes)), 1)
        (folder / f"run_{run}-{number:05}-of-{len(checkpoints):05}").write_bytes(data)
    return folder
