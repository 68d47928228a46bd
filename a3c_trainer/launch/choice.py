"""A launch's second step: the user's settings, over the defaults for the facts. It is pure."""

from typing import Any

import msgspec

from a3c_trainer.algorithms import registry
from a3c_trainer.algorithms.base import Algorithm
from a3c_trainer.errors import UsageError, suggest
from a3c_trainer.launch.facts import Facts
from a3c_trainer.settings import defaults
from a3c_trainer.settings.fields import fields_of
from a3c_trainer.settings.groups import Limits, Settings

TINY_SECONDS, COSTLY_SECONDS = 5e-6, 1e-3
PLENTY_OF_STEPS = 1_000_000  # With a smaller budget, no step is cheap.
# Steps and seconds from which --preset long is ahead. Pong without chance is won before that.
LONG_WITH_CHANCE, LONG = (500_000, 180), (5_000_000, 1800)
STORED_FACTS = (
    "env_id is_vector mask_source mask_name has_time_limit statistics seeding can_be_seen"
)


def choose(
    facts: Facts, algorithm: type[Algorithm], given: dict[str, Any], is_new: bool
) -> Settings:
    """A resumed run is `given` all of its settings, so only what is derived can change."""
    values = defaults_for(facts, algorithm, given) | given if is_new else dict(given)
    if is_new and facts.trouble_with_copies and not given.get("envs_per_worker"):
        values["envs_per_worker"] = 1
    if facts.demonstrations:
        values["demonstrations"] = facts.demonstrations
    if not algorithm.relabels_goals:
        values["hindsight"] = False
    values["roles"] = msgspec.to_builtins(facts.roles)
    if facts.teams:
        values |= {"competitive": len(facts.teams) > 1, "teams": facts.teams}
    if not facts.kind.has_several_agents:
        values |= {"competitive": False, "central_critic": False}
    if not values.get("competitive"):
        values["teams"] = []
    if facts.random_returns is not None:
        values["random_returns"] = facts.random_returns
    if facts.env_id:  # It has been checked.
        values |= {name: getattr(facts, name) for name in STORED_FACTS.split()}
    return Settings.parse(values | {"has_learner": algorithm.has_learner})


def rules_for(asked: Settings) -> list[str]:
    """By which a new run reads its spaces. A user's own code gets plain arrays."""
    has_own_body = asked.model.model or asked.model.preset == "classic"
    left_out = {"planes": has_own_body, "bytes": asked.run.algo not in registry.BUILT_IN}
    return [rule for rule in asked.env.layout.rules if not left_out.get(rule)]


def rows_for(facts: Facts, settings: Settings) -> list[str]:
    """Those that apply, in a table of defaults."""
    rows = facts.kind.rows(settings.model.preset)
    if "several agents" in rows:
        rows.append("competitive" if settings.env.competitive else "cooperative")
        rows += ["batched game"] * facts.is_batched_game
        if settings.env.off_belief:
            rows.append("off belief")
        elif facts.state_size and not settings.env.competitive:
            rows.append("cooperative state")
    elif "control" in rows:
        cost = settings.env.step_cost
        rows += [cost, *["cheap and small"] * (cost in ("tiny", "cheap") and facts.kind.is_small)]
    rows += ["goals"] * settings.env.hindsight
    if settings.imitation.demonstrations:
        rows += ["demonstrated", *["demonstrated control"] * ("control" in rows)]
    return rows


def step_cost(facts: Facts, limits: Limits) -> str:
    """A timing near an edge may fall either way, so a run stores its class."""
    if facts.step_seconds is None:
        return "usual"
    if facts.step_seconds > COSTLY_SECONDS:
        return "costly"
    if limits.max_steps < PLENTY_OF_STEPS:
        return "usual"
    return "tiny" if facts.is_vector and facts.step_seconds < TINY_SECONDS else "cheap"


def wants_long(facts: Facts, limits: Limits) -> bool:
    """A small network is the quickest to learn a game by heart, and sticky actions prevent that."""
    if not facts.kind.has_images or facts.kind.is_remote:
        return False
    steps, seconds = LONG_WITH_CHANCE if facts.kind.has_sticky_actions else LONG
    is_long = limits.max_steps >= steps and (limits.max_seconds or seconds) >= seconds
    has_budget = limits.target_score is None and limits != Limits()
    return is_long and (has_budget or facts.kind.has_sticky_actions)


def defaults_for(facts: Facts, algorithm: type[Algorithm], given: dict[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {
        "state_size": facts.state_size,
        "fine_actions": facts.prefers_small_actions,
        "hindsight": facts.has_goals and not facts.trouble_with_goals and algorithm.relabels_goals,
        "imitation_updates": min(max(500, facts.demonstrated_steps // 12), 20_000),  # 20 epochs.
    }
    has_preset = algorithm.defaults_for(["long"]) and not given.get("model")
    if has_preset and wants_long(facts, Limits.parse(given)):
        found["preset"] = "long"
    found["step_cost"] = step_cost(facts, Limits.parse(given))
    sure = {} if algorithm.relabels_goals else {"hindsight": False}
    sure |= {"competitive": len(facts.teams) > 1} if facts.teams else {}
    asked = Settings.parse(found | given | sure).as_run()
    algo, rows = asked.run.algo, rows_for(facts, asked)
    for row in algorithm.defaults.keys() - defaults.ROWS:
        raise UsageError(f"--algo {algo}: `defaults` has {row!r}{suggest(row, defaults.ROWS)}")
    # With our algorithms, config.json has the settings of all.
    fields = registry.built_in_fields(first=algo) if algo in registry.BUILT_IN else {}
    values = {name: f.default for name, f in (fields | fields_of(algorithm.Settings)).items()}
    values |= found | defaults.chosen(defaults.DEFAULTS, rows)
    values |= algorithm.defaults_for(rows, asked.run.num_workers)
    if facts.kind.prepared_size and "classic" not in rows:
        values["frame_size"] = facts.kind.prepared_size
    return values
