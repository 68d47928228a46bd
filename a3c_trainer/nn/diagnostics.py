"""What people read to see how learning is going, defined as in Stable-Baselines3 and CleanRL."""

from a3c_trainer.system.tensorflow_setup import Tensor, tf


def of_policy(log_ratios: Tensor, sample_weights: Tensor, clip_range: Tensor) -> dict[str, Tensor]:
    """How far the policy has moved from the one that acted. A `clip_range` of 0 clips nothing."""
    change = tf.math.expm1(log_ratios := tf.minimum(log_ratios, 10.0))
    each = {"approx_kl": change - log_ratios}
    if clip_range is not None:
        each["clip_fraction"] = tf.cast((tf.abs(change) > clip_range) & (clip_range > 0), "float32")
    return {f"diagnostics/{name}": _mean(x, sample_weights) for name, x in each.items()}


def of_critic(targets: Tensor, values: Tensor, sample_weights: Tensor) -> dict[str, Tensor]:
    """1 is a perfect critic, and 0 no better than a constant. Equal targets log nothing."""
    unexplained, whole = (
        _mean(tf.square(x - _mean(x, sample_weights)), sample_weights)
        for x in (targets - values, targets)
    )
    # Before the first reward it is in the minus thousands, which would flatten the whole plot.
    explained = tf.maximum(1 - unexplained / whole, -1.0)
    return {"diagnostics/explained_variance": tf.where(whole > 0, explained, float("nan"))}


def _mean(values: Tensor, sample_weights: Tensor) -> Tensor:
    return tf.reduce_sum(values * sample_weights) / tf.reduce_sum(sample_weights)
