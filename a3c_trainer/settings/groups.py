"""Every setting that is not an algorithm's own: its meaning, its default and its range.

These defaults are for Atari, and defaults.py has the others.
"""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec

from a3c_trainer.errors import UsageError
from a3c_trainer.rl.layout import Layout
from a3c_trainer.rl.schedule import Schedule
from a3c_trainer.settings import addresses
from a3c_trainer.settings import declarations as declared
from a3c_trainer.settings.declarations import HangTimeout, Named, derived, fixed
from a3c_trainer.settings.fields import HUGE, Group, fields_of, setting
from a3c_trainer.settings.roles import Role
from a3c_trainer.settings.scopes import OF_A_NEW_TASK, OF_THE_TASK

MAX_WORKERS, MAX_ENVS = 1024, 4096


class Run(Group, frozen=True):
    """The run: its processes, and how they are watched."""

    algo: Annotated[str, declared.ALGO] = "a3c"
    num_workers: Annotated[
        int, setting("Number of worker processes", 1, MAX_WORKERS, alias="-w")
    ] = 1
    total_envs: Annotated[
        int, setting("Number of copies of the environment, over all workers", 1, MAX_ENVS)
    ] = 8
    envs_per_worker: (
        Annotated[int, setting("Number of copies in each worker", 1, MAX_ENVS)] | None
    ) = None
    mode: Annotated[
        Literal["tmux", "nohup", "child", "serial", "ray"],
        setting(
            "Run in tmux, detached, in the foreground, all in one process, or on Ray", alias="-m"
        ),
    ] = "tmux"
    seed: Annotated[
        int, setting("Seed of the first weights and of every worker's random streams", 0, None)
    ] = 0
    init_from: (
        Annotated[str, setting("Start from the weights of this run or checkpoint", metavar="DIR")]
        | None
    ) = None
    checkpoint_every: Annotated[float, setting("Seconds between checkpoints", 0.01)] = 30.0
    keep_every: Annotated[int, setting("Keep a checkpoint of every N steps for good", 1)] | None = (
        None
    )
    save_replay: Annotated[
        bool, setting("Keep the replay of Ape-X or SAC on disk, for a resume")
    ] = True
    evaluate_every: (
        Annotated[
            int,
            setting(
                "Evaluate the policy every N steps, and let that choose the best checkpoint", 1
            ),
        ]
        | None
    ) = None
    evaluate_episodes: Annotated[
        int, setting("Number of episodes in each evaluation during training", 1, 10_000)
    ] = 10
    evaluate_greedy: Annotated[
        bool, setting("Take the likeliest actions in evaluations during training")
    ] = False
    evaluate_env_id: Annotated[str, declared.EVALUATE_ENV_ID] | None = None
    evaluate_env_kwargs: Annotated[dict[str, Any], declared.EVALUATE_ENV_KWARGS] = {}
    hang_timeout: HangTimeout = 60.0
    tensorboard: Annotated[bool, setting("Run TensorBoard. Its events are written either way")] = (
        True
    )
    tensorboard_port: Annotated[
        int, setting("TensorBoard's port. If it is taken, a free one is used", 0, 65535)
    ] = 12345
    visualise: Annotated[bool, setting("Show the newest policy at play, in a window")] = False
    listen: Annotated[str, declared.LISTEN] | None = None
    ray_address: Annotated[str, declared.RAY_ADDRESS] | None = None
    max_push_rate: Annotated[
        float,
        setting(
            "Most pushes a second from all other machines. Past that, their workers sum gradients",
            0.01,
        ),
    ] = 300.0
    has_learner: Annotated[bool, derived("one learner computes the gradients")] = False
    num_weights: Annotated[int, derived("of the network, if it may be large; else 0")] = 0
    replay_bytes: Annotated[int, derived("in each process that learns")] = 0
    earlier_tasks: Annotated[list[dict[str, Any]], derived("their settings, oldest first")] = []
    overruled: Annotated[
        dict[str, Any], derived("the values that `a3c set` took the place of")
    ] = {}
    random_returns: Annotated[
        list[float], derived("if it began its task with trained weights")
    ] = []

    @property
    def task(self) -> int:
        """Its number, which checkpoints record."""
        return len(self.earlier_tasks)

    @property
    def num_envs(self) -> int:
        """Of one worker. Few in all, so that episodes end often and the score is up to date."""
        return self.envs_per_worker or max(1, self.total_envs // self.num_workers)


class Limits(Group, frozen=True):
    """When to end: at the first limit that is met."""

    max_steps: Annotated[int, setting("End after this many steps, over all resumes", 1)] = (
        100_000_000
    )
    max_seconds: (
        Annotated[float, setting("End after this many seconds of this launch", 0.001)] | None
    ) = None
    target_score: (
        Annotated[float, setting("End when the score is this high, beyond luck", -HUGE)] | None
    ) = None

    def target_met(self, at_least: float | None) -> bool:
        """`at_least` is the score, less what luck may have added."""
        target = self.target_score
        return target is not None and at_least is not None and at_least >= target

    def spent(self, steps: int, seconds: float) -> float:
        """The share of the budget. Beside a target, a limit is only a safeguard."""
        if self.target_score is not None:
            return 0.0
        return max(steps / self.max_steps, seconds / self.max_seconds if self.max_seconds else 0)

    def met(self, steps: int, at_least: float | None) -> str | None:
        if self.target_met(at_least):
            return f"--target-score {self.target_score:g} was reached"
        return f"--max-steps {self.max_steps} was reached" if steps >= self.max_steps else None


class Environment(Group, frozen=True):
    """The environment, and its preprocessing."""

    env_id: Annotated[
        str,
        fixed(
            "The environment: a Gymnasium or old Atari id, module:Id or module:function",
            alias="-e",
            pattern=r"[\s\S]",
        ),
    ] = "PongDeterministic-v3"
    env_kwargs: Annotated[
        dict[str, Any], setting("Arguments for the environment's constructor, as a JSON object")
    ] = {}
    wrapper: Annotated[list[Named], declared.WRAPPER] = []
    remotes: Annotated[str, declared.REMOTES] | None = None
    observation_keys: Annotated[str, declared.OBSERVATION_KEYS] | None = None
    action_masks: Annotated[
        bool, fixed("Never take an action that the environment's mask forbids")
    ] = True
    flatten: Annotated[bool, fixed("Take even an image as a plain vector")] = False
    colour: Annotated[bool, fixed("Keep an image's channels apart")] = False
    frame_size: Annotated[int, fixed("Side of the resized frame, in pixels", 16, 512)] = 42
    frame_stack: Annotated[
        int, fixed("Number of steps that are stacked in one observation", 1, 16)
    ] = 2
    crop: Annotated[str, declared.CROP] = "auto"
    fine_actions: Annotated[bool, fixed("Between wide bounds, act more finely near 0")] = False
    clip_rewards: Annotated[bool, setting("Learn from rewards cut to -1 to 1")] = True
    life_ends_return: Annotated[bool, setting("In Atari, a lost life ends the return")] = True
    max_pool: Annotated[bool, fixed("In Atari, see the brighter of the last two frames")] = True
    noop_max: Annotated[int, declared.NOOP_MAX] = 0
    hindsight: Annotated[
        bool, fixed("Relabel goals in the replay of SAC or Ape-X. On for a goal environment")
    ] = False
    competitive: Annotated[
        bool, setting("Treat a game's agents as rivals. By default, a trial decides")
    ] = False
    sides: Annotated[str, declared.SIDES] | None = None
    shared_policy: Annotated[
        bool, fixed("Let one policy play every agent of a game, with no roles and no seats")
    ] = False
    central_critic: Annotated[
        bool, fixed("Let the critic see a game's state(). With A3C, on for partners")
    ] = False
    off_belief: Annotated[
        bool, setting("Off-belief learning, level 1, for a game that has resample()")
    ] = False
    random_share: Annotated[
        float, setting("Share of competitive games that are against random moves", 0.01, 1)
    ] = 0.25
    earlier_share: Annotated[
        float, setting("Share of competitive games that are against earlier weights", 0, 1)
    ] = 0.25

    step_cost: Annotated[
        Literal["tiny", "cheap", "usual", "costly"],
        setting("What a step costs, for the defaults of a new run. By default, a trial decides"),
    ] = "usual"
    hang_timeout: HangTimeout = 60.0  # The run's. A remote gets as long to answer.
    import_paths: Annotated[list[str], derived("where the user's own modules may be")] = []
    spaces: Annotated[str, derived("observations and actions, in words", fixed=True)] = ""
    layout: Annotated[Layout, derived("of an observation")] = Layout()
    grey_emulator: Annotated[bool, derived("Atari makes the grey frames", fixed=True)] = True
    is_vector: Annotated[bool, derived("workers play its native vector environment")] = False
    mask_source: Annotated[
        Literal["", "observation", "info", "method"], derived("of action masks", fixed=True)
    ] = ""
    mask_name: Annotated[str, derived("of the entry that has them")] = "action_mask"
    statistics: Annotated[list[str], derived("its running ones, which checkpoints keep")] = []
    can_be_seen: Annotated[bool, derived("its observations vary, below any wrappers")] = False
    import_owners: Annotated[list[int], derived("of the import paths that the user chose")] = []
    seeding: declared.Seeding = ""
    has_time_limit: Annotated[bool, derived("so its episodes are sure to end")] = True
    roles: Annotated[list[Role], derived("of a game")] = []
    role: Annotated[int, derived("the number of the one that these settings are for", low=0)] = 0
    teams: Annotated[list[list[str]], derived("the agents of each side, in a contest")] = []
    state_size: Annotated[int, derived("of a game's state()")] = 0

    @property
    def seats(self) -> int:
        """That its role's policy tells apart."""
        count = len(self.roles[self.role].agents) if self.roles else 0
        return count if count > 1 and not self.shared_policy else 0

    @property
    def critics_state(self) -> int:
        """How many numbers of a game's state() its critic sees."""
        return self.state_size if self.central_critic else 0

    def by_role(self) -> list["Environment"]:
        values = msgspec.to_builtins(self)
        return [self, *(self.parse(values | own) for own in _of_later_roles(self.roles))]

    @property
    def is_remote(self) -> bool:
        return self.env_id.rpartition(":")[2].startswith(("gym-core.", "browser.", "flashgames."))

    @property
    def is_real_time(self) -> bool:
        """Whether the environment goes on without waiting for an action."""
        return self.is_remote and not re.search(r"gym-core\..*Sync(-v\d+)?$", self.env_id)


class Model(Group, frozen=True):
    """The network."""

    preset: Annotated[
        Literal["fast", "long", "classic"],
        fixed(
            "A set of defaults: long is for long runs on images, which get it unasked, and "
            "classic is universe-starter-agent's plain A3C"
        ),
    ] = "fast"
    model: Annotated[str, declared.MODEL] | None = None
    lstm: Annotated[bool, fixed("Add an LSTM. The classic preset always has one")] = False
    convolutions: Annotated[str, declared.CONVOLUTIONS] = "16:6:4"
    hidden_size: Annotated[int, fixed("Units of each dense layer, and of the LSTM", 1, 8192)] = 128
    hidden_layers: Annotated[int, fixed("Number of dense layers that take a vector", 1, 16)] = 2
    activation: Annotated[
        Literal["tanh", "relu"], fixed("Activation of the layers that take a vector")
    ] = "tanh"
    layer_norm: Annotated[
        bool, fixed("Use layer normalisation in the layers that take a vector")
    ] = False
    shared_body: Annotated[
        bool, fixed("Let the policy and the value share the layers that take a vector")
    ] = False
    normalise: Annotated[
        bool, fixed("Normalise observations by their running mean and variance")
    ] = True
    frame_differences: Annotated[bool, fixed("Show older frames as the change since then")] = True

    @property
    def convolution_layers(self) -> list[tuple[int, ...]]:
        """The filters, kernel and stride of each."""
        return [tuple(map(int, layer.split(":"))) for layer in self.convolutions.split(",")]


class Optimiser(Group, frozen=True):
    """The parameter server's optimiser, and its schedule."""

    learning_rate: Annotated[float, setting("Adam's learning rate, before it decays", 1e-12)] = 3e-3
    warmup_updates: Annotated[
        int, setting("Updates over which the learning rate rises from 0", 0)
    ] = 100
    halving_updates: (
        Annotated[
            int, setting("Updates over which the learning rate and the entropy weight halve", 1)
        ]
        | None
    ) = 1500
    final_rate: Annotated[
        float,
        setting("Share of the learning rate and the entropy weight that never decays", 1e-6, 1),
    ] = 0.1
    cooldown: Annotated[
        float,
        setting("Last share of a budget, over which learning rate and entropy weight fade", 0, 1),
    ] = 0.0
    muon: Annotated[bool, setting("Move the hidden layers with Muon, and not Adam")] = False
    weight_decay: Annotated[
        float, setting("Weight decay as in AdamW, in units of the learning rate", 0, 10)
    ] = 0.0
    adam_beta1: Annotated[float, setting("Decay of Adam's first moment", 0, 0.999999)] = 0.9
    adam_beta2: Annotated[float, setting("Decay of Adam's second moment", 0, 0.999999)] = 0.99
    adam_epsilon: Annotated[float, setting("Number that is added to Adam's denominator", 1e-12)] = (
        1e-6
    )
    max_grad_norm: Annotated[
        float, setting("Norm to which an update's gradient is clipped", 1e-12)
    ] = 40.0
    staleness: (
        Annotated[
            float,
            setting(
                "Average pushes into one update, so that they are only this many updates late", 0.1
            ),
        ]
        | None
    ) = 2.0
    max_staleness: Annotated[
        int, setting("Drop a gradient that is more updates late than this", 0)
    ] = 100

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.warmup_updates, self.halving_updates, self.final_rate, self.cooldown)


