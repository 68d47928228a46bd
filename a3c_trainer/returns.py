"""The maths of returns: arrays in, arrays out."""

import tensorflow as tf


def generalised_advantages(
    rewards: tf.Tensor, discounts: tf.Tensor, values: tf.Tensor, acted: tf.Tensor, lambda_: float
) -> tf.Tensor:
    """GAE (Schulman et al., 2016, equation 16). `values` is [T + 1, B], and the rest [T, B].

    A discount of 0 ends a return. A step with `acted` 0 has no advantage and passes none back,
    so the step before it is bootstrapped from the value of the observation that it reached.
    """
    errors = tf.unstack(acted * (rewards + discounts * values[1:] - values[:-1]))
    decays = tf.unstack(acted * discounts * lambda_)
    advantages = [errors[-1]]
    for error, decay in zip(errors[-2::-1], decays[-2::-1], strict=True):
        advantages.append(error + decay * advantages[-1])
    return tf.stack(advantages[::-1])


def standardised(values: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    """Shifted and scaled to mean 0 and deviation 1, over the entries where `counts` is 1."""
    shares = counts / tf.maximum(tf.reduce_sum(counts), 1.0)
    centred = values - tf.reduce_sum(shares * values)
    return centred / (tf.sqrt(tf.reduce_sum(shares * tf.square(centred))) + 1e-6)
