"""What the check before a launch notices."""

import gymnasium as gym
import pytest

import a3c_trainer
from a3c_trainer import RunError, UsageError
from a3c_trainer.launch import probe
from a3c_trainer.launch.resolve import resolve
from a3c_trainer.settings.groups import Settings
from a3c_trainer.settings.memory import require_memory
from a3c_trainer.system import machine
from tests.environments.test_spaces import assert_export_agrees
from tests.support.harness import ROOT

CUES = "mistakes:Cues-v0"


def found(env_id=CUES, is_new=True, kwargs=None, **values):
    values = {"env_id": env_id, "env_kwargs": kwargs or {}, **values}
    return resolve(probe.Request(values, is_new))


@pytest.mark.parametrize(
    ("kwargs", "words"),
    [
        ({"sees": "floats"}, "declared as 0 to 1, but its pixels run from 30 to 200"),
        ({"sees": "picture", "mistake": "dim"}, "declared as 0 to 255, but"),
        ({"mistake": "wide"}, "declare the real bounds, or infinite ones"),
    ],
)
def test_a_space_that_disagrees_with_its_values_is_named(kwargs, words):
    [remark] = found(kwargs=kwargs).remarks
    assert words in remark


@pytest.mark.parametrize("mistake", ["shared", "shared unseeded", "alone"])
def test_copies_that_interfere_get_a_process_each(mistake):
    given = (
        {"env_id": "mistakes:Alone-v0"} if mistake == "alone" else {"kwargs": {"mistake": mistake}}
    )
    result = found(**given)
    assert result.values["envs_per_worker"] == 1 and "plays one copy" in result.description
    assert "--envs-per-worker 1" in result.remarks[0]
    result = found(**given, envs_per_worker=3)  # The user's word holds.
    assert "plays 3 copies" in result.description and result.remarks[0].startswith("warning")


@pytest.mark.parametrize("mistake", ["", "global", "unseeded"])
def test_copies_that_are_only_random_do_not_interfere(mistake):
    result = found(kwargs={"mistake": mistake})
    assert not result.remarks and "plays 16 copies" in result.description


@pytest.mark.slow
def test_stacked_frames_are_learned_as_pictures_and_exported(tmp_path):
    options = {"mode": "serial", "target_score": 9, "max_steps": 15_000}
    assert a3c_trainer.fit("mistakes:Stacked-v0", tmp_path / "log", **options).score >= 9
    policy = a3c_trainer.load(tmp_path / "log")
    assert_export_agrees(policy, tmp_path / "model", steps=4)
    assert policy._players[0].encoder.layout.shape == (42, 42, 12)
    assert "images" in found("mistakes:Stacked-v0", kwargs={"as_channels": True}).values["spaces"]


@pytest.mark.parametrize("mode", ["child", "serial"])
def test_a_slow_constructor_is_named_with_the_flag_that_allows_it(tmp_path, monkeypatch, mode):
    import mistakes  # noqa: F401  (So that only the constructor is slow.)

    monkeypatch.setattr(probe, "START_SECONDS", 0)
    code = "from a3c_trainer.launch import probe as p, resolve; p.START_SECONDS = 0; p.answer([])"
    command = probe.processes.a3c_command()[:1]
    monkeypatch.setattr(probe.processes, "a3c_command", lambda _: [*command, "-c", code])
    monkeypatch.chdir(ROOT)
    values = {"env_id": CUES, "env_kwargs": {"mistake": "slow"}, "hang_timeout": 2, "mode": mode}
    values["import_paths"] = [str(ROOT / "tests" / "support")]
    with pytest.raises(
        RunError, match=r"its constructor: .*mistakes.py:\d+.*--hang-timeout from 2"
    ):
        probe.ask(probe.Request(values, is_new=True))


@pytest.fixture
def sized(monkeypatch):
    def register(*shape, dtype="float32"):
        def make():
            env = gym.make("CartPole-v1")
            space = gym.spaces.Box(0, 255, shape, dtype)
            return gym.wrappers.TransformObservation(env, lambda _: space.low, space)

        monkeypatch.setitem(gym.registry, "Big-v0", gym.envs.registration.EnvSpec("Big-v0", make))
        return "Big-v0"

    return register


def test_a_network_or_a_trajectory_past_the_limit_is_refused(sized):
    env_id = sized(480, 640, 4, dtype="uint8")
    with pytest.raises(UsageError, match=r"has 157,\d+,\d+ weights.*134,217,728.*--flatten"):
        found(env_id, flatten=True)
    with pytest.raises(UsageError, match="lower --rollout-length"):
        found(env_id, flatten=True, algo="impala")


@pytest.mark.parametrize("algo", ["a3c", "impala", "apex"])
@pytest.mark.parametrize("mode", ["child", "serial"])
def test_a_replay_that_cannot_fit_is_refused(sized, monkeypatch, algo, mode):
    monkeypatch.setattr(machine, "free_memory", lambda: 20 * 10**9)
    values = {"algo": algo, "mode": mode, "num_workers": 4}
    require_memory(Settings.parse(found(sized(10_000), **values).values).run)
    run = Settings.parse(found(sized(10_000), replay_steps=10**6, **values).values).run
    with pytest.raises(UsageError, match=r"replay takes 4\d.\d GB, so lower --replay-steps"):
        require_memory(run)
