"""One run's checkpoints in one folder. To add a format, list its module in FORMATS."""

import json
import posixpath
import re
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from datasets_spec.games import match_game
from datasets_spec.layout import digest
from datasets_spec.support.places import Place
from datasets_spec.support.terminal import progress_bar
from noisydt.pipeline.sources import dopamine, rlds, unplugged
from noisydt.pipeline.sources.doubts import Doubt
from noisydt.pipeline.sources.guesses import LOGS
from noisydt.pipeline.sources.ledger import Ledger
from noisydt.pipeline.sources.shards import Checkpoint, LoggedEpisode
from noisydt.pipeline.sources.web import STREAMS

SAMPLE_MARKER = "noisydt-sample.json"
RUN_SUFFIX = re.compile(r"_run_([1-5])$")  # of a game's folder in TensorFlow Datasets
VERSION = r"\d+\.\d+\.\d+"  # the folder below that


class Format(Protocol):
    NAME: str
    FRAMES_PER_PIECE: int

    def runs(self, names: Iterable[str]) -> set[int | None]: ...
    def checkpoints(self, folder: Place, names: Iterable[str], run: int) -> list[Checkpoint]: ...
    def stamp(self, file: Place, ledger: Ledger) -> str: ...
    def episodes(
        self, checkpoint: Checkpoint, ledger: Ledger
    ) -> Generator[LoggedEpisode | Doubt]: ...
    def decode_piece(self, piece: bytes, file: str) -> NDArray[np.uint8]: ...


FORMATS: dict[str, Format] = {dopamine.NAME: dopamine, unplugged.NAME: unplugged, rlds.NAME: rlds}


@dataclass(frozen=True)
class Source:
    folder: Place
    format: str
    run: int
    names: tuple[str, ...]

    @property
    def is_sample(self) -> bool:
        return SAMPLE_MARKER in self.names

    @property
    def named_game(self) -> str | None:
        """What the recorder's marker or else the folder's name says that the shards are of."""
        if self.is_sample:
            with suppress(ValueError, KeyError, TypeError):
                return str(json.loads((self.folder / SAMPLE_MARKER).read())["game"])
        return path_says(self.folder)[0]

    def checkpoints(self) -> list[Checkpoint]:
        return FORMATS[self.format].checkpoints(self.folder, self.names, self.run)

    def fingerprint(self, ledger: Ledger) -> str:
        """Changes with the files' content, and not with where they lie."""
        files = [file for checkpoint in self.checkpoints() for file in checkpoint.files.values()]

        def stamp(file: Place) -> tuple[str, str]:
            found = FORMATS[self.format].stamp(file, ledger)
            bar.update()
            return posixpath.relpath(file.url, self.folder.url), found

        bar = progress_bar("Identify shards", len(files), "file", delay=3)
        with bar, ThreadPoolExecutor(STREAMS) as threads:
            return digest([self.is_sample, *threads.map(stamp, files)])


def game_named(name: str) -> str | None:
    return match_game(RUN_SUFFIX.sub("", name))


def path_says(folder: Place) -> tuple[str | None, int | None]:
    """The game and the run that a path like `Pong/2/replay_logs` or `Pong_run_2/1.1.0` names."""
    if re.fullmatch(f"{LOGS}|{VERSION}", folder.name):
        folder = folder.parent
    if run := RUN_SUFFIX.search(folder.name):
        return game_named(folder.name), int(run[1])
    if re.fullmatch("[1-5]", folder.name):
        return match_game(folder.parent.name), int(folder.name)
    return match_game(folder.name), None
