"""What a worker sums between two pushes."""

import numpy as np
import pytest

from a3c_trainer.ps.accumulator import Parcel
from a3c_trainer.rl.trajectory import Episode, Rollout, Sequences


def test_a_parcel_has_the_mean_gradient_and_all_the_counts():
    parcel, rng = Parcel(), np.random.default_rng(0)
    observations, ones = rng.normal(size=(3, 5, 2, 3)), np.ones((4, 2), np.float32)
    for number, seen in enumerate(observations):
        parcel.add_gradient(np.float32([number, 1]), {})
        sequences = Sequences._make([seen, *[ones] * 8])
        parcel.add_counts(Rollout(sequences, number, [Episode(number, 1, 1.0)]))
    header, arrays = parcel.packed()
    assert (header["steps"], len(header["episodes"]), parcel.oldest_version) == (24, 3, 0)
    every = observations[:, 1:].reshape(-1, 3)
    assert arrays["gradient"].tolist() == [1, 1]
    assert arrays["moments"] == pytest.approx(np.stack([every.mean(0), every.var(0)]))
