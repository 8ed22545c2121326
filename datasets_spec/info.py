"""What a store says of itself: its root attributes, less the list of its files."""

from dataclasses import dataclass, field

from datasets_spec.support.records import Record


@dataclass(frozen=True)
class Note:
    """What a reader must know before relying on a store or a score."""

    kind: str
    text: str


HOLDS_PARTS = Note(
    "holds_parts",
    "The dataset holds parts of episodes as if they were whole, with wrong timesteps and returns: "
    "noisydt 0.2.0 or earlier built it from RL Unplugged files. To rebuild it, run the same "
    "`noisydt dataset` command again (`noisydt info` shows it), and train on the new store.",
)


@dataclass(frozen=True)
class SelectionInfo:
    steps: int | str  # as asked for: a number, or "all"
    seed: int
    head: float
    replay_run: int


@dataclass(frozen=True)
class SourceInfo:
    location: str
    format: str
    fingerprint: str
    checkpoints: list[int]
    notes: list[Note] = field(default_factory=list)


@dataclass(frozen=True)
class Built:
    by: str
    at: str
    noisydt: str


@dataclass(frozen=True, kw_only=True)
class StoreInfo(Record):
    game: str
    action_count: int
    steps: int
    episodes: int
    sample: bool
    selection_version: int = 1
    selection: SelectionInfo
    source: SourceInfo
    noise: str
    ratio: float
    strength: float
    unit: str
    built: Built

    @property
    def holds_parts(self) -> bool:
        return self.source.format == "rl_unplugged" and self.selection_version < 2

    @property
    def notes(self) -> list[Note]:
        return [HOLDS_PARTS] if self.holds_parts else self.source.notes
