"""Which settings belong to one launch or one task, and which a live run can change."""

OF_ONE_LAUNCH = ("mode", "visualise", "listen", "ray_address")  # A resume does not inherit them.
# A resume that changes one of these has another task, whose scores cannot be compared.
OF_THE_TASK = ("env_kwargs", "wrapper", "noop_max", "competitive", "sides")
OF_THE_REWARDS = (*OF_THE_TASK, "clip_rewards", "life_ends_return")  # That are learned from.
LIVE = ("learning_rate", "entropy_weight", "max_steps", "max_seconds", "target_score", "env_kwargs")
# What a worker must know in order to take up other --env-kwargs.
OF_A_NEW_TASK = (
    "env_kwargs",
    "is_vector",
    "seeding",
    "statistics",
    "has_time_limit",
    "can_be_seen",
    "teams",
)
