"""What a dataset is: the games, the noises, the store's format and its reader."""

from typing import TYPE_CHECKING

from datasets_spec.errors import DamagedStoreError, NoisydtError
from datasets_spec.support import lazy

__all__ = ["DamagedStoreError", "NoisydtError", "Steps", "Store", "Windows", "open_store"]

if TYPE_CHECKING:
    from datasets_spec.reader import Store, open_store
    from datasets_spec.windows import Steps, Windows
else:
    _HOMES = dict.fromkeys(["Store", "open_store"], "datasets_spec.reader")
    _HOMES |= dict.fromkeys(["Steps", "Windows"], "datasets_spec.windows")
    __getattr__ = lazy.attributes(__name__, _HOMES)
