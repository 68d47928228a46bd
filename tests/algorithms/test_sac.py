"""Soft actor-critic, and the saved replay."""

import json
import threading

import gymnasium
import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import a3c_trainer
from a3c_trainer.algorithms.sac import Noise, SquashedGaussian
from a3c_trainer.logdir.archive import Archive
from tests.support.agent import Agent
from tests.support.made import trajectory_of


@settings(max_examples=20)
@given(st.floats(-1.5, 1.5), st.floats(-2, 0))
def test_the_density_integrates_to_the_chance_of_each_interval(mean, log_std):
    noise = np.linspace(-4, 4, 4001, dtype=np.float32)[:, None]
    outputs = np.tile(np.float32([mean, log_std]), (len(noise), 1))
    actions, log_probs = SquashedGaussian(1).reparameterised(tf.constant(outputs), noise)
    chances = scipy.integrate.cumulative_trapezoid(np.exp(log_probs), actions[:, 0].numpy())
    np.testing.assert_allclose(chances, scipy.stats.norm.cdf(noise[1:, 0]), atol=2e-3)


def test_acting_and_the_loss_agree_on_log_probabilities_even_far_out():
    outputs, distribution = np.float32([[0.3, 30, -1, 0.5]] * 5), SquashedGaussian(2)
    noise = np.random.default_rng(0).standard_normal((5, 2), np.float32)
    acted = distribution.sample(outputs, np.random.default_rng(0))
    for ours, theirs in zip(acted, distribution.reparameterised(outputs, noise), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4)


def naive_critics(agent, flat, x, reference):
    """[2, N, 1 + observed]. Each layer is normalised by what it gives for `reference`."""
    shapes = agent.network.weights.shapes
    pieces = np.split(flat, np.cumsum([np.prod(shape) for shape in shapes]))
    w1, b1, w2, b2, w3, b3, g1, g2 = [
        piece.reshape(s) for piece, s in zip(pieces, shapes, strict=False) if len(s) == 3
    ]
    for kernel, gain, shift in ((w1, g1, b1), (w2, g2, b2)):
        x, reference = x @ kernel, reference @ kernel
        mean, variance = reference.mean(1, keepdims=True), reference.var(1, keepdims=True)
        x, reference = (
            np.maximum(gain * (y - mean) / np.sqrt(variance + 1e-5) + shift, 0)
            for y in (x, reference)
        )
    return x @ w3 + b3


def naive_draw(agent, params, observations, noise):
    """Each observation with its action, and the logarithm of that action's density."""
    mean, log_std = agent.network(params, observations[None]).policy[0].numpy().T
    raw = mean + np.exp(log_std) * noise[:, 0]
    density = scipy.stats.norm.pdf(raw, mean, np.exp(log_std)) / (1 - np.tanh(raw) ** 2)
    return np.column_stack([observations, np.tanh(raw)]), np.log(density)


def small_agent(**options):
    sizes = {"hidden_size": 4, "critic_size": 4, "rollout_length": 6, "batch_size": 8}
    plain = {"algo": "sac", "normalise": False, "clip_rewards": False, "gamma": 0.9}
    agent = Agent("Pendulum-v1", env_kwargs={"max_episode_steps": 4}, **plain | sizes | options)
    steps = agent.trajectory()
    agent.algorithm.remember(steps)
    noise = np.random.default_rng(0).standard_normal((8, 1), np.float32)
    [(batch, _)] = agent.algorithm.draw(1)
    found = [np.argwhere((steps.observations == x).all(axis=-1))[0] for x in batch.observations]
    times, envs = np.transpose(found)
    return agent, steps, ((envs, times), batch), Noise(noise[:4], noise)


