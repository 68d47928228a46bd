"""A goal environment, in Gymnasium-Robotics' convention: reading its goals, and paying for them."""

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from a3c_trainer.environments.encoder import GOAL_KEYS, Encoder
from a3c_trainer.environments.spaces import Env, leaves_of
from a3c_trainer.errors import UsageError
from a3c_trainer.rl.trajectory import Floats

TRIED_STEPS = 30


def has_goals(env: Env) -> bool:
    keys = getattr(env.observation_space, "spaces", ())
    return all(key in keys for key in GOAL_KEYS) and env.has_wrapper_attr("compute_reward")


class Goals:
    """It works on packed observations, in which a goal is a flat row of numbers."""

    def __init__(self, env: Env, encoder: Encoder, clips_rewards: bool = False) -> None:
        """Raises UsageError if its goals cannot be relabelled."""
        if not has_goals(env):
            raise UsageError(f"it needs {' and '.join(GOAL_KEYS)}, and a method compute_reward")
        self._layout, self._clips = encoder.layout, clips_rewards
        self._compute_reward = env.get_wrapper_attr("compute_reward")
        if not self._layout.goals:
            raise UsageError("the network must see both goals, as vectors of one size")
        if self._layout.depth > 1 and not self._layout.images:
            raise UsageError("--frame-stack must be 1")
        self._space = dict(leaves_of(env.observation_space))[GOAL_KEYS[:1]]
        self._takes_batches = False
        pixels = self._layout.pixels  # The other numbers are read apart from those.
        self._achieved, self._desired = (
            slice(x.start - pixels, x.stop - pixels) for x in self._layout.goal_places
        )
        self._try(env, encoder)

    def achieved(self, observations: NDArray[Any]) -> Floats:
        return self._numbers(observations)[:, self._achieved]

    def desired(self, observations: NDArray[Any]) -> Floats:
        return self._numbers(observations)[:, self._desired]

    def aim(self, observations: NDArray[Any], rows: Any, goals: Floats) -> None:
        """Give these rows other goals, in place."""
        self._numbers(observations)[rows, self._desired] = goals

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
