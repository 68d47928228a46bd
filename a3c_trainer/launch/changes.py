"""`a3c set`: checking changes to a live run, and handing them to its supervisor."""

import contextlib
from typing import Any

from a3c_trainer.algorithms import registry
from a3c_trainer.errors import UsageError, suggest
from a3c_trainer.launch import flags
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.settings.fields import Field, as_text, flag_of
from a3c_trainer.settings.groups import FIELDS, Settings
from a3c_trainer.settings.scopes import LIVE, OF_A_NEW_TASK
from a3c_trainer.supervisor import link


def fields() -> dict[str, Field]:
    return FIELDS | registry.built_in_fields()


def request(run: RunDir, asked: dict[str, Any]) -> None:
    """All of them are made, or none."""
    stored = run.read_settings()
    link.command(run, "status")  # To say that it is not live before anything is tried.
    for name in asked.keys() - LIVE:
        raise refusal(name)
    values = {name: fields()[name].parse(value) for name, value in asked.items()}
    algo, old = stored.run.algo, stored.flat()
    if "entropy_weight" in values and (algo in ("apex", "sac") or "entropy_weight" not in old):
        raise UsageError(f"--algo {algo} has no --entropy-weight")
    if "env_kwargs" in values:
        values["env_kwargs"] = old["env_kwargs"] | values["env_kwargs"]
    values = {name: value for name, value in values.items() if value != old[name]}
    lines = [
        f"{flag_of(n)} changes from {as_text(old[n])} to {as_text(x)}." for n, x in values.items()
    ]
    if "env_kwargs" in values:
        values |= _new_task(run, stored, values["env_kwargs"])
        lines.append("That is another task, so it is scored afresh.")
    link.command(run, "set", values=values)
    print("\n".join(lines) or "The run has those settings already.")


def refusal(name: str) -> UsageError:
    known = {name: field for name, field in fields().items() if field.has_flag}
    if name not in known:
        return UsageError(f"{name!r:.80} is not a setting{suggest(name, known)}")
    way = "`a3c stop` the run, and resume it with that flag"
    if known[name].about.get("fixed"):
        way = "that takes a new run"
    elif name == "num_workers":
        way = "use `a3c scale`"
    return UsageError(
        f"{flag_of(name)} cannot change in a live run: {way}. "
        f"These can: {', '.join(map(flag_of, LIVE))}"
    )


def _new_task(run: RunDir, stored: Settings, env_kwargs: dict[str, Any]) -> dict[str, Any]:
    """Try it as a resume would, since a worker that failed to make it would end the run."""
    from a3c_trainer import train

    if stored.env.is_remote:
        raise UsageError("a remote takes its --env-kwargs when it starts, so resume with them")
    given = flags.checked({"env_kwargs": env_kwargs, "mode": stored.run.mode}, "a3c")
    command = flags.Command(str(run), False, given, set(), [], [])
    with contextlib.redirect_stdout(None):
        new = train.resumed_settings(
            run, stored.replace(overruled={}), command, lambda: None
        ).flat()
    return {name: new[name] for name in (*OF_A_NEW_TASK, "earlier_tasks", "random_returns")}
