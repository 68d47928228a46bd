"""What the docs call `mymodel`, on a page that does not give its own."""

import keras


def build(observations):
    return keras.layers.Dense(16, activation="relu")(observations)
