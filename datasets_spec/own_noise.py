"""A user's own corruption, named `module:function`. Only a request to apply it imports it."""

import ast
import functools
import importlib
import inspect
import math
import numbers
import os
import re
import sys
import textwrap
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
import xxhash

from datasets_spec.corruptions import Frames
from datasets_spec.errors import NoisydtError
from datasets_spec.games import FRAME_SHAPE
from datasets_spec.noise import Noise

SIGNATURE = "f(frames, strength, rng) -> frames"
PROBE_FRAMES = 32


def is_own(noise: str) -> bool:
    return ":" in noise


def own_noise(name: str) -> Noise:
    """Its module is looked for where Python looks, and then in the current folder."""
    if not re.fullmatch(r"\w+(\.\w+)*:\w+", name) or len(name.encode()) > 150:
        raise NoisydtError(
            f"{name!r} names no function. Write my_module:my_function, for a function at the top "
            "of a module that is installed or lies in the current folder."
        )
    look_in(os.getcwd())
    module_name, _, function_name = name.partition(":")
    try:
        module = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        raise NoisydtError(
            f"Cannot import {module_name}: {_cause(error)}. It must be installed or lie in the "
            "current folder, and run without an error."
        ) from error
    if not callable(function := getattr(module, function_name, None)):
        where = getattr(module, "__file__", None) or module_name
        raise NoisydtError(f"{where} has no function {function_name}. Define it as {SIGNATURE}.")
    severities = getattr(function, "severities", (1, 2, 3, 4, 5))
    if np.shape(severities) != (5,) or not all(isinstance(s, numbers.Real) for s in severities):
        raise NoisydtError(f"{name}.severities must be five numbers, not {severities!r}.")
    checked = functools.partial(_apply, name, function)
    return Noise("its second argument", tuple(severities), math.inf, function=checked)


def look_in(*folders: str) -> None:
    # Last, so that a user's torch.py shadows nothing.
    sys.path += [folder for folder in folders if folder not in sys.path]


def homes(noises: Iterable[str]) -> list[str]:
    """Where another process must look for those of these noises that were imported here."""
    modules = [sys.modules.get(noise.partition(":")[0]) for noise in noises if is_own(noise)]
    return [
        str(Path(file).parents[module.__name__.count(".") + hasattr(module, "__path__")])
        for module in modules
        if module and (file := getattr(module, "__file__", None))
    ]


def _apply(
    name: str, function: object, frames: Frames, strength: float, rng: np.random.Generator
) -> Frames:
    assert callable(function)
    shape = frames.shape
    try:
        made = function(frames, strength, rng)
    except Exception as error:
        raise NoisydtError(f"{name} failed: {_cause(error)}. It must be {SIGNATURE}.") from error
    if not isinstance(made, np.ndarray):
        raise NoisydtError(f"{name} must return a NumPy array, not {type(made).__name__}.")
    if made.dtype != np.uint8 or made.shape != shape:
        raise NoisydtError(
            f"{name} must return uint8 {list(shape)}, like its frames, but gave {made.dtype} "
            f"{list(made.shape)}. Round, clip to 0 to 255, and convert."
        )
    return made


def _cause(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".strip().partition("\n")[0].rstrip(".")


def fingerprint(name: str, strength: float) -> str:
    """Of its code, and of what it does to test frames: an edited function gets a new store."""
    function = own_noise(name).function
    assert isinstance(function, functools.partial)

    def outcome() -> bytes:
        frames = np.random.RandomState(0).randint(
            0, 256, (PROBE_FRAMES, *FRAME_SHAPE), dtype=np.uint8
        )
        frames[::2] = frames[::2, ::12, ::12].repeat(12, 1).repeat(12, 2)  # flat, like a screen
        return function(frames, strength, np.random.default_rng(0)).tobytes()

    if (first := outcome()) != outcome():
        raise NoisydtError(
            f"{name} gave other frames for the same input, so its results could not be repeated. "
            "Draw all random numbers from its third argument, rng, and keep no state."
        )
    source = ""
    with suppress(OSError, TypeError, SyntaxError):  # compiled, or typed at a prompt
        source = ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(function.args[1]))))
    return xxhash.xxh3_64_hexdigest(first + source.encode())[:8]


def require_same(name: str, strength: float, code: str) -> None:
    if fingerprint(name, strength) != code:
        raise NoisydtError(
            f"{name} is not the function that was asked for: it has been edited, or this worker "
            "holds another version. Restore it, or restart the Dask workers."
        )
