"""The arithmetic behind the published figures, and which runs may count in them."""

import argparse
import itertools
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from a3c_trainer.commands import control
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.supervisor import status
from benchmarks import atari, cells, emulator, factorial, games, peers, referee, runs, suite, tables
from benchmarks.rendering import Table, markdown
from tests.support.harness import wait_for


def test_atari_5_gives_the_summary_that_the_formula_does_by_hand():
    scores = dict(
        zip(suite := atari.SUITES["atari-5"], [20634, -4.7, 3928, 3050, 4020], strict=True)
    )
    by_hand = 53.47**0.382 * 632.8**0.0679 * 29.42**0.3108 * 36.31**0.1241 * 30.01**0.0805 - 1
    assert atari.summary(suite, scores) == pytest.approx(by_hand, rel=1e-3)
    assert atari.summary(suite, dict.fromkeys(suite, -100)) == 0


def test_a_game_that_is_stopped_early_gets_no_score(tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "RESULTS", tmp_path / "results.jsonl")
    monkeypatch.setattr(emulator, "steps_per_second", lambda _: 6000)
    given = argparse.Namespace(dir=tmp_path, steps=10**6, seconds=None)
    run, flags = RunDir(tmp_path / "Pong-1"), ['--env-kwargs={"max_num_frames_per_episode": 40}']
    with ThreadPoolExecutor() as pool:
        scoring = pool.submit(atari.score_of, "Pong", 1, given, flags)
        try:
            wait_for(lambda: run.launch.exists() and status.current(run).episodes)
        finally:
            control.stop([str(run)])
        with pytest.raises(SystemExit, match="same command goes on"):
            scoring.result()
    assert not runs.RESULTS.exists() and "score" not in (tmp_path / "Pong-1.json").read_text()


def test_a_timed_game_gets_longer_on_a_slower_machine_and_alone_has_no_summary(
    tmp_path, monkeypatch, capfd
):
    monkeypatch.setattr(runs, "RESULTS", tmp_path / "results.jsonl")
    monkeypatch.setattr(emulator, "steps_per_second", lambda _: 600)
    monkeypatch.setattr(runs, "held", lambda *_: 30.5)  # Whether a game ends in time is chance.
    words = ["atari", "tuning", "--games", "Breakout", "--seconds", "0.5", "--dir", str(tmp_path)]
    monkeypatch.setattr(sys, "argv", words)
    atari.main()
    assert RunDir(tmp_path / "Breakout-101").read_settings().limits.max_seconds == 5
    assert capfd.readouterr().out.splitlines()[-1].split()[:2] == ["Breakout", "100%"]
    assert len(runs.latest("atari-breakout-timed")) == 1 and not runs.latest("atari-breakout")


def test_a_game_of_another_suite_is_refused(tmp_path, monkeypatch, capsys):
    words = ["atari", "tuning", "--games", "Qbert", "--steps", "1", "--dir", str(tmp_path)]
    monkeypatch.setattr(sys, "argv", words)
    with pytest.raises(SystemExit):
        atari.main()
    assert "tuning has no 'Qbert'" in capsys.readouterr().err


@pytest.mark.parametrize("variant", range(16))
def test_any_two_changes_of_the_factorial_design_meet_equally_often(variant):
    design = factorial.design(variant)
    for one, other in itertools.combinations(factorial.CHANGES, 2):
        pairs = sorted((one in changes, other in changes) for changes in design)
        assert pairs == sorted(2 * list(itertools.product([False, True], repeat=2)))


def test_opposite_designs_find_a_changes_effect_whatever_two_others_do_together():
    first, second, third, *_ = factorial.CHANGES

    def score(changes):
        together = 8 if (second in changes) == (third in changes) else -8
        return 120 + (10 if first in changes else -10) + together

    def effects(variant):
        made = [{"changes": one, "score": score(one)} for one in factorial.design(variant)]
        return [factorial.effect(made, change, random=20) for change in factorial.CHANGES]

    means = [(one + other) / 2 for one, other in zip(effects(0), effects(1), strict=True)]
    assert means == pytest.approx([20, 0, 0, 0, 0, 0, 0])


def test_a_held_score_is_of_the_last_tenth():
    episodes = [{"step": 50 * n, "return": n} for n in range(1, 21)]
    assert runs.held(episodes, 1000) == 19.5 and runs.held(episodes, 2000) is None


