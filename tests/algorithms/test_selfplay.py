"""Games of several agents."""

import json

import numpy as np
import pettingzoo
import pytest

import a3c_trainer
from a3c_trainer import UsageError
from a3c_trainer.launch.probe import Request
from a3c_trainer.launch.resolve import resolve
from a3c_trainer.logdir import checkpoint
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.ps.stores import Stores
from a3c_trainer.settings.groups import Settings
from tests.support.agent import Agent
from tests.support.harness import ROOT
from tests.support.made import columns_of


@pytest.fixture(autouse=True)
def examples(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")


def test_each_seat_has_its_own_steps_and_rewards_as_agents_come_and_go():
    agent = Agent("games:Shifts", rollout_length=5, clip_rewards=False)
    rollouts = [agent.runner.roll_out() for _ in range(6)]
    seats = set()
    for piece in (piece for rollout in rollouts for piece in columns_of(rollout.trajectory)):
        who, when = piece.observations[:, 0].T
        [seat] = set(who.astype(int))
        seats.add(seat)
        start, end = (0, 0, 2)[seat], (2, 3, 5)[seat]
        valid, is_last = when[:-1] < end, when[:-1] == end - 1
        np.testing.assert_array_equal(when[1:], np.where(valid, when[:-1] + 1, start))
        np.testing.assert_array_equal(piece.is_first[:, 0], when == start)
        np.testing.assert_array_equal(piece.valid[:, 0], valid)
        np.testing.assert_array_equal(piece.rewards[:, 0], valid * (10 * seat + when[:-1]))
        np.testing.assert_array_equal(piece.terminated[:, 0], is_last * (seat != 2))
        np.testing.assert_array_equal(piece.truncated[:, 0], is_last * (seat == 2))
    episodes = {episode[:2] for rollout in rollouts for episode in rollout.episodes}
    assert seats == {0, 1, 2} and episodes == {((1 + 33 + 69) / 3, 8)}


def test_nim_is_solved_against_a_pool_that_outlasts_a_resume(tmp_path):
    a3c_trainer.fit("own_game:Nim", tmp_path, mode="serial", max_steps=25_000)
    run, policy = RunDir(tmp_path), a3c_trainer.load(tmp_path)
    for stones, mover in (
        (1, "second"),
        (2, "first"),
        (3, "first"),
        (6, "first"),
        (7, "second"),
        (10, "first"),
    ):
        seen = {"stones": stones, "action_mask": np.arange(3) < stones}
        assert policy.act(seen, greedy=True, agent=mover) + 1 == stones % 4
    result = a3c_trainer.evaluate(policy, 40, greedy=True, opponent="random")
    assert set(result.returns[::2]) == {1} and result.wins == result.returns.count(1) > 30
    result = a3c_trainer.evaluate(policy, 4, greedy=True, opponent=tmp_path)
    assert (result.returns, result.wins, result.draws, result.losses) == ([1, -1] * 2, 2, 0, 2)
    assert a3c_trainer.evaluate(policy, 2).returns == [0, 0]
    assert isinstance(policy.make_env(), pettingzoo.AECEnv)

    before = checkpoint.load_named(run, "latest").arrays
    ended = a3c_trainer.fit("own_game:Nim", tmp_path, mode="serial", max_steps=26_000)
    after = checkpoint.load_named(run, "latest").arrays
    newest = max(
        (name for name in before if name.endswith("/flat")), key=lambda n: int(n.split("/")[1])
    )
    assert ended.score > 0.3 and (after[newest] == before[newest]).all()


@pytest.mark.parametrize("algo", ["a3c", pytest.param("impala", marks=pytest.mark.slow)])
def test_each_seat_has_a_memory_of_its_own(tmp_path, algo):
    options = {"mode": "serial", "lstm": True, "rollout_length": 4, "hidden_size": 32, "algo": algo}
    options["shared_policy"] = True
    a3c_trainer.fit("games:Secrets", tmp_path, target_score=1, max_steps=60_000, **options)
    policy = a3c_trainer.load(tmp_path)
    assert a3c_trainer.evaluate(policy, 20, greedy=True).mean == 1
    policy.reset()
    for cues in ((0, 1), (2, 2), (2, 2)):
        actions = [policy.act(cue, True, agent=name) for name, cue in zip("ab", cues, strict=True)]
    assert actions == [0, 1]
    with pytest.raises(UsageError, match="give `act` the agent"):
        policy.act(0)


def test_the_pool_is_bounded_and_spread_over_the_run():
    stores = Stores(Settings.parse({}), None)
    store = stores.join(0, {"observation": [1]}, np.zeros(1, np.float32))
    for store.version in range(1, 5001):
        stores.keep_opponent()
        assert len(store.opponents) <= 8
    assert sorted(store.opponents) == [800, 1600, 2400, 3200, 4000, 4800]


@pytest.mark.parametrize(
    ("env_id", "competes"),
    [
        ("pettingzoo:classic/tictactoe-v3", True),
        ("pettingzoo:classic/hanabi", False),
        ("games:Secrets", False),
    ],
)
def test_rivals_are_told_from_partners(env_id, competes):
    found = resolve(Request({"env_id": env_id, "total_envs": 1}, is_new=True))
    assert found.values["competitive"] == competes and not found.remarks
    assert found.values["entropy_weight"] == (0.5 if competes else 0.01)
    assert found.values["muon"] == found.values["shared_body"] == (not competes)


@pytest.mark.parametrize(
    ("values", "weight"),
    [
        ({"entropy_weight": 0.03}, 0.03),
        ({"competitive": False}, 0.01),
        ({"preset": "classic"}, 0.01),
    ],
)
def test_the_defaults_for_rivals_give_way_to_the_users_choices(values, weight):
    values |= {"env_id": "pettingzoo:classic/tictactoe-v3", "total_envs": 1}
    assert resolve(Request(values, is_new=True)).values["entropy_weight"] == weight


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (
            {"env_id": "games:Shifts", "env_kwargs": {"unlike": True}, "shared_policy": True},
            r"second is Discrete\(3\)",
        ),
        ({"env_id": "games:Deserted"}, "`agents` is empty after reset"),
        ({"env_id": "pettingzoo:classic/tictactoe-v9"}, "did you mean classic/tictactoe-v3"),
    ],
)
def test_what_cannot_be_played_is_named(values, words):
    with pytest.raises(UsageError, match=words):
        resolve(Request(values, is_new=True))


@pytest.mark.slow
def test_a_run_with_processes_evaluates_against_random_moves_and_makes_a_video(run):
    game = ["-e", "pettingzoo:classic/tictactoe-v3", "--env-kwargs", "{}", "--algo", "apex"]
    assert run.train(*game, "--max-steps", 30_000, "--evaluate-every", 15_000).returncode == 0
    assert json.loads((run.dir / "evaluations.jsonl").read_text().splitlines()[-1])["mean"] > 0
    done = run.a3c("evaluate", "--opponent", "random", "--json", "--video", run.home / "a.gif")
    result = json.loads(done.stdout)
    assert result["wins"] + result["draws"] + result["losses"] == 10
    assert (run.home / "a.gif").stat().st_size
