"""Messages and progress bars. Both go to standard error; standard output is for results."""

import functools
import math
import sys
import threading
from typing import Any


@functools.cache
def _bar() -> Any:
    from tqdm import tqdm  # here, so that --help need not import it

    # tqdm's own lock spans processes, and Python would start another one to look after it.
    return type("Bar", (tqdm,), {"_lock": threading.RLock()})


def say(message: str) -> None:
    _bar().write(message, file=sys.stderr)


def progress_bar(title: str, total: int, unit: str, done: int = 0, delay: float = 0) -> Any:
    # A batch job's log should not fill with redraws.
    interval = 0.2 if sys.stderr.isatty() else 15
    return _bar()(
        desc=title,
        total=total,
        initial=done,
        unit=unit,
        delay=delay,
        mininterval=interval,
        maxinterval=60,
        smoothing=0.05,
    )


def printable(text: str) -> str:
    """A colleague's names must not reach the terminal as control codes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def size_text(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


def duration_text(seconds: float) -> str:
    return f"{seconds / 3600:.1f} hours" if seconds > 5400 else f"{math.ceil(seconds / 60)} min"


def labelled(text: str, is_sample: bool) -> str:
    return f"{text} (sample data)" if is_sample else text
