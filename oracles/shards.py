"""Writers of the shard formats, made from the formats' descriptions and from none of our code."""

import gzip
import io
import pickle
import re
import shutil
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
            tuple(self.actions.tolist()),
            tuple(self.rewards.tolist()),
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


def _floats(values):
    return _field(2, _field(1, np.asarray(values, "<f4").tobytes()))


def _ints(values):
    return _field(3, _field(1, b"".join(_varint(int(value) % 2**64) for value in values)))


RLDS_NAMES = {
    "observations": "steps/observation",
    "actions": "steps/action",
    "clipped_rewards": "steps/reward",
    "discounts": "steps/discount",
    "episode_idx": "episode_id",
    "checkpoint_idx": "checkpoint_id",
}


def message(features):
    entries = (_field(1, key.encode()) + _field(2, value) for key, value in features.items())
    return _field(1, b"".join(_field(1, entry) for entry in entries))


def example(episode, index=None, checkpoint=0, names=None, pngs=None):
    """With no index, as older copies have it."""
    rewards = _floats([*episode.rewards[1:], 0])
    features = {
        "observations": _field(1, b"".join(_field(1, p) for p in pngs or map(png, episode.frames))),
        "actions": _ints(episode.actions),
        "clipped_rewards": rewards,
        "unclipped_rewards": rewards,
        "discounts": _floats([1] * (len(episode) - 1) + [not episode.terminated]),
        "episode_return": _floats([episode.rewards.sum()]),
        "clipped_episode_return": _floats([episode.rewards.sum()]),
    }
    if index is None:
        features["episode_id"] = _ints([5])
    else:
        features |= {"episode_idx": _ints([index]), "checkpoint_idx": _ints([checkpoint])}
    return message({(names or {}).get(key, key): value for key, value in features.items()})


def with_parts(episodes):
    """Between two episodes that the checkpoint's edges cut, though both claim to have ended."""
    first, last = make_episodes([3, 2], seed=99)
    return [first, *episodes, last]


def tfrecord(records):
    def checked(data):
        crc = google_crc32c.value(data)
        return data + struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) % 2**32)

    return b"".join(checked(struct.pack("<Q", len(record))) + checked(record) for record in records)


def write_unplugged(folder, checkpoints, run=1, counted=True):
    folder.mkdir(parents=True, exist_ok=True)
    for number, episodes in enumerate(checkpoints):
        records = [
            example(episode, index if counted else None, number)
            for index, episode in enumerate(with_parts(episodes))
        ]
        data = gzip.compress(tfrecord(records), 1)
        (folder / f"run_{run}-{number:05}-of-{len(checkpoints):05}").write_bytes(data)
    return folder


def write_rlds(folder, checkpoints):
    """Each checkpoint in two files."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, episodes in enumerate(checkpoints):
        records = [example(e, n, number, RLDS_NAMES) for n, e in enumerate(with_parts(episodes))]
        for shard, part in enumerate([records[:2], records[2:]]):
            name = f"rlu_atari_checkpoints_ordered-checkpoint_{number:02}.tfrecord"
            (folder / f"{name}-{shard:05}-of-00002").write_bytes(tfrecord(part))
    return folder


def without_counts(folder):
    for file in folder.glob("*_ckpt.*"):
        if not file.name.startswith("$store$"):
            file.unlink()
    return folder


def gunzipped(folder):
    for file in list(folder.rglob("*")):
        if file.is_file() and file.read_bytes()[:2] == b"\x1f\x8b":
            content = gzip.decompress(file.read_bytes())
            file.unlink()
            file.with_name(file.name.removesuffix(".gz")).write_bytes(content)
    return folder


def as_d4rl_cache(folder, run_folder):
    for file in folder.glob("$store$_*"):
        role, number = re.fullmatch(r"\$store\$_(\w+)_ckpt\.(\d+)\.gz", file.name).groups()
        (run_folder / number).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, run_folder / number / f"{role}.gz")
    return run_folder
