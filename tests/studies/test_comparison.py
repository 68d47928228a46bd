"""`a3c compare`."""

import csv
import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import a3c_trainer
from a3c_trainer.commands import studies
from a3c_trainer.studies.comparison import pairs_of
from tests.evaluation.test_curves import logged

SAMPLES = st.lists(st.integers(-5, 5).map(float), min_size=1, max_size=8)


def group(folder, name, finals, **settings):
    for seed, final in enumerate(finals):
        run = logged(folder / f"{name}{seed}", [], seed=seed, **settings)
        lines = [{"step": 100 * n, "return": 0, "score": final * n / 2} for n in (1, 2, 3 + seed)]
        run.episodes.write_text("".join(json.dumps(line) + "\n" for line in lines))
        run.logged.write_text(json.dumps({"steps": 250 + 200 * seed}))


def test_groups_are_compared_at_the_last_step_that_all_reached(tmp_path, capsys):
    group(tmp_path, "a", [2, 4, 6, 100], gamma=0.5)
    group(tmp_path, "b", [200, 202, 204], gamma=0.9)
    logged(tmp_path / "empty", [])
    assert studies.compare([str(tmp_path), str(tmp_path / "a0"), "--json", "--step=299"]) == 0
    report = json.loads(capsys.readouterr().out)
    best, other = report["groups"]
    assert (best["settings"], best["runs"], best["mean"]) == ({"gamma": 0.9}, 3, 202)
    assert (other["runs"], other["mean"], other["interquartile_mean"]) == (4, 28, 5)
    assert best["interval"] == pytest.approx(stats.t.interval(0.95, 2, 202, 2 / 3**0.5))
    assert "empty has no score" in report["notes"][0]
    found = a3c_trainer.compare(tmp_path)
    assert found.step == 300 and "--gamma 0.9 " in str(found) and "1 is better than 2" in str(found)


def test_it_says_when_the_seeds_cannot_tell(tmp_path):
    group(tmp_path, "a", [1, 5, 9], gamma=0.5)
    group(tmp_path, "b", [2, 4, 12], gamma=0.9)
    group(tmp_path, "c", [1000, 1000], gamma=0.8)
    text = str(a3c_trainer.compare(tmp_path))
    assert text.count("These seeds cannot tell") == 3 and text.count("needs 3 runs") == 2


@given(SAMPLES, SAMPLES)
def test_the_probability_is_mann_and_whitneys(first, second):
    [pair] = pairs_of([first, second], ["", ""])
    expected = stats.mannwhitneyu(first, second).statistic / len(first) / len(second)
    assert pair.probability == pytest.approx(expected)
    assert not pairs_of([first, second], ["one task", "another"])


@pytest.mark.parametrize("draw", ["standard_normal", "standard_exponential", "solved or not"])
def test_like_groups_are_seldom_called_different_and_unlike_ones_mostly(draw):
    rng = np.random.default_rng(0)
    scores = getattr(rng, draw, lambda shape: rng.integers(2, size=shape))((1000, 2, 5))
    assert sum(pairs_of(x.tolist(), ["", ""])[0].differ for x in scores) <= 70
    shifted = scores[:100] + np.array([[3], [0]])
    assert sum(pairs_of(x.tolist(), ["", ""])[0].differ for x in shifted) >= 80


def test_text_stays_text_in_a_spreadsheet(tmp_path, capsys):
    names = ['=HYPERLINK("x"),\n1', "@b"]
    for number, name in enumerate(names):
        group(tmp_path, f"{number}-", [-2 - number], env_id=name)
    studies.compare([str(tmp_path), "--csv"])
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert [row["env_id"] for row in rows] == [f"'{name}" for name in names]
    assert [float(row["mean"]) for row in rows] == [-3, -4.5]


def test_evaluations_are_matched_by_when_they_were_due_and_by_their_task(tmp_path):
    for seed, late in enumerate((82, 65, 3, 7)):
        settings = {"evaluate_every": 4000, "max_steps": 9000, "evaluate_greedy": seed == 3}
        run = logged(tmp_path / str(seed), [], seed=seed, **settings)
        lines = [{"step": step + late, "mean": step} for step in (4000, 8000, 9000)]
        run.evaluations.write_text("".join(json.dumps(line) + "\n" for line in lines))
    for step, expected in ((None, 9000), (4000, 4000), (8500, 8000)):
        groups = a3c_trainer.compare(tmp_path, y="evaluation", step=step).groups
        assert [(group.runs, group.mean) for group in groups] == [(3, expected), (1, expected)]