@pytest.mark.parametrize(("is_wary", "combine"), [(True, np.min), (False, np.mean)])
def test_the_losses_are_the_naive_ones_and_bootstrap_a_time_limit(is_wary, combine):
    agent, steps, ((envs, times), batch), noise = small_agent(n_step=3)
    flat = agent.params().flat
    flat = flat + np.random.default_rng(1).normal(0, 0.1, flat.shape).astype(np.float32)
    units = {"value_offset": np.float32([-7]), "value_scale": np.float32([3])}
    params, temperature = agent.params()._replace(flat=flat, **units), np.exp(flat[-1])
    _, outputs = agent.algorithm.loss(params, batch, noise, is_wary)

    ends = np.minimum(times + 3, np.where(times < 4, 4, 6))  # The limit comes after four steps.
    rewards = [
        sum(0.9 ** (t - start) * steps.rewards[t, env] for t in range(start, end))
        for env, start, end in zip(envs, times, ends, strict=True)
    ]
    later, log_probs = naive_draw(agent, params, steps.observations[ends, envs], noise.later)
    both = np.vstack([np.hstack([batch.observations, batch.actions]), later])
    soft = combine(naive_critics(agent, flat, later, both)[..., 0], 0) - temperature * log_probs
    returns = rewards + 0.9 ** (ends - times) * (3 * soft - 7)
    np.testing.assert_allclose(3 * outputs["targets"] - 7, returns, rtol=1e-4)

    now, log_probs = naive_draw(agent, params, batch.observations[::2], noise.now)
    worth = combine(naive_critics(agent, flat, now, both)[..., 0], 0)
    expected = np.mean(temperature * log_probs - worth)
    assert float(outputs["policy_loss"]) == pytest.approx(expected, abs=1e-4)

    changes = scipy.stats.zscore(steps.observations[times + 1, envs] - batch.observations)
    errors = naive_critics(agent, flat, both[:8], both)[..., 1:] - changes
    assert float(outputs["dynamics_loss"]) == pytest.approx(np.mean(errors**2), rel=1e-3)


@pytest.mark.parametrize(("target_entropy", "direction"), [(-5, -1), (0.5, 1)])
def test_the_temperature_moves_the_entropy_towards_its_target(target_entropy, direction):
    agent, _, (_, batch), noise = small_agent(target_entropy=target_entropy)
    noise = noise._replace(now=np.full((4, 1), 1.5, np.float32))  # The estimate is 0.33.
    before = agent.store.weights
    agent.optimiser.step(batch, noise, True)
    assert np.sign(agent.store.weights[-1] - before[-1]) == direction


@pytest.mark.parametrize("before_xla", [0, 2])
def test_a_started_step_pushes_the_same_gradient_two_calls_later(before_xla, monkeypatch):
    monkeypatch.setattr("a3c_trainer.algorithms.optimiser.BEFORE_XLA", before_xla)
    plain, _, (_, batch), noise = small_agent()
    started = small_agent()[0]
    plain.optimiser.step(batch, noise, True)
    started.optimiser.start_step(batch, noise, True)
    started.optimiser.start_step(batch, noise, False)
    assert not started.server.pushed
    started.optimiser.start_step(batch, noise, False)

    [(expected, logged)], [(gradient, scalars)] = plain.server.pushed, started.server.pushed
    np.testing.assert_allclose(gradient, expected, rtol=1e-3, atol=1e-4)
    assert scalars == pytest.approx(logged, rel=1e-3, abs=1e-5)


def test_a_loss_that_xla_cannot_compile_goes_on_without_it(monkeypatch):
    monkeypatch.setattr("a3c_trainer.algorithms.optimiser.BEFORE_XLA", 1)
    agent, _, (_, batch), noise = small_agent()
    loss = agent.algorithm.loss

    def with_text(*arguments):
        total, outputs = loss(*arguments)
        return total + tf.strings.to_number(tf.as_string(tf.stop_gradient(total))), outputs

    agent.algorithm.loss = with_text
    for _ in range(5):
        agent.optimiser.start_step(batch, noise, True)
    assert len(agent.server.pushed) == 3


def test_a_step_that_was_started_for_a_dead_server_is_not_pushed_to_the_new_one():
    agent, _, (_, batch), noise = small_agent()
    for agent.server.epoch in ("first", "first", "second", "second"):
        agent.optimiser.start_step(batch, noise, True)
    assert not agent.server.pushed


def test_a_donors_critic_size_comes_with_its_weights(tmp_path):
    options = {"mode": "serial", "max_steps": 1}
    a3c_trainer.fit("Pendulum-v1", tmp_path / "donor", algo="sac", critic_size=7, **options)
    a3c_trainer.fit("Pendulum-v1", tmp_path / "heir", init_from=tmp_path / "donor", **options)
    assert json.loads((tmp_path / "heir" / "config.json").read_text())["critic_size"] == 7


def test_only_a_terminal_state_makes_it_wary():
    agent, steps, *_ = small_agent()
    assert steps.truncated.any() and not agent.algorithm.is_wary
    for trajectory in (steps._replace(terminated=steps.truncated), steps):
        agent.algorithm.remember(trajectory)
        assert agent.algorithm.is_wary


