"""A package's public names, each imported at its first use."""

import importlib
from collections.abc import Callable


def attributes(package: str, homes: dict[str, str]) -> Callable[[str], object]:
    """A module's `__getattr__`."""

    def look_up(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(homes[name]), name)

    return look_up
