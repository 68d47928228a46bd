"""Native vector environments, against the plain environment that they batch."""

import cProfile

import batches
import gymnasium as gym
import numpy as np
import pytest

import a3c_trainer
from a3c_trainer import RunError, UsageError
from a3c_trainer.errors import EnvError
from a3c_trainer.launch.probe import Request
from a3c_trainer.launch.resolve import resolve
from a3c_trainer.logdir.rundir import RunDir
from tests.support.agent import Agent
from tests.support.harness import ROOT
from tests.support.made import columns_of, monitor_of

MODES = ["NextStep", "SameStep", "Disabled"]


def resolved(env_id, **values):
    return resolve(Request({"env_id": env_id, **values}, is_new=True))


def plain_rows(seed, actions):
    """What a plain copy shows, as in a trajectory. `actions` is asked with the rows so far."""
    env = batches.Walk()
    observation, info = env.reset(seed=seed)
    yield observation, info, 0, False, False, True
    while True:
        observation, reward, terminated, truncated, info = env.step(next(actions) + 1)
        yield observation, info, reward, terminated, truncated, False
        if terminated or truncated:
            next(actions)
            yield *env.reset(), 0, False, False, True


@pytest.mark.parametrize("mode", MODES)
def test_each_autoreset_mode_gives_the_plain_environments_steps(mode, monkeypatch):
    monkeypatch.setattr(a3c_trainer.A3C, "extras", {"cost": -1.0})
    options = {"is_vector": True, "mask_source": "info", "clip_rewards": False, "lstm": True}
    options |= {"envs_per_worker": 3, "rollout_length": 5, "frame_stack": 2, "hidden_size": 4}
    agent = Agent("batches:walks", env_kwargs={"mode": mode}, **options)
    rollouts = [agent.runner.roll_out() for _ in range(8)]
    pieces = [piece for rollout in rollouts for piece in columns_of(rollout.trajectory)]
    first_seed, scores, checked = int(np.random.default_rng(0).integers(2**31)), [], 0

    for seed in range(first_seed, first_seed + 3):  # As SyncVectorEnv numbers them.
        actions, episode = [], []
        rows = plain_rows(seed, (actions.pop(0) for _ in iter(int, 1)))
        row, older = next(rows), None
        noise = lambda piece: piece.observations[0, 0, 21]  # noqa: E731
        while piece := next((x for x in pieces if noise(x) == row[0]["trail"][1]), None):
            actions += piece.actions[:, 0].tolist()
            outputs = agent.network(agent.params(), piece.observations, piece.state, piece.is_first)
            np.testing.assert_allclose(outputs.values, piece.values, atol=1e-5)
            for t in range(6):
                observation, info, reward, terminated, truncated, is_first = row
                frame = gym.spaces.flatten(batches.Walk.observation_space, observation)
                stack = np.column_stack([frame if is_first else older, frame]).ravel()
                mask = np.ones(3) if terminated else info["action_mask"]
                np.testing.assert_array_equal(piece.observations[t, 0], [*stack, *mask])
                assert (piece.is_first[t], piece.extras["cost"][t]) == (
                    is_first,
                    info.get("cost", -1),
                )
                if t:
                    fields = piece.rewards, piece.terminated, piece.truncated, piece.valid
                    assert [x[t - 1, 0] for x in fields] == [
                        reward,
                        terminated,
                        truncated,
                        not is_first,
                    ]
                    episode = [] if is_first else [*episode, reward]
                    if terminated or truncated:
                        scores.append((sum(episode), len(episode), info["sum"]))
                if t < 5:
                    row, older = next(rows), frame
            checked += 1

    assert checked == len(pieces) == 24
    logged = [(e.score, e.length, e.info["sum"]) for rollout in rollouts for e in rollout.episodes]
    assert len(scores) > 20 and all(logged.count(one) >= scores.count(one) for one in scores)


@pytest.mark.parametrize("mode", MODES[1:])
def test_every_mode_trains_evaluates_and_exports(tmp_path, mode):
    options = {"env_kwargs": {"mode": mode}, "gamma": 0, "max_steps": 6000}
    a3c_trainer.fit("batches:walks", tmp_path, mode="serial", **options)
    policy = a3c_trainer.load(tmp_path)
    result = a3c_trainer.evaluate(policy, 40, greedy=True)
    assert result == a3c_trainer.evaluate(policy, 40, greedy=True) and set(result.info) == {
        "sum",
        "cost",
    }
    assert result.info["cost"] > 1.2  # At random, it is 1.
    assert policy.act({"time": 1, "trail": [2, 0]}, greedy=True, mask=[1, 1, 0]) == 2
    policy.export(tmp_path / "policy.onnx")


