"""How a checkpoint is played. It is no part of a run's settings."""

from typing import Annotated, Any

import msgspec

from a3c_trainer.settings import declarations as declared
from a3c_trainer.settings.fields import Group, setting
from a3c_trainer.settings.groups import Environment, Settings


class Playing(Group, frozen=True):
    episodes: Annotated[int, setting("Number of episodes to play", 1)] = 10
    greedy: Annotated[bool, setting("Take the likeliest action, not a sampled one")] = False
    seed: Annotated[int, setting("Seed of the environment and of the sampled actions", 0, None)] = 0
    max_episode_steps: (
        Annotated[int, setting("Cut an episode after this many steps, and report that", 1)] | None
    ) = None
    video: (
        Annotated[str, setting("Record the episodes, as .mp4 or .gif", metavar="FILE")] | None
    ) = None
    visualise: Annotated[bool, setting("Show the episodes in a window")] = False
    env_id: (
        Annotated[str, setting("Play this environment in place of the run's", pattern=r"[\s\S]")]
        | None
    ) = None
    env_kwargs: Annotated[
        dict[str, Any], setting("Arguments to add to the run's, as a JSON object")
    ] = {}
    noop_max: Annotated[int, declared.NOOP_MAX] | None = None
    opponent: (
        Annotated[
            str,
            setting(
                "Let random moves or another run play a game's other agents", metavar="random|DIR"
            ),
        ]
        | None
    ) = None
    role: (
        Annotated[
            str, setting("The role, team or agent of a game that the policy plays", metavar="NAME")
        ]
        | None
    ) = None
    baseline: Annotated[str, declared.BASELINE] | None = None
    record: (
        Annotated[
            str,
            setting("Write the episodes as a Minari dataset: any baseline's", metavar="PATH"),
        ]
        | None
    ) = None

    @classmethod
    def during(cls, settings: Settings, steps: int) -> "Playing":
        """For `--evaluate-every`: new episodes each time, or `best` would be the best on a few."""
        run = settings.run
        return cls(
            run.evaluate_episodes,
            run.evaluate_greedy,
            run.seed + steps,
            env_id=run.evaluate_env_id,
            env_kwargs=run.evaluate_env_kwargs,
            opponent="random" if settings.env.competitive else None,
        )

    def conditions(self, trained: Environment) -> Environment:
        """The run's environment, with what this changes."""
        env_id = self.env_id or trained.env_id
        kwargs = (trained.env_kwargs if env_id == trained.env_id else {}) | self.env_kwargs
        noops = trained.noop_max if self.noop_max is None else self.noop_max
        return msgspec.structs.replace(trained, env_id=env_id, env_kwargs=kwargs, noop_max=noops)
