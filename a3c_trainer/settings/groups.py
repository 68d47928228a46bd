"""Every setting, declared once: its meaning, its default and the values that make sense."""

import dataclasses
import difflib
import functools
import math
import re
import types
import typing
from collections.abc import Collection
from typing import Any, Literal, NamedTuple

from a3c_trainer.errors import UsageError
from a3c_trainer.settings import addresses

SCORE_EPISODES = 20
MAX_WORKERS = 1024
MAX_EPISODE_STEPS = 27_000  # Of an evaluation: half an hour of Atari.
HUGE = 10**12
OF_ONE_LAUNCH = ("mode", "visualise", "listen", "ray_address")  # A resume does not inherit them.


def _setting(
    default: Any,
    group: str,
    help: str,
    *,
    low: float = 0,
    high: float = HUGE,
    alias: str | None = None,
    fixed: bool = False,
) -> Any:
    """`fixed` settings shape the network or its input, so a resume cannot change them."""
    about = {"group": group, "help": help, "range": (low, high), "alias": alias, "fixed": fixed}
    if isinstance(default, dict | list):
        return dataclasses.field(default_factory=type(default), metadata=about)
    return dataclasses.field(default=default, metadata=about)


_run = functools.partial(_setting, group="the run")
_machines = functools.partial(_setting, group="workers on other machines")
_limit = functools.partial(_setting, group="when to end (the first that is met)")
_care = functools.partial(_setting, group="saving and watching")
_input = functools.partial(_setting, group="preprocessing")
_network = functools.partial(_setting, group="the network", fixed=True)
_apex = functools.partial(_setting, group="learning with --algo apex")
_learning = functools.partial(_setting, group="learning")


class Cooling(NamedTuple):
    """The shares of some settings that are left at one point of a run."""

    heat: float  # Of the step size and the entropy weight.
    boldness: float  # Of the ratio clip and the reuse. These fall later.


class Traits(NamedTuple):
    """All that the machinery knows of an algorithm. Its code is in the module of its name."""

    has_learner: bool  # Workers send it rollouts. Without one, they compute the gradients.
    acts_on_values: bool  # It takes the action of the highest value, and learns single steps.


ALGORITHMS = {
    "a3c": Traits(has_learner=False, acts_on_values=False),
    "impala": Traits(has_learner=True, acts_on_values=False),
    "apex": Traits(has_learner=True, acts_on_values=True),
}


