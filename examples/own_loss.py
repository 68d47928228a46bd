"""A3C with one more term. Here: a3c train -e CartPole-v1 --algo own_loss:SmallLogits -l /tmp/own"""

import tensorflow as tf

from a3c_trainer import A3C


class SmallLogits(A3C):
    class Settings(A3C.Settings):
        logit_weight: float = 0.001  # This becomes --logit-weight.

    def loss(self, params, batch, scheduled):
        loss, outputs = super().loss(params, batch, scheduled)
        squares = tf.reduce_mean(tf.square(outputs["policy"]), axis=-1)
        penalty = tf.reduce_mean(batch.sample_weights * squares)
        return loss + self.settings.logit_weight * penalty, {**outputs, "logit_penalty": penalty}
