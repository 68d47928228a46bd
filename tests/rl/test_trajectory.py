import numpy as np

from a3c_trainer.ps import messages
from a3c_trainer.rl.trajectory import Trajectory
from tests.support.made import columns_of, trajectory_of


def test_a_trajectory_and_its_extras_survive_the_wire_and_a_split():
    rng = np.random.default_rng(0)
    extras = {"mask": rng.random((5, 3, 2)), "seat": rng.random((4, 3))}
    sent = trajectory_of(rng.random((5, 3, 7)), extras=extras, state=rng.random((3, 6)))
    parts = columns_of(
        Trajectory.from_arrays(messages.decode(messages.encode({}, sent.arrays()))[1])
    )
    assert [part.extras["seat"].ravel().tolist() for part in parts] == extras["seat"].T.tolist()
    np.testing.assert_equal(Trajectory.concatenate(parts), sent)
