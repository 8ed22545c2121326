"""What a reader must know before relying on a store."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Note:
    kind: str
    text: str


HOLDS_PARTS = Note(
    "holds_parts",
    "The dataset holds parts of episodes as if they were whole, with wrong timesteps and returns: "
    "noisydt 0.2.0 or earlier built it from RL Unplugged files. To rebuild it, run the same "
    "`noisydt dataset` command again (`noisydt info` shows it), and train on the new store.",
)


def holds_parts(attrs: dict[str, Any]) -> bool:
    return attrs["source"]["format"] == "rl_unplugged" and "selection_version" not in attrs


def store_notes(attrs: dict[str, Any]) -> list[Note]:
    """`attrs` are a store's, or the copy of them that a run keeps."""
    if holds_parts(attrs):
        return [HOLDS_PARTS]
    return [Note(**note) for note in attrs["source"].get("notes", [])]
