"""An estimate of the memory that a run takes, to refuse one that cannot fit."""

from a3c_trainer.settings.groups import Run
from a3c_trainer.system import machine

SMALLER_NETWORK = "lower --hidden-size or --frame-size, leave out --flatten, or shrink the --model"


def require_memory(run: Run, more_workers: int | None = None) -> None:
    """For a launch on this machine, or for more workers of a run that is live."""
    workers = more_workers or {"serial": 1, "ray": 0}.get(run.mode, run.num_workers)
    is_launch, has_processes = not more_workers, run.mode != "serial"
    has_learner = run.has_learner and is_launch
    # A process has about six copies of the weights, and the server ten.
    weights = 4 * run.num_weights * (6 * (workers + has_learner) + 10 * is_launch)
    replay = run.replay_bytes * (has_learner if run.has_learner else workers)
    helpers = has_learner + bool(run.evaluate_every)
    others = (machine.BASE_BYTES + helpers * machine.WORKER_BYTES) * is_launch
    each, advice = machine.WORKER_BYTES * has_processes, ""
    if replay > max(weights, workers * each):
        advice = f"the replay takes {replay / 1e9:.1f} GB, so lower --replay-steps"
    elif weights > workers * each:
        advice = f"the network's {run.num_weights:,} weights need most, so {SMALLER_NETWORK}"
    machine.require_memory(workers, others * has_processes + weights + replay, each, advice)
