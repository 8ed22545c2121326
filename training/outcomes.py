"""How much each step counts in the loss: less, if little reward soon follows it."""

import numpy as np
from numpy.typing import NDArray

from datasets_spec import Steps

DISCOUNT = 0.97  # two seconds of play
GOOD_ENOUGH = 60  # a percentile. Above it, a step is only nearer to a reward that was won already


def step_weights(steps: Steps, strength: float) -> NDArray[np.float32]:
    """exp(strength × the standard score of each step's discounted return), with a mean of 1."""
    if not strength:
        return np.ones(len(steps), np.float32)
    rewards, returns, ahead = steps.rewards.tolist(), np.empty(len(steps)), 0.0
    ends = set(steps.episode_ends.tolist())
    for step in reversed(range(len(steps))):
        returns[step] = ahead = rewards[step] + (0 if step + 1 in ends else DISCOUNT * ahead)
    returns = np.minimum(returns, np.percentile(returns, GOOD_ENOUGH))
    weights = np.exp(strength * (returns - returns.max()) / (returns.std() or 1))
    return (weights / weights.mean()).astype(np.float32)
