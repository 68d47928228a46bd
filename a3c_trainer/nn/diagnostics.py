"""What people read to see how learning is going, defined as in Stable-Baselines3 and CleanRL."""

import numpy as np

from a3c_trainer.system.tensorflow_setup import Array, Tensor, tf


def of_policy(
    log_ratios: Tensor, sample_weights: Array, clip_range: Array | np.float32 | None
) -> dict[str, Tensor]:
    """How far the policy has moved from the one that acted. A `clip_range` of 0 clips nothing."""
    change = tf.math.expm1(log_ratios := tf.minimum(log_ratios, 10.0))
    each = {"approx_kl": change - log_ratios}
    if clip_range is not None:
        limit = tf.convert_to_tensor(clip_range)
        is_clipped = tf.logical_and(tf.abs(change) > limit, limit > 0)
        each["clip_fraction"] = tf.cast(is_clipped, "float32")
    return {f"diagnostics/{name}": _mean(x, sample_weights) for name, x in each.items()}


def of_critic(targets: Array, values: Tensor, sample_weights: Array) -> dict[str, Tensor]:
    """1 is a perfect critic, and 0 no better than a constant. Equal targets log nothing."""
    unexplained, whole = (
        _mean(tf.square(x - _mean(x, sample_weights)), sample_weights)
        for x in (targets - values, targets)
    )
    # Before the first reward it is in the minus thousands, which would flatten the whole plot.
    explained = tf.maximum(1 - unexplained / whole, -1.0)
    return {"diagnostics/explained_variance": tf.where(whole > 0, explained, float("nan"))}


def _mean(values: Array, sample_weights: Array) -> Tensor:
    return tf.reduce_sum(values * sample_weights) / tf.reduce_sum(sample_weights)
