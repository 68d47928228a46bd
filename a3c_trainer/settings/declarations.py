"""The settings whose help, pattern or check is too long to stand in their group."""

from functools import partial
from typing import Annotated, Literal

import msgspec

from a3c_trainer.errors import UsageError
from a3c_trainer.settings import addresses
from a3c_trainer.settings.fields import setting

_NAMED = r"([^\W\d]\w*\.)*[^\W\d]\w*:[^\W\d]\w*"  # module:name
_LAYER = ":".join(["[1-9][0-9]{0,2}"] * 3)

fixed = partial(setting, fixed=True)
derived = partial(setting, derived=True)  # It has no flag: the launch finds it out.
address = partial(setting, metavar="HOST:PORT", wanted="HOST:PORT")


def _check_crop(crop: str) -> None:
    if ":" in crop and not range(*map(int, crop.split(":"))):
        raise UsageError(f"--crop must be FIRST:END with FIRST below END, not {crop!r}")


_SIMILAR = {
    "ppo": "the default, --algo a3c, which trains with PPO's clipped objective",
    "a2c": "--algo a3c, with --reuse 1 --ratio-clip 0 for the plain policy gradient",
    **dict.fromkeys(["dqn", "qrdqn", "rainbow"], "--algo apex, which is Q-learning with a replay"),
    **dict.fromkeys(["td3", "ddpg", "tqc", "crossq"], "--algo sac, for continuous actions"),
    "recurrentppo": "the default, --algo a3c, with --lstm",
    "maskableppo": "the default, --algo a3c, which finds action masks by itself",
    "her": "--algo sac or --algo apex, which relabel the goals of a goal environment",
}
ALGO = fixed(
    "The algorithm: a3c, impala, apex, sac, or module:Name of your own",
    pattern=rf"\A(a3c|impala|apex|sac|{_NAMED})\Z",
    wanted="a3c, impala, apex, sac, or module:Name such as myalgo:Reinforce",
    instead=_SIMILAR,
)
SIDES = setting(
    "The sides of a game, as in north+south,east+west. By default, a trial decides",
    metavar="NAMES",
    pattern=r"[\s\S]",
)
EVALUATE_ENV_ID = setting(
    "Play this environment in evaluations during training", metavar="ID", pattern=r"[\s\S]"
)
EVALUATE_ENV_KWARGS = setting("Arguments to add to the run's in those evaluations, as JSON")
LISTEN = address(
    "Also take workers from `a3c join` at this address. Their key is DIR/join.key",
    check=partial(addresses.host_and_port, what="--listen"),
)
RAY_ADDRESS = address(
    "Address of the Ray head, for --mode ray",
    check=partial(addresses.host_and_port, what="--ray-address"),
)
REMOTES = setting(
    "One remote for each worker, as vnc://host:5900+15900,... Without it, each starts its own",
    alias="-r",
    metavar="vnc://...",
    wanted="one text, with commas between the remotes",
    secret=True,  # It may hold a password.
    check=lambda text: text.isdecimal() or addresses.remotes_in(text),
)
CROP = fixed(
    "Rows of a frame to keep: FIRST:END, all, or auto, which crops only Pong",
    pattern=r"\A(auto|all|\d{1,5}:\d{1,5})\Z",
    wanted="auto, all, or rows such as 34:194",
    check=_check_crop,
)
MODEL = fixed(
    "Use your own Keras network, which this function makes",
    metavar="MODULE:FACTORY",
    pattern=rf"\A{_NAMED}\Z",
    wanted="module:factory, such as mymodel:build",
)
CONVOLUTIONS = fixed(
    "The convolutions, as FILTERS:KERNEL:STRIDE with commas between",
    pattern=rf"\A{_LAYER}(,{_LAYER})*\Z",
    wanted="FILTERS:KERNEL:STRIDE, each from 1 to 999, such as 32:6:3,32:3:2",
)
WRAPPER = setting(
    "Wrap the environment in this. Repeat the flag for several, innermost first",
    metavar="MODULE:CALLABLE",
    wanted="module:callable, such as mywrappers:Shaped",
    repeated=True,
)
OBSERVATION_KEYS = fixed(
    "Entries of a Dict observation that the network sees. By default it sees all that it can",
    metavar="KEY,KEY",
    pattern=r"\A[^,]+(,[^,]+)*\Z",
    wanted="keys with commas between, such as image,direction",
)
BASELINE = setting(
    "Also play random moves, or a function from an observation to an action, on the same seeds",
    metavar="random|MODULE:FUNCTION",
    pattern=rf"\A(random|{_NAMED})\Z",
    wanted="random, or module:function such as myrules:act",
)
NOOP_MAX = setting("In Atari, start each game with up to this many frames of no-ops", 0, 10_000)
Named = Annotated[str, msgspec.Meta(pattern=rf"\A{_NAMED}\Z")]
Seeding = Annotated[
    Literal[
        "",  # Nothing.
        "unknown",  # An episode may depend on more than its seed, such as the episodes before it.
        "forgotten",  # A reset without a seed starts a generator from chance.
        "ignored",  # It has generators of its own, which we can seed.
        "fixed",  # The same, and without that all copies would play alike.
        "out of reach",  # They would, and we cannot seed it.
    ],
    derived("what is wrong with how it takes a seed"),
]
NoiseCorrelation = Annotated[
    float, setting("First correlation of a Gaussian's noise from step to step", 0, 0.999)
]
HangTimeout = Annotated[
    float, setting("Restart a process after this many seconds without progress", 1, 1e8)
]
