"""`a3c evaluate`, `a3c export`, videos and the window."""

import json
import os
import shutil
import signal
import sys

import av
import numpy as np
import psutil
import pygame
import pytest
from PIL import Image

import a3c_trainer
from a3c_trainer import UsageError
from a3c_trainer.commands import results
from a3c_trainer.evaluation import episodes, screens
from a3c_trainer.logdir import checkpoint
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.settings.playing import Playing
from tests.support.harness import ROOT, wait_for


@pytest.fixture(scope="module")
def stayer(tmp_path_factory):
    """A policy whose likeliest action never ends an episode."""
    log_dir = tmp_path_factory.mktemp("stay")
    a3c_trainer.fit("toys:Stay-v0", log_dir, mode="serial", max_steps=1500)
    return log_dir


@pytest.mark.slow
def test_a_memory_is_learned_and_holds_in_a_new_process_elsewhere_and_in_an_export(run):
    options = {"mode": "serial", "target_score": 1, "max_steps": 100_000, "rollout_length": 8}
    a3c_trainer.fit("toys:Recall-v0", run.dir, lstm=True, **options)
    done = run.a3c("evaluate", "--json", "--greedy", "--episodes", 50)
    assert done.stderr == "" and json.loads(done.stdout)["mean"] == 1

    assert run.a3c("export", "-o", run.home / "model").returncode == 0
    code = """if True:
        import sys
        sys.modules["a3c_trainer"] = sys.modules["gymnasium"] = None
        import tensorflow as tf
        policy = tf.saved_model.load("model")
        for cue in (0, 1):
            step = {"state": policy.initial_state()}
            for observation in (cue, 2, 2, 2, 2, 2):
                step = policy.greedy(tf.constant(observation, tf.int64), step["state"])
            print(int(step["action"]))
    """
    assert run.call([sys.executable, "-c", code]).stdout.split() == ["0", "1"]


def test_an_episode_that_never_ends_is_cut_and_reported(run, stayer):
    run.dir = stayer
    flags = ["--greedy", "--episodes", 1, "--max-episode-steps", 50, "--json"]
    result = json.loads(run.a3c("evaluate", *flags).stdout)
    assert (result["returns"], result["cut"], result["interval"]) == ([50], [True], None)
    words = results._in_words(episodes.Evaluation(**result), "Stay-v0").splitlines()
    assert words[2].endswith("50  cut") and words[-1].startswith("1 cut before")


def test_a_seed_repeats_an_evaluation(stayer):
    policy = a3c_trainer.load(stayer)
    one, again, other = (a3c_trainer.evaluate(policy, seed=seed) for seed in (1, 1, 2))
    assert one == again != other and not any(one.cut) and len(set(one.returns)) > 1
    assert one.returns == [length - 1 for length in one.lengths]


def test_checkpoints_go_by_name_step_or_path(stayer):
    run = RunDir(stayer)
    path, steps = checkpoint.newest_first(run)[0], a3c_trainer.load(stayer).steps
    for name in (str(steps), path.name, path.stem, str(path)):
        assert checkpoint.load_named(run, name).state["steps"] == steps
    with pytest.raises(UsageError, match="no checkpoint 'bets'; it has latest, best, step-"):
        a3c_trainer.load(stayer, "bets")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--episodes", "0"], "from 1"),
        (["--checkpoint", "7"], "no checkpoint '7'"),
        (["--video", "play.avi"], ".mp4 or .gif"),
        (["--video", "/no/such/play.mp4"], "cannot write"),
        (["--visualise"], "needs a display"),
    ],
)
def test_a_bad_evaluation_is_refused(run, stayer, flags, words):
    run.dir = stayer
    done = run.a3c("evaluate", *flags)
    assert done.returncode == 2 and words in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("name", ["a:b %d.mp4", "play.GIF"])
