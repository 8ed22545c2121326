"""The games of DQN-Replay, and how they were played."""

import difflib
import functools
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from datasets_spec.errors import NoisydtError

if TYPE_CHECKING:
    from ale_py import ALEInterface
    from gymnasium.envs.registration import EnvSpec

FRAME_SHAPE = (84, 84)
FRAME_BYTES = FRAME_SHAPE[0] * FRAME_SHAPE[1]
FRAME_SKIP = 4
STICKY_ACTIONS = 0.25
MAX_EPISODE_STEPS = 27_000


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# The data was recorded with the ROMs of atari-py 0.2.5; for these games ale-py ships another.
CHANGED_ROMS = _names("""
    Amidar Assault Atlantis BankHeist BattleZone Berzerk Carnival Centipede Defender DemonAttack
    DoubleDunk Gopher Gravitar IceHockey Kaboom Krull KungFuMaster MsPacman NameThisGame Pitfall
    Pooyan Riverraid RoadRunner Skiing SpaceInvaders Tennis Tutankham Venture VideoPinball
    WizardOfWor YarsRevenge""")
GAMES = CHANGED_ROMS | _names("""
    AirRaid Alien Asterix Asteroids BeamRider Bowling Boxing Breakout ChopperCommand CrazyClimber
    ElevatorAction Enduro FishingDerby Freeway Frostbite Hero Jamesbond JourneyEscape Kangaroo
    MontezumaRevenge Phoenix Pong PrivateEye Qbert Robotank Seaquest Solaris StarGunner TimePilot
    UpNDown Zaxxon""")
# RL Unplugged, the copy that is still public, has 46 of them.
PUBLIC_GAMES = GAMES - _names("""
    AirRaid Asteroids Berzerk Bowling Defender ElevatorAction JourneyEscape Kaboom
    MontezumaRevenge Pitfall PrivateEye Skiing Solaris Tennis Tutankham Venture""")


@dataclass(frozen=True)
class PaperGame:
    """The paper's settings for a game, and its reference scores in game points."""

    context: int
    target: float
    random_score: float
    human_score: float
    lowest_score: float = 0


PAPER_GAMES = {
    "Breakout": PaperGame(30, 90, 1.7, 30.5),
    "Qbert": PaperGame(30, 14_000, 163.9, 13_455),
    "Pong": PaperGame(50, 20, -20.7, 14.6, -21),
    "Seaquest": PaperGame(30, 1_150, 68.4, 42_054.7),
}


def _key(name: str) -> str:
    bare = re.sub(r"^ale/|(noframeskip|deterministic)?-v\d$|['\u2019]s\b", "", name.strip().lower())
    return re.sub(r"[\W_]", "", bare)


_BY_KEY = {_key(game): game for game in sorted(GAMES)}


def match_game(name: str) -> str | None:
    """The game that `seaquest`, `Q*bert`, `ms_pacman` or `ALE/Pong-v5` means, if any."""
    return _BY_KEY.get(_key(name))


def parse_game(name: str) -> str:
    if game := match_game(name):
        return game
    close = difflib.get_close_matches(_key(name)[:40], _BY_KEY, n=1, cutoff=0.7)
    hint = f"Did you mean {_BY_KEY[close[0]]}?" if close else f"Use {', '.join(sorted(GAMES))}."
    raise NoisydtError(f"Unknown game {name!r}. {hint}")


def rom_id(game: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", game).lower()


def load_console(game: str, seed: int = 0) -> ALEInterface:
    """The emulator as DQN-Replay had it."""
    import ale_py.roms  # slow to import, and readers of a store do not need it

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    console = ale_py.ALEInterface()
    console.setInt("random_seed", seed)
    console.setFloat("repeat_action_probability", STICKY_ACTIONS)
    console.loadROM(str(ale_py.roms.get_rom_path(rom_id(game))))
    return console


def environment_spec(game: str, **options: object) -> EnvSpec:
    """Of `noisydt.make_env`, for `gymnasium.make`."""
    from gymnasium.envs.registration import EnvSpec

    return EnvSpec(f"noisydt/{game}-v0", "noisydt:make_env", kwargs={"game": game} | options)


@functools.cache  # loading a ROM takes a while
def action_count(game: str) -> int:
    return len(load_console(game).getMinimalActionSet())
