"""Off-belief learning."""

import numpy as np
import pytest

import a3c_trainer
from a3c_trainer import UsageError
from a3c_trainer.launch.probe import Request
from a3c_trainer.launch.resolve import resolve
from a3c_trainer.logdir.rundir import RunDir
from tests.support.agent import Agent
from tests.support.harness import ROOT

HANABI, PLAIN = "pettingzoo:classic/hanabi-v5", "pettingzoo.utils:BaseWrapper"


@pytest.fixture(autouse=True)
def examples(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")


def test_strangers_score_the_grounded_optimum_where_self_play_makes_a_code(tmp_path):
    def trained(seed, **options):
        place, game = tmp_path / str(seed), "cat_or_dog:CatOrDog"
        a3c_trainer.fit(game, place, mode="serial", seed=seed, max_steps=60_000, **options)
        return a3c_trainer.load(place)

    one, other = trained(1, off_belief=True), trained(2, off_belief=True)
    assert a3c_trainer.evaluate(one, 20, greedy=True, opponent=other).returns == [5] * 20
    assert not RunDir(tmp_path / "1").read_settings().algorithm["advantage_floor"]
    assert a3c_trainer.evaluate(trained(3), 20, greedy=True).mean > 5


def test_a_step_is_learned_from_the_fictitious_game_and_scored_from_the_real_one():
    agent = Agent("games:Hidden", off_belief=True, clip_rewards=False, rollout_length=4)
    rollout = agent.runner.roll_out()
    real, learned = rollout.trajectory, rollout.to_learn_from()
    assert real.valid.any() and (learned.rewards == 7 * real.valid).all()
    assert real.rewards.max() <= 3 and max(x.score for x in rollout.episodes) <= 3


def test_a_target_is_the_discounted_value_of_the_agents_next_turn():
    kwargs = {"max_life_tokens": 50}  # So that no early move ends the game.
    options = {"mask_source": "observation", "gamma": 0.5, "rollout_length": 4, "off_belief": True}
    agent = Agent(HANABI, env_kwargs=kwargs, envs_per_worker=16, clip_rewards=False, **options)
    constant = {"value_offset": np.float32([20]), "value_scale": np.float32([0])}
    agent.optimiser.params = agent.params()._replace(**constant)
    assert set(agent.runner.roll_out().targets.ravel()) == {10, 11, 12}  # Each may play a card.


def test_a_batched_game_keeps_its_advantage_floor():
    values = resolve(Request({"env_id": HANABI, "off_belief": True}, is_new=True)).values
    assert values["advantage_floor"] == 1.5


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (
            {"env_id": "games:Rounds"},
            r"has no method resample(.|\n)*def resample\(self, agent, rng\)",
        ),
        ({"env_id": "CartPole-v1"}, "only one agent"),
        ({"env_id": "games:Careless", "env_kwargs": {"fault": "itself"}}, "not a new copy"),
        ({"env_id": "games:Careless", "env_kwargs": {"fault": "view"}}, "changes what seat_0 sees"),
        ({"env_id": "cat_or_dog:CatOrDog", "wrapper": [PLAIN]}, "no resample of its own"),
        ({"env_id": "games:Hidden", "lstm": True}, "a partner's memory"),
        ({"env_id": "games:Hidden", "algo": "apex"}, "a policy's own values"),
        ({"env_id": "games:Hidden", "competitive": True}, "is for partners"),
    ],
)
def test_what_it_cannot_learn_is_refused(values, words):
    with pytest.raises(UsageError, match=words):
        resolve(Request({**values, "off_belief": True}, is_new=True))
