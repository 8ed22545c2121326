"""What decides which episodes are in a store, checked and named."""

import re
from dataclasses import asdict, dataclass
from decimal import Decimal

from datasets_spec.errors import NoisydtError
from datasets_spec.layout import digest

# Raise this when a change makes the same request give other episodes or other noise.
SELECTION_VERSION = 2
RECORDED_SELECTION_VERSION = 1  # of the `sample` source, which no reader's fault has touched
MAX_STEPS = 2**31 - 1


@dataclass(frozen=True)
class Selection:
    game: str
    steps: int | None  # None takes every whole episode
    seed: int
    head: float  # how many times its share is read from each checkpoint
    replay_run: int
    is_sample: bool
    fingerprint: str
    version: int = SELECTION_VERSION

    @property
    def name(self) -> str:
        readable = f"{self.steps or 'all'}-run{self.replay_run}-seed{self.seed}"
        facts = asdict(self)
        unique = digest([facts.pop("version"), facts])[:12]
        return f"{'sample-' if self.is_sample else ''}{readable}-{unique}"


def parse_steps(steps: float | str) -> int | None:
    """`500000`, `500,000`, `500_000`, `500k`, `0.5M` or `5e5`; None for `all`."""
    text = str(int(steps) if isinstance(steps, float) and steps % 1 == 0 else steps).strip().lower()
    if text == "all":
        return None
    if re.fullmatch(r"\d{1,3}([, _]\d{3})+", text):
        text = re.sub("[, _]", "", text)
    text = re.sub("k$", "e3", re.sub("m$", "e6", text))
    # A point needs an exponent: 500.000 could be five hundred, or half a million.
    if re.fullmatch(r"\d+|\d+(\.\d+)?e\d{1,2}", text):
        number = Decimal(text)
        if 1 <= number <= MAX_STEPS and number == int(number):
            return int(number)
    raise NoisydtError(
        f"The steps must be a whole number from 1 to {MAX_STEPS:,} or `all`, not {steps!r}. "
        "Write 500000 or 500k."
    )
