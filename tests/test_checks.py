"""No damaged byte of a source reaches a store, and a mended source gives the right one."""

import gzip
import os
import shutil

import numpy as np
import pytest

from datasets_spec import NoisydtError, open_store
from datasets_spec.errors import BadShardError
from noisydt.pipeline.sources import ledger
from oracles.shards import (
    Buffer,
    gunzipped,
    make_episodes,
    rows_of,
    write_dopamine,
    write_rlds,
    write_unplugged,
)
from tests.stores import flip_a_bit, stored_episodes

FRAMES = "$store$_observation_ckpt.0.gz"


def long_checkpoint(folder):
    """A head of 20 steps is a small part of it, and it spans many of the ledger's blocks."""
    episodes = make_episodes([10] * 400)
    for episode in episodes:
        episode.frames[:, :4] = np.random.default_rng(len(episodes)).integers(256, size=(10, 4, 84))
    buffer = Buffer(5300)
    for row in rows_of(episodes):
        buffer.add_row(*row)
    buffer.save(folder, 0, list_ends=True)
    return folder


def flip(file, bit):
    """As a failing disk would: the size and the time of writing stay."""
    before, data = file.stat(), bytearray(file.read_bytes())
    data[bit // 8] ^= 1 << bit % 8
    file.write_bytes(data)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.fixture
def checks(monkeypatch):
    """The names of the files that were read to their end."""
    names, check = [], ledger._check
    monkeypatch.setattr(ledger, "_check", lambda file: names.append(file.name) or check(file))
    return names


@pytest.mark.parametrize(
    ("write", "flips"),
    [
        (long_checkpoint, 200),
        (lambda folder: write_unplugged(folder, [make_episodes([10] * 6)]), 30),
        (lambda folder: write_rlds(folder, [make_episodes([10] * 6)]), 30),
    ],
    ids=["dopamine", "unplugged", "rlds"],
)
def test_each_flipped_bit_is_refused_or_harmless(build, tmp_path, write, flips):
    folder, random, refused = write(tmp_path / "in"), np.random.default_rng(0), 0
    files = sorted(folder.iterdir())

    def identity(root):
        return open_store(build(source=folder, steps=20, store=root, workers=1)).identity

    right = identity(tmp_path / "right")
    for trial in range(flips):
        root = tmp_path / "stores"
        shutil.rmtree(root, ignore_errors=True)
        if trial % 4 > 1 and (tmp_path / "right/checked").exists():  # the lab knows the good file
            shutil.copytree(tmp_path / "right/checked", root / "checked")
        # Every other flip is in the head of the frames, where it does most harm.
        file = max(files, key=os.path.getsize) if trial % 2 else random.choice(files)
        bit = random.integers(8 * min(file.stat().st_size, 8000 if trial % 2 else 2**40))
        flip(file, bit)
        try:
            assert identity(root) == right
        except NoisydtError as error:
            assert file.name in str(error)
            refused += 1
        flip(file, bit)
        assert identity(root) == right
    assert refused > flips / 2


def test_a_shard_is_checked_once_for_the_lab_wherever_it_lies(build, tmp_path, checks):
    folder = long_checkpoint(tmp_path / "in")
    build(source=folder, steps=20)
    moved = shutil.copytree(folder, tmp_path / "moved", copy_function=shutil.copy)
    build(source=moved, steps=2000, seed=1)
    assert checks == [FRAMES]
    flip_a_bit(next((tmp_path / "stores/checked").iterdir()))
    build(source=folder, steps=20, seed=2)
    assert checks == [FRAMES] * 2


def test_damage_after_the_check_is_found_in_any_block(build, tmp_path):
    folder = long_checkpoint(tmp_path / "in")
    build(source=folder, steps=20)
    assert (folder / FRAMES).stat().st_size > 4 * ledger.BLOCK
    flip(folder / FRAMES, 8 * (3 * ledger.BLOCK + 5))
    with pytest.raises(BadShardError, match="corrupt"):
        build(source=folder)


def test_a_shard_compressed_again_is_checked_again_and_not_refused(build, tmp_path, checks):
    folder = write_dopamine(tmp_path / "in", [make_episodes([10] * 4)])
    content = gzip.decompress((folder / FRAMES).read_bytes())
    for seed in range(2):
        (folder / FRAMES).write_bytes(gzip.compress(content, mtime=seed))
        build(source=folder, seed=seed)
    assert checks == [FRAMES] * 2


@pytest.mark.parametrize("write", [lambda *given: gunzipped(write_dopamine(*given)), write_rlds])
def test_files_with_no_gzip_trailer_are_known_by_their_content(build, tmp_path, write):
    episodes = make_episodes([10] * 4)
    first = build(source=write(tmp_path / "in", [episodes]))
    assert build(source=shutil.copytree(tmp_path / "in", tmp_path / "moved")) == first
    before = {file: file.stat() for file in (tmp_path / "in").iterdir()}
    episodes[1].actions[0] ^= 1
    write(tmp_path / "in", [episodes])
    for file, stat in before.items():
        assert file.stat().st_size == stat.st_size
        os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert episodes[1].key in [e.key for e in stored_episodes(build(source=tmp_path / "in"))]


def test_shards_replaced_during_a_build_give_no_store(build, tmp_path, monkeypatch):
    folder, check = write_dopamine(tmp_path / "in", [make_episodes([10])]), ledger._check

    def replace_first(file):
        write_dopamine(folder, [make_episodes([10], seed=1)])
        return check(file)

    monkeypatch.setattr(ledger, "_check", replace_first)
    with pytest.raises(NoisydtError, match="changed while it was read"):
        build(source=folder)
    assert not list(tmp_path.rglob("*.zarr"))