def test_the_policys_loss_moves_no_critic():
    agent, _, (_, batch), noise = small_agent()
    flat = tf.constant(agent.store.weights)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(flat)
        params = agent.params()._replace(flat=flat)
        _, outputs = agent.algorithm.loss(params, batch, noise, True)
    shapes = agent.network.weights.shapes
    is_critic = np.repeat([len(shape) == 3 for shape in shapes], [np.prod(s) for s in shapes])
    of_policy, of_value = (
        tape.gradient(outputs[n], flat).numpy() for n in ("policy_loss", "value_loss")
    )
    assert of_policy.any() and not of_policy[is_critic].any()
    assert of_value.any() and not of_value[~is_critic].any()


def test_it_learns_exports_and_resumes_with_its_replay(tmp_path):
    options = {"algo": "sac", "mode": "serial", "env_kwargs": {"does": "bounded"}}
    options |= {"critic_size": 32, "hidden_size": 16, "batch_size": 64, "reuse": 64}
    a3c_trainer.fit("toys:Cue-v0", tmp_path / "log", max_steps=1500, **options)
    policy = a3c_trainer.load(tmp_path / "log")
    assert a3c_trainer.evaluate(policy, 20, greedy=True).mean == 1
    policy.export(tmp_path / "policy.onnx")
    # With an empty replay, it would take no step before --replay-start.
    a3c_trainer.fit("toys:Cue-v0", tmp_path / "log", max_steps=policy.steps + 100, **options)
    assert a3c_trainer.load(tmp_path / "log").steps > policy.steps


class TellsItsThread(gymnasium.Wrapper):
    def step(self, action):
        *outcome, _ = self.env.step(action)
        return *outcome, {"is_runner": threading.current_thread().name == "runner"}


@pytest.mark.parametrize("algo", ["sac", "a3c"])
def test_the_runner_has_a_thread_even_if_it_takes_turns(tmp_path, algo):
    options = {"wrapper": [f"{__name__}:TellsItsThread"], "num_workers": 2, "total_envs": 2}
    a3c_trainer.fit("Pendulum-v1", tmp_path, algo=algo, max_steps=600, **options)
    lines = (tmp_path / "episodes.jsonl").read_text().splitlines()
    assert {json.loads(line)["info"]["is_runner"] for line in lines} == {True}


@pytest.mark.parametrize("does", ["discrete", "unbounded", "part_bounded", "choice_and_amount"])
def test_actions_that_are_no_bounded_box_are_refused(tmp_path, does):
    with pytest.raises(a3c_trainer.UsageError, match="Box with both bounds"):
        a3c_trainer.fit(
            "toys:Cue-v0", tmp_path, algo="sac", mode="serial", env_kwargs={"does": does}
        )


def test_the_archive_is_bounded_and_a_damaged_piece_costs_only_itself(tmp_path):
    warnings = []
    for first in (0, 30):  # A second learner goes on after the first.
        archive = Archive(tmp_path, 64, 1e9, warnings.append)
        for number in range(first, first + 30):
            archive.add(trajectory_of(np.full((3, 1, 1), number, np.float32)))
            archive._disk.drain()
        archive.close()

    def numbers(length=2):
        pieces = Archive(tmp_path, 64, 1e9, warnings.append).read(length)
        return [int(x) for piece in pieces for x in piece.observations[0, :, 0]]

    assert numbers() == list(range(28, 60)) and not warnings
    damaged = sorted(tmp_path.iterdir())[1]
    damaged.write_bytes(damaged.read_bytes()[:-1] + b"x")
    assert numbers() == [28, 29, *range(32, 60)] and damaged.name in warnings[0]
    assert not numbers(length=3) and "--rollout-length" in warnings[-1]


@pytest.mark.parametrize(("limit", "expected"), [(600, [50] * 12), (150, [150] * 4)])
def test_the_first_long_episodes_are_cut_and_not_scored_but_in_one_copy(limit, expected):
    options = {
        "env_kwargs": {"max_episode_steps": limit},
        "rollout_length": 40,
        "envs_per_worker": 4,
    }
    agent = Agent("Pendulum-v1", algo="sac", **options)
    rollouts = [agent.runner.roll_out() for _ in range(16)]
    truncated = np.concatenate([rollout.trajectory.truncated for rollout in rollouts])
    lengths = np.diff(np.flatnonzero(truncated[:, 1]), prepend=-2) - 1
    assert lengths.tolist() == expected
    assert {episode.length for rollout in rollouts for episode in rollout.episodes} == {limit}
    assert (
        rollouts[8].dropped_steps
        == 40 * (limit == 600)
        == 40 - rollouts[8].trajectory.valid[:, 0].sum()
    )
    agent.optimiser.params = agent.params()._replace(age=10_000)
    agent.runner.roll_out()
    assert not agent.envs.monitor.is_cutting
