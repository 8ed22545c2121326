import numpy as np
import pytest
from ale_py import roms
from hypothesis import given
from hypothesis import strategies as st

from datasets_spec import NoisydtError
from datasets_spec.games import GAMES, action_count, parse_game, rom_id
from datasets_spec.variants import parse_ratio, parse_variants
from noisydt.pipeline.request import DataOptions
from noisydt.training.recipes import make_recipe
from noisydt.training.request import TrainRequest


def parse_steps(text):
    return DataOptions(steps=text).steps


@pytest.mark.parametrize(
    ("typed", "game"),
    [
        ("seaquest", "Seaquest"),
        ("Q*bert", "Qbert"),
        (" ms_pacman ", "MsPacman"),
        ("Ms. Pac-Man", "MsPacman"),
        ("ALE/Pong-v5", "Pong"),
        ("BreakoutNoFrameskip-v4", "Breakout"),
        ("Montezuma's Revenge", "MontezumaRevenge"),
    ],
)
def test_games_as_people_type_them(typed, game):
    assert parse_game(typed) == game


def test_an_unknown_game_suggests_the_nearest():
    with pytest.raises(NoisydtError, match="Did you mean Breakout"):
        parse_game("Brekout")


def test_every_game_has_a_rom_and_its_own_actions():
    assert {rom_id(game) for game in GAMES} <= set(roms.get_all_rom_ids())
    assert [action_count(g) for g in ("Breakout", "Pong", "Qbert", "Seaquest")] == [4, 6, 6, 18]


@given(st.integers(0, 1000))
def test_spellings_of_a_ratio_name_one_store(per_mille):
    spellings = [
        per_mille / 1000,
        f"{per_mille / 1000:.4f}",
        f" {per_mille / 10} %",
        f"{per_mille}e-3",
    ]
    assert len({parse_variants("Speckle", text)[0].name for text in spellings}) == 1


@given(st.text(max_size=12) | st.from_regex(r"-?[0-9.]{1,4}(e-?[0-9]{1,9})?[%km]?", fullmatch=True))
def test_any_text_is_parsed_or_refused(text):
    for parse, low, high in [(parse_ratio, 0, 1), (parse_steps, 1, 2**31)]:
        try:
            assert parse(text) == "all" or low <= parse(text) <= high
        except NoisydtError as error:
            assert repr(text) in str(error)


def test_names_of_variants():
    def names(*request):
        return [variant.name for variant in parse_variants(*request)]

    assert names("speckle, shot", ".60,0,60%") == ["speckle-0.6", "clean", "shot-0.6"]
    assert names("speckle", 0.6, 0.15) == ["speckle-0.6"]
    assert names("shot", 1, 25, "frame") == ["shot-1.0-strength25-frame"]
    assert names("shot", 0, 25, "frame") == names(None, None) == ["clean"]
    assert len(names("all", "all")) == 21
    assert names("shot", np.linspace(0, 1, 6)) == names("shot", "all")


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (("speckle", "60"), "write 60%"),
        (("speckle", "0,6"), "decimal mark"),
        (("speckle", "nan"), "from 0 to 1"),
        (("salt", 0.5), "Unknown noise 'salt'"),
        (("speckle", None), "needs a ratio"),
        ((None, 0.5), "needs a noise"),
        (("impulse", 1, 0.6), "at most 0.5"),
        (("gaussian", 1, float("nan")), "above 0"),
        (("all", 1, 0.1), "one noise"),
    ],
)
def test_bad_variants(request_, message):
    with pytest.raises(NoisydtError, match=message):
        parse_variants(*request_)


def test_steps():
    spellings = [500000, 5e5, "500,000", "500_000", "500K", "0.5M", "5e5"]
    assert {parse_steps(text) for text in spellings} == {500_000}
    for text in ["500.000", "0", "-5", "1e99"]:
        with pytest.raises(NoisydtError):
            parse_steps(text)


def test_recipes_take_the_games_context_and_any_override():
    contexts = [make_recipe("paper", game, {}).context for game in ("Pong", "Qbert", "Asterix")]
    assert contexts == [50, 30, 30]
    recipe = make_recipe("fast", "Pong", {"Learning-Rate": "1e-3", "center_frames": "False"})
    assert (recipe.learning_rate, recipe.center_frames) == (1e-3, False)


@pytest.mark.parametrize(
    "override", [{"lr": 1}, {"layers": 1.5}, {"dropout": 1}, {"heads": 7}, {"learning_rate": "nan"}]
)
def test_bad_settings_are_named(override):
    with pytest.raises(NoisydtError, match=next(iter(override))):
        make_recipe("paper", "Pong", override)


@pytest.mark.parametrize("typed", ["context=1 context=10", {"Context": 1, "context": 10}])
def test_a_setting_given_twice_is_refused(typed):
    with pytest.raises(NoisydtError, match="context is set twice, to 1 and 10"):
        TrainRequest(settings=typed)
    assert TrainRequest(settings="context=1,layers=2 context=01").settings == {
        "context": 1,
        "layers": 2,
    }
