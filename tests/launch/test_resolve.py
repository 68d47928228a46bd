"""Settings are resolved once, before anything is recorded from them."""

import dataclasses

import gymnasium as gym
import pytest
from gymnasium.spaces import Discrete

import a3c_trainer
from a3c_trainer import A3C, UsageError, envs, train
from a3c_trainer.environments.kind import Kind
from a3c_trainer.launch import checks
from a3c_trainer.launch.choice import choose
from a3c_trainer.launch.facts import Facts
from a3c_trainer.launch.probe import Request
from a3c_trainer.launch.resolve import resolve
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.settings.groups import Settings


def resolved(**values):
    return Settings.parse(resolve(Request(values, is_new=True)).values)


def test_whole_numbers_in_a_file_train_as_floats_and_resume(tmp_path):
    floats = "final-rate ratio-clip entropy-weight value-weight gamma gae-lambda reuse priority"
    (file := tmp_path / "whole.toml").write_text("".join(f"{n} = 1\n" for n in floats.split()))
    a3c_trainer.fit("CartPole-v1", tmp_path / "log", mode="serial", config=file, max_steps=1000)
    assert '"final_rate": 1.0' in (tmp_path / "log" / "config.json").read_text()
    assert (
        a3c_trainer.fit("CartPole-v1", tmp_path / "log", mode="serial", max_steps=2000).steps > 1999
    )


def test_a_flattened_atari_run_resumes(tmp_path):
    options = {"mode": "serial", "hidden_size": 1, "total_envs": 1, "rollout_length": 4}
    for steps in (4, 12):
        a3c_trainer.fit("ALE/Pong-v5", tmp_path, flatten=True, max_steps=steps, **options)
    assert f"({210 * 160 * 3},)" in RunDir(tmp_path).read_settings().env.spaces


@pytest.mark.parametrize(
    ("flags", "noted"),
    [
        ("--n-step 3 --frame-size 20 --gamma 0.5", ["--frame-size", "--n-step"]),
        ("--algo apex --n-step 3 --ratio-clip 0.1", ["--ratio-clip"]),
        ("-e Pong-v4 --frame-size 20 --frame-stack 1 --frame-differences", ["--frame-differences"]),
        ("--halving-updates none --final-rate 1 --hidden-size 8", ["--final-rate"]),
        ("--preset long", ["--preset"]),
        ("", []),
    ],
)
def test_a_flag_with_no_effect_is_accepted_with_one_line(tmp_path, capsys, flags, noted):
    common = ["-e", "CartPole-v1", "-l", str(tmp_path), "-m", "serial", "--dry-run"]
    assert train.launch_with([*common, *flags.split()], since=0) == 0
    lines = [line for line in capsys.readouterr().out.splitlines() if "has no effect" in line]
    assert [line.split()[1] for line in lines] == noted


@pytest.mark.parametrize(("algo", "expected"), [("a3c", False), ("impala", True)])
def test_on_atari_only_a3c_starts_without_frame_differences(algo, expected):
    assert resolved(algo=algo).model.frame_differences is expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"num_workers": 2}, 4096),
        ({"num_workers": 16}, 8192),
        ({}, 16_384),
        ({"num_workers": 64}, 16_384),
        ({"replay_steps": 4096}, 4096),
        ({"mode": "serial"}, 4096),
        ({"preset": "fast"}, 16_384),
        ({"algo": "impala"}, 4096),
        ({"env_id": "CartPole-v1"}, 4096),
    ],
)
def test_on_atari_the_default_replay_of_a3c_grows_with_the_workers(values, expected):
    settings = resolved(**{"env_id": "ALE/Pong-v5", "num_workers": 32, **values})
    assert settings.algorithm["replay_steps"] == expected


def test_a_run_that_resumes_with_more_workers_keeps_its_replay():
    stored = resolved(env_id="ALE/Pong-v5", num_workers=2).flat() | {"num_workers": 32}
    assert resolve(Request(stored, is_new=False)).values["replay_steps"] == 4096


def test_convolutions_must_fit_the_frame():
    with pytest.raises(UsageError, match="a kernel of 11 meets an input of 10"):
        resolved(convolutions="16:6:4,8:11:1")
    with pytest.raises(UsageError, match="a kernel of 16 meets an input of 15"):
        resolved(convolutions="16:8:4,8:16:1", preset="long")


def test_a_wrapped_atari_game_keeps_the_atari_defaults_and_its_crop(monkeypatch):
    def wrapped(**kwargs):
        return gym.wrappers.TransformReward(gym.make("ALE/Pong-v5", **kwargs), float)

    monkeypatch.setitem(gym.registry, "Mine-v0", gym.envs.registration.EnvSpec("Mine-v0", wrapped))
    ours, plain = resolved(env_id="Mine-v0"), resolved(env_id="ALE/Pong-v5")
    assert ours.replace(env_id="ALE/Pong-v5") == plain
    [frames] = envs.encoder_of(envs.make(ours.env), ours.env).images
    assert frames.rows == slice(34, 194)


def test_the_long_preset_has_a_larger_network_and_keeps_what_atari_needs():
    settings = resolved(env_id="ALE/Pong-v5", preset="long", reuse=4)
    # 64 pixels become 15 and then 7. The heads are for six actions and a value.
    convolutions = (8 * 8 * 3 + 1) * 16 + (3 * 3 * 16 + 1) * 32
    assert settings.run.num_weights == convolutions + (7 * 7 * 32 + 2) * 256 + 257 * 7
    assert (settings.algorithm["reuse"], settings.algorithm["priority"]) == (4, 0)
    assert settings.env.clip_rewards and settings.env.max_pool


