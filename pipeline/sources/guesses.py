"""A server with no index pages is asked for the usual file names, the likeliest first."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from datasets_spec.support.places import Place
from noisydt.pipeline.sources import dopamine, unplugged
from noisydt.pipeline.sources.web import STREAMS, RefusedError

LOGS = "replay_logs"
CHECKPOINTS = range(51)


@dataclass(frozen=True)
class _Guess:
    file: Place
    total: int | None = None  # of a run's files in RL Unplugged; None for Dopamine's


def guess_names(root: Place, game: str, run: int) -> tuple[Place, list[str]]:
    """A folder, and the names that it may hold. Raises RefusedError if all answers are 403."""
    near = [root / game, root]
    public = [*near, root / f"atari_episodes_ordered/{game}"]
    logs = [root / f"{game}/{run}/{LOGS}", root, root / f"{run}/{LOGS}", root / LOGS]
    logs += [root / f"dqn/{game}/{run}/{LOGS}", root / game]

    def records(folders: list[Place], totals: Sequence[int], number: int = 0) -> list[_Guess]:
        return [_Guess(f / unplugged.file_name(run, number, t), t) for f in folders for t in totals]

    def buffers(folders: list[Place], numbers: Sequence[int]) -> list[_Guess]:
        return [_Guess(f / dopamine.file_name("observation", n)) for f in folders for n in numbers]

    likely = records(public, [50, 49]) + buffers(logs, [0])
    unusual = records(near, [*range(1, 11), 100]) + buffers(logs[:2], [1, 49, 50])
    rest = buffers(logs, CHECKPOINTS) + records(public, range(1, 49))
    rest += [guess for number in range(1, 50) for guess in records(near, [50], number)]
    refused = True
    for guesses in (likely, unusual, rest):
        if guesses is rest and refused:
            raise RefusedError
        answers = _ask([guess.file for guess in guesses])
        if True in answers:
            return _names_beside(guesses[answers.index(True)], run)
        refused = refused and set(answers) == {None}
    return root, []


def present(folder: Place, names: list[str]) -> list[str]:
    answers = _ask([folder / name for name in names])
    return [name for name, is_there in zip(names, answers, strict=True) if is_there]


def _names_beside(hit: _Guess, run: int) -> tuple[Place, list[str]]:
    folder = hit.file.parent
    if hit.total:
        return folder, [unplugged.file_name(run, n, hit.total) for n in range(hit.total)]
    numbers = {dopamine.file_name("observation", n): n for n in CHECKPOINTS}
    there = [numbers[name] for name in present(folder, list(numbers))]
    return folder, [dopamine.file_name(role, n) for n in there for role in dopamine.ROLES]


def _ask(files: list[Place]) -> list[bool | None]:
    """Whether each is there; None where the server refuses to say."""

    def is_there(file: Place) -> bool | None:
        try:
            return bool(file.facts())
        except FileNotFoundError:
            return False
        except RefusedError:
            return None

    with ThreadPoolExecutor(STREAMS) as threads:
        return list(threads.map(is_there, files))
