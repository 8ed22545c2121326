"""Pictures of the data."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from datasets_spec import Store
from datasets_spec.noise import NOISES
from datasets_spec.noising import add_noise


def _show(axes: Axes, frame: NDArray[np.uint8], title: str) -> None:
    axes.imshow(frame, cmap="gray", vmin=0, vmax=255, interpolation="nearest")
    axes.set_title(title, fontsize=10)
    axes.set_axis_off()


def draw_noises(clean: Store, file: Path) -> None:
    """One frame under each noise, at the paper's strength."""
    frame = clean.frame(int(clean.array("meta/episode_ends")[0]) // 2)
    figure = Figure(figsize=(2.2 * (len(NOISES) + 1), 2.7), layout="constrained")
    figure.suptitle(clean.game + " (sample data)" * clean.is_sample)
    first, *others = figure.subplots(1, len(NOISES) + 1)
    _show(first, frame, "clean")
    for axes, (name, noise) in zip(others, NOISES.items(), strict=True):
        noisy = add_noise(frame, name, noise.paper_strength, seed=0)
        _show(axes, noisy, f"{name} {noise.paper_strength:g}")
    figure.savefig(file, dpi=120)
