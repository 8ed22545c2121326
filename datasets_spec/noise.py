"""The noise laws. To add one, write its distribution function and list it in NOISES.

A law takes pixel values x in [0, 1] as a column, and its strength. For each x, and each grey
level k from 0 to 254, it gives the probability that the noisy pixel rounds to k or less.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import NDArray

Floats = NDArray[np.float64]

LEVELS = np.arange(255)
UPPER_EDGES = (LEVELS + 0.5) / 255


def gaussian(x: Floats, sigma: float) -> Floats:
    return scipy.special.ndtr((UPPER_EDGES - x) / sigma)


def shot(x: Floats, photons: float) -> Floats:
    level_of_count = np.rint(np.arange(np.ceil(photons) + 1) / photons * 255)
    largest_count = np.searchsorted(level_of_count, LEVELS, side="right") - 1
    return scipy.special.pdtr(largest_count, x * photons)


def impulse(x: Floats, probability: float) -> Floats:
    return probability + (1 - 2 * probability) * (x < UPPER_EDGES)


def speckle(x: Floats, sigma: float) -> Floats:
    with np.errstate(divide="ignore"):  # black stays black
        return scipy.special.ndtr((UPPER_EDGES - x) / (x * sigma))


@dataclass(frozen=True)
class Noise:
    law: Callable[[Floats, float], Floats]
    paper_strength: float
    max_strength: float
    strength_means: str

    def changed_share(self, level: int, strength: float) -> float:
        """Of the pixels of one grey level."""
        below = self.law(np.array([[level / 255]]), strength)[0]
        return float(1 - below[level] + below[level - 1])


PAPER_NOISES = ("gaussian", "shot", "impulse", "speckle")  # what `all` means
NOISES = {
    "gaussian": Noise(gaussian, 0.08, 10, "σ, for pixels from 0 to 1"),
    "shot": Noise(shot, 60, 1e6, "the photon count of a white pixel"),
    "impulse": Noise(impulse, 0.03, 0.5, "the probability of black, and that of white"),
    "speckle": Noise(speckle, 0.15, 10, "σ, relative to the pixel"),
}
