"""Roles, seats, sides, and a critic that sees the state."""

import collections
import inspect
import json
import shutil

import numpy as np
import onnxruntime
import pytest
from games import Crew, Rounds
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import a3c_trainer
from a3c_trainer import UsageError
from a3c_trainer.environments.cast import Cast, name_of
from a3c_trainer.launch.probe import Request
from a3c_trainer.launch.resolve import resolve
from a3c_trainer.logdir import checkpoint
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.settings.groups import Environment
from tests.support.agent import Agent


def fit(game, place, **options):
    return a3c_trainer.fit(f"games:{game}", place, mode="serial", **options)


def episodes_in(place):
    return [json.loads(line) for line in (place / "episodes.jsonl").read_text().splitlines()]


def tags_in(place):
    return set(EventAccumulator(str(place / "events")).Reload().Tags()["scalars"])


def test_a_role_is_a_name_without_its_last_number_and_one_pair_of_spaces():
    spaces = {"a_0": 1, "a_10": 1, "b1": 1, "b2": 2, "b3": 1, "r2d": 1, 7: 1, "c 3-4": 1}
    cast = Cast({agent: (x, x) for agent, x in spaces.items()}, Environment())
    assert {role.name: role.agents for role in cast.roles} == {
        **{"a": ["a_0", "a_10"], "b1": ["b1", "b3"], "b2": ["b2"]},
        **{"r2d": ["r2d"], "agent": ["7"], "c 3": ["c 3-4"]},
    }
    assert cast.place_of("a_10")[:2] == (0, 1) and cast.place_of("a_99")[:2] == (0, -1)


@given(st.lists(st.integers(0, 2), min_size=5, max_size=5))
def test_the_names_of_sides_read_back_as_those_sides(sides):
    agents = ["red_0", "red_1", "blue_0", "blue_1", "referee"]
    cast = Cast(dict.fromkeys(agents, (0, 0)), Environment())
    teams = [[x for x, own in zip(agents, sides, strict=True) if own == n] for n in set(sides)]
    names = [name_of(team, cast.roles) for team in teams]
    assert cast.teams_in(", ".join(names)) == cast.teams_in(",".join(names[:-1] or names)) == teams


