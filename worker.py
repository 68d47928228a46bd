"""One process of a run: a worker, the learner or the parameter server. To bring one back:

python worker.py --log-dir /tmp/pong --job-name worker --task 1
"""

import faulthandler
import importlib
import os
import random
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from a3c_trainer.errors import HOPELESS, RunError, UsageError, exit_with
from a3c_trainer.launch import command_line
from a3c_trainer.logdir import passwords
from a3c_trainer.logdir.rundir import DEFAULT_LOG_DIR, Launch, RunDir
from a3c_trainer.settings.groups import MAX_WORKERS, Settings
from a3c_trainer.settings.parser import Parser
from a3c_trainer.supervisor import processes
from a3c_trainer.supervisor.keeper import Keeper
from a3c_trainer.supervisor.link import Link
from a3c_trainer.system import machine, tensorflow_setup
from a3c_trainer.system.heartbeat import Heartbeat

if TYPE_CHECKING:
    import numpy as np

    from a3c_trainer.envs import Environments
    from a3c_trainer.ps.client import Client

_dying = threading.RLock()


def main(arguments: list[str]) -> int:
    arguments = command_line.hide_secrets(arguments)
    run, name = parse(arguments)
    if heartbeat := Heartbeat.inherited():
        run_process(run, name, heartbeat)
    # The user started us: become a keeper, which runs this command again.
    return Keeper(run, name, by_hand=True).run()


def helper(arguments: list[str]) -> NoReturn:
    heartbeat = Heartbeat.inherited()
    assert heartbeat
    run_process(RunDir(arguments[0]), arguments[1], heartbeat)


def run_process(run: RunDir, name: str, heartbeat: Heartbeat) -> NoReturn:
    prepare_to_die(signal.SIGTERM if name == "ps" else signal.SIGKILL)
    machine.limit_blas_threads()
    try:
        launch = run.read_launch()
        assert launch
        if name == "ps":
            serve_parameters(run, launch, heartbeat)
        elif name == "learner":
            learn(run, launch, heartbeat)
        elif module := processes.HELPERS.get(name):
            importlib.import_module(f"a3c_trainer.{module}").serve(run, launch, heartbeat)
        else:
            work(run, launch, name, heartbeat)
    except BaseException as error:
        die_of(error)
    os._exit(0)


def work(run: RunDir, launch: Launch, name: str, heartbeat: Heartbeat) -> None:
    settings = run.read_settings()
    processes.offer_to_oom_killer()
    if settings.run.has_learner:  # Any GPU is the learner's.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    tensorflow_setup.load()
    heartbeat.tick()
    # Imports are local, since the same file starts keepers and servers, which must stay light.
    from a3c_trainer.algorithms import loops

    def on_request() -> None:
        heartbeat.tick()
        if server.has_contributed:
            heartbeat.worked()

    start = int(os.environ.pop("A3C_START"))
    passwords.recall(run)
    if settings.env.is_real_time:  # The runner must not wait long for the learner's turn to end.
        sys.setswitchinterval(0.0005)
    envs, server, rng = make_worker(settings, launch, name, start, on_request, heartbeat)

    close_on_sigterm(envs.close)
    print(f"{name} (pid {os.getpid()}) has {settings.run.num_envs} x {settings.env.env_id}")
    algorithms = loops.algorithms_for(settings, envs, rng, int(name.removeprefix("w-")))
    worker = loops.Worker(algorithms, envs, server, rng)
    worker.prepare(settings)
    # Acting ahead pays if a CPU is spare, or if the worker waits on a network. Otherwise the
    # two threads only wait for the GIL, and each wait makes a gradient later.
    has_spare_cpu = machine.usable_cpus() >= 2 * settings.run.num_workers
    waits = launch.gate or settings.run.has_learner
    if not (settings.env.is_remote or (algorithms[0].acts_ahead and (has_spare_cpu or waits))):
        worker.runner.take_turns()
    worker.runner.start()
    while True:
        worker.take(worker.runner.next_rollout)


