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


ALGO = fixed(
    "The algorithm: a3c, impala, apex, sac, or module:Name of your own",
    pattern=rf"\A(a3c|impala|apex|sac|{_NAMED})\Z",
    wanted="a3c, impala, apex, sac, or module:Name such as myalgo:Reinforce",
)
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
HangTimeout = Annotated[
    float, setting("Restart a process after this many seconds without progress", 1, 1e8)
]
