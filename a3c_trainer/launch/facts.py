"""What a launch knows of an environment. It is all that choosing and checking may look at."""

import dataclasses

from a3c_trainer.environments.kind import Kind
from a3c_trainer.environments.spaces import Space
from a3c_trainer.settings.roles import Role


@dataclasses.dataclass
class Facts:
    kind: Kind
    observation_space: Space
    action_space: Space
    env_id: str = ""  # With its version.
    description: str = ""
    roles: list[Role] = dataclasses.field(default_factory=list)
    is_batched_game: bool = False
    mask_source: str = ""
    mask_name: str = ""
    is_vector: bool = False
    has_time_limit: bool = True
    has_lives: bool = False
    has_emulator: bool = False  # In this process.
    skips_frames: bool = False
    warnings: list[str] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)

    # Each of these comes from a trial, which is left out where the settings do not need it.
    step_seconds: float | None = None
    teams: list[list[str]] | None = None  # The agents of each side.
    state_size: int = 0
    trouble_with_beliefs: str = ""
    prefers_small_actions: bool = False
    random_returns: list[float] | None = None
    statistics: list[str] = dataclasses.field(default_factory=list)
    seeding: str = ""
    can_be_seen: bool = False
    trouble_with_copies: str = ""
    has_goals: bool = False
    trouble_with_goals: str = ""
    demonstrations: str = ""  # Their id, or their absolute path.
    demonstrated_steps: int = 0