def learn(run: RunDir, launch: Launch, heartbeat: Heartbeat) -> None:
    # Every worker waits for the learner, so it gets some of their CPUs.
    tensorflow_setup.load(threads=min(machine.usable_cpus() // 4, 4) or 1)
    import numpy as np

    from a3c_trainer import envs
    from a3c_trainer.algorithms import loops
    from a3c_trainer.ps.client import Client

    settings, start = run.read_settings(), int(os.environ.pop("A3C_START"))
    server = Client(launch.server_address, launch.run_id, "learner", heartbeat.tick)
    rng = np.random.default_rng([launch.number, MAX_WORKERS, start, settings.run.seed])
    with envs.make(settings.env) as env:  # Only for its spaces.
        encoders = envs.encoders_of(env, settings.env)
    learner = loops.Learner(settings, encoders, server, run, rng)
    close_on_sigterm(learner.close)
    print(f"the learner (pid {os.getpid()}) runs on {tensorflow_setup.device()}")
    while True:
        if learner.take_trajectory().has_contributed:
            heartbeat.worked()


def make_worker(
    settings: Settings,
    launch: Launch,
    name: str,
    start: int,
    on_request: Callable[[], None],
    heartbeat: Heartbeat | None = None,
) -> tuple["Environments", "Client", "np.random.Generator"]:
    """A worker's environments, its connection to the server, and its random stream."""
    import numpy as np

    from a3c_trainer import envs
    from a3c_trainer.environments import wrapping
    from a3c_trainer.logdir.joinkey import JoinKey
    from a3c_trainer.ps.client import Client, Guest

    # No two workers, restarts or launches share a random stream.
    task = int(name.removeprefix("w-"))
    rng = np.random.default_rng([launch.number, task, start, settings.run.seed])
    random.seed(int(rng.integers(2**32)))  # For environments that use the global generators.
    np.random.seed(rng.integers(2**32))
    guest = None
    if launch.gate:
        key = JoinKey.read(RunDir(launch.sockets).join_key)
        guest = Guest(key, launch.number, machine.usable_cpus())
    server = Client(launch.server_address, launch.run_id, name, on_request, guest)
    on_step, post = (heartbeat.tick, heartbeat.post) if heartbeat else (on_request, lambda _: None)
    copies = envs.Environments(settings.env, on_step, server.warn)
    make: Callable[[Any], Any] = envs.make
    if settings.env.is_remote:
        from a3c_trainer.environments.vnc.env import Reconnecting

        remote = Reconnecting(settings.env, task, launch.sockets, copies.on_step, post, server.log)
        make = lambda env: wrapping.wrapped(remote, env)  # noqa: E731
    return copies.fill(settings.run.num_envs, rng, make), server, rng


def serve_parameters(run: RunDir, launch: Launch, heartbeat: Heartbeat) -> None:
    from a3c_trainer.ps.server import Server

    signals: list[int] = []
    for signum in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signum, lambda number, _: signals.append(number))
    run.lock("ps", patience=processes.SERVER_GRACE)  # The last server may still be saving.
    supervisor = Link.connect(launch.supervisor_socket)

    def tell(kind: str, **fields: Any) -> None:
        supervisor.send(kind, **fields)
        for message in supervisor.receive() if kind == "report" else []:
            server.next_settings = Settings.parse(message["settings"])

    server = Server(run, launch, heartbeat, tell, machine.usable_cpus())
    server.serve(until=lambda: bool(signals))
    if signals:
        die_by(signals[0])


def prepare_to_die(orphan_signal: int) -> None:
    """However this process ends, its keeper will learn why."""
    faulthandler.enable()  # A native crash leaves every thread's stack in the log...
    faulthandler.register(signal.SIGUSR1, chain=True)  # ...and so does being killed for a hang.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    processes.signal_when_parent_dies(orphan_signal)
    threading.excepthook = lambda failure: die_of(failure.exc_value)


def close_on_sigterm(close: Callable[[], None]) -> None:
    pid = os.getpid()

    def close_and_die(signum: int, _: object) -> None:
        try:
            if os.getpid() == pid:  # A child that an environment forks inherits this handler.
                close()
        finally:
            die_by(signum)

    signal.signal(signal.SIGTERM, close_and_die)


def die_of(error: BaseException | None) -> NoReturn:
    """End the process now, whichever thread failed. Only the first failure is shown."""
    with _dying:
        try:
            if isinstance(error, RunError):
                print(f"error: {error}", file=sys.stderr)
            else:
                traceback.print_exception(error)
        finally:
            os._exit(HOPELESS if isinstance(error, RunError) else 1)


def die_by(signum: int) -> None:
    """Let the keeper see which signal ended us: after SIGINT, we stay stopped."""
    signal.signal(signum, signal.SIG_DFL)
    signal.raise_signal(signum)


def parse(arguments: list[str]) -> tuple[RunDir, str]:
    parser = Parser(prog="worker.py", description="Start one process of a live run.")
    parser.add_argument("--log-dir", default=DEFAULT_LOG_DIR, help="The run's directory")
    parser.add_argument("--job-name", choices=["worker", "ps", "learner"], default="worker")
    parser.add_argument("--task", type=int, default=0, help="The worker's number, from 0")
    known = parser.add_argument_group("known from the run; if given, they must agree with it")
    known.add_argument("--env-id")
    known.add_argument("--num-workers", type=int)
    known.add_argument("-r", "--remotes")
    known.add_argument("--visualise", action="store_true")
    parser.add_argument("-v", "--verbose", action="count", help="Accepted, but changes nothing")
    given = parser.parse_args(arguments)

    run = RunDir(given.log_dir)
    run.require_own()
    settings = run.read_settings()
    for flag, wanted, actual in (
        ("--env-id", given.env_id, settings.env.env_id),
        ("--num-workers", given.num_workers, settings.run.num_workers),
    ):
        if wanted not in (None, actual):
            raise UsageError(f"{flag} {wanted} contradicts the run in {run}, which has {actual}")
    if given.visualise and not settings.run.visualise:
        raise UsageError(f"--visualise contradicts the run in {run}, which does not use it")
    # The original's scripts pass a worker its own remote, or 1 for a local environment.
    if given.remotes not in (None, "1"):
        remotes = settings.env.remotes.split(",") if settings.env.remotes else []
        own = remotes[given.task : given.task + 1]
        if not remotes or passwords.take_from(given.remotes).split(",") not in (remotes, own):
            has = f"gives this worker {own[0]}" if own else "does not use it"
            raise UsageError(f"--remotes contradicts the run in {run}, which {has}")
    return run, f"w-{given.task}" if given.job_name == "worker" else given.job_name


if __name__ == "__main__":
    exit_with(lambda: main(sys.argv[1:]))
