"""What `ls` and `info` print."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from datasets_spec import NoisydtError, Store, open_store
from datasets_spec.notes import HOLDS_PARTS
from datasets_spec.support.places import Place
from datasets_spec.support.terminal import say, size_text
from noisydt.catalog import find_stores, find_unfinished


def describe(store: Store) -> dict[str, Any]:
    attrs = store.attrs
    return {
        "path": str(store.place),
        "game": store.game,
        "source": attrs["source"]["location"],
        "sample": store.is_sample,
        **vars(store.variant),
        "seed": attrs["selection"]["seed"],
        "steps": store.step_count,
        "episodes": store.episode_count,
        "bytes": sum(size for size, _ in store.files.values()),
        "built_by": attrs["built"]["by"],
        "built_at": attrs["built"]["at"],
        "notes": [note.text for note in store.notes],
    }


def list_stores(root: Place) -> list[dict[str, Any]]:
    def row(place: Place) -> dict[str, Any] | None:
        try:
            return describe(open_store(place))
        except (NoisydtError, OSError) as error:  # one bad store must not hide the others
            say(printable(f"Left out: {error}"))
            return None

    for work in find_unfinished(root):
        say(printable(f"A build is running, or was stopped, in {work}"))
    with ThreadPoolExecutor(1 if root.is_local else 16) as threads:
        return [each for each in threads.map(row, find_stores(root)) if each]


def printable(text: str) -> str:
    """A colleague's names must not reach the terminal as control codes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def table(rows: Sequence[Sequence[object]]) -> str:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def stores_table(stores: list[dict[str, Any]]) -> str:
    header = [
        "GAME",
        "NOISE",
        "RATIO",
        "STRENGTH",
        "UNIT",
        "SEED",
        "STEPS",
        "SIZE",
        "BY",
        "BUILT (UTC)",
        "SOURCE",
        "PATH",
    ]
    rows = [
        [
            store["game"],
            store["noise"],
            f"{store['ratio']:g}",
            f"{store['strength']:g}" if store["ratio"] else "-",
            store["unit"] if store["ratio"] else "-",
            store["seed"],
            f"{store['steps']:,}",
            size_text(store["bytes"]),
            store["built_by"],
            store["built_at"][:16].replace("T", " "),
            store["source"] + " (sample)" * (store["sample"] and store["source"] != "sample"),
            store["path"],
        ]
        for store in stores
    ]
    marked = [store["path"] for store in stores if HOLDS_PARTS.text in store["notes"]]
    warnings = [printable(f"Holds parts of episodes; see `noisydt info`: {p}") for p in marked]
    return "\n".join([table([header, *rows]), *warnings])


def information(store: Store) -> dict[str, Any]:
    def statistics(values: Any) -> dict[str, float]:
        names = ["min", "p25", "median", "p75", "max"]
        quartiles = dict(
            zip(names, np.percentile(values, [0, 25, 50, 75, 100]).tolist(), strict=True)
        )
        return {"mean": float(values.mean()), "std": float(values.std()), **quartiles}

    source = store.attrs["source"]
    return describe(store) | {
        "noisy_steps": int(store.array("data/noisy").sum()),
        "timed_out_episodes": int((~store.array("meta/terminated")).sum()),
        "clipped_returns": statistics(store.array("meta/returns").astype(float)),
        "episode_steps": statistics(store.episode_lengths),
        "selection": store.attrs["selection"],
        "source_format": source["format"],
        "source_checkpoints": source["checkpoints"],
        "source_fingerprint": source["fingerprint"],
        "identity": store.identity,
        "format_version": store.attrs["format_version"],
        "built_with": f"noisydt {store.attrs['built']['noisydt']}",
        "command": store.build_command,
    }


def information_table(facts: dict[str, Any]) -> str:
    def text(value: Any) -> str:
        if isinstance(value, dict):
            return ", ".join(f"{name} {text(part)}" for name, part in value.items())
        return f"{value:g}" if isinstance(value, float) else str(value)

    rows = [[name.replace("_", " "), text(facts[name])] for name in facts if name != "notes"]
    return "\n".join([table(rows), *map(printable, facts["notes"])])
