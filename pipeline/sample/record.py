"""The `sample` source: shards recorded on the spot, from the scripted players."""

import json
import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

from datasets_spec.errors import NoisydtError
from datasets_spec.games import parse_game
from datasets_spec.layout import digest
from datasets_spec.support.machine import usable_cores
from datasets_spec.support.places import Location, Place
from datasets_spec.support.terminal import progress_bar, say
from noisydt.pipeline.request import Selection, parse_steps
from noisydt.pipeline.sample.players import SCRIPTED
from noisydt.pipeline.sources import dopamine
from noisydt.pipeline.sources.find import SAMPLE_MARKER, Source, find_source
from noisydt.pipeline.sources.guesses import LOGS

NAME = "sample"
DEFAULT_STEPS = 100_000
# Raise this when a change to the players or the recorder gives other episodes.
RECORDING_VERSION = 1


def is_named(location: str) -> bool:
    return location.strip().lower() == NAME


def fingerprint() -> str:
    return digest([RECORDING_VERSION, version("ale-py")])


def record_for(selection: Selection, root: Place, workers: int) -> Source:
    steps = math.ceil((selection.steps or DEFAULT_STEPS) * selection.head)
    game, run = selection.game, selection.replay_run
    folder = record(game, root, steps, seed=selection.seed, run=run, workers=workers)
    return find_source(folder, game, run)


def record(
    game: str,
    out: Location | Place,
    steps: int | str = DEFAULT_STEPS,
    *,
    checkpoints: int = 10,
    seed: int = 0,
    run: int = 1,
    workers: int | None = None,
) -> str:
    """Writes at least `steps` steps of whole episodes, and returns their `replay_logs` folder."""
    game, steps, root = parse_game(game), parse_steps(steps) or DEFAULT_STEPS, Place.at(out)
    folder = root / game / str(run) / LOGS
    player = "scripted" if game in SCRIPTED else "random"
    settings = {"game": game, "player": player, "steps": steps, "checkpoints": checkpoints}
    settings |= {"seed": seed, "run": run, "fingerprint": fingerprint()}
    marker = json.dumps(settings, indent=2).encode()
    taken = any(not name.startswith(".") for name in folder.children())
    if taken and (folder / SAMPLE_MARKER).read_if_present() != marker:
        raise NoisydtError(f"{folder} already holds other shards. Give another --out.")
    root.make_root()
    folder.make_shared_folder()
    if not taken:
        (folder / SAMPLE_MARKER).write(marker)
    if player == "random":
        say(f"{game} has no scripted player, so a random player records its sample data.")

    def play(number: int) -> None:
        if (folder / dopamine.file_name("add_count", number)).exists():
            return
        skill = number / (checkpoints - 1) if checkpoints > 1 else 1.0
        job = [game, folder.url, number, math.ceil(steps / checkpoints), skill, [seed, run, number]]
        # The emulator holds the GIL, so each checkpoint gets a process of its own.
        command = [sys.executable, "-P", "-m", "noisydt.pipeline.sample.recorder", json.dumps(job)]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            reason = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
            raise NoisydtError(f"Recording stopped ({reason}). Run the same command to resume.")

    bar = progress_bar(f"Record sample {game}", checkpoints, "checkpoint")
    with bar, ThreadPoolExecutor(workers or usable_cores()) as threads:
        for _ in threads.map(play, reversed(range(checkpoints))):  # the longest games first
            bar.update()
    return folder.url
