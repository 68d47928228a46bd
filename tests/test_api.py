"""`import a3c_trainer`, serial mode, own models, `--init-from` and the examples."""

import os
import re
import runpy
import shutil
import signal
import sys
import textwrap
import threading

import keras
import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from keras import layers

import a3c_trainer
from a3c_trainer import UsageError, model
from a3c_trainer.logdir import checkpoint
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.rl.score import interval_of
from a3c_trainer.system import imports
from tests.support.harness import PATIENCE, ROOT, wait_for


def fit(log_dir, env_id="CartPole-v1", **settings):
    return a3c_trainer.fit(env_id, log_dir, **{"mode": "serial", "max_steps": 1000, **settings})


def saved(log_dir, name="latest"):
    return checkpoint.load_named(RunDir(log_dir), name)


def script(run, text):
    """Kept away from the directory that it is run in."""
    (run.control / "script.py").write_text(textwrap.dedent(text))
    return [sys.executable, run.control / "script.py"]


def test_the_import_is_light(run):
    code = "import sys, a3c_trainer; print({'numpy', 'tensorflow', 'gymnasium'} & {*sys.modules})"
    assert run.call([sys.executable, "-c", code]).stdout == "set()\n"


def test_a_script_that_has_used_tensorflow_trains_and_hears_of_errors(run):
    shutil.copy(ROOT / "tests" / "support" / "toys.py", run.control)
    command = script(
        run,
        """
        import contextlib, io, os
        import tensorflow as tf
        import a3c_trainer

        tf.ones([200, 200]) @ tf.ones([200, 200])
        with contextlib.redirect_stdout(io.StringIO()) as cell:  # As in a notebook.
            run = a3c_trainer.fit("toys:Cue-v0", "log", num_workers=1, max_steps=500)
        assert run.state == "finished" and run.steps >= 500 and "finished at" in cell.getvalue()
        assert len(a3c_trainer.evaluate(run.log_dir, 3).returns) == 3
        assert "TF_NUM_INTRAOP_THREADS" not in os.environ
        a3c_trainer.fit("toys:Cue-v0", "log", lstm=True)
        """,
    )
    run.env.pop("TF_NUM_INTRAOP_THREADS", None)
    last_line = run.call(command).stderr.splitlines()[-1]
    assert re.match(r"\S*UsageError: .* --lstm False, which cannot become True", last_line)
    run.assert_nothing_left()


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGKILL])
def test_a_script_that_is_interrupted_or_killed_leaves_a_saved_run_and_no_process(run, signum):
    code = "import a3c_trainer; a3c_trainer.fit('faulty:Faulty-v0', 'log', num_workers=1)"
    process = run.spawn([sys.executable, "-c", code])
    wait_for(lambda: run.status().steps)
    os.killpg(process.pid, signum)
    assert process.wait(PATIENCE) == -signum
    run.assert_nothing_left()
    assert run.status().state == "stopped" and run.saved().state["steps"] == run.status().steps


def test_a_serial_run_repeats_itself_for_a_seed_and_leaves_no_thread(tmp_path):
    before = set(threading.enumerate())
    with pytest.raises(UsageError):  # A launch that never trained changes nothing.
        fit(tmp_path / "b", model="tests.test_api:nothing")
    for name, seed, workers in (("a", 1, 1), ("b", 1, 3), ("c", 2, 1)):
        fit(tmp_path / name, seed=np.int64(seed), num_workers=workers, max_steps=3000)
    a, b, c = (saved(tmp_path / name) for name in "abc")
    np.testing.assert_equal(a.arrays, b.arrays)
    assert a.state["scores"] == b.state["scores"] != c.state["scores"]
    wait_for(lambda: set(threading.enumerate()) <= before)


def test_a_serial_run_is_one_process_that_answers_status_and_stop(run):
    run.start(mode="serial", workers=2)
    assert [process.pid for process in run.processes()] == [run.child.pid] == [run.pid("w-0")]
    assert "serial run" in run.a3c("scale", "3").stderr
    wait_for(lambda: run.status().episodes)
    run.stop()
    assert run.status().state == "stopped"