def test_a_video_has_every_step_in_its_colours(stayer, tmp_path, name):
    a3c_trainer.evaluate(stayer, 2, greedy=True, max_episode_steps=15, video=tmp_path / name)
    with (tmp_path / name).open("rb") as file, av.open(file) as video:
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
        assert video.duration == pytest.approx(1e6 * 30 / 25, rel=0.05)
    assert [frame[:, 9].sum(axis=1).argmax() for frame in frames] == [*range(1, 16)] * 2
    np.testing.assert_allclose(frames[-1][40, 40], (255, 0, 0), atol=8)


@pytest.mark.parametrize("suffix", [".mp4", ".gif"])
def test_a_video_is_written_as_it_goes(tmp_path, suffix):
    path, rng = tmp_path / f"noise{suffix}", np.random.default_rng(0)
    with screens.video(path, fps=30) as add:
        for _ in range(400):
            add(rng.integers(256, size=(64, 64, 3), dtype=np.uint8))
        written = path.stat().st_size
    assert written > 0.5 * path.stat().st_size


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".mp4", ".gif"])
def test_a_long_video_takes_flat_memory(stayer, tmp_path, suffix):
    path, memory = tmp_path / f"long{suffix}", {}

    def measure(_, episode):
        if episode.length in (2000, 20_000):
            memory[episode.length] = psutil.Process().memory_info().rss

    options = {"greedy": True, "seed": 0, "max_episode_steps": 20_000, "video": path}
    episodes.evaluate(a3c_trainer.load(stayer), Playing(1, **options), measure)
    assert memory[20_000] - memory[2000] < 20e6  # The pictures between are 275 MB.
    with av.open(path) as video:
        assert sum(1 for _ in video.decode(video=0)) == 20_000


def test_an_environment_that_cannot_draw_shows_its_image_or_is_refused(tmp_path):
    path = tmp_path / "play.gif"
    for sees in ("first", "vector"):
        options = {"env_kwargs": {"sees": sees}, "mode": "serial", "max_steps": 1}
        a3c_trainer.fit("toys:Cue-v0", tmp_path / sees, **options)
    a3c_trainer.evaluate(tmp_path / "first", 1, video=path)
    with pytest.raises(UsageError, match="nothing to show"):
        a3c_trainer.evaluate(tmp_path / "vector", video=path)
    with Image.open(path) as earlier:
        assert earlier.size == (24, 16)


def test_a_missing_extra_gets_its_command(stayer, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(UsageError, match="-m pip install av"):
        a3c_trainer.evaluate(stayer, video=tmp_path / "play.mp4")


def test_closing_the_window_reports_the_episodes_so_far(stayer, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")

    def close_after_two(done, _):
        assert pygame.display.get_surface().get_at((300, 300))[:3] == (255, 0, 0)
        if done == 2:
            pygame.event.post(pygame.event.Event(pygame.QUIT))

    options = {"greedy": True, "seed": 0, "max_episode_steps": 3, "video": None, "visualise": True}
    result = episodes.evaluate(a3c_trainer.load(stayer), Playing(9, **options), close_after_two)
    assert result.returns == [3, 3]


def visualised(run):
    shutil.copy(ROOT / "tests" / "support" / "toys.py", run.home)
    kwargs = json.dumps({"record": str(run.home / "drawn")})
    run.start("-e", "toys:Stay-v0", "--env-kwargs", kwargs, "--visualise", wait=False)


def test_the_window_draws_on_a_main_thread_and_its_end_harms_nobody(run):
    run.env["SDL_VIDEODRIVER"] = "dummy"
    visualised(run)
    run.wait_until_all_run()
    wait_for(lambda: (run.home / "drawn").read_text() == str(run.pid("view")))
    os.kill(run.pid("view"), signal.SIGINT)
    run.wait_for_state("view", "stopped")
    run.wait_for_updates()
    assert not any(process.restarts for process in run.status().processes)
    assert run.a3c("stop").returncode == 0
    run.assert_nothing_left()


@pytest.mark.slow
def test_a_display_that_cannot_be_opened_is_named_and_training_goes_on(run):
    run.env["DISPLAY"] = "no display"
    visualised(run)
    run.wait_for_state("view", "failed")
    assert "cannot open the display" in run.process("view").last_error
    run.wait_for_updates()
