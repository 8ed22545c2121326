"""A variant: which noise, on how much of the data. Parsed from what people type."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from datasets_spec.errors import NoisydtError
from datasets_spec.games import FRAME_BYTES, FRAME_SHAPE
from datasets_spec.noise import NOISES, OTHER_NAMES, PAPER_NOISES, Corruption, Noise
from datasets_spec.own_noise import fingerprint, is_own, own_noise
from datasets_spec.support.options import as_share, comma_list

PAPER_RATIOS = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)
SEVERITIES = (1, 2, 3, 4, 5)
DARK_GREY = 80  # some noises spare dark pixels, and Atari screens have many

Choice = str | float | Corruption | Sequence[str | float | Corruption] | None


@dataclass(frozen=True)
class Variant:
    noise: str = "clean"
    ratio: float = 0.0
    strength: float = 0.0
    unit: str = "episode"
    code: str | None = None  # the fingerprint of a user's own function

    @property
    def has_own_strength(self) -> bool:
        """Other than the usual one."""
        known = NOISES.get(self.noise)
        return self != CLEAN and not (known and self.strength == known.usual_strength)

    @property
    def name(self) -> str:
        return self._name(f"-{self.ratio!r}") if self != CLEAN else "clean"

    @property
    def test_name(self) -> str:
        """Of the noise alone, as on every screen of a test."""
        return self._name("")

    def on_every_screen(self) -> Variant:
        return Variant(self.noise, 1.0, self.strength, code=self.code)

    def as_test_options(self) -> dict[str, object]:
        """For `evaluate`."""
        return {"noise": self.noise, "strength": self.strength} if self != CLEAN else {}

    def _name(self, ratio: str) -> str:
        name = self.noise + ratio
        if self.has_own_strength:
            name += f"-strength{self.strength!r}".removesuffix(".0")
        name += f"-{self.code}" if self.code else ""
        name += "" if self.unit == "episode" else f"-{self.unit}"
        return re.sub(r"[^\w.+-]", ".", name)  # it becomes a file's name

    def noisy_steps(self, steps: int, seed: int) -> NDArray[np.bool_]:
        """Exactly round(ratio × steps) steps, which include those of any lower ratio."""
        rank = np.arange(steps, dtype=np.int32)
        if self.unit == "frame":
            # RandomState, because NumPy keeps only its streams the same across releases.
            np.random.RandomState([seed, 1]).shuffle(rank)
        return rank < round(self.ratio * steps)


CLEAN = Variant()


def parse_ratio(text: str) -> float:
    if 0 <= (ratio := as_share(text)) <= 1:
        return ratio
    hint = f"For {ratio:g} percent write {ratio:g}%." if 1 < ratio <= 100 else "Write 0.6 or 60%."
    raise NoisydtError(
        f"The ratio must be a number from 0 to 1, not {text!r}. {hint} "
        "A comma separates ratios; the decimal mark is a point."
    )


def find_noise(name: str) -> Noise:
    if is_own(name):
        return own_noise(name)
    if name not in NOISES:
        raise NoisydtError(
            f"Unknown noise {name!r}. Use {', '.join(NOISES)} or my_module:my_function. For "
            "clean screens, name no noise."
        )
    return NOISES[name]


def parse_strength(name: str, strength: float) -> float:
    noise = find_noise(name)
    if is_own(name):
        if not math.isfinite(strength):
            raise NoisydtError(f"The strength of {name} must be a finite number, not {strength}.")
        return float(strength)
    usual = f"{noise.usual_strength:g}"
    if not 0 < strength <= noise.max_strength or (noise.is_whole and strength % 1):
        whole = "a whole number " * noise.is_whole
        raise NoisydtError(
            f"The strength of {name} noise is {noise.strength_means}: {whole}above 0 and at most "
            f"{noise.max_strength:g}, not {strength:g}. The usual one is {usual}."
        )
    if strength not in noise.severities and _changed_pixels(noise, strength) < 1:
        raise NoisydtError(
            f"At strength {strength:g}, {name} noise changes less than one pixel in a frame, "
            f"once rounded to grey levels. Give a stronger one: the usual one is {usual}."
        )
    return float(strength)


def _changed_pixels(noise: Noise, strength: float) -> float:
    if noise.law:
        below = noise.law(np.array([[DARK_GREY / 255]]), strength)[0]
        return float(1 - below[DARK_GREY] + below[DARK_GREY - 1]) * FRAME_BYTES
    assert noise.function
    frame = np.random.RandomState(0).randint(1, 256, (1, *FRAME_SHAPE), dtype=np.uint8)
    return (noise.function(frame.copy(), strength, np.random.default_rng(0)) != frame).sum()


def words(choice: Choice, everything: Sequence[object]) -> list[str]:
    """The items of a comma list, with `all` spelt out."""
    typed = [] if choice is None else [word.strip() for word in comma_list(choice).split(",")]
    typed = [word if is_own(word) else word.lower() for word in typed if word]
    return [str(each) for word in typed for each in (everything if word == "all" else [word])]


def noise_names(noise: Choice) -> list[str]:
    names = (name.replace(".py:", ":") for name in words(noise, PAPER_NOISES))
    return list(dict.fromkeys(OTHER_NAMES.get(name, name) for name in names))


def parse_severities(severity: Choice) -> list[int]:
    typed = words(severity, SEVERITIES)
    if wrong := [word for word in typed if word not in map(str, SEVERITIES)]:
        raise NoisydtError(f"A severity is 1, 2, 3, 4, 5 or all, not {wrong[0]!r}.")
    return list(map(int, typed))


def parse_variants(
    noise: Choice,
    ratio: Choice,
    strength: float | None = None,
    unit: str = "episode",
    severity: Choice = None,
) -> list[Variant]:
    """Every noise at every severity and ratio, in the order given and without repeats."""
    names, severities = noise_names(noise), parse_severities(severity)
    ratios = [parse_ratio(word) for word in words(ratio, PAPER_RATIOS)]
    if names in ([], ["clean"], ["none"]):
        if any(ratios) or strength is not None or severities:
            raise NoisydtError(
                f"A ratio, strength or severity needs a noise. Give --noise: {', '.join(NOISES)} "
                "or all."
            )
        return [CLEAN]
    noises = {name: find_noise(name) for name in names}
    if not ratios:
        raise NoisydtError("A noise needs a ratio. Give --ratio, such as 0.6, 60% or all.")
    if strength is not None and severities:
        raise NoisydtError("A severity picks a strength. Give only one of the two.")
    if strength is not None and len(names) > 1:
        raise NoisydtError(
            "A strength means something else in each noise. Give one noise with it, or a severity."
        )
    variants = []
    for name, found in noises.items():
        strengths = [found.severities[level - 1] for level in severities or [found.usual_severity]]
        for typed in strengths if strength is None else [strength]:
            each = parse_strength(name, typed)
            code = fingerprint(name, each) if is_own(name) else None
            variants += [Variant(name, r, each, unit, code) if r else CLEAN for r in ratios]
    return list(dict.fromkeys(variants))


def parse_test_noises(
    noise: Choice, strength: float | None = None, severity: Choice = None
) -> list[Variant]:
    """Each noise on every screen."""
    names = [name for name in noise_names(noise) if name not in ("none", "clean")]
    if not names and (strength is not None or severity is not None):
        raise NoisydtError("A strength or severity needs a noise. Give --test-noise (noise=) too.")
    return parse_variants(names, 1, strength, severity=severity) if names else []
