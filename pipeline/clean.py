"""Builds a selection's clean store: read the heads, choose the episodes, write the chunks."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datasets_spec import layout
from datasets_spec.errors import BadShardError
from datasets_spec.games import action_count
from datasets_spec.info import Note, SelectionInfo, SourceInfo, StoreInfo
from datasets_spec.variants import CLEAN
from noisydt.pipeline.chunks import TASK_FRAMES, CleanTask, write_clean
from noisydt.pipeline.drafts import Draft, built_now
from noisydt.pipeline.request import ALL, SAMPLE
from noisydt.pipeline.runner import Runner
from noisydt.pipeline.selection import Selection, choose, even_share
from noisydt.pipeline.sources.doubts import as_notes
from noisydt.pipeline.sources.find import require_game
from noisydt.pipeline.sources.ledger import Ledger
from noisydt.pipeline.sources.screens import game_opening_with
from noisydt.pipeline.sources.source import Source
from noisydt.pipeline.sources.web import STREAMS
from noisydt.pipeline.spool import Head, SpooledFrames, SpoolIndex, spool


@dataclass(frozen=True)
class _Episode:
    checkpoint: int
    index: int
    frames: SpooledFrames
    actions: NDArray[np.uint8]
    rewards: NDArray[np.float32]
    terminated: bool


def build_clean(
    draft: Draft,
    selection: Selection,
    source: Source,
    location: str,
    ledger: Ledger,
    runner: Runner,
) -> None:
    heads = _read_heads(draft, selection, source, ledger, _reader(source, runner))
    if location != SAMPLE and source.fingerprint(ledger) != selection.fingerprint:
        raise BadShardError(f"{source.folder} changed while it was read. Run the command again.")
    lengths = [index.lengths.tolist() for _, index in heads]
    by_checkpoint = [_episodes(head, index) for head, index in heads]
    chosen = choose(lengths, selection.steps or math.inf, selection.seed)
    episodes = [by_checkpoint[checkpoint][episode] for checkpoint, episode in chosen]
    if not source.named_game:
        opening = next(episodes[0].frames.read(0, 1))[0]
        require_game(source.folder, game_opening_with(opening), selection.game)
    steps = sum(episode.frames.length for episode in episodes)

    tasks = [CleanTask(number, []) for number in range(math.ceil(steps / TASK_FRAMES))]
    first = 0
    for episode in episodes:
        stop = first + episode.frames.length
        for task in tasks[first // TASK_FRAMES : math.ceil(stop / TASK_FRAMES)]:
            task.episodes.append((first, episode.frames))
        first = stop
    work = partial(write_clean, draft=draft, steps=steps)
    runner.run("Write clean frames", "chunks", work, tasks, draft.count_receipts)

    manifest = draft.read_receipts(len(tasks))
    for name in layout.ARRAYS.keys() - {layout.FRAMES}:
        for path, data in layout.encode_array(name, _column(name, episodes)):
            draft.put(path, data)
            manifest[path] = layout.entry_of(data)
    checkpoints = [head.checkpoint.number for head, _ in heads]
    notes = _notes([index for _, index in heads])
    info = StoreInfo(
        game=selection.game,
        action_count=action_count(selection.game),
        steps=steps,
        episodes=len(episodes),
        sample=selection.is_sample,
        selection_version=selection.version,
        selection=SelectionInfo(
            selection.steps or ALL, selection.seed, selection.head, selection.replay_run
        ),
        source=SourceInfo(location, source.format, selection.fingerprint, checkpoints, notes),
        built=built_now(),
        **vars(CLEAN),
    )
    draft.publish(info, manifest)


def _reader(source: Source, runner: Runner) -> Runner:
    """A cluster keeps what it is sent, so a source with a login is read from this machine."""
    workers = runner.workers if source.folder.is_local else max(runner.workers, STREAMS)
    return Runner(workers, () if source.folder.has_secret else runner.flags)


def _notes(indexes: list[SpoolIndex]) -> list[Note]:
    return as_notes(doubt for index in indexes for doubt in index.doubts)


def _read_heads(
    draft: Draft, selection: Selection, source: Source, ledger: Ledger, runner: Runner
) -> list[tuple[Head, SpoolIndex]]:
    """Reads further into the longer checkpoints for as long as others fall short of their share."""
    folder = draft.work / "spool"
    folder.make_shared_folder()
    checkpoints, steps = source.checkpoints(), selection.steps
    work = partial(
        spool, game=selection.game, action_count=action_count(selection.game), ledger=ledger
    )

    def read(heads: list[Head]) -> dict[int, tuple[Head, SpoolIndex]]:
        def count_done() -> int:
            names = folder.children()
            return sum(head.index_file.name in names for head in heads)

        runner.run("Check and read checkpoints", "checkpoints", work, heads, count_done)
        return {head.checkpoint.number: (head, head.read_index()) for head in heads}

    def head_steps(share: float) -> float:
        return math.ceil(selection.head * share)

    first_steps = head_steps(math.ceil(steps / len(checkpoints))) if steps else math.inf
    min_episodes = math.ceil(selection.head)
    heads = read([Head(c, source.format, folder, first_steps, min_episodes) for c in checkpoints])
    while True:
        indexes = [index for _, index in heads.values()]
        available = [len(index.actions) if index.exhausted else math.inf for index in indexes]
        share = even_share(available, steps or 1)
        if share is None:
            total = int(sum(available))
            remedy = "Ask for fewer, or give --steps all." if total else "Use another source."
            found = f"{source.folder} has {total:,} steps in whole episodes"
            found += f", fewer than the {steps:,} asked for." if steps else "."
            raise BadShardError(" ".join([found, *(n.text for n in _notes(indexes)), remedy]))
        short = [
            h for h, index in heads.values() if not index.exhausted and len(index.actions) < share
        ]
        if not short:
            return list(heads.values())
        heads |= read([replace(head, min_steps=head_steps(share)) for head in short])


def _episodes(head: Head, index: SpoolIndex) -> list[_Episode]:
    steps, offsets = [0, *np.cumsum(index.lengths).tolist()], [0, *index.byte_ends.tolist()]
    origin = head.frames_file, head.format, str(head.checkpoint.frames_file)
    return [
        _Episode(
            head.checkpoint.number,
            number,
            SpooledFrames(*origin, offsets[number], offsets[number + 1], length),
            index.actions[steps[number] : steps[number + 1]],
            index.rewards[steps[number] : steps[number + 1]],
            index.terminated[number],
        )
        for number, length in enumerate(index.lengths.tolist())
    ]


def _returns_to_go(episode: _Episode) -> NDArray[np.float32]:
    return np.cumsum(episode.rewards[::-1], dtype=np.float64)[::-1].astype(np.float32)


def _column(name: str, episodes: list[_Episode]) -> NDArray[Any]:
    """One array at a time: together they would not fit in memory for the largest stores."""
    if name == "meta/episode_ends":
        return np.cumsum([episode.frames.length for episode in episodes])
    part_of: dict[str, Any] = {
        "data/actions": lambda episode: episode.actions,
        "data/rewards": lambda episode: episode.rewards,
        "data/returns_to_go": _returns_to_go,
        "data/timesteps": lambda episode: np.arange(episode.frames.length, dtype=np.int32),
        "data/noisy": lambda episode: np.zeros(episode.frames.length, bool),
        "meta/terminated": lambda episode: [episode.terminated],
        "meta/returns": lambda episode: [_returns_to_go(episode)[0]],
        "meta/checkpoint": lambda episode: [episode.checkpoint],
        "meta/index_in_checkpoint": lambda episode: [episode.index],
    }
    return np.concatenate([part_of[name](episode) for episode in episodes])
