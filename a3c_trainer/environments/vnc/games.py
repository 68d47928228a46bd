"""What the id of a remote environment means: its region of the screen, its keys and its pace."""

import contextlib
import re
import shutil
import urllib.parse
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta

from a3c_trainer.environments import ids
from a3c_trainer.environments.vnc.hosted import Hosted
from a3c_trainer.environments.vnc.rfb import MAX_SIDE, Region
from a3c_trainer.errors import UsageError
from a3c_trainer.logdir import passwords
from a3c_trainer.settings.fields import HUGE, Group, fields_of, setting
from a3c_trainer.settings.groups import Environment

KEYSYMS = {
    "left": 0xFF51,
    "up": 0xFF52,
    "right": 0xFF53,
    "down": 0xFF54,
    "space": 0x20,
    "enter": 0xFF0D,
    "esc": 0xFF1B,
    "tab": 0xFF09,
    "bsp": 0xFF08,
    "shift": 0xFFE1,
    "ctrl": 0xFFE3,
    "alt": 0xFFE9,
}
MAX_FPS = 1000
LOCKSTEP_KEY = ord("c")
PROBE_KEYS = {"gym-core": 0xBEEF1, "browser": ord("`"), "flashgames": ord("`")}
RACING_KEYS = ["", "left", "right", "up", "left up", "right up", "down", "up x"]
FLASH_KEYS = ["", "left", "right", "up", "down", "x"]
FLASH_SIZES = {"flashgames.DuskDrive-v0": [800, 512]}
RACER = {
    "url": Path(__file__).with_name("racer.html").absolute().as_uri(),
    "keys": RACING_KEYS,
    "score": "race.score",
    "reset": "restart()",
    "fps": 10,
    "seconds": 20,
}