@pytest.mark.parametrize("game", ["Rounds", pytest.param("PicturedRounds", marks=pytest.mark.slow)])
def test_two_agents_with_one_view_learn_to_differ(tmp_path, game):
    fit(game, tmp_path, max_steps=100_000, target_score=9.5, frame_stack=1)
    policy = a3c_trainer.load(tmp_path)
    assert a3c_trainer.evaluate(policy, 5, greedy=True).mean == 10
    seen = policy.make_env().reset(seed=0)[0]["seat_0"]
    actions = [policy.act(seen, greedy=True, agent=agent) for agent in Rounds.possible_agents]
    assert actions[1] == (actions[0] + 1) % 4
    with pytest.warns(UserWarning, match="give `act` an agent: seat_0, seat_1"):
        policy.act(seen)

    assert "1 for seat_0, 2 for seat_1" in policy.export(tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    for seat, action in enumerate(actions, 1):
        state = np.zeros(session.get_inputs()[1].shape, np.float32)
        state[-1] = seat
        assert session.run(["action"], {"observation": np.array(seen), "state": state}) == [action]


def test_roles_with_unlike_spaces_and_rewards_each_learn_and_resume(tmp_path):
    fit("Crew", tmp_path, max_steps=45_000, frame_size=16, batch_size=256)
    last = episodes_in(tmp_path)[-1]
    assert list(last["returns"]) == Crew.possible_agents
    assert last["return"] == pytest.approx(np.mean(list(last["returns"].values())))
    assert {"roles/pilot/episode_reward", "roles/painter/entropy"} <= tags_in(tmp_path)
    settings = RunDir(tmp_path).read_settings()
    assert [x.algorithm["entropy_weight"] > 0 for x in settings.by_role()] == [True, False]

    fit("Crew", tmp_path, max_steps=48_000, entropy_weight=0.002)
    settings = RunDir(tmp_path).read_settings()
    assert [x.algorithm["entropy_weight"] for x in settings.by_role()] == [0.002] * 2
    policy = a3c_trainer.load(tmp_path)
    roles = a3c_trainer.evaluate(policy, 4, greedy=True).roles
    assert roles["painter"] > 9 and roles["pilot"] > -300  # Random play has 2.5 and -1,300.
    result = a3c_trainer.evaluate(policy, 4, greedy=True, role="pilot", opponent="random")
    assert result.roles == {"pilot": result.mean} and result.mean > -300
    result = a3c_trainer.evaluate(policy, 4, greedy=True, role="painter_1", baseline="random")
    assert result.mean > 9 and result.baseline.mean < 5

    with pytest.raises(UsageError, match="give `act` the agent"):
        policy.act(np.float32([100]))
    with pytest.raises(UsageError, match="give --role: painter, pilot"):
        policy.export(tmp_path / "all")
    pilot = a3c_trainer.load(tmp_path, role="pilot")
    action = pilot.act(np.float32([103]), greedy=True)
    assert action == policy.act(np.float32([103]), greedy=True, agent="pilot") > 0.8
    pilot.export(tmp_path / "pilot.onnx")
    with pytest.raises(UsageError, match="which painter_0 does not have"):
        pilot.act(0, agent="painter_0")


def test_a_learner_keeps_each_roles_replay_and_a_new_run_takes_each_roles_weights(tmp_path):
    fit("Secrets", tmp_path / "a", algo="apex", replay_start=500, max_steps=4000)
    assert any((tmp_path / "a/replay/role-1").iterdir())
    fit("Secrets", tmp_path / "b", algo="apex", init_from=tmp_path / "a", max_steps=200)
    old, new = (checkpoint.load_named(RunDir(tmp_path / x), "latest").by_role() for x in "ab")
    assert len(new) == 2 and all(role.state["updates"] for role in old)
    for before, after in zip(old, new, strict=True):
        assert (before.arrays["weights"] == after.arrays["weights"]).all()


@pytest.mark.parametrize(
    ("game", "values", "sides"),
    [
        ("Duel", {}, "seat_0 against seat_1"),
        ("Duel", {"env_kwargs": {"cost": 5}}, "seat_0 against seat_1"),
        ("Teams", {}, "player_0+player_2 against player_1+player_3"),
        ("Teams", {"sides": "player_3"}, "player_3 against player_0+player_1+player_2"),
        ("Teams", {"sides": "player"}, None),
        ("Teams", {"competitive": False}, None),
        ("Rounds", {}, None),
        ("Crew", {"competitive": True}, "painter against pilot"),
    ],
)
def test_the_launch_says_who_plays_whom(game, values, sides):
    found = resolve(Request({"env_id": f"games:{game}", "total_envs": 1, **values}, is_new=True))
    assert found.values["competitive"] == bool(sides)
    assert (f"a contest of {sides}," if sides else "on one side") in found.description


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"sides": "player_1,playr_2"}, "no role or agent 'playr_2'; did you mean player_2"),
        ({"sides": "player,player_1"}, "player_1 on two sides"),
        ({"central_critic": True}, r"needs a game whose state\(\)"),
    ],
)
def test_what_the_game_cannot_have_is_refused(values, words):
    with pytest.raises(UsageError, match=words):
        resolve(Request({"env_id": "games:Teams", **values}, is_new=True))


def test_a_team_is_scored_against_random_moves_and_rated_against_its_past(tmp_path):
    ended = fit("Teams", tmp_path, max_steps=70_000)
    episodes = episodes_in(tmp_path)
    sides = collections.Counter(episode["side"] for episode in episodes)
    assert sides.keys() == {"player_0+player_2", "player_1+player_3"}
    assert max(sides.values()) - min(sides.values()) <= 1
    assert all(x["return"] == x["returns"][x["side"][:8]] for x in episodes) and ended.score > 0.75
    assert {"global/rating", "sides/player_0+player_2/episode_reward"} <= tags_in(tmp_path)
    assert checkpoint.load_named(RunDir(tmp_path), "latest").state["rating"] > 100
    policy = a3c_trainer.load(tmp_path)
    for role in (None, "player_1+player_3"):
        result = a3c_trainer.evaluate(policy, 6, greedy=True, opponent="random", role=role)
        assert result.wins == 6 and result.mean == 1


