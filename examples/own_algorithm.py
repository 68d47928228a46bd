"""Your own algorithm: REINFORCE (Williams, 1992). From this directory:

a3c train -e CartPole-v1 --algo own_algorithm:Reinforce -l /tmp/reinforce --target-score 200
"""

from typing import Annotated

import numpy as np
import tensorflow as tf

from a3c_trainer import Algorithm, UsageError, setting


class Reinforce(Algorithm):
    class Settings(Algorithm.Settings):
        batch_size: Annotated[int, setting("steps in one gradient", low=2)] = 256

    def __init__(self, settings, context):
        super().__init__(settings, context)
        if context.is_recurrent:
            raise UsageError("Reinforce learns from single steps, so it has no LSTM")
        self.playing = [[] for _ in range(context.num_envs)]  # Each one's episode so far.
        self.finished = []  # Steps whose returns are known.

    def heads(self):
        return {"policy": self.distribution.size}  # It has no critic.

    def learn(self, trajectory, optimiser):
        for t, env in np.argwhere(trajectory.valid):
            episode, at = self.playing[env], (t, env)
            step = trajectory.observations[at], trajectory.actions[at], trajectory.rewards[at]
            episode.append(step)
            if trajectory.terminated[at] or trajectory.truncated[at]:
                return_ = 0.0
                while episode:
                    observation, action, reward = episode.pop()
                    return_ = reward + self.settings.gamma * return_
                    self.finished.append((observation, action, return_))

        self.context.rng.shuffle(self.finished)
        while len(self.finished) >= self.settings.batch_size:  # Every batch has the same shape.
            batch = [self.finished.pop() for _ in range(self.settings.batch_size)]
            observations, actions, returns = map(np.array, zip(*batch, strict=True))
            optimiser.step(
                observations, actions, (returns - returns.mean()) / (returns.std() + 1e-8)
            )

    def loss(self, params, observations, actions, returns):
        policy = self.network(params, observations[None]).policy[0]  # As one step of many copies.
        loss = -tf.reduce_mean(self.distribution.log_prob(policy, actions) * returns)
        entropy = tf.reduce_mean(self.distribution.entropy(policy))
        return loss, {"policy_loss": loss, "entropy": entropy}
