"""A trained run as an agent: observations, returns-to-go and episode starts in, actions out."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from datasets_spec.errors import NoisydtError
from datasets_spec.support.files import Location
from noisydt.eval.episodes import OBSERVATION_SHAPE, idle_rows
from noisydt.eval.policy import Policy
from noisydt.eval.protocols import Protocol, make_protocol
from noisydt.eval.request import AgentRequest, Asking, EvalOptions
from noisydt.training.hardware import best_device, uses_bfloat16
from noisydt.training.runs import Checkpoint, Run, open_run

# A sharp agent can wait for ever to serve, or loop. After this many steps without a reward, every
# tenth step is sampled as the data's players would have played it, at temperature 1.
PATIENCE, RESTLESS_EVERY = 300, 10


class Agent:
    """Remembers each row's recent steps, and takes the actions it returns to have been played."""

    def __init__(
        self,
        run: Run,
        checkpoint: Checkpoint,
        protocol: Protocol,
        seed: int,
        row_seeds: Sequence[int] = (),
    ) -> None:
        self.config, self.epoch, self.seed = run.config, checkpoint.epoch, seed
        self.game, self.protocol, self.target = run.config.game, protocol.name, protocol.target
        self.__name__ = run.folder.name
        self.temperature = protocol.temperature or 0.0
        settings, device = run.config.settings, best_device()
        bfloat16 = uses_bfloat16(settings.precision, device)
        self._policy = Policy(run.model_at(checkpoint).to(device), bfloat16, settings.cuda_graph)
        self._randoms = [np.random.RandomState(each) for each in row_seeds]
        self._returns, self._waited = np.zeros(0, np.float32), np.zeros(0, np.int64)

    def __call__(
        self, observations: ArrayLike, returns_to_go: ArrayLike, first: ArrayLike
    ) -> NDArray[np.int64]:
        """uint8 [N, 4, 84, 84], float [N] and bool [N] → N actions."""
        stacks, returns, starts = _checked(observations, returns_to_go, first)
        if len(stacks) != len(self._policy.timesteps):
            self._begin(starts)
        self._policy.timesteps[starts] = 0
        self._waited = np.where(starts | (returns != self._returns), 0, self._waited + 1)
        self._returns = returns.copy()
        actions = np.zeros(len(stacks), np.int64)
        if len(rows := np.flatnonzero(~idle_rows(stacks, returns, starts))):
            logits = self._policy.logits(rows, stacks[rows], returns[rows])
            # Adding Gumbel noise and taking the largest is sampling from the softmax.
            noise = np.stack([self._randoms[row].gumbel(size=logits.shape[1]) for row in rows])
            actions[rows] = (logits + self._temperatures()[rows, None] * noise).argmax(1)
            self._policy.advance(rows, actions[rows])
        return actions

    def _temperatures(self) -> NDArray[np.float64]:
        is_restless = (self._waited >= PATIENCE) & (self._waited % RESTLESS_EVERY == 0)
        return np.where(is_restless & (0 < self.temperature < 1), 1.0, self.temperature)

    def _begin(self, starts: NDArray[np.bool_]) -> None:
        if not starts.all():
            raise NoisydtError(
                f"The agent has not seen these {len(starts)} row(s) start. Set `first` for all of "
                "them in the first call, and keep their number the same from then on."
            )
        self._policy.reset(len(starts))
        self._returns, self._waited = np.zeros(len(starts), "f4"), np.zeros(len(starts), np.int64)
        more = range(len(self._randoms), len(starts))
        self._randoms += [np.random.RandomState([self.seed, row]) for row in more]


def _checked(
    observations: ArrayLike, returns_to_go: ArrayLike, first: ArrayLike
) -> tuple[NDArray[np.uint8], NDArray[np.float32], NDArray[np.bool_]]:
    stacks: NDArray[Any] = np.asarray(observations)
    returns, starts = np.asarray(returns_to_go, np.float32), np.asarray(first, bool)
    if stacks.dtype != np.uint8 or stacks.shape[1:] != OBSERVATION_SHAPE:
        raise NoisydtError(
            f"The agent takes uint8 observations of shape [N, 4, 84, 84], not {stacks.dtype} "
            f"{list(stacks.shape)}. Give grey levels; for one game, observation[None]."
        )
    if not returns.shape == starts.shape == (len(stacks),) or not np.isfinite(returns).all():
        raise NoisydtError(
            f"Give a finite return-to-go and a `first` for each of the {len(stacks)} observations, "
            f"as two lists, not {returns.tolist()!s:.40} and {starts.tolist()!s:.40}."
        )
    return stacks, returns, starts


def load_agent(run: Location, protocol: str | None = None, **options: Any) -> Agent:
    """A run's last checkpoint. The options are `epoch`, `temperature`, `target` and `seed`."""
    request = AgentRequest(protocol=protocol, **options)
    opened = open_run(run)
    rules = make_protocol(opened.config, EvalOptions(**request.part(Asking)))
    seed = opened.config.seed if request.seed is None else request.seed
    return Agent(opened, opened.checkpoint(request.epoch), rules, seed)