class Learning(Group, frozen=True):
    """Learning, with any algorithm."""

    rollout_length: Annotated[int, setting("Steps of each copy in one rollout", 1, 10_000)] = 32
    gamma: Annotated[float, setting("Discount of future rewards", 0, 1)] = 0.99
    normalise_rewards: Annotated[bool, fixed("Learn values in units of a typical return")] = False
    optimism: Annotated[
        float, fixed("Start the values this many typical returns too high", 0, 100)
    ] = 5.0


class Imitation(Group, frozen=True):
    """Learning from demonstrations."""

    demonstrations: (
        Annotated[
            str, setting("First imitate this Minari dataset: a folder or an id", metavar="PATH")
        ]
        | None
    ) = None
    imitation_updates: Annotated[
        int, setting("Updates that only imitate. A larger dataset gets more by default", 1)
    ] = 500
    imitation_fade: Annotated[
        int, setting("Further updates, over which imitation gives way to the rewards", 1)
    ] = 1000

    def weight_at(self, age: float) -> float:
        return min(1.0, max(0.0, 1 - (age - self.imitation_updates) / self.imitation_fade)) ** 2


GROUPS = Run, Limits, Environment, Model, Optimiser, Learning, Imitation
FIELDS = {name: field for group in GROUPS for name, field in fields_of(group).items()}


