"""What `ls` and `info` print."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from datasets_spec import NoisydtError, Store, open_store
from datasets_spec.games import STICKY_ACTIONS
from datasets_spec.info import SelectionInfo, StoreInfo
from datasets_spec.support.places import Place
from datasets_spec.support.terminal import printable, say, size_text
from noisydt.catalog import find_stores, find_unfinished
from noisydt.pipeline.request import SAMPLE


@dataclass(frozen=True)
class Listed:
    """A store without its list of files, which hundreds of stores would make slow to hold."""

    place: Place
    info: StoreInfo
    size: int

    @staticmethod
    def of(store: Store) -> Listed:
        return Listed(store.place, store.info, sum(size for size, _ in store.files.values()))


def split_text(selection: SelectionInfo) -> str:
    parts = [f"run {selection.replay_run}"]
    parts += [f"checkpoints {selection.checkpoints}"] if selection.checkpoints else []
    parts += [f"top {selection.top * 100:g}%"] if selection.top else []
    return ", ".join(parts)


def origin_text(info: StoreInfo) -> str:
    if info.source.origin:
        return info.source.origin.description
    if info.sample:
        return "sample data"
    # Anyone's Dopamine agent writes the same files as DQN-Replay's did.
    return "Dopamine's replay buffers" if "dopamine" in info.source.format else "DQN-Replay"


def describe(store: Listed) -> dict[str, object]:
    info = store.info
    return {
        "path": str(store.place),
        "game": info.game,
        "source": info.source.location,
        "sample": info.sample,
        "noise": info.noise,
        "ratio": info.ratio,
        "strength": info.strength,
        "unit": info.unit,
        **({"code": info.code} if info.code else {}),
        "seed": info.selection.seed,
        "split": split_text(info.selection),
        "origin": origin_text(info),
        "steps": info.steps,
        "episodes": info.episodes,
        "bytes": store.size,
        "built_by": info.built.by,
        "built_at": info.built.at,
        "notes": [note.text for note in info.notes],
    }


def list_stores(root: Place) -> list[Listed]:
    def row(place: Place) -> Listed | None:
        try:
            return Listed.of(open_store(place))
        except (NoisydtError, OSError) as error:  # one bad store must not hide the others
            say(printable(f"Left out: {error}"))
            return None

    for work in find_unfinished(root):
        say(printable(f"A build is running, or was stopped, in {work}"))
    with ThreadPoolExecutor(1 if root.is_local else 16) as threads:
        return [each for each in threads.map(row, find_stores(root)) if each]


def table(rows: Sequence[Sequence[object]]) -> str:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells)


def stores_table(stores: list[Listed]) -> str:
    def row(store: Listed) -> dict[str, object]:
        info, source = store.info, store.info.source.location
        return {
            "GAME": info.game,
            "NOISE": info.noise,
            "RATIO": f"{info.ratio:g}",
            "STRENGTH": f"{info.strength:g}" if info.ratio else "-",
            "UNIT": info.unit if info.ratio else "-",
            "SEED": info.selection.seed,
            "SPLIT": split_text(info.selection),
            "STEPS": f"{info.steps:,}",
            "SIZE": size_text(store.size),
            "BY": info.built.by,
            "BUILT (UTC)": info.built.at[:16].replace("T", " "),
            "SOURCE": f"{source} (sample)" if info.sample and source != SAMPLE else source,
            "PATH": store.place,
        }

    rows = list(map(row, stores))
    marked = [store.place for store in stores if store.info.holds_parts]
    warnings = [printable(f"Holds parts of episodes; see `noisydt info`: {p}") for p in marked]
    return "\n".join([table([list(rows[0]), *(list(each.values()) for each in rows)]), *warnings])


def information(store: Store) -> dict[str, object]:
    def statistics(values: Any) -> dict[str, float]:
        names = ["min", "p25", "median", "p75", "max"]
        quartiles = dict(
            zip(names, np.percentile(values, [0, 25, 50, 75, 100]).tolist(), strict=True)
        )
        return {"mean": float(values.mean()), "std": float(values.std()), **quartiles}

    source = store.info.source
    return describe(Listed.of(store)) | {
        "noisy_steps": int(store.array("data/noisy").sum()),
        "timed_out_episodes": int((~store.array("meta/terminated")).sum()),
        "clipped_returns": statistics(store.array("meta/returns").astype(float)),
        "episode_steps": statistics(store.episode_lengths),
        "selection": {k: v for k, v in vars(store.info.selection).items() if v is not None},
        "sticky_actions": source.origin.sticky_actions if source.origin else STICKY_ACTIONS,
        "source_format": source.format,
        "source_checkpoints": source.checkpoints,
        "source_fingerprint": source.fingerprint,
        "identity": store.identity,
        "format_version": store.info.format_version,
        "built_with": f"noisydt {store.info.built.noisydt}",
        "command": store.build_command,
    }


def information_table(store: Store) -> str:
    def text(value: Any) -> str:
        if isinstance(value, dict):
            return ", ".join(f"{name} {text(part)}" for name, part in value.items())
        return f"{value:g}" if isinstance(value, float) else str(value)

    facts = information(store)
    rows = [[name.replace("_", " "), text(facts[name])] for name in facts if name != "notes"]
    return "\n".join([table(rows), *(printable(note.text) for note in store.info.notes)])