def test_a_numpy_batch_of_1024_copies_trains_evaluates_and_exports(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    options = {"envs_per_worker": 1024, "num_workers": 1, "target_score": -4, "max_steps": 10**6}
    assert a3c_trainer.fit("own_batch:Homing", tmp_path, **options).score >= -4  # Random: -11.
    policy = a3c_trainer.load(tmp_path)
    result = a3c_trainer.evaluate(policy, 1500)
    assert result.mean > -4 and set(result.lengths) == {20} and len(set(result.returns)) > 1024
    assert isinstance(env := policy.make_env(), gym.Env) and env.reset()[0].shape == (1,)
    policy.export(tmp_path / "policy.onnx")


def test_envpool_trains_evaluates_and_exports(tmp_path):
    pytest.importorskip("envpool")
    options = {"mode": "serial", "target_score": 150, "max_steps": 100_000}
    assert a3c_trainer.fit("envpool:CartPole-v1", tmp_path, **options).score >= 150
    assert (result := a3c_trainer.evaluate(tmp_path)).mean > 100 and not result.info
    a3c_trainer.fit("envpool:CartPole-v1", young := tmp_path / "young", mode="serial", max_steps=1)
    one, again, other = (a3c_trainer.evaluate(young, seed=seed) for seed in (1, 1, 2))
    assert one == again != other
    a3c_trainer.load(tmp_path).export(tmp_path / "policy.onnx")
    with pytest.raises(UsageError, match="did you mean CartPole-v1"):
        resolved("envpool:CartPol-v1")


@pytest.mark.parametrize(
    ("env_id", "values", "is_vector", "note"),
    [
        ("CartPole-v1", {}, True, ""),
        ("CartPole-v1", {"env_kwargs": {"max_episode_steps": 7}}, True, ""),
        ("CartPole-v1", {"wrapper": ["masked:doubled"]}, False, ""),
        ("ALE/Pong-v5", {}, False, ""),
        ("batches:Unlike-v0", {}, False, "does not play as the plain environment does"),
        ("batches:Unmasked-v0", {}, False, "does not play as the plain environment does"),
        ("batches:walks", {"wrapper": ["masked:doubled"]}, False, ""),
        ("batches:no_batch", {}, False, ""),
    ],
)
def test_a_vector_entry_point_is_taken_where_it_plays_the_same_task(
    env_id, values, is_vector, note
):
    found = resolved(env_id, **values)
    assert found.values["is_vector"] == ("one vector environment" in found.description) == is_vector
    assert [note in remark for remark in found.remarks] == [True] * bool(note)


def test_the_launch_sees_into_gymnasiums_loops_over_copies():
    assert resolved("batches:asked_apart").values["mask_source"] == "method"
    assert "time limit 77 steps" in resolved("batches:limited_poles").description


def test_a_list_of_infos_is_refused():
    with pytest.raises(UsageError, match="not one dict of arrays"):
        resolved("batches:Listed")


def test_a_video_can_be_made_of_a_loop_over_copies(tmp_path):
    a3c_trainer.fit("batches:limited_poles", tmp_path, mode="serial", max_steps=100)
    a3c_trainer.evaluate(tmp_path, 1, video=tmp_path / "poles.gif")
    assert (tmp_path / "poles.gif").stat().st_size > 1000


def test_an_evaluation_repeats_though_the_batch_ignores_its_seed(tmp_path):
    a3c_trainer.fit("batches:Dice", tmp_path, mode="serial", max_steps=100)
    one, again, other = (a3c_trainer.evaluate(tmp_path, 5, seed=seed) for seed in (1, 1, 2))
    assert one == again != other and len(set(one.returns)) == 5


def test_episodes_that_follow_from_those_before_are_played_in_one_copy(tmp_path):
    a3c_trainer.fit("batches:Levels", tmp_path, mode="serial", max_steps=100)
    assert len(set(a3c_trainer.evaluate(tmp_path, 5).returns)) == 5


def test_the_statistics_of_a_vector_wrapper_are_kept(tmp_path):
    a3c_trainer.fit("batches:normalised_poles", tmp_path, mode="serial", max_steps=2000)
    assert RunDir(tmp_path).read_settings().env.statistics == ["obs_rms/0"]
    assert a3c_trainer.load(tmp_path).make_env().vector.env.obs_rms.count > 2000


def test_a_mode_that_is_not_declared_must_be_the_usual_one():
    def play(mode):
        kwargs = {"mode": mode, "is_declared": False}
        agent = Agent("batches:walks", env_kwargs=kwargs, is_vector=True, mask_source="info")
        return agent.trajectory()

    assert play("NextStep").valid.any()
    with pytest.raises(EnvError, match="must have an 'autoreset_mode'"):
        play("SameStep")


@pytest.mark.parametrize("mode", MODES)
def test_a_bad_number_spoils_only_its_own_episode_and_steps(mode):
    warnings, options = [], {"is_vector": True, "mask_source": "info", "clip_rewards": False}
    monitor = monitor_of(
        "batches:walks", 2, warnings.append, env_kwargs={"mode": mode, "nan_at": 9}, **options
    )
    steps = [monitor.step(monitor.allowed.argmax(axis=1) + 1) for _ in range(60)]
    assert set(warnings) == {"batches:walks gave a reward of nan; the episode was dropped"}
    assert all(
        step.rewards[~step.is_first & (step.streams is None or step.streams >= 0)].all()
        for step in steps
    )
    episodes = [episode for _, episode in monitor.take_episodes()]
    for episode in episodes:
        assert episode.score == 5 * episode.length * (episode.length + 1) + episode.info["sum"]
    assert len(episodes) == monitor._next_number - 2 - len(monitor.take_census()[0])


def test_a_copy_that_stays_broken_ends_the_run():
    kwargs = {"max_episode_steps": 10**9}
    monitor = monitor_of("CartPole-v1", 2, lambda _: None, env_kwargs=kwargs, is_vector=True)
    monitor.env.unwrapped.gravity = np.nan
    with pytest.raises(RunError, match=r"NaN.*in 20 episodes in a row"):
        for _ in range(30_000):
            monitor.step(np.zeros(2, int))


def test_no_python_runs_for_each_copy(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")

    def calls(copies):
        options = {
            "is_vector": True,
            "envs_per_worker": copies,
            "rollout_length": 4,
            "frame_stack": 2,
        }
        runner = Agent("own_batch:Homing", **options).runner
        runner.roll_out()
        with cProfile.Profile() as profile:
            runner.roll_out()
        return sum(entry.callcount for entry in profile.getstats())

    assert calls(512) < calls(4) + 50