def test_perfect_tictactoe_is_a_draw_that_only_the_centre_saves_after_a_corner():
    none, corner = frozenset(), frozenset([0])
    assert games.worth(none, none) == 0
    assert [cell for cell in range(1, 9) if not games.worth(corner, frozenset([cell]))] == [4]


@pytest.mark.parametrize("page", tables.PAGES, ids=lambda page: page.name)
def test_a_pages_tables_are_those_of_the_results(page):
    assert page.read_text() == tables.text(page), "run `python -m benchmarks.tables`"


def test_each_table_stands_once_between_whole_markers():
    pages = "".join(page.read_text() for page in tables.PAGES)
    expected = sorted([*tables.TABLES, "side-by-side"])  # That one stands on both pages.
    assert sorted(name for _, name in tables.MARKED.findall(pages)) == expected
    assert pages.count("<!-- table:") == len(expected)


@pytest.fixture
def row_of(tmp_path, monkeypatch):
    """The cells of a row, from a few made-up runs."""

    def run(commit, seed, steps, ended_by="--target-score 18"):
        date = "2026-12-31" if commit == "old" else "2027-02-01"
        about = {"name": "pong", "commit": commit, "date": date, "flags": ["--target-score", "18"]}
        return about | {"seed": seed, "steps": steps, "reason": f"{ended_by} was reached"}

    records = [
        run("old", 1, 11_000),
        run("old", 7, 77_000),
        run("new", 3, 999_000),  # The same seed is run again below.
        run("new", 2, 100_000, ended_by="--max-steps 100000"),
        run("new", 1, 250_400),
        run("new", 3, 169_600),
        run("newer", 1, 5_000) | {"name": "pong-8"},
    ]
    monkeypatch.setattr(runs, "RESULTS", tmp_path / "results.jsonl")
    runs.RESULTS.write_text("".join(json.dumps(record) + "\n" for record in records))

    def cells_of(row, column):
        line = markdown(Table({row: ""}, {"Steps": column})).splitlines()[-1]
        return line.strip("| ").split(" | ")

    return cells_of


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("pong", ["1 to 3", "250k, over 100k, 170k", "new"]),
        ("pong@old", ["1, 7", "11k, 77k", "old†"]),
        ("pong+old", ["1, 2, 3, 7", "250k, over 100k, 170k, 77k", "new, old†"]),
    ],
)
def test_a_row_has_every_seed_of_the_newest_commit_or_of_those_it_names(row_of, row, expected):
    assert row_of(row, cells.to_target("steps", "k")) == ["`pong`", *expected]


def test_a_run_that_missed_its_target_is_the_slowest_in_a_median(row_of):
    assert row_of("pong", cells.median_to_target("steps", "k"))[2] == "250k (170k to never)"


@pytest.mark.parametrize("row", ["pnog", "pong@other", "pong+other"])
def test_a_row_without_records_is_refused(row_of, row):
    with pytest.raises(LookupError, match="no record of"):
        row_of(row, cells.each("steps"))


def raced(trainer, *seconds, algorithm="PPO", race="new"):
    """Made-up runs on LunarLander. Negative seconds are those of a run that was stopped."""
    about = {"task": "lunarlander", "race": race, "commit": "abc", "date": "2027-02-01"}
    about |= {"trainer": trainer} | ({} if trainer == "ours" else {"algorithm": algorithm})
    return [
        about | {"seed": seed, "seconds": abs(one), "met": one > 0, "score": 10 * seed}
        for seed, one in enumerate(seconds, 1)
    ]


@pytest.mark.parametrize(
    ("ours", "sbx", "expected"),
    [
        ((9, 10, 30), (-22, 8, 20), ["10.0", "20.0 (PPO)", "0.50"]),
        ((9, 10, 30), (-22, 8, -22), ["10.0", "over 22.0 (PPO, score 20)", "under 0.46"]),
        ((9, -7, -10), (4, 5, 6), ["over 7.0", "5.0 (PPO)", "over 1.40"]),
        ((9, 10, 30), (4, 5), ["10.0", "not run", "-"]),
    ],
)
def test_our_median_is_divided_by_the_fastest_peers(tmp_path, monkeypatch, ours, sbx, expected):
    records = [*raced("ours", 1, 1, 1, race="old"), *raced("sbx", 1, 1, 1, race="old")]
    records += [*raced("ours", *ours), *raced("sb3", -22, -22, -22)]
    records += [*raced("sbx", 1, algorithm="SAC"), *raced("sbx", *sbx)]
    monkeypatch.setattr(runs, "RESULTS", tmp_path / "results.jsonl")
    runs.RESULTS.write_text("".join(json.dumps(record) + "\n" for record in records))
    head, cartpole, _, lunarlander, *_ = tables.races()
    row = dict(zip(head, lunarlander, strict=True))
    assert [row["Ours"].partition(" (")[0], row["SBX"], row["Ours / fastest peer"]] == expected
    assert row["Rejax"] == "-" and cartpole[2] == "not run"


