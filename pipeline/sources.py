"""Finds a game's checkpoints below a folder or URL. To add a format, list its module in FORMATS."""

import json
import re
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from datasets_spec.errors import BadShardError, NoisydtError
from datasets_spec.games import match_game
from datasets_spec.layout import digest
from datasets_spec.places import Place
from pipeline import dopamine, unplugged
from pipeline.shards import Checkpoint, LoggedEpisode
from pipeline.web import UnreachableError, WebPlace

PUBLIC_SOURCE = "https://storage.googleapis.com/rl_unplugged/atari_episodes_ordered"
SAMPLE_MARKER = "noisydt-sample.json"
LOGS = "replay_logs"
MAX_FOLDERS = 2000
MAX_DEPTH = 7
LAST_CHECKPOINT = 50
ALTERNATIVES = (
    "Give --source (SOURCE= with make): a folder or URL with Dopamine or RL Unplugged files, "
    "or `sample` for scripted players' data that needs no download."
)


class Format(Protocol):
    NAME: str
    FRAMES_PER_PIECE: int

    def runs(self, names: Iterable[str]) -> set[int | None]: ...
    def checkpoints(self, folder: Place, names: Iterable[str], run: int) -> list[Checkpoint]: ...
    def episodes(self, checkpoint: Checkpoint) -> Generator[LoggedEpisode]: ...
    def decode_piece(self, piece: bytes, file: Place) -> NDArray[np.uint8]: ...


FORMATS: dict[str, Format] = {dopamine.NAME: dopamine, unplugged.NAME: unplugged}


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
        return _path_says(self.folder)[0]

    def checkpoints(self) -> list[Checkpoint]:
        return FORMATS[self.format].checkpoints(self.folder, self.names, self.run)

    def fingerprint(self) -> str:
        """Changes with the files' content, and not with where they lie."""
        files = [file for checkpoint in self.checkpoints() for file in checkpoint.files.values()]
        with ThreadPoolExecutor(8) as threads:
            stamps = threads.map(lambda file: (file.name, file.stamp()), files)
            return digest([self.is_sample, *stamps])


def parse_location(location: str) -> Place:
    return WebPlace.parse(location) if re.match("(?i)https?://", location) else Place.at(location)


def find_source(location: str, game: str, run: int | None) -> Source:
    """With no run given: run 1, or else the only one there is."""
    root = parse_location(location)
    if isinstance(root, WebPlace):
        try:
            root.greet()
        except UnreachableError:
            raise NoisydtError(f"Cannot reach {root}. {ALTERNATIVES}") from None
    elif not root.exists():
        raise NoisydtError(f"The source {root} does not exist. {ALTERNATIVES}")
    if any(form.runs([root.name]) for form in FORMATS.values()):
        raise NoisydtError(f"The source {root} is one file. Give its folder: {root.parent}")
    require_game(root, _path_says(root)[0], game)
    found = list(_walk(root, game))
    if not found and isinstance(root, WebPlace):
        found = _guess(root, game, run or _path_says(root)[1] or 1)
    if not found:
        raise NoisydtError(
            f"{root} has no {game} shards: no {game}/1/{LOGS}/$store$_observation_ckpt.N.gz and "
            f"no {game}/run_1-00000-of-00050 that you may read. {ALTERNATIVES}"
        )
    source = _pick(found, root, run)
    require_game(source.folder, source.named_game, game)
    return source


def require_game(folder: Place, found: str | None, game: str) -> None:
    if found not in (None, game):
        raise BadShardError(f"{folder} holds {found}, not {game}. Change the game or the source.")


def _pick(found: list[Source], root: Place, run: int | None) -> Source:
    runs = sorted({source.run for source in found})
    wanted = run or (runs[0] if len(runs) == 1 else 1)
    matches = [source for source in found if source.run == wanted]
    if not matches:
        raise NoisydtError(
            f"{root} has no run {wanted}, only {', '.join(map(str, runs))}. Give --replay-run."
        )
    if len(matches) > 1:
        copies = " and ".join(f"{source.folder} ({source.format})" for source in matches)
        raise NoisydtError(f"There are several copies: {copies}. Give a source that holds one.")
    return matches[0]


def _path_says(folder: Place) -> tuple[str | None, int | None]:
    """The game and the run that a path like `Pong/2/replay_logs` names."""
    if folder.name == LOGS:
        folder = folder.parent
    if re.fullmatch("[1-5]", folder.name):
        return match_game(folder.parent.name), int(folder.name)
    return match_game(folder.name), None


def _sources_in(folder: Place, names: Iterable[str]) -> list[Source]:
    names = tuple(names)
    return [
        Source(folder, form.NAME, run or _path_says(folder)[1] or 1, names)
        for form in FORMATS.values()
        for run in form.runs(names)
    ]


def _walk(root: Place, game: str) -> Iterator[Source]:
    """Shards count if the user pointed at them, or if they lie in a folder named for the game."""
    queue = deque([(root, 0, True)])
    for _ in range(MAX_FOLDERS):
        if not queue:
            return
        folder, depth, is_ours = queue.popleft()
        children: dict[str, bool] = {}
        with suppress(*([PermissionError] if depth else [])):
            children = folder.children()
        if is_ours:
            yield from _sources_in(folder, children)
        for name, is_folder in sorted(children.items()):
            named = match_game(name)
            skip = name.startswith(".") or name.endswith(".zarr") or named not in (None, game)
            if is_folder and not skip and depth < MAX_DEPTH:
                stays_ours = is_ours and bool(re.fullmatch(f"[1-5]|{LOGS}", name))
                queue.append((folder / name, depth + 1, stays_ours or named == game))
    raise NoisydtError(f"{root} has over {MAX_FOLDERS} folders. Give one nearer to the shards.")


def _guess(root: Place, game: str, run: int) -> list[Source]:
    """A server with no index pages is asked for the usual names."""
    logs = f"{run}/{LOGS}"
    deeper = [f"{game}/{logs}", logs, LOGS, f"dqn/{game}/{logs}", f"atari_episodes_ordered/{game}"]
    for folder in [root / game, root, *(root / path for path in deeper)]:
        if names := _guess_unplugged(folder, run) or _guess_dopamine(folder):
            return _sources_in(folder, _present(folder, [*names, SAMPLE_MARKER]))
    return []


def _guess_unplugged(folder: Place, run: int) -> list[str]:
    for totals in ([50, 49], range(1, 49)):
        firsts = {unplugged.file_name(run, 0, total): total for total in totals}
        for first in _present(folder, list(firsts)):
            return [unplugged.file_name(run, n, firsts[first]) for n in range(firsts[first])]
    return []


def _guess_dopamine(folder: Place) -> list[str]:
    numbers = {dopamine.file_name("observation", n): n for n in range(LAST_CHECKPOINT + 1)}
    there = _present(folder, list(numbers))
    return [dopamine.file_name(role, numbers[name]) for name in there for role in dopamine.ROLES]


def _present(folder: Place, names: list[str]) -> list[str]:
    with ThreadPoolExecutor(4) as threads:
        there = threads.map(lambda name: (folder / name).exists(), names)
        return [name for name, exists in zip(names, there, strict=True) if exists]