def test_in_serial_mode_an_error_reaches_the_caller_after_a_save(tmp_path, monkeypatch):
    import faulty

    monkeypatch.setattr(faulty, "NAME", "w-0")
    (tmp_path / "all.step.always").write_text("every_300_steps")
    kwargs = {"control": str(tmp_path), "pause": 0}
    with pytest.raises(RuntimeError, match="wore out"):
        fit(tmp_path / "log", "Faulty-v0", env_kwargs=kwargs, max_steps=10**6)
    assert saved(tmp_path / "log").state["steps"] > 1000
    assert fit(tmp_path / "log", "Faulty-v0", max_steps=1).state == "finished"


@pytest.mark.parametrize(
    ("settings", "words"),
    [({"learnig_rate": 1}, "did you mean learning_rate"), ({"gamma": "high"}, "--gamma must be")],
)
def test_a_bad_keyword_is_refused(tmp_path, settings, words):
    with pytest.raises(UsageError, match=words):
        fit(tmp_path, **settings)


def test_an_id_that_only_this_process_knows_gets_advice(tmp_path):
    import toys  # noqa: F401  (It registers the environments.)

    with pytest.raises(UsageError, match="'myenv:Cue-v0', or pass mode='serial'"):
        fit(tmp_path, "Cue-v0", mode="child")


@pytest.mark.slow
def test_a_memory_task_is_not_solved_without_the_lstm(tmp_path):
    fit(tmp_path, "toys:Recall-v0", max_steps=20_000)
    assert 0.35 < a3c_trainer.evaluate(tmp_path, 200).mean < 0.65


@given(st.lists(st.integers(-1000, 1000).map(float), min_size=2, unique=True))
def test_the_interval_is_students(returns):
    expected = scipy.stats.ttest_1samp(returns, 0).confidence_interval(0.95)
    assert interval_of(returns) == pytest.approx(tuple(expected), abs=1e-6)


def whole_model(_):
    frozen = layers.Dense(8, trainable=False)
    constant = tf.constant(np.ones(8, np.float32))
    scaled = layers.Lambda(lambda x: x * constant)
    return keras.Sequential(
        [layers.Normalization(), frozen, layers.Dropout(0.5), scaled, layers.Dense(5)]
    )


def two_bodies(inputs):
    camera, numbers = inputs
    return layers.Conv2D(2, 8, 8)(camera), layers.Dense(3)(numbers)


def batch_norm(inputs):
    return keras.Sequential([layers.BatchNormalization()])


def nothing(inputs):
    return None


def test_a_users_model_may_have_frozen_layers_constants_and_two_bodies(tmp_path):
    fit(
        tmp_path / "a",
        model="tests.test_api:whole_model",
        lstm=True,
        rollout_length=4,
        hidden_size=2,
    )
    assert saved(tmp_path / "a").state["shapes"]["weights"][:3] == [[8, 5], [5], [5, 8]]
    assert a3c_trainer.evaluate(tmp_path / "a", 2) == a3c_trainer.evaluate(tmp_path / "a", 2)
    before = saved(tmp_path / "a").arrays["weights"]
    fit(tmp_path / "a", seed=5, max_steps=2000)
    is_same = saved(tmp_path / "a").arrays["weights"] == before
    assert is_same[-40:].all() and not is_same[:40].any()  # The frozen layer comes last.
    fit(
        tmp_path / "b",
        "toys:Cue-v0",
        env_kwargs={"sees": "dict"},
        model="tests.test_api:two_bodies",
    )
    assert saved(tmp_path / "b").state["shapes"]["weights"][-4:] == [[50, 3], [3], [3, 1], [1]]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("tests.test_api:batch_norm", "use LayerNormalization"),
        ("tests.test_api:nothing", "must return a Keras model"),
        ("tests.test_api:two_bodys", "did you mean two_bodies"),
        ("nowhere:build", "no module 'nowhere'"),
        ("model.py", "module:factory"),
    ],
)
def test_a_bad_model_is_refused(tmp_path, name, words):
    with pytest.raises(UsageError, match=words):
        fit(tmp_path, model=name)