def test_a_peer_meets_a_target_only_beyond_luck_and_in_time(tmp_path):
    def outcome(name, returns, seconds_ago=0):
        judge = referee.Referee(tmp_path / name, time.monotonic() - seconds_ago, 475, 60)
        for count, total in enumerate(returns, 1):
            judge.episode(500 * count, total, 500)
        judge.end(500 * len(returns))
        found = referee.outcome(referee.read(tmp_path / name), 60)
        return found["reason"], found["steps"], found["seconds"] < 60

    assert outcome("steady", [500] * 80) == (referee.MET, 30_000, True)
    assert outcome("lucky", [452, 500] * 40) == (referee.FINISHED, 40_000, False)
    assert outcome("late", [500] * 80, seconds_ago=61) == (referee.TIMED_OUT, 40_000, False)


def test_an_evaluation_has_twenty_episodes_and_takes_no_time(tmp_path, monkeypatch):
    now = [103.0]
    monkeypatch.setattr(referee, "time", argparse.Namespace(monotonic=lambda: now[0]))
    judge = referee.Referee(tmp_path / "report", 100, 475, 10)
    with judge.clock_stopped():
        now[0] += 50
    with pytest.raises(ValueError, match="at least 20"):
        judge.evaluation(1000, [500] * 19)
    judge.evaluation(1000, [500] * 20)
    assert referee.outcome(referee.read(tmp_path / "report"), 10)["seconds"] == 3


def test_a_peer_that_hangs_is_killed_and_keeps_its_score(monkeypatch):
    hangs = (
        "import os, sys, time; from benchmarks import referee; del sys.argv[1:3];"
        "referee.from_command_line()[0].episode(9, os.getpid(), 9); time.sleep(60)"
    )
    launch = peers.subprocess.Popen
    monkeypatch.setattr(
        peers.subprocess,
        "Popen",
        lambda words, **options: launch([sys.executable, "-c", hangs, *words[1:]], **options),
    )
    monkeypatch.setattr(peers, "GRACE_SECONDS", 0)
    outcome = peers.train(peers.SBX, {}, seconds=3)
    assert (outcome["reason"], outcome["seconds"]) == (referee.TIMED_OUT, 3)
    assert not psutil.pid_exists(int(outcome["score"]))


@pytest.mark.parametrize(("score", "expected"), [(-250, 0), (-155, 0.5), (-90, 1)])
def test_a_share_runs_from_random_play_to_the_good_score(score, expected):
    assert suite.share(score, random=-200, good=-110) == expected


def test_the_suite_goes_on_where_it_was_stopped(tmp_path, monkeypatch, capsys):
    trained = []

    def train(task, seconds, *_):
        trained.append((task.env_id, seconds))
        if len(trained) == 2:
            raise KeyboardInterrupt
        return {"score": 1.0, "share": len(trained) / 10}

    monkeypatch.setattr(suite, "trained", train)
    monkeypatch.setattr(runs, "RESULTS", tmp_path / "results.jsonl")
    monkeypatch.setattr("benchmarks.emulator.steps_per_second", lambda _: 12_000)
    monkeypatch.setattr("sys.argv", ["", f"--dir={tmp_path}", "--tasks", "Hopper", "Ant"])
    with pytest.raises(KeyboardInterrupt):
        suite.main()
    suite.main()
    suite.main()
    assert trained == [("Hopper-v5", 30), ("Ant-v5", 30), ("Ant-v5", 30)]
    [record] = runs.every_record()
    assert [x["share"] for x in record["results"].values()] == [0.1, 0.3]


def test_random_play_never_climbs_the_mountain():
    assert suite.random_score(suite.TASKS["MountainCar"]) == -200