def test_without_images_the_long_preset_changes_nothing():
    plain = resolved(env_id="CartPole-v1")
    assert resolved(env_id="CartPole-v1", preset="long") == plain.replace(preset="long")


@pytest.mark.parametrize(
    ("is_sticky", "given", "preset"),
    [
        (True, {}, "long"),
        (True, {"target_score": 9}, "long"),
        (True, {"max_seconds": 60}, "fast"),
        (True, {"max_steps": 10**5, "max_seconds": 3600}, "fast"),
        (True, {"preset": "fast"}, "fast"),
        (True, {"model": "my:model"}, "fast"),
        (False, {}, "fast"),
        (False, {"max_seconds": 900}, "fast"),
        (False, {"max_seconds": 3600}, "long"),
        (False, {"max_steps": 10**7}, "long"),
        (False, {"max_steps": 10**7, "target_score": 18}, "fast"),
    ],
)
def test_the_network_is_sized_for_the_budget(is_sticky, given, preset):
    facts = facts_of(game="pong", has_images=True, has_sticky_actions=is_sticky)
    assert choose(facts, A3C, given, is_new=True).model.preset == preset


def test_sticky_actions_are_read_from_the_emulator():
    for values, preset in (
        ({}, "long"),
        ({"env_kwargs": {"repeat_action_probability": 0}}, "fast"),
        ({"algo": "apex"}, "fast"),
    ):
        assert resolved(env_id="ALE/Pong-v5", **values).model.preset == preset


def test_another_algorithm_takes_the_long_network_and_keeps_its_own_updates():
    fast, long = (resolved(algo="impala", preset=name).flat() for name in ("fast", "long"))
    changed = {name for name in fast if fast[name] != long[name]}
    changed -= {"num_weights", "replay_bytes", "layout"}
    assert changed == {"preset", "frame_size", "frame_stack", "convolutions", "hidden_size"}


def facts_of(**kind):
    plain = dict.fromkeys(Kind._fields, False) | {"game": "", "prepared_size": 0}
    return Facts(Kind(**plain | kind), Discrete(2), Discrete(2))


@pytest.mark.parametrize(
    ("given", "steps"),
    [
        ({"num_workers": 2}, 4096),
        ({"num_workers": 16}, 8192),
        ({"num_workers": 16, "mode": "serial"}, 4096),
        ({"num_workers": 16, "preset": "long"}, 8192),
        ({"num_workers": 16, "replay_steps": 7}, 7),
    ],
)
def test_choosing_needs_only_the_facts(given, steps):
    settings = choose(facts_of(game="pong", has_images=True), A3C, given, is_new=True)
    assert settings.algorithm["replay_steps"] == steps


@pytest.mark.parametrize(
    ("seconds", "is_vector", "given", "cost", "copies", "reuse"),
    [
        (1e-6, True, {}, "tiny", 192, 1.5),
        (1e-6, False, {}, "cheap", 16, 4),
        (1e-6, True, {"max_steps": 999_999}, "usual", 16, 4),
        (1e-4, True, {}, "cheap", 16, 4),
        (2e-3, False, {"max_steps": 5}, "costly", 16, 16),
        (None, False, {}, "usual", 16, 4),
        (1e-6, True, {"step_cost": "costly", "total_envs": 3}, "costly", 3, 16),
    ],
)
def test_the_defaults_follow_the_cost_of_a_step(seconds, is_vector, given, cost, copies, reuse):
    facts = dataclasses.replace(facts_of(), step_seconds=seconds, is_vector=is_vector)
    chosen = choose(facts, A3C, given, is_new=True).flat()
    assert (chosen["step_cost"], chosen["total_envs"], chosen["reuse"]) == (cost, copies, reuse)


@pytest.mark.parametrize(("workers", "rate"), [(1, 2e-3), (2, 2e-3), (8, 1e-3), (128, 5e-4)])
def test_costly_steps_are_learned_from_more_gently_by_many_workers(workers, rate):
    chosen = choose(facts_of(), A3C, {"step_cost": "costly", "num_workers": workers}, is_new=True)
    assert chosen.optimiser.learning_rate == pytest.approx(rate)


def test_a_slow_environment_is_timed_and_its_run_keeps_the_choice(tmp_path, capsys):
    options = {"mode": "serial", "envs_per_worker": 1}
    a3c_trainer.fit("faulty:Faulty", tmp_path, env_kwargs={"pause": 0.002}, max_steps=9, **options)
    assert "the defaults are for --step-cost costly" in capsys.readouterr().out
    a3c_trainer.fit("faulty:Faulty", tmp_path, env_kwargs={"pause": 0}, max_steps=99, **options)
    stored = RunDir(tmp_path).read_settings().flat()
    assert (stored["step_cost"], stored["reuse"]) == ("costly", 16)


@pytest.mark.parametrize(
    ("values", "size"),
    [
        ({"env_id": "Pendulum-v1", "step_cost": "cheap"}, 64),
        ({"env_id": "Pendulum-v1", "max_steps": 10_000, "step_cost": "usual"}, 128),
    ],
)
def test_sac_is_small_only_where_steps_are_cheap(values, size):
    assert resolved(algo="sac", **values).flat()["critic_size"] == size


def test_checking_needs_only_the_facts():
    facts = dataclasses.replace(facts_of(), trouble_with_copies="they clash")
    chosen, insisted = (choose(facts, A3C, given, True) for given in ({}, {"envs_per_worker": 2}))
    assert checks.remarks(facts, chosen) == [
        "Note: they clash, so this run has --envs-per-worker 1."
    ]
    assert checks.remarks(facts, insisted) == ["warning: they clash: use --envs-per-worker 1"]
