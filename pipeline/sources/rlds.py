"""RL Unplugged as TensorFlow Datasets prepares it: the same records, under other names.

A checkpoint is a split, in one or more files that are not compressed.
"""

import re
from collections import defaultdict
from collections.abc import Generator, Iterable

from datasets_spec.support.places import Place
from noisydt.pipeline.sources import unplugged
from noisydt.pipeline.sources.doubts import Doubt
from noisydt.pipeline.sources.ledger import Ledger
from noisydt.pipeline.sources.shards import Checkpoint, LoggedEpisode

NAME = "rlds"
FRAMES_PER_PIECE = unplugged.FRAMES_PER_PIECE
FILE = re.compile(r"rlu_atari_checkpoints(?:_ordered)?-checkpoint_(\d+)\.tfrecord-\d+-of-(\d+)")
KEYS = unplugged.Keys(
    frames="steps/observation",
    actions="steps/action",
    rewards="steps/reward",
    discounts="steps/discount",
    checkpoint="checkpoint_id",
    index="episode_id",
)

stamp = unplugged.stamp
decode_piece = unplugged.decode_piece


def runs(names: Iterable[str]) -> set[int | None]:
    """Only the folder's name tells the run."""
    return {None for name in names if FILE.fullmatch(name)}


def checkpoints(folder: Place, names: Iterable[str], run: int) -> list[Checkpoint]:
    splits: dict[int, dict[str, Place]] = defaultdict(dict)
    for name in sorted(names):
        if match := FILE.fullmatch(name):
            files = splits[int(match[1])]
            files[name if files else "observation"] = folder / name
    return [Checkpoint(number, splits[number]) for number in sorted(splits)]


def episodes(checkpoint: Checkpoint, ledger: Ledger) -> Generator[LoggedEpisode | Doubt]:
    match = FILE.fullmatch(checkpoint.frames_file.name)
    if match and len(checkpoint.files) < int(match[2]):
        yield Doubt("missing_files", checkpoint.number)
    yield from unplugged.whole_episodes(checkpoint, KEYS)
