"""`a3c study`."""

import json
import re
import signal
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboard import context
from tensorboard.backend.event_processing import data_provider, plugin_event_multiplexer
from tensorboard.plugins import base_plugin
from tensorboard.plugins.hparams import api_pb2, backend_context, list_session_groups

import a3c_trainer
from a3c_trainer.commands import results
from a3c_trainer.errors import UsageError
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.logdir.studydir import Record
from a3c_trainer.studies import grid
from tests.support.harness import PATIENCE, ROOT, wait_for
from tests.support.made import settings_of

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=5,
)


@given(st.lists(VALUES, min_size=1, max_size=4))
def test_any_values_in_json_come_through(values):
    assert grid.parse_vary([f"a-b={','.join(map(json.dumps, values))}"]) == {"a_b": values}


def test_values_may_be_typed_as_flags_take_them():
    found = grid.parse_vary(["--x=.5, 1e-3,1_000,True,none,16:8:4, my:Env-v0,", 'x="1,2"'])
    assert found == {"x": [0.5, 0.001, 1000, True, None, "16:8:4", "my:Env-v0", "1,2"]}


@given(VALUES, VALUES)
def test_each_value_has_a_folder_of_its_own_that_is_one_word(first, second):
    names = [grid.folder_for({"x": value, "seed": 1}) for value in (first, second)]
    assert re.fullmatch(r"[\w.+=,-]{1,255}", names[0], re.ASCII)
    assert (names[0] == names[1]) == (grid.as_text(first) == grid.as_text(second))


def plan(folder, record, *vary, flags=()):
    setups = grid.setups_of(grid.parse_vary(vary), ["--max-steps=9", *flags], 1, RunDir(folder))
    return grid.jobs_of(setups, [1], RunDir(folder), record)


@pytest.mark.parametrize(
    ("vary", "words"),
    [
        (["gamma=0.9,2"], "--gamma must be"),
        (["gama=1"], "did you mean gamma"),
        (["gamma"], "NAME=A,B"),
        (["seed=1,2"], "--seeds"),
        (["algo=a3c,ppo"], "PPO's clipped"),
        (["env-kwargs={a:1}"], "JSON"),
        ([f"{name}={'1,' * 200}" for name in ("gamma", "reuse")], "the limit is 10,000"),
    ],
)
def test_a_bad_grid_is_refused(tmp_path, vary, words):
    with pytest.raises(UsageError, match=words):
        plan(tmp_path, Record(), *vary)


def test_a_grid_finds_its_earlier_runs_by_their_settings(tmp_path):
    [first] = plan(tmp_path, record := Record(), "gamma=0.5")
    first.run.path.mkdir()
    first.run.write_settings(settings_of(gamma=0.5, seed=1))
    first.run.logged.touch()
    jobs = plan(tmp_path, record, "gamma=.5", "learning-rate=3e-3,1")  # The first is the default.
    assert [job.run.path == first.run.path for job in jobs] == [True, False]
    with pytest.raises(UsageError, match=r"holds runs with --learning-rate 0\.003"):
        plan(tmp_path, record, "gamma=0.5", flags=["--learning-rate=1"])
    with pytest.raises(UsageError, match="holds runs with --lstm false"):
        plan(tmp_path, record, "gamma=0.7", flags=["--lstm"])


def rows_in_tensorboard(folder):
    events = plugin_event_multiplexer.EventMultiplexer().AddRunsFromDirectory(str(folder)).Reload()
    provider = data_provider.MultiplexerDataProvider(events, str(folder))
    backend = backend_context.Context(base_plugin.TBContext(data_provider=provider))
    request = api_pb2.ListSessionGroupsRequest(
        slice_size=99, allowed_statuses=[api_pb2.STATUS_UNKNOWN]
    )
    return list_session_groups.Handler(context.RequestContext(), backend, "", request).run()


def test_a_study_outlasts_a_failed_run_a_kill_and_a_larger_grid(run):
    def command(*levels):
        kwargs = [json.dumps({"level": abs(n), "fatal_step": 3000 * (n < 0)}) for n in levels]
        flags = "-e aimed:Level --max-steps 9000 --total-envs 2 --reuse 1 --seeds 1 2 --cpus 2"
        start = [sys.executable, "-m", "a3c_trainer", "study", "-l", run.dir, *flags.split()]
        return [*start, f"--vary=env-kwargs={','.join(kwargs)}"]

    run.env["PYTHONPATH"] = f"{ROOT}:{ROOT / 'tests/support'}"
    first = run.spawn(command(1))
    wait_for(lambda: len([*run.dir.glob("*/last_saved.txt")]) == 2)
    first.send_signal(signal.SIGKILL)
    first.wait(PATIENCE)

    done = run.call(command(1, -3, 2))
    assert done.returncode == 1 and done.stdout.count("failed: killed by signal 9") == 2
    assert re.search(r"2 of the runs failed: \S*level_3\S* \S*level_3", done.stderr)
    launches = {path: path.read_text() for path in run.dir.glob("*/launches.jsonl")}
    again = run.call(command(2, 1))
    assert again.returncode == 0 and "4 runs, and 4 of them are done" in again.stdout
    assert len(launches) == 6 and all(path.read_text() == text for path, text in launches.items())
    run.assert_nothing_left()

    found = a3c_trainer.compare(run.dir, step=9000)
    assert [(group.runs, group.mean) for group in found.groups] == [(2, 2), (2, 1)]
    for row in rows_in_tensorboard(run.dir).session_groups:
        scores = [x.value for x in row.metric_values if x.name.tag == "global/score"]
        level = json.loads(row.hparams["env_kwargs"].string_value)["level"]
        assert len(row.sessions) == 2 and (scores == [level] or level == 3)
    assert results.plot([*map(str, run.dir.iterdir()), "-o", str(run.home / "plot.svg")]) == 0
    assert (run.home / "plot.svg").read_text().count("(2 runs)") >= 2


def test_from_python_a_value_that_does_not_fit_stops_it_before_any_run(tmp_path):
    with pytest.raises(UsageError, match="with --algo sac: --algo sac needs actions"):
        a3c_trainer.study("CartPole-v1", tmp_path / "s", vary={"algo": ["a3c", "sac"]}, max_steps=9)
    assert not (tmp_path / "s").exists()


def test_a_run_whose_checkpoint_is_far_behind_its_logs_starts_again(tmp_path):
    from a3c_trainer.studies import study

    a3c_trainer.fit("aimed:Level", tmp_path, mode="serial", max_steps=600)
    study._clear_if_spoilt(run := RunDir(tmp_path))
    assert run.episodes.exists()
    run.logged.write_text('{"steps": 5000}')
    study._clear_if_spoilt(run)
    assert a3c_trainer.fit("aimed:Level", tmp_path, mode="serial", max_steps=600).steps < 2000
