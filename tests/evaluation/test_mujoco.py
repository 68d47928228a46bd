"""Videos of MuJoCo's tasks: their speed, and what is said if they cannot be drawn."""

import importlib.util
import sys
import types

import av
import gymnasium as gym
import numpy as np
import pytest

import a3c_trainer
from a3c_trainer import envs
from a3c_trainer.environments import ids
from a3c_trainer.evaluation import screens
from a3c_trainer.settings.groups import Environment


def needs(module):
    """It is not imported here, since it chooses how to draw at that moment."""
    return pytest.mark.skipif(not importlib.util.find_spec(module), reason=f"needs {module}")


@pytest.mark.slow
@needs("dm_control")
def test_a_control_task_is_shown_in_real_time():
    rates = {"cartpole-balance": 100, "walker-walk": 40, "reacher-easy": 50}
    made = [envs.make(Environment(f"dm_control/{task}-v0")) for task in rates]
    assert list(map(screens.frames_per_second, made)) == pytest.approx(list(rates.values()))


@pytest.mark.parametrize("suffix", [".mp4", ".gif"])
@pytest.mark.parametrize("fps", [40, 60, 100])
def test_a_video_lasts_as_long_as_the_play(tmp_path, suffix, fps):
    with screens.video(tmp_path / f"play{suffix}", fps) as add:
        for step in range(2 * fps):
            add(np.full((16, 16, 3), step, np.uint8))
    with av.open(tmp_path / f"play{suffix}") as video:
        assert video.duration == pytest.approx(2e6, rel=0.02)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere there is always a way to draw")
@pytest.mark.parametrize(
    "env_id",
    [
        pytest.param("dm_control/cartpole-balance-v0", marks=needs("dm_control")),
        pytest.param("InvertedPendulum-v5", marks=needs("mujoco")),
    ],
)
def test_a_video_with_no_display_asks_for_mujoco_gl(run, env_id):
    a3c_trainer.fit(env_id, run.dir, mode="serial", max_steps=1, total_envs=1)
    run.env.pop("MUJOCO_GL", None)
    done = run.a3c("evaluate", "--video", run.home / "play.mp4", "--max-episode-steps", 2)
    assert done.returncode == 2, done.stderr
    last_line = done.stderr.splitlines()[-1]
    assert "MUJOCO_GL=egl" in last_line and "MUJOCO_GL=osmesa" in last_line, done.stderr


class Undrawable(gym.Env):
    def __init__(self, words):
        self.words = words

    def render(self):
        raise RuntimeError(self.words)


def test_only_mujocos_lack_of_opengl_gets_that_advice(monkeypatch):
    monkeypatch.setitem(sys.modules, "mujoco", types.ModuleType("mujoco"))
    with pytest.raises(a3c_trainer.UsageError, match=r"No OpenGL here.*MUJOCO_GL=egl"):
        ids.render(Undrawable("No OpenGL here."))
    with pytest.raises(RuntimeError, match=r"^a mistake of the user's$"):
        ids.render(Undrawable("a mistake of the user's"))
    monkeypatch.delitem(sys.modules, "mujoco")
    with pytest.raises(RuntimeError, match=r"^No OpenGL here\.$"):
        ids.render(Undrawable("No OpenGL here."))
