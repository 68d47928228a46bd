"""Your own network. Run this file, or from its directory:

a3c train -e CartPole-v1 --model own_model:residual -l /tmp/residual --target-score 200
"""

import sys

from keras import layers

import a3c_trainer


def residual(observations):
    """From normalised observations to features. The trainer adds the policy and value heads."""
    x = layers.Dense(64)(observations)
    for _ in range(2):
        hidden = layers.Dense(64, activation="gelu")(layers.LayerNormalization()(x))
        x = x + layers.Dense(64, kernel_initializer="zeros")(hidden)
    return x


if __name__ == "__main__":
    log_dir = sys.argv[1] if len(sys.argv) > 1 else "/tmp/residual"
    # In serial mode, a breakpoint in `residual` stops right here.
    options = {"model": "own_model:residual", "mode": "serial"}
    a3c_trainer.fit("CartPole-v1", log_dir, target_score=200, max_steps=200_000, **options)
    print("mean return:", a3c_trainer.evaluate(log_dir).mean)