# Each role has the defaults for its own spaces, but these are the run's.
OF_EVERY_ROLE = {
    *(name for group in (Run, Limits, Imitation) for name in fields_of(group)),
    *(*OF_THE_TASK, *OF_A_NEW_TASK, "env_id", "model", "remotes", "import_paths", "import_owners"),
    *("roles", "role", "state_size", "central_critic"),
}


def _of_later_roles(roles: list[Role]) -> list[dict[str, Any]]:
    return [
        {name: x for name, x in role.settings.items() if name not in OF_EVERY_ROLE} | {"role": n}
        for n, role in enumerate(roles[1:], 1)
    ]


class Settings(msgspec.Struct, frozen=True):
    """All the settings of a run. Code below the launch takes only the groups that it needs."""

    run: Run
    limits: Limits
    env: Environment
    model: Model
    optimiser: Optimiser
    learning: Learning
    imitation: Imitation
    algorithm: dict[str, Any]  # Checked when the algorithm is loaded, which may take TensorFlow.

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> "Settings":
        groups: list[Any] = [group.parse(values) for group in GROUPS]
        return cls(*groups, algorithm={n: v for n, v in values.items() if n not in FIELDS})  # type: ignore[misc]

    def flat(self) -> dict[str, Any]:
        """As in config.json."""
        return {n: v for group in msgspec.to_builtins(self).values() for n, v in group.items()}

    def replace(self, **changes: Any) -> "Settings":
        return self.parse(self.flat() | changes)

    def by_role(self) -> list["Settings"]:
        """Those of each policy: one, unless it is a game of several roles."""
        return [self, *(self.replace(**own) for own in _of_later_roles(self.env.roles))]

    @property
    def began_trained(self) -> bool:
        return bool(self.run.init_from or self.run.task or self.imitation.demonstrations)

    @property
    def named_code(self) -> list[str]:
        """Each `module:name` that it, or an earlier task of it, would import."""
        names = [self.env.env_id, *self.env.wrapper, self.model.model or "", self.run.algo]
        names += [n for task in range(self.run.task) for n in self.of_task(task).env.wrapper]
        return [name for name in names if ":" in name]

    def as_run(self) -> "Settings":
        """Serial mode has one worker, but keeps the number that a resume in another mode gets."""
        return self.replace(num_workers=1) if self.run.mode == "serial" else self

    def of_task(self, number: int) -> "Settings":
        """As they were while the run trained on that task."""
        earlier = self.run.earlier_tasks
        task = earlier[number] if number < len(earlier) else {}
        return self.replace(**{n: task[n] for n in (*OF_THE_TASK, "teams") if n in task})

    def beside_the_workers(self) -> "Settings":
        """For one more player: it gets a remote that no worker has, or else starts its own."""
        spare = (self.env.remotes or "").split(",")[self.run.num_workers :]
        if self.env.remotes and not spare and "flashgames." in self.env.env_id:
            raise UsageError(
                "each of --remotes has a worker, so an evaluation needs one more, or an ended run"
            )
        return self.replace(remotes=spare[-1] if self.env.remotes and spare else None)

    def require_remotes_fit(self) -> None:
        run, env = self.run, self.env
        if env.remotes and not env.is_remote:
            raise UsageError(
                f"--remotes needs a gym-core, browser or flashgames id: try gym-core.{env.env_id}"
            )
        if env.remotes and (count := len(addresses.remotes_in(env.remotes))) < run.num_workers:
            raise UsageError(
                f"each of {run.num_workers} workers needs a remote, and --remotes has {count}"
            )
        if run.evaluate_every:
            self.beside_the_workers()
        if env.remotes and run.mode == "ray":
            raise UsageError("on Ray, each worker starts its own remote: leave --remotes out")
        if env.is_remote and run.num_envs > 1:
            raise UsageError("a worker plays on one remote, so --envs-per-worker must be 1")
        if env.is_real_time and run.mode == "serial":
            raise UsageError(
                f"{env.env_id} does not wait while --mode serial learns: use another mode, or "
                "an id in lock-step such as gym-core.PongDeterministicSync-v3"
            )