def test_a_live_run_takes_up_the_sides_of_a_changed_game(tmp_path):
    def regroup(status):
        if status.score is not None and not (tmp_path / "changes.jsonl").exists():
            status.set(env_kwargs={"signs": [1, 1, -1, -1]})
        return not log.exists() or "player_2+player_3" not in log.read_text()

    log = tmp_path / "episodes.jsonl"
    fit("Teams", tmp_path, on_progress=regroup, max_seconds=100)
    sides = [episode["side"] for episode in episodes_in(tmp_path)]
    assert sides[0] in ("player_0+player_2", "player_1+player_3")
    assert sides[-1] in ("player_0+player_1", "player_2+player_3")


def test_the_memory_that_is_needed_counts_every_role():
    values = {"env_id": "games:Secrets", "replay_steps": 10**6}
    two, one = (resolve(Request(values | {"shared_policy": x}, is_new=True)) for x in (False, True))
    assert two.values["replay_bytes"] == 2 * one.values["replay_bytes"] > 10**7


def test_the_critic_learns_from_a_state_that_the_policy_never_sees():
    options = {"central_critic": True, "state_size": 1, "hidden_size": 16, "optimism": 0}
    agent = Agent("games:Hidden", rows=["vector"], envs_per_worker=8, rollout_length=8, **options)
    agent.store.rewards.add(np.array([[1.5, 1], [1.25, 0]]), 1)
    for _ in range(80):
        agent.update()
    observations = np.float32([[[1, 0, 0, 0, cue] for cue in range(4)]])
    outputs = agent.network(agent.params(), observations)
    np.testing.assert_allclose(outputs.values[0], range(4), atol=0.3)
    assert (outputs.policy[0].numpy() == outputs.policy[0, 0].numpy()).all()


def test_partners_get_that_critic_unasked_and_it_gives_no_value_without_the_state(tmp_path):
    for values in {"competitive": True}, {"off_belief": True}, {"central_critic": False}:
        found = resolve(Request({"env_id": "games:Hidden", **values}, is_new=True))
        assert not found.values["layout"]["state"]
    fit("Hidden", tmp_path, max_steps=2000)
    policy = a3c_trainer.load(tmp_path)
    with pytest.raises(UsageError, match="--no-central-critic"):
        policy.value(0, agent="seat_0")
    policy.export(tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    state = np.zeros(session.get_inputs()[1].shape, np.float32)
    assert session.run(["value"], {"observation": np.array(0), "state": state}) == [0]


def test_a_changed_game_gets_its_own_roles_in_a_new_run_and_cannot_take_over_an_old_one(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    assert fit("Sized", old, max_steps=3000).episodes
    for kwargs, words in ({"actions": 5}, "size 4.*size 5"), ({"numbers": 2}, "of 3 numbers"):
        for place, options in (old, {}), (new, {"init_from": old}):
            with pytest.raises(UsageError, match=words):
                fit("Sized", place, env_kwargs=kwargs, max_steps=4000, **options)
    fit("Sized", new, config=old / "config.json", env_kwargs={"seats": 3}, max_steps=1)
    assert [role.seats for role in RunDir(new).read_settings().env.by_role()] == [3, 0]


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["a3c", "impala"])
def test_roles_train_in_processes_and_are_evaluated_meanwhile(run, algo):
    shutil.copy(inspect.getfile(Crew), run.home)
    flags = ["-e", "games:Crew", "--env-kwargs", "{}", "--algo", algo, "--competitive"]
    done = run.train(*flags, "--max-steps", 60_000, "--evaluate-every", 30_000)
    assert done.returncode == 0, done.stderr
    assert (run.dir / "evaluations.jsonl").read_text()
    done = run.a3c("evaluate", "--opponent", "random", "--role", "painter", "--json")
    assert json.loads(done.stdout)["mean"] > 4
    assert run.a3c("export", "--role", "painter", "-o", run.home / "painter").returncode == 0
