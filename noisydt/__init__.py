"""Offline RL on noise-augmented Atari data. torch and Beam are loaded only when they are used."""

from typing import TYPE_CHECKING

from datasets_spec.errors import DamagedStoreError, NoisydtError
from datasets_spec.support import lazy

__all__ = [
    "DamagedStoreError",
    "NoisydtError",
    "build_dataset",
    "evaluate",
    "open_store",
    "run_study",
    "run_tuning",
    "train",
    "write_report",
]

if TYPE_CHECKING:
    from datasets_spec.reader import open_store
    from noisydt.eval.scores import evaluate
    from noisydt.pipeline.build import build_dataset
    from noisydt.studies.report import write_report
    from noisydt.studies.running import run_study
    from noisydt.studies.tuning import run_tuning
    from noisydt.training.loop import train
else:
    __getattr__ = lazy.attributes(
        __name__,
        {
            "open_store": "datasets_spec.reader",
            "evaluate": "noisydt.eval.scores",
            "build_dataset": "noisydt.pipeline.build",
            "write_report": "noisydt.studies.report",
            "run_study": "noisydt.studies.running",
            "run_tuning": "noisydt.studies.tuning",
            "train": "noisydt.training.loop",
        },
    )


def __dir__() -> list[str]:
    return __all__
