"""The statistics, against SciPy's and in simulation with the paper's own spreads."""

import csv
from collections import defaultdict

import numpy as np
import pytest
from scipy import stats

from noisydt.studies.inference import compare, interquartile_mean, mean_margin
from noisydt.studies.tuning import halve, training_cost
from tests.stores import REPOSITORY

GAMES = ["Breakout", "Qbert", "Pong", "Seaquest"]
STUDIES = 1000
FIVE_PERCENT = 0.05 + 2 * (0.05 * 0.95 / STUDIES) ** 0.5  # within simulation error


def paper(game):
    """The control's mean, its four runs' deviation, and the means of the 20 noisy cells."""
    means = defaultdict(list)
    with (REPOSITORY / "noisydt/studies/paper_scores.csv").open() as file:
        for row in csv.DictReader(file):
            means[row["game"], row["ratio"] == "0.0"].append(float(row["mean"]))
    return (
        np.mean(means[game, True]),
        np.std(means[game, True], ddof=1),
        np.array(means[game, False]),
    )


def share_helped(means, deviations, cells=slice(None), judge=compare, seed_effect=0):
    """The first of each is the control's."""
    random, hits = np.random.default_rng(0), 0
    for _ in range(STUDIES):
        luck = random.normal(size=(len(means), 3)) + seed_effect * random.normal(size=3)
        control, *others = np.array(means)[:, None] + np.array(deviations)[:, None] * luck
        hits += any(found.verdict == "helps" for found in judge(control, others)[cells])
    return hits / STUDIES


def test_the_intervals_are_scipys_dunnett():
    random = np.random.default_rng(1)
    control, cells = random.normal(size=5), [random.normal(size=n) + 1 for n in (3, 3, 4, 6)]
    low, high = stats.dunnett(*cells, control=control, rng=0).confidence_interval()
    found = compare(control, cells)
    assert [each.difference - each.margin for each in found] == pytest.approx(low, abs=0.01)
    assert [each.difference + each.margin for each in found] == pytest.approx(high, abs=0.01)
    (alone,) = compare(control, cells[:1])
    assert alone.difference + alone.margin == pytest.approx(
        stats.ttest_ind(cells[0], control).confidence_interval().high
    )


@pytest.mark.parametrize("game", GAMES)
def test_with_no_effect_few_studies_show_any_help(game):
    mean, deviation, _ = paper(game)
    assert share_helped([mean] * 21, [deviation] * 21) <= FIVE_PERCENT


def test_seeds_shared_between_cells_do_not_add_false_help():
    assert share_helped([0] * 21, [1] * 21, seed_effect=1) <= FIVE_PERCENT


@pytest.mark.parametrize("game", ["Breakout", "Qbert"])
def test_cells_that_lose_as_in_the_paper_do_not_add_false_help(game):
    mean, deviation, cells = paper(game)
    means = np.append(mean, np.minimum(cells, mean))
    assert share_helped(means, deviation * means / mean) <= FIVE_PERCENT


@pytest.mark.parametrize("collapsed", [5, 10, 15])
def test_collapsed_cells_do_not_add_false_help(collapsed):
    mean, deviation, _ = paper("Breakout")
    sound = 21 - collapsed
    assert (
        share_helped([mean] * sound + [4] * collapsed, [deviation] * sound + [1] * collapsed)
        <= FIVE_PERCENT
    )


@pytest.mark.parametrize("game", GAMES)
def test_four_deviations_are_found(game):
    mean, deviation, _ = paper(game)
    assert (
        share_helped([mean, mean + 4 * deviation] + [mean] * 19, [deviation] * 21, slice(1)) >= 0.8
    )


def share_tuned(effect, growth):
    """How often cell 7 wins and is confirmed; how often any cell is."""
    random, right, confirmed = np.random.default_rng(0), 0, 0
    for _ in range(STUDIES):
        own = random.normal(size=20)  # half of a run's variance stays with it from round to round

        def score(cells, share, own=own):
            return {
                c: effect * growth(share) * (c == 7) + (own[c] + random.normal()) / 2**0.5
                for c in cells
            }

        winner = halve(range(20), score)
        (found,) = compare(random.normal(size=3), [random.normal(size=3) + effect * (winner == 7)])
        confirmed += found.verdict == "helps"
        right += found.verdict == "helps" and winner == 7
    return right / STUDIES, confirmed / STUDIES


@pytest.mark.parametrize("growth", [lambda share: 1, lambda share: share])
def test_tuning_finds_four_deviations_even_if_they_grow_with_training(growth):
    assert share_tuned(4, growth)[0] >= 0.8


def test_tuning_confirms_nothing_when_nothing_helps():
    assert share_tuned(0, lambda share: 1)[1] <= FIVE_PERCENT


def test_tuning_costs_at_most_a_third_of_the_grid():
    trained = {}

    def score(cells, share):
        trained.update(dict.fromkeys(cells, share))
        return {cell: cell for cell in cells}

    assert halve(range(20), score) == 19
    assert sum(trained.values()) + 6 == training_cost(20, 3) <= 21 * 3 / 3


def test_one_seed_or_no_spread_gives_no_verdict():
    assert [found.verdict for found in compare([1], [[50, 51]])] == [None]
    assert [found.verdict for found in compare([1, 2], [[50], [50, 51]])] == [None, "helps"]
    assert [found.verdict for found in compare([0.1] * 3, [[0.7] * 3])] == [None]
    assert mean_margin([3]) is None


def test_the_seeds_said_to_settle_a_cell_do_so_most_of_the_time():
    unit = np.array([-1.0, 0, 1])
    needed = compare(unit, [unit + 1.5] + [unit] * 7)[0].seeds_needed
    random = np.random.default_rng(0)
    runs = random.normal(size=(300, 9, needed)) + np.array([0, 1.5] + [0] * 7)[:, None]
    assert (
        0.75
        < np.mean([compare(control, cells)[0].verdict == "helps" for control, *cells in runs])
        < 0.97
    )


def test_the_seeds_needed_for_one_cell_are_the_t_tests():
    (found,) = compare([0, 2**0.5], [[1, 1 + 2**0.5]])
    assert found.seeds_needed == 17  # the textbook size for one deviation at 80% power


def test_the_interquartile_mean_weighs_games_alike_and_resamples_within_them():
    middle, (low, high) = interquartile_mean([[0, 1, 2, 3], [4, 5, 6, 100, 1000]])
    assert middle == (2 + 3 + 4 + 5) / 4 and low < middle < high
    assert interquartile_mean([[1, 1], [3, 3]]) == (2, (2, 2))
    assert interquartile_mean([[1], [3, 5]]) == (2, None)
