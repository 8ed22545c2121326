import numpy as np
import pytest
from scipy import stats

from datasets_spec import NoisydtError
from datasets_spec.noising import add_noise
from oracles.shards import make_episodes, write_dopamine
from tests.stores import arrays


def formula(noise, x, strength, random):
    """The paper's equations, in float64."""
    if noise == "gaussian":
        y = x + random.normal(0, strength, x.shape)
    elif noise == "shot":
        y = random.poisson(strength * x) / strength
    elif noise == "speckle":
        y = x + x * random.normal(0, strength, x.shape)
    else:
        draw = random.random(x.shape)
        y = np.where(draw < strength, 0, np.where(draw < 2 * strength, 1, x))
    return np.rint(np.clip(y, 0, 1) * 255).astype(np.uint8)


def distance(one, other):
    """Kolmogorov's, between two samples of grey levels."""
    one, other = (
        np.bincount(each.ravel(), minlength=256).cumsum() / each.size for each in (one, other)
    )
    return np.abs(one - other).max()


PAPER = [("gaussian", 0.08), ("shot", 60), ("impulse", 0.03), ("speckle", 0.15)]
OTHER = [("gaussian", 0.38), ("shot", 3), ("shot", 2.5), ("impulse", 0.5), ("speckle", 0.6)]


@pytest.mark.parametrize(("noise", "strength"), PAPER + OTHER)
def test_each_noise_follows_its_formula(noise, strength):
    random = np.random.default_rng(0)
    for level in (0, 1, 30, 128, 240, 255):
        clean = np.full((60, 84, 84), level, np.uint8)
        expected = formula(noise, clean / 255, strength, random)
        # 0.0042 is the critical distance at p = 0.001; being off by one grey level gives 0.01.
        assert distance(add_noise(clean, noise, strength, seed=level), expected) < 0.0045


@pytest.mark.parametrize(("noise", "strength"), PAPER)
def test_stores_get_the_papers_strength(build, noise, strength):
    clean, noisy = (arrays(store)["data/frames"][:80] for store in build(noise, "0,1"))
    assert distance(noisy, formula(noise, clean / 255, strength, np.random.default_rng(0))) < 0.0045


def test_pixels_frames_and_seeds_are_independent():
    clean = np.full((40, 84, 84), 128, np.uint8)
    noisy = add_noise(clean, "gaussian", 0.08, seed=0).ravel()
    others = [np.roll(noisy, lag) for lag in (1, 2, 3, 4, 84, 84 * 84)]
    others += [
        add_noise(clean, "gaussian", 0.08, seed=1),
        add_noise(clean, "speckle", 0.15, seed=0),
    ]
    for other in others:
        assert abs(stats.pearsonr(noisy.astype(float), other.ravel().astype(float))[0]) < 0.008


def test_a_frames_noise_depends_only_on_its_position():
    clean = np.full((9, 84, 84), 128, np.uint8)
    whole = add_noise(clean, "shot", 60, seed=3)
    assert np.array_equal(add_noise(clean[5:], "shot", 60, seed=3, position=5), whole[5:])


@pytest.mark.parametrize("unit", ["episode", "frame"])
def test_ratios_are_exact_and_nested(build, unit):
    ratios = [0, 0.1234, 0.6, 1]
    clean, *_, full = found = [arrays(store) for store in build("gaussian", ratios, unit=unit)]
    lower = clean["data/noisy"]
    for ratio, variant in zip(ratios, found, strict=True):
        mask = variant["data/noisy"]
        assert mask.sum() == round(ratio * 1500) and mask[lower].all()
        assert mask[: mask.sum()].all() == (unit == "episode" or ratio in (0, 1))
        assert np.array_equal((variant["data/frames"] != clean["data/frames"]).any((1, 2)), mask)
        assert np.array_equal(variant["data/frames"][mask], full["data/frames"][mask])
        for name in clean.keys() - {"data/frames", "data/noisy"}:
            assert np.array_equal(variant[name], clean[name])
        lower = mask


@pytest.mark.parametrize(
    ("noise", "strength"), [("gaussian", 4e-4), ("impulse", 1e-6), ("speckle", 1e-3)]
)
def test_a_strength_that_changes_no_pixel_is_refused(build, tmp_path, noise, strength):
    frame = np.full((84, 84), 90, np.uint8)
    assert np.array_equal(add_noise(frame, noise, strength, seed=0), frame)
    with pytest.raises(NoisydtError, match="changes less than one pixel"):
        build(noise, 1, strength=strength)
    assert not (tmp_path / "stores").exists()


@pytest.mark.parametrize(("noise", "strength"), [("gaussian", 1e-3), ("shot", 1e6)])
def test_a_faint_strength_that_changes_pixels_is_kept(build, noise, strength):
    faint, clean = (arrays(s)["data/frames"] for s in build(noise, "1,0", strength=strength))
    assert (faint != clean).mean() > 1 / 84**2


def test_no_store_is_called_noisy_with_the_clean_ones_frames(build, tmp_path):
    (dark,) = make_episodes([5])
    dark.frames[:] = 1
    logs = write_dopamine(tmp_path / "logs", [[dark]])
    for noise, ratio, strength in [("speckle", 1, 0.01), ("gaussian", 0.01, None)]:
        with pytest.raises(NoisydtError, match="changes no pixel"):
            build(noise, ratio, strength=strength, source=logs)
    assert [path.name for path in tmp_path.glob("stores/Breakout/*/*")] == ["clean.zarr"]
