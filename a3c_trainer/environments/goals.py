"""A goal environment, in Gymnasium-Robotics' convention: reading its goals, and paying for them."""

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from a3c_trainer.environments.encoder import Encoder
from a3c_trainer.environments.spaces import Env
from a3c_trainer.errors import UsageError
from a3c_trainer.rl.trajectory import Floats

KEYS = ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
TRIED_STEPS = 30


def has_goals(env: Env) -> bool:
    keys = getattr(env.observation_space, "spaces", ())
    return all(key in keys for key in KEYS) and env.has_wrapper_attr("compute_reward")


class Goals:
    """It works on packed observations, in which a goal is a flat row of numbers."""

    def __init__(self, env: Env, encoder: Encoder, clips_rewards: bool = False) -> None:
        """Raises UsageError if its goals cannot be relabelled."""
        if not has_goals(env):
            raise UsageError(f"it needs {ACHIEVED} and {DESIRED}, and a method compute_reward")
        self._layout, self._clips = encoder.layout, clips_rewards
        self._compute_reward = env.get_wrapper_attr("compute_reward")
        self._places, spaces, start = {}, [], 0
        for part in encoder.others:
            if len(part.path) == 1 and part.path[0] in KEYS and not (part.axes or part.bits):
                self._places[part.path[0]] = slice(start, start + part.size)
                spaces.append(part.space)
            start += part.size
        if len(spaces) != 2 or spaces[0].shape != spaces[1].shape:
            raise UsageError("the network must see both goals, as vectors of one shape")
        if self._layout.depth > 1 and not self._layout.images:
            raise UsageError("--frame-stack must be 1")
        self._space, self._takes_batches = spaces[0], False
        self._try(env, encoder)

    def achieved(self, observations: NDArray[Any]) -> Floats:
        return self._numbers(observations)[:, self._places[ACHIEVED]]

    def desired(self, observations: NDArray[Any]) -> Floats:
        return self._numbers(observations)[:, self._places[DESIRED]]

    def aim(self, observations: NDArray[Any], rows: Any, goals: Floats) -> None:
        """Give these rows other goals, in place."""
        self._numbers(observations)[rows, self._places[DESIRED]] = goals

    def rewards(self, achieved: Floats, desired: Floats) -> Floats:
        rewards = self._rewards(achieved, desired)
        return rewards.clip(-1, 1) if self._clips else rewards

    def _numbers(self, observations: NDArray[Any]) -> Floats:
        return observations[:, self._layout.pixels :].view(np.float32)

    def _rewards(self, *flat: Floats) -> Floats:
        space = self._space
        if isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
            goals = [np.array([gym.spaces.unflatten(space, row) for row in x]) for x in flat]
        else:
            goals = [x.reshape(len(x), *space.shape or ()).astype(space.dtype) for x in flat]
        if self._takes_batches:
            return np.asarray(self._compute_reward(*goals, {}), np.float32)
        pairs = zip(*goals, strict=True)
        return np.array([self._compute_reward(*pair, {}) for pair in pairs], np.float32).ravel()

    def _try(self, env: Env, encoder: Encoder) -> None:
        """Relabelled steps would teach another task, unless `compute_reward` gives the rewards."""
        frames, paid, is_over = [], [], True
        env.action_space.seed(0)
        for step in range(TRIED_STEPS):
            if is_over:
                env.reset(seed=step)
            observation, reward, *endings, _ = env.step(env.action_space.sample())
            frames.append(encoder.one(observation))
            paid.append(float(reward))
            is_over = any(endings)
        seen = self._layout.stack([np.concatenate(frames)] * self._layout.depth)
        # With successes too, or a function that judges a whole batch as one would pass.
        pairs = (
            np.tile(self.achieved(seen), (2, 1)),
            np.vstack([self.desired(seen), self.achieved(seen)]),
        )
        try:
            singly = self._rewards(*pairs)
        except Exception as error:
            raise UsageError(f"compute_reward fails with an empty info: {error!r:.200}") from None
        if not np.allclose(singly[:TRIED_STEPS], paid, atol=1e-4):
            raise UsageError("compute_reward does not give the rewards that its steps do")
        self._takes_batches = True
        try:
            together = self._rewards(*pairs)
            self._takes_batches = together.shape == singly.shape and np.allclose(together, singly)
        except Exception:
            self._takes_batches = False