Place = Annotated[int, Meta(ge=0, le=MAX_SIDE // 2 - 2)]
Side = Annotated[int, Meta(ge=8, le=MAX_SIDE // 2 - 2)]
REGION = setting("", wanted=f"[x, y, width, height], with sides from 8 to {MAX_SIDE // 2 - 2}")
KEYS = setting("", wanted='a list of each action\'s keys, as in ["", "left", "left up"]')


class Press(NamedTuple):
    keys: frozenset[int] = frozenset()
    click: tuple[int, int] | None = None  # From the top left corner of the game's region.


def press_of(text: str) -> Press:
    """Parse words such as "left up", "x" or "click:40,120". No words press nothing."""
    keys, click = set(), None
    for word in text.split():
        if place := re.fullmatch("click:([0-9]{1,4}),([0-9]{1,4})", word):
            click = int(place[1]), int(place[2])
        elif word in KEYSYMS or re.fullmatch("[!-~]", word):
            keys.add(KEYSYMS.get(word) or ord(word))
        else:
            raise UsageError(
                f"{word!r:.40} is no key: use one character, click:X,Y, or {', '.join(KEYSYMS)}"
            )
    return Press(frozenset(keys), click)


class Desktop(Group, frozen=True):
    """The `--env-kwargs` of a game on a desktop."""

    region: Annotated[tuple[Place, Place, Side, Side], REGION] = (0, 0, 640, 480)
    keys: Annotated[list[str], Meta(min_length=1), KEYS] = []
    fps: Annotated[float, setting("", 1, MAX_FPS)] = 5.0


class Page(Desktop, frozen=True):
    """`score`, `done` and `reset` are the user's JavaScript."""

    url: str = ""
    score: str = ""
    done: str = "false"
    reset: str = ""  # Empty to load the page again.
    seconds: Annotated[float, setting("", 1)] = 60.0  # An episode's time limit.


class Game(msgspec.Struct, frozen=True):
    env_id: str  # As the rewarder knows it, so with no module.
    region: Region
    keys: list[str]  # For each action.
    fps: float  # Steps a second.
    max_steps: int = HUGE
    is_lockstep: bool = False
    atari: str = ""  # Its ROM's name.
    page: Page | None = None

    @property
    def family(self) -> str:
        return self.env_id.partition(".")[0]

    @property
    def presses(self) -> list[Press]:
        return [press_of(keys) for keys in self.keys]

    def describe(self) -> str:
        pace = "in lock-step" if self.is_lockstep else f"at {self.fps:g} steps a second"
        size = f"{self.region.width}x{self.region.height}"
        return f"{self.env_id}: over VNC {pace}, {size} pixels, {len(self.keys)} actions."


def game_of(settings: Environment) -> Game:
    env_id = settings.env_id.rpartition(":")[2]
    if env_id.startswith("gym-core."):
        game, hosted = gym_core(settings)
        with contextlib.closing(hosted.env):
            return game
    return _flash(env_id, settings) if env_id.startswith("flash") else _browser(env_id, settings)


def gym_core(settings: Environment) -> tuple[Game, Hosted]:
    match = re.fullmatch(r"(.*:|)gym-core\.(.*?)(30FPS|Slow|Sync|)(-v\d+|)", settings.env_id, re.S)
    assert match
    module, name, pace, version = match.groups()
    kwargs = {key: value for key, value in settings.env_kwargs.items() if key != "fps"}
    hosted = Hosted(settings, module + name + version, kwargs)
    atari = ids.game_of(hosted.spec)
    usual_fps = 60 if atari else hosted.env.metadata.get("render_fps") or 30
    fps = settings.env_kwargs.get("fps", {"30FPS": 30, "Slow": 15}.get(pace, usual_fps))
    max_steps = 400_000 if name.endswith("NoFrameskip") else 100_000
    if name.endswith("Deterministic") and pace:
        max_steps = 75_000
    height, width, _ = hosted.picture.shape
    game = Game(
        env_id=settings.env_id.removeprefix(module),
        region=Region(0, 0, width, height),
        keys=hosted.keys,
        fps=fields_of(Desktop)["fps"].parse(fps, "--env-kwargs: 'fps'"),
        max_steps=max_steps if atari else HUGE,
        is_lockstep=pace == "Sync",
        atari=atari,
    )
    return game, hosted


def require_own_server(game: Game) -> None:
    """Check that a run without `--remotes` can host the game itself."""
    passwords.for_server()
    if game.family == "flashgames":
        raise UsageError(
            f"{game.env_id} needs --remotes, with a Universe server that has the game: Flash games "
            "cannot be shipped. `--env-id browser.Racer-v0` is a racer with NeonRace's keys"
        )
    if game.page and not all(map(shutil.which, ("Xtigervnc", "chromium"))):
        raise UsageError(
            f"{game.env_id} needs Chromium and TigerVNC: "
            "sudo apt-get install chromium tigervnc-standalone-server"
        )


def _flash(env_id: str, settings: Environment) -> Game:
    defaults = {
        "region": [18, 84, *FLASH_SIZES.get(env_id, [640, 480])],
        "keys": RACING_KEYS if env_id.startswith("flashgames.NeonRace") else FLASH_KEYS,
    }
    return _on_desktop(env_id, _options(Desktop, settings, defaults), max_steps=20_000)


def _browser(env_id: str, settings: Environment) -> Game:
    pages = {"browser.Racer-v0": RACER, "browser.Page-v0": dict.fromkeys(["url", "keys", "score"])}
    if env_id not in pages:
        raise UsageError(f"there is no environment {env_id!r}; there are {' and '.join(pages)}")
    page = _options(Page, settings, pages[env_id])
    page = msgspec.structs.replace(page, url=_url_of(page.url, settings))
    return _on_desktop(env_id, page, page=page)


def _url_of(place: str, settings: Environment) -> str:
    """A file is looked for where the user's modules are."""
    if re.match("(https?|file)://", place):
        return place
    for directory in [*settings.import_paths, "."]:
        with contextlib.suppress(OSError, RuntimeError):
            if (path := Path(directory, Path(place).expanduser())).is_file():
                return path.absolute().as_uri()
    if settings.remotes:  # Then it is the server that needs it.
        return urllib.parse.quote(place)
    raise UsageError(f"--env-kwargs: 'url' is neither an http(s) address nor a file: {place!r:.80}")


def _options(group: type[Group], settings: Environment, defaults: dict[str, Any]) -> Any:
    fields, values = fields_of(group), defaults | settings.env_kwargs
    for name in values.keys() - fields:
        raise UsageError(
            f"--env-kwargs: {settings.env_id} takes no {name!r}, only {', '.join(fields)}"
        )
    if missing := [name for name, value in values.items() if value is None]:
        raise UsageError(f"{settings.env_id} needs {', '.join(missing)} in --env-kwargs")
    return group(**{n: fields[n].parse(v, f"--env-kwargs: {n!r}") for n, v in values.items()})


def _on_desktop(env_id: str, options: Desktop, **more: Any) -> Game:
    game = Game(env_id, region := Region(*options.region), options.keys, options.fps, **more)
    for press in game.presses:
        if press.click and not (press.click[0] < region.width and press.click[1] < region.height):
            raise UsageError(f"--env-kwargs: the click at {press.click} is outside the region")
    return game
