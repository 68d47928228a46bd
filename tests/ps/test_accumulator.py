"""What a worker sums between two pushes."""

import numpy as np
import pytest

from a3c_trainer.ps.accumulator import GradientAccumulator
from a3c_trainer.rl.layout import Layout
from a3c_trainer.rl.trajectory import Episode, Rollout
from tests.support.made import trajectory_of


def test_an_accumulator_has_the_mean_gradient_and_all_the_counts():
    unsent, rng = GradientAccumulator(), np.random.default_rng(0)
    observations = rng.normal(size=(3, 5, 2, 3))
    for number, seen in enumerate(observations):
        unsent.add_gradient(np.float32([number, 1]), {})
        unsent.add_counts(
            Rollout(trajectory_of(seen), number, [Episode(number, 1, 1.0)]),
            Layout(vector=seen.shape[-1]),
        )
    arrays = unsent.arrays()
    assert (unsent.steps, len(unsent.episodes), unsent.oldest_version) == (24, 3, 0)
    every = observations[:, 1:].reshape(-1, 3)
    assert arrays["gradient"].tolist() == [1, 1]
    assert arrays["moments"] == pytest.approx(np.stack([every.mean(0), every.var(0)]))
