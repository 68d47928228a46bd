import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.client.session import BaseSession

from a3c_trainer.nn.compiled import Compiled
from tests.support.agent import Agent


def test_a_new_shape_is_an_error_rather_than_a_new_trace():
    graph = Compiled(lambda x, more: {"sum": tf.reduce_sum(x) + more["y"]})
    assert graph(np.ones(3), {"y": 2.0}) == {"sum": 5}
    with pytest.raises(ValueError, match="traced for shapes"):
        graph(np.ones(2), {"y": 2.0})


def test_without_the_private_method_the_public_one_gives_the_same_numbers(monkeypatch):
    def weights_after_two_rollouts():
        agent = Agent("CartPole-v1", lstm=True, rollout_length=4, hidden_size=8)
        for _ in range(2):
            agent.update()
        assert agent.store.version == 2
        return agent.store.weights

    private = weights_after_two_rollouts()
    monkeypatch.delattr(BaseSession, "_make_callable_from_options")
    np.testing.assert_array_equal(weights_after_two_rollouts(), private)
