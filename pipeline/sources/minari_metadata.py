"""What a Minari dataset says of its game, its frames and how it was played.

Minari's own loader would import and call whatever the metadata names, so this reads it as data.
"""

import json
from dataclasses import dataclass
from typing import Any

import msgspec

from datasets_spec.errors import BadShardError
from datasets_spec.games import FRAME_SHAPE, FRAME_SKIP, STICKY_ACTIONS, action_count, match_game
from datasets_spec.info import Note, Origin
from datasets_spec.support.places import Place
from datasets_spec.windows import STACK
from noisydt.pipeline.sources.shards import Label

FILE = "metadata.json"
OUR_KEY = "noisydt"  # the Label of a store that we exported
SCREEN = (210, 160)
LOSSY = Note("lossy", "Minari kept these frames as JPEG, so they differ from the game's own.")
UNPOOLED = Note(
    "unpooled",
    "These frames are single screens. Evaluation shows the brighter of two, so objects that "
    "flicker look different there.",
)


@dataclass(frozen=True)
class Metadata:
    label: Label
    storage: str  # hdf5, arrow or parquet
    episodes: int
    shape: tuple[int, ...]  # of an observation
    is_clipped: bool


def read_metadata(folder: Place) -> Metadata:
    if not folder.is_local:
        raise BadShardError(f"{folder} is a Minari dataset. Copy it to a local folder first.")
    try:
        return _parse(folder, json.loads((folder / FILE).read()))
    except ValueError, LookupError, TypeError, AttributeError, msgspec.ValidationError:
        raise BadShardError(
            f"{folder / FILE} is damaged, or not Minari's. Download the dataset again."
        ) from None


def _parse(folder: Place, raw: dict[str, Any]) -> Metadata:
    storage, episodes = raw.get("data_format", "hdf5"), int(raw["total_episodes"])
    if OUR_KEY in raw:
        return Metadata(msgspec.convert(raw[OUR_KEY], Label), storage, episodes, FRAME_SHAPE, True)

    def refuse(reason: str) -> BadShardError:
        return BadShardError(f"{folder} {reason}. Convert its episodes with write_episodes.")

    spec = json.loads(raw.get("env_spec") or "{}")
    options, wrappers = spec.get("kwargs", {}), spec.get("additional_wrappers", [])
    if not (game := match_game(options.get("game", ""))):
        raise refuse(f"is not known to be of a game of DQN-Replay (it names {spec.get('id')})")
    is_ours = spec["id"].startswith("noisydt/")  # played in make_env
    dqn = next((w["kwargs"] or {} for w in wrappers if w["name"] == "AtariPreprocessing"), None)
    skips = options.get("frameskip", FRAME_SKIP), (dqn or {}).get("frame_skip", 1)
    if sorted(skips, key=str) != [1, FRAME_SKIP]:
        raise refuse(f"was not played with a frame skip of {FRAME_SKIP}")
    if (dqn or {}).get("terminal_on_life_loss"):
        raise refuse("holds single lives, not whole games")
    if options.get("mode") or options.get("difficulty"):
        raise refuse(f"is of another mode or difficulty of {game}")
    actions = json.loads(raw.get("action_space", "{}")).get("n", action_count(game))
    is_full = options.get("full_action_space") and action_count(game) < 18
    if is_full or options.get("continuous") or actions != action_count(game):
        raise refuse(f"was not played with {game}'s minimal set of {action_count(game)} actions")

    by_type = {"rgb": (*SCREEN, 3), "grayscale": SCREEN}.get(options.get("obs_type", "rgb"), ())
    space = json.loads(raw.get("observation_space", "{}"))
    shape = tuple(space.get("shape", ())) if space else by_type
    small = shape in (FRAME_SHAPE, (*FRAME_SHAPE, 1), (STACK, *FRAME_SHAPE))
    if space.get("dtype", "uint8") != "uint8" or not (small or shape[1:] in [(160,), (160, 3)]):
        raise refuse("holds neither the console's screens nor grey uint8 frames of 84×84")

    cautions = [] if is_ours or skips[1] > 1 else [UNPOOLED]
    if options.get("noise"):
        cautions.append(noisy_already(options["noise"]))
    sticky = options.get("repeat_action_probability")
    if is_ours:
        sticky = STICKY_ACTIONS if options["protocol"] == "matched" else 0
    by = f", played by {raw['algorithm_name']}" if raw.get("algorithm_name") else ""
    origin = Origin(f"the Minari dataset {raw.get('dataset_id')}{by}", sticky, cautions)
    return Metadata(Label(game, origin), storage, episodes, shape, False)


def noisy_already(noise: str) -> Note:
    return Note("noisy_already", f"The frames had noise ({noise}) before this store was built.")
