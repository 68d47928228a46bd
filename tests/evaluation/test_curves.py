"""`a3c plot`."""

import json
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from a3c_trainer.commands import results
from a3c_trainer.errors import UsageError
from a3c_trainer.evaluation import curves
from a3c_trainer.logdir.rundir import RunDir
from tests.support.made import settings_of


def logged(path, returns, tail="", **settings):
    path.mkdir(exist_ok=True)
    run = RunDir(path)
    run.write_settings(settings_of(**settings))
    lines = [{"step": 100 * n, "seconds": n, "return": r} for n, r in enumerate(returns, 1)]
    run.episodes.write_text("".join(json.dumps(line) + "\n" for line in lines) + tail)
    return run


@given(st.lists(st.floats(-1e6, 1e6)), st.integers(1, 30))
def test_the_trailing_mean_is_the_naive_one(values, window):
    naive = [np.mean(values[: end + 1][-window:]) for end in range(len(values))]
    np.testing.assert_allclose(curves.trailing_mean(np.array(values), window), naive, atol=1e-6)


def test_seeds_share_a_band_as_far_as_all_of_them_go(tmp_path):
    runs = [
        logged(tmp_path / "a", [0, 2, 4], seed=1, tail='{"step": 4'),
        logged(tmp_path / "b", [6, 8], seed=2, max_steps=5),
        logged(tmp_path / "c", [1], gamma=0.5),
    ]
    found = [curves.read(run, run.path.name, "step", window=2) for run in runs]
    seeds, other = curves.grouped(found)
    x, scores = curves.band(seeds)
    assert (x[0], x[-1]) == (100, 200) and scores[:, [0, -1]].tolist() == [[0, 1], [6, 7]]
    np.testing.assert_allclose(scores[0], (x - 100) / 100)
    groups = [seeds, other]
    assert [curves.label_of(g, groups) for g in groups] == ["--gamma 0.99 (2 runs)", "c"]


@given(st.text(max_size=30) | st.sampled_from(["[]", "1", '{"step": null, "return": 1}']))
def test_a_line_that_is_no_episode_is_named(tmp_path_factory, line):
    run = logged(tmp_path_factory.mktemp("run"), [1], tail=line + "\n")
    with pytest.raises(UsageError, match="line 2 of"):
        curves.read(run, "", "step", 20)


def test_names_stay_text_and_an_empty_run_is_skipped(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["_$\\oops{$", "empty"]
    for name, returns in zip(names, ([1, 2], []), strict=True):
        logged(tmp_path / name, returns)
    assert results.plot([*names, "-o", "plot.svg", "--x", "seconds"]) == 0
    drawn = (tmp_path / "plot.svg").read_text()
    assert names[0] in drawn and "seconds" in drawn and "in empty" in capsys.readouterr().err


def test_what_cannot_be_plotted_is_refused(tmp_path, monkeypatch):
    run = str(logged(tmp_path / "run", [1]))
    monkeypatch.chdir(tmp_path)
    for arguments, words in (
        ([run, "-o", "plot.doc"], "must end in"),
        ([run, "-o", "/no/such/plot.png"], "cannot write"),
        ([str(tmp_path / "none"), "-o", "plot.png"], "holds no run"),
    ):
        with pytest.raises(UsageError, match=words):
            results.plot(arguments)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(UsageError, match="pip install matplotlib"):
        results.plot([run, "-o", "plot.png"])
