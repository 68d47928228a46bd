"""All that a user's Keras layers carry is used, refused or noted."""

import keras
import numpy as np
import pytest
from keras import layers, ops, regularizers

from a3c_trainer import UsageError
from a3c_trainer.launch.probe import Request
from a3c_trainer.launch.resolve import resolve
from tests.support.agent import Agent


def dense(**options):
    return layers.Dense(3, kernel_initializer=keras.initializers.Constant(2), **options)


class AddsLoss(layers.Layer):
    def build(self, shape):
        self.knob = self.add_weight(shape=(), initializer="ones")

    def call(self, x):
        self.add_loss(5 * ops.square(self.knob))
        return x


class Counts(layers.Layer):
    def build(self, shape):
        self.calls = self.add_weight(shape=(), trainable=False, name="calls")

    def call(self, x):
        self.calls.assign_add(1)
        return x


class OnlyInfers(layers.Layer):
    def call(self, x, training=False):
        assert not training
        return x


def compiled(_):
    model = keras.Sequential([dense()])
    model.compile("sgd", "mse")
    return model


plain = lambda x: dense()(x)  # noqa: E731
l2 = lambda x: dense(kernel_regularizer=regularizers.L2(0.5))(x)  # noqa: E731
adds_loss = lambda x: dense()(AddsLoss()(x))  # noqa: E731
active = lambda x: dense(activity_regularizer=regularizers.L2(1))(x)  # noqa: E731
doubles = lambda x: dense(dtype="float64")(x)  # noqa: E731
constrained = lambda x: dense(kernel_constraint="non_neg")(x)  # noqa: E731
counts = lambda x: dense()(Counts()(x))  # noqa: E731
dropout = lambda x: layers.Dropout(0.5, name="drop")(dense()(x))  # noqa: E731
flipped = lambda x: layers.RandomFlip()(x)  # noqa: E731
only_infers = lambda x: dense()(OnlyInfers()(x))  # noqa: E731
spectral = lambda x: layers.SpectralNormalization(dense())(x)  # noqa: E731


def first_push(name, **options):
    """With no reward and no value scale, the algorithm's own loss has no gradient."""
    options |= {"entropy_weight": 0, "rollout_length": 4, "reuse": 1, "batch_size": 8}
    agent = Agent("CartPole-v1", ["vector"], model=f"{__name__}:{name}", **options)
    agent.update()
    gradient, scalars = agent.server.pushed[0]
    return gradient / 4, scalars.get("model/regularization_loss")


@pytest.mark.parametrize("options", [{}, {"algo": "apex", "replay_start": 1}])
def test_regularizers_and_added_losses_reach_the_gradient_once(options):
    gradient, penalty = first_push("l2", **options)
    assert penalty == 0.5 * 12 * 2**2 and gradient[:12] == pytest.approx(2 * 0.5 * 2)
    gradient, penalty = first_push("adds_loss", **options)
    assert penalty == 5 and gradient[0] == pytest.approx(10)


def test_an_activity_regularizer_counts_and_a_plain_model_has_no_penalty():
    gradient, penalty = first_push("active")
    assert penalty > 0 and gradient[:12].all()
    for name in ("plain", "doubles"):
        gradient, penalty = first_push(name)
        assert penalty is None and not gradient.any() and gradient.dtype == np.float32


def remarks_on(name, is_new=True):
    return resolve(
        Request({"env_id": "CartPole-v1", "model": f"{__name__}:{name}"}, is_new)
    ).remarks


@pytest.mark.parametrize(
    ("name", "words"), [("constrained", "kernel has a constraint"), ("counts", "changes .*calls")]
)
def test_what_cannot_be_honoured_is_refused_at_launch_but_a_begun_run_goes_on(name, words):
    with pytest.raises(UsageError, match=words):
        remarks_on(name)
    assert remarks_on(name, is_new=False)[0].startswith("warning: ")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("dropout", "drop does only"),
        ("spectral", "only in"),
        ("compiled", "compile()"),
        ("only_infers", "only in"),
    ],
)
def test_what_has_no_effect_is_noted(name, words):
    [note] = remarks_on(name)
    assert note.startswith("Note: ") and words in note and not remarks_on("l2")


def test_a_users_keras_configuration_changes_nothing_and_is_left_as_it_was():
    def gradient():
        agent = Agent("toys:Cue-v0", env_kwargs={"sees": "dict"}, lstm=True, rollout_length=2)
        agent.update()
        return agent.server.pushed[0][0]

    usual, config = gradient(), keras.config
    try:  # As ~/.keras/keras.json would.
        config.set_image_data_format("channels_first")
        config.set_floatx("float64")
        config.set_dtype_policy("float64")
        assert (gradient() == usual).all() and usual.any()
        assert (config.image_data_format(), config.floatx()) == ("channels_first", "float64")
    finally:
        config.set_image_data_format("channels_last")
        config.set_floatx("float32")
        config.set_dtype_policy("float32")


def test_a_random_augmentation_has_no_effect_and_does_no_harm():
    options = {"env_kwargs": {"sees": "picture"}, "model": f"{__name__}:flipped"}
    agent = Agent("mistakes:Cues-v0", **options)
    agent.update()
    seen = agent.trajectory().observations
    once, again = (agent.network(agent.params(), seen).policy for _ in range(2))
    assert agent.server.pushed and np.array_equal(once, again)