@dataclasses.dataclass(frozen=True)
class Settings:
    """The defaults are the fast recipe for Atari. recipes.py has the other ones."""

    env_id: str = _run(
        "PongDeterministic-v3",
        help="a Gymnasium id, an old Atari id, or module:Id",
        alias="-e",
        fixed=True,
    )
    env_kwargs: dict[str, Any] = _run({}, help="a JSON object for the environment's constructor")
    num_workers: int = _run(1, help="worker processes", low=1, high=MAX_WORKERS, alias="-w")
    remotes: str | None = _run(
        None,
        help="vnc://host:5900+15900,... with one for each worker; else each starts its own",
        alias="-r",
    )
    total_envs: int = _run(
        8, help="environments over all workers; each has at least one", low=1, high=1024
    )
    envs_per_worker: int | None = _run(
        None, help="environments that a worker acts on in one batch", low=1, high=1024
    )
    mode: Literal["tmux", "nohup", "child", "serial", "ray"] = _run(
        "tmux",
        help="in tmux; detached without it; in the foreground; all in one process, repeatably; or "
        "in the foreground with the workers on Ray",
        alias="-m",
    )
    algo: Literal["a3c", "impala", "apex"] = _run(
        "a3c", help="in the last two, workers only act, and one process learns", fixed=True
    )
    preset: Literal["fast", "classic"] = _run(
        "fast", help="classic is universe-starter-agent's plain A3C", fixed=True
    )
    seed: int = _run(0, help="of the first weights and every worker's streams", high=2**63)
    init_from: str | None = _run(
        None, help="a new run starts from the weights in this log directory, or checkpoint of one"
    )

    listen: str | None = _machines(
        None, help="also take workers from `a3c join` here; their key is DIR/join.key"
    )
    ray_address: str | None = _machines(None, help="of the Ray head, for --mode ray")
    max_push_rate: float = _machines(
        300.0, help="pushes a second from all of them together; past it, they sum", low=0.01
    )

    max_steps: int = _limit(100_000_000, help="steps, over all resumes", low=1)
    max_seconds: float | None = _limit(None, help="seconds, over this launch", low=0.001)
    target_score: float | None = _limit(
        None, help=f"mean return of the last {SCORE_EPISODES} episodes", low=-HUGE
    )

    checkpoint_every: float = _care(30.0, help="seconds between checkpoints", low=0.01)
    hang_timeout: float = _care(
        60.0, help="seconds without progress until a process is replaced", low=1, high=10**8
    )
    tensorboard: bool = _care(True, help="run TensorBoard; event files are written either way")
    tensorboard_port: int = _care(12345, help="if it is taken, a free one is used", high=65535)
    visualise: bool = _care(False, help="show the newest policy at play, in a window")

    flatten: bool = _input(False, help="take even an image as a plain vector", fixed=True)
    colour: bool = _input(False, help="keep an image's channels apart", fixed=True)
    frame_size: int = _input(42, help="side of the resized frame", low=16, high=512, fixed=True)
    frame_stack: int = _input(2, help="frames in one observation", low=1, high=16, fixed=True)
    crop: str = _input(
        "auto", help="rows to keep, as FIRST:END; auto crops only Pong; all", fixed=True
    )
    normalise: bool = _input(
        True, help="scale observations by their running mean and variance", fixed=True
    )
    frame_differences: bool = _input(
        True, help="show older frames as their difference from the newest", fixed=True
    )
    clip_rewards: bool = _input(True, help="learn from the sign of a reward; logs have its size")
    normalise_rewards: bool = _input(
        False, help="learn values in units of the rewards' running moments", fixed=True
    )
    life_ends_return: bool = _input(True, help="in Atari, learn as if a lost life were the end")

    model: str | None = _network(None, help="module:factory, which makes your own Keras network")
    lstm: bool = _network(False, help="add an LSTM; the classic preset always has one")
    convolutions: str = _network(
        "16:6:4", help="the fast preset's: FILTERS:KERNEL:STRIDE of each, with commas between"
    )
    hidden_size: int = _network(
        128, help="units of each dense layer, and of the LSTM that --lstm adds", low=1, high=8192
    )

    rollout_length: int = _learning(32, help="steps of each environment", low=1, high=10_000)
    gamma: float = _learning(0.99, help="discount", high=1)
    gae_lambda: float = _learning(0.92, help="1 gives plain n-step returns", high=1)
    entropy_weight: float = _learning(0.02, help="of the entropy bonus")
    value_weight: float = _learning(0.5, help="of the squared value error")
    ratio_clip: float = _learning(0.5, help="a3c's bound on the policy ratio, as in PPO; 0 is none")
    normalise_advantages: bool = _learning(True, help="to mean 0 and deviation 1 in each batch")
    reuse: float = _learning(
        6, help="how often a step is learned from, on average; 1 is no replay", low=1, high=64
    )
    replay_steps: int = _learning(
        4096, help="recent steps kept for reuse, over all workers", low=1, high=10**6
    )
    priority: float = _learning(
        1.0, help="replay draws a step by its advantage to this power; 0 is evenly", high=1
    )
    batch_size: int = _learning(
        256,
        help="about how many steps go into one gradient; at least a rollout's length",
        low=1,
        high=10**6,
    )
    staleness: float | None = _learning(
        2.0, help="pushes are summed to keep gradients this many updates late", low=0.1
    )
    max_staleness: int = _learning(100, help="a gradient more updates late is dropped")
    learning_rate: float = _learning(3e-3, help="Adam's step size, before it halves", low=1e-12)
    warmup_updates: int = _learning(100, help="the step size rises from zero over these")
    halving_updates: int | None = _learning(
        1500, help="the step size and entropy weight halve over these, then fall more slowly", low=1
    )
    final_rate: float = _learning(
        0.1, help="the share of the step size that stays", low=1e-6, high=1
    )
    adam_beta1: float = _learning(0.9, help="decay of Adam's first moment", high=0.999999)
    adam_beta2: float = _learning(0.99, help="decay of Adam's second moment", high=0.999999)
    adam_epsilon: float = _learning(1e-6, help="added to Adam's denominator", low=1e-12)
    max_grad_norm: float = _learning(40.0, help="an update's gradient is clipped to it", low=1e-12)

    exploration: float = _apex(0.4, help="the highest chance of a random action", high=1)
    n_step: int = _apex(8, help="rewards in a target, before it bootstraps", low=1, high=10_000)
    target_updates: int = _apex(100, help="between two copies to the target network", low=1)
    replay_start: int = _apex(4000, help="steps in the replay before the learner starts", low=1)

    # No flags: the launch finds these out.
    import_paths: list[str] = _setting([], "", "where the user's own modules may be")
    old_scaling: bool = _setting(False, "", "spaces are scaled as before format 3", fixed=True)
    spaces: str = _setting("unknown", "", "the environment's observations and actions", fixed=True)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            check(field.name, getattr(self, field.name))

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Settings":
        for name in values.keys() - FIELDS.keys():
            raise UsageError(f"{name!r} is not a setting{suggest(name, FIELDS)}")
        for name in FIELDS.keys() - values.keys():
            raise UsageError(f"the setting {name!r} is missing")
        return cls(**values)

    @property
    def traits(self) -> Traits:
        return ALGORITHMS[self.algo]

    @property
    def is_remote(self) -> bool:
        return self.env_id.rpartition(":")[2].startswith(("gym-core.", "browser.", "flashgames."))

    @property
    def is_real_time(self) -> bool:
        """Whether the environment goes on without waiting for an action."""
        return self.is_remote and not re.search(r"gym-core\..*Sync(-v\d+)?$", self.env_id)

    @property
    def num_envs(self) -> int:
        """Of one worker. Few in all, so that episodes end often and the score is up to date."""
        return self.envs_per_worker or max(1, self.total_envs // self.num_workers)

    def gradient_plan(self, span: int = 1) -> tuple[int, int]:
        """How many gradients a rollout is worth, and on how many pieces of `span` steps each."""
        steps = self.reuse * self.num_envs * self.rollout_length
        count = max(1, min(round(steps / self.batch_size), int(steps / self.rollout_length)))
        return count, math.ceil(steps / span / count)

    @property
    def replay_rollouts(self) -> int:
        """How many a worker keeps."""
        share = self.replay_steps // (self.rollout_length * self.num_envs * self.num_workers)
        return max(share, math.ceil(self.reuse)) if self.reuse > 1 else 1

    def cooling(self, updates: int) -> Cooling:
        """Bold updates find a good policy, but then keep shaking it."""
        if not self.halving_updates:
            return Cooling(1.0, 1.0)
        share = max(self.final_rate, 1 / math.sqrt(1 + 3 * updates / self.halving_updates))
        return Cooling(share, min(1.0, 3 * share))

    def require_convolutions_fit(self) -> None:
        side = self.frame_size
        for _, kernel, stride in convolutions_of(self.convolutions):
            if kernel > side:
                raise UsageError(
                    f"--convolutions {self.convolutions} does not fit --frame-size "
                    f"{self.frame_size}: a kernel of {kernel} meets an input of {side}"
                )
            side = (side - kernel) // stride + 1

    def require_algorithm_fit(self, has_one_choice: bool) -> None:
        """`has_one_choice` is whether the actions are Discrete."""
        if self.traits.has_learner and self.preset == "classic":
            raise UsageError(f"--preset classic is plain A3C, so it cannot be --algo {self.algo}")
        if self.traits.acts_on_values and not has_one_choice:
            raise UsageError(
                f"--algo {self.algo} picks the best of a list of actions, so it needs Discrete, "
                f"and {self.env_id} has continuous or combined ones: use a3c or impala"
            )
        if self.traits.acts_on_values and self.lstm:
            raise UsageError(f"--algo {self.algo} learns from single steps, so it has no --lstm")

    def require_remotes_fit(self) -> None:
        if self.remotes and not self.is_remote:
            raise UsageError(
                f"--remotes needs a gym-core, browser or flashgames id: try gym-core.{self.env_id}"
            )
        if self.remotes and (count := len(addresses.remotes_in(self.remotes))) < self.num_workers:
            raise UsageError(
                f"each of {self.num_workers} workers needs a remote, and --remotes has {count}"
            )
        if self.remotes and self.mode == "ray":
            raise UsageError("on Ray, each worker starts its own remote: leave --remotes out")
        if self.is_remote and self.num_envs > 1:
            raise UsageError("a worker plays on one remote, so --envs-per-worker must be 1")
        if self.is_real_time and self.mode == "serial":
            raise UsageError(
                f"{self.env_id} does not wait while --mode serial learns: use another mode, or "
                "an id in lock-step such as gym-core.PongDeterministicSync-v3"
            )

    def target_met(self, scores: Collection[float]) -> bool:
        if self.target_score is None or len(scores) < SCORE_EPISODES:
            return False
        return sum(scores) / len(scores) >= self.target_score

    def limit_met(self, steps: int, scores: Collection[float]) -> str | None:
        if self.target_met(scores):
            return f"--target-score {self.target_score:g} was reached"
        return f"--max-steps {self.max_steps} was reached" if steps >= self.max_steps else None


FIELDS = {field.name: field for field in dataclasses.fields(Settings)}


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def title_of(name: str) -> str:
    return flag_of(name) if FIELDS[name].metadata["group"] else name


def suggest(word: str, choices: Collection[str]) -> str:
    close = difflib.get_close_matches(word[:200], choices, n=1)
    return f"; did you mean {close[0]}?" if close else ""


def type_of(name: str) -> tuple[Any, bool]:
    """A setting's type, and whether it may also be None."""
    declared = FIELDS[name].type
    if isinstance(declared, types.UnionType):
        return typing.get_args(declared)[0], True
    return declared, False


def check(name: str, value: Any) -> None:
    kind, optional = type_of(name)
    low, high = FIELDS[name].metadata["range"]
    if value is None and optional:
        return
    if kind in (int, float):
        fits = type(value) in (int, kind) and low <= value <= high
        wanted = f"a {'whole ' if kind is int else ''}number from {low:g} to {high:g}"
    elif typing.get_origin(kind) is Literal:
        fits, wanted = value in typing.get_args(kind), " or ".join(typing.get_args(kind))
    elif name == "crop":
        fits = isinstance(value, str) and (value in ("auto", "all") or bool(crop_rows(value)))
        wanted = "auto, all, or rows such as 34:194"
    elif name == "convolutions":
        fits = isinstance(value, str) and bool(convolutions_of(value))
        wanted = "FILTERS:KERNEL:STRIDE, each from 1 to 999, such as 32:6:3,32:3:2"
    elif name == "model":
        module, _, factory = str(value).partition(":")
        fits = isinstance(value, str) and is_module_name(module) and factory.isidentifier()
        wanted = "module:factory, such as mymodel:build"
    elif name == "remotes":
        if not isinstance(value, str):  # It may hold a password, so it is not shown.
            raise UsageError("--remotes must be one text, with commas between the remotes")
        fits, wanted = value.isdecimal() or bool(addresses.remotes_in(value)), ""
    elif name in ("listen", "ray_address"):
        fits, wanted = bool(addresses.host_and_port(str(value), flag_of(name))), ""
    elif name == "import_paths":
        fits = isinstance(value, list) and all(isinstance(path, str) for path in value)
        wanted = "a list of paths"
    else:
        kind = typing.get_origin(kind) or kind
        fits = isinstance(value, kind) and value != ""
        wanted = {dict: "a JSON object", bool: "true or false", str: "some text"}[kind]
    if not fits:
        raise UsageError(f"{flag_of(name)} must be {wanted}, not {value!r:.80}")


def is_module_name(text: str) -> bool:
    return all(part.isidentifier() for part in text.split("."))


def crop_rows(crop: str) -> range:
    """Empty unless `crop` is FIRST:END."""
    first, _, end = crop.partition(":")
    is_range = len(crop) < 12 and first.isdecimal() and end.isdecimal()
    return range(int(first), int(end)) if is_range else range(0)


def convolutions_of(text: str) -> list[tuple[int, ...]]:
    """The filters, kernel and stride of each. Empty unless `text` is well formed."""
    layers = text.split(",")
    if not all(re.fullmatch(":".join(["[1-9][0-9]{0,2}"] * 3), layer) for layer in layers):
        return []
    return [tuple(map(int, layer.split(":"))) for layer in layers]
