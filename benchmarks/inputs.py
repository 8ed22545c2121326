"""Full-size sources in both formats: recorded Seaquest, repeated to fill 50 checkpoints."""

import gzip
import io
import itertools
import os
import struct
import zlib
from functools import cache
from pathlib import Path

import numpy as np
from isal import isal_zlib

from datasets_spec import open_store
from noisydt import build_dataset
from oracles.shards import Logged, example, save_array, tfrecord

FOLDER = Path(os.environ.get("NOISYDT_BENCH", ".bench")).absolute()
GAME, CAPACITY, CHECKPOINTS = "Seaquest", 1_000_000, 50


@cache
def recorded() -> str:
    return build_dataset(GAME, source="sample", steps=30_000, store=FOLDER / "recorded")[0]


def dopamine() -> Path:
    folder = FOLDER / "dopamine"
    if (folder / f"add_count_ckpt.{CHECKPOINTS - 1}.gz").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    steps = open_store(recorded()).load()
    padding = np.repeat(np.append(0, steps.episode_ends[:-1]), 3)
    terminal = np.isin(np.arange(1, len(steps) + 1), steps.episode_ends).astype(np.uint8)
    columns = {
        "action": steps.actions.astype(np.int32),
        "reward": steps.rewards,
        "terminal": terminal,
    }
    for name, column in columns.items():
        save_array(
            folder / f"$store$_{name}_ckpt.0.gz", np.resize(np.insert(column, padding, 0), CAPACITY)
        )
    _write_frames(folder, np.insert(steps.frames, padding, 0, 0))
    for number in range(CHECKPOINTS):
        for name in columns if number else ():
            os.link(*(folder / f"$store$_{name}_ckpt.{n}.gz" for n in (0, number)))
        save_array(folder / f"add_count_ckpt.{number}.gz", np.array((number + 1) * CAPACITY - 1))
    return folder


def _write_frames(folder: Path, frames: np.ndarray) -> None:
    """One gzip member each, at Dopamine's level 9. A flushed block can be repeated as it is.

    Each file's last row is its own: equal files would be checked only once.
    """
    header = io.BytesIO()
    shape = {"descr": "|u1", "fortran_order": False, "shape": (CAPACITY, 84, 84)}
    np.lib.format.write_array_header_1_0(header, shape)
    repeats, rest = divmod(CAPACITY - 1, len(frames))
    parts = [(header.getvalue(), 1), (frames.tobytes(), repeats), (frames[:rest].tobytes(), 1)]
    deflate, blocks, crc = zlib.compressobj(9, wbits=-15), [gzip.compress(b"")[:10]], 0
    for data, times in parts:
        blocks += [deflate.compress(data) + deflate.flush(zlib.Z_FULL_FLUSH)] * times
        for _ in range(times):
            crc = isal_zlib.crc32(data, crc)
    for number in range(CHECKPOINTS):
        last = bytes([number]) * frames[0].size
        size = sum(len(data) * times for data, times in parts) + len(last)
        trailer = struct.pack("<II", zlib.crc32(last, crc), size % 2**32)
        with (folder / f"$store$_observation_ckpt.{number}.gz").open("wb") as out:
            out.writelines([*blocks, zlib.compress(last, wbits=-15), trailer])


@cache
def _records() -> list[bytes]:
    episodes = open_store(recorded()).episodes()
    return [example(Logged(each.frames, each.actions, each.rewards)) for each in episodes]


def unplugged() -> Path:
    folder = FOLDER / "unplugged"
    files = [folder / f"run_1-{n:05}-of-{CHECKPOINTS:05}" for n in range(CHECKPOINTS)]
    if not files[-1].exists():
        folder.mkdir(parents=True, exist_ok=True)
        files[0].write_bytes(gzip.compress(tfrecord(_records()) * 6, 6))
        for file in files[1:]:
            os.link(files[0], file)
    return folder


def unplugged_bytes(indexes: np.ndarray) -> int:
    """What these episodes of a checkpoint take in its file."""
    sizes = [len(gzip.compress(tfrecord([record]), 6)) for record in _records()]
    cycle = list(itertools.islice(itertools.cycle(sizes), 1, max(indexes) + 2))  # less the first
    return sum(cycle[index] for index in indexes)
