"""Which differences between the settings of two runs matter."""

from a3c_trainer.errors import UsageError
from a3c_trainer.settings.fields import flag_of
from a3c_trainer.settings.groups import FIELDS, Settings

# Runs that differ only in these are repeats of one experiment.
INCIDENTAL = (
    *("seed", "mode", "max_steps", "max_seconds", "target_score", "checkpoint_every", "keep_every"),
    *("hang_timeout", "tensorboard", "tensorboard_port", "visualise"),
    *("listen", "ray_address", "max_push_rate", "remotes"),
    *(name for name in FIELDS if name.startswith("evaluate_") or not FIELDS[name].has_flag),
)


def require_same(
    before: Settings, after: Settings, names: list[str], subject: str, advice: str = ""
) -> None:
    """In every role."""
    roles = zip(before.by_role(), after.by_role(), strict=False)
    for old, new in ((one.flat(), other.flat()) for one, other in roles):
        for name in names:
            is_known = name in old and (name != "spaces" or old[name])
            if is_known and old[name] != new[name]:
                title = name if name in FIELDS and not FIELDS[name].has_flag else flag_of(name)
                raise UsageError(
                    f"{subject} {title} {old[name]}, which cannot become {new[name]}{advice}"
                )
