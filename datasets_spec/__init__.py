"""What a dataset is: the games, the noises, the store's format and its reader."""

from datasets_spec.errors import DamagedStoreError, NoisydtError
from datasets_spec.reader import Store, open_store
from datasets_spec.windows import Steps, Windows

__all__ = ["DamagedStoreError", "NoisydtError", "Steps", "Store", "Windows", "open_store"]
