"""PettingZoo's Hanabi: mending it, and telling where our own batch may take its place."""

from collections.abc import Callable
from typing import Any

from a3c_trainer.environments.hanabi_batch import Rules
from a3c_trainer.environments.seeds import seeds_after
from a3c_trainer.settings.groups import Environment


def mend(game: Any) -> None:
    """Its layers count deals as moves, and so cut long games short. They also forget the seed."""
    if not (inner := getattr(game.unwrapped, "hanabi_env", None)):
        return
    reset, step = inner.reset, inner.step
    next_seed: Callable[[], int | None] = lambda: None  # noqa: E731

    def reset_from_seed(seed: int | None = None, options: Any = None) -> None:
        nonlocal next_seed
        if seed is not None:
            next_seed = seeds_after(seed)
        reset(next_seed() if seed is None else seed, options)

    def step_uncut(action: Any) -> None:
        inner.game_length = 0
        step(action)

    inner.reset, inner.step = reset_from_seed, step_uncut


def rules_of(env: Any, settings: Environment) -> Rules | None:
    """Only if the game is PettingZoo's own, with none of the user's code around it."""
    is_hanabi = settings.env_id.startswith("pettingzoo:classic/hanabi")
    if not is_hanabi or settings.wrapper or not settings.action_masks:
        return None
    config = env.unwrapped.game.unwrapped._config
    is_usual = config["observation_type"] == "card_knowledge" and not config["random_start_player"]
    return Rules(*(config[name] for name in Rules._fields)) if is_usual else None