def test_a_module_that_was_edited_since_its_import_gets_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "edited.py").write_text("WIDTH = 1")
    imports.users_module("edited", [str(tmp_path)])
    (tmp_path / "edited.py").write_text("WIDTH = 2")
    with pytest.warns(UserWarning, match="reload it"):
        imports.users_module("edited", [str(tmp_path)])


def test_after_an_edit_of_model_py_old_weights_are_refused_and_kept(tmp_path, monkeypatch):
    fit(tmp_path / "old")
    before = saved(tmp_path / "old").arrays
    monkeypatch.setattr(model, "vector_body", lambda x, settings: layers.Dense(7)(x))
    for attempt in (a3c_trainer.load, lambda log_dir: fit(log_dir, max_steps=5000)):
        with pytest.raises(a3c_trainer.RunError, match=r"does not fit.*model\.py"):
            attempt(tmp_path / "old")
    np.testing.assert_equal(saved(tmp_path / "old").arrays, before)
    fit(tmp_path / "new")
    assert saved(tmp_path / "new").state["shapes"]["weights"][0] == [4, 7]


def test_a_new_run_starts_from_anothers_weights_with_its_own_counts(tmp_path):
    fit(tmp_path / "donor", hidden_size=9, gamma=0.5, max_steps=3000)
    best = tmp_path / "donor" / "checkpoints" / "best.safetensors"
    for name, place in (("latest", tmp_path / "donor"), ("best", best)):
        run = fit(tmp_path / name, "CartPole-v0", init_from=place, learning_rate=1e-12)
        theirs, ours = saved(tmp_path / "donor", name), saved(tmp_path / name)
        np.testing.assert_allclose(ours.arrays["weights"], theirs.arrays["weights"], atol=1e-7)
        assert run.steps < 2000 and ours.state["observed"] == theirs.state["observed"] + run.steps
    assert RunDir(tmp_path / "best").read_settings().learning.gamma != 0.5
    fit(tmp_path / "apex", init_from=best, algo="apex")  # It makes no update in so few steps.
    assert (saved(tmp_path / "apex").arrays["weights"] == theirs.arrays["weights"]).all()
    with pytest.raises(UsageError, match="for another network"):
        fit(tmp_path / "headless", init_from=best, algo="tests.algorithms.test_own:Accountant")
    with pytest.raises(UsageError, match="--hidden-size 9, which cannot become 10"):
        fit(tmp_path / "wider", init_from=best, hidden_size=10)
    with pytest.raises(UsageError, match=r"shape \(4,\).*shape \(6,\)"):
        fit(tmp_path / "other", "Acrobot-v1", init_from=best)

    with pytest.raises(UsageError, match="starts a new run"):
        fit(tmp_path / "latest", "CartPole-v0", init_from=best)
    shutil.rmtree(tmp_path / "donor")  # The same call again resumes, and needs it no more.
    assert fit(tmp_path / "best", "CartPole-v0", init_from=best, max_steps=2000).steps >= 2000


def run_example(name, log_dir, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name, str(log_dir)])
    monkeypatch.syspath_prepend(ROOT / "examples")
    runpy.run_path(ROOT / "examples" / f"{name}.py", run_name="__main__")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "least"), [("own_env", 0.7), ("own_model", 100), ("own_batch", -4)]
)
def test_an_example_learns(tmp_path, monkeypatch, capsys, name, least):
    run_example(name, tmp_path, monkeypatch)
    assert float(capsys.readouterr().out.rpartition("mean return: ")[2]) > least


@pytest.mark.slow
def test_the_sweep_draws_its_plot(tmp_path, monkeypatch):
    run_example("sweep", tmp_path, monkeypatch)
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")
    assert len(list(tmp_path.glob("rate-*/episodes.jsonl"))) == 4
