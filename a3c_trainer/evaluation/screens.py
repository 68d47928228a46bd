"""Where play is shown: a video file or a window."""

import contextlib
import os
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from a3c_trainer.environments import ids, spaces
from a3c_trainer.environments.frames import Frames, Pixels, as_rgb
from a3c_trainer.environments.spaces import Env
from a3c_trainer.errors import EnvError, UsageError
from a3c_trainer.evaluation import recording
from a3c_trainer.settings.groups import Environment
from a3c_trainer.settings.playing import Playing
from a3c_trainer.system import imports, machine

CODECS = {".mp4": ("libx264", "yuv420p"), ".gif": ("gif", "pal8")}
MAX_GIF_FPS = 50  # Browsers slow a faster one down to 10.
WINDOW_SIDE = 640
Screen = Callable[[Pixels], None]


def frames_per_second(env: Env) -> float:
    """Of steps in real time."""
    if env.spec and ids.game_of(env.spec):
        return 60 / float(np.mean(ids.atari_options(env.spec)["frameskip"]))
    # DeepMind Control's `render_fps` is no rate, but the milliseconds of a step.
    if callable(control_timestep := getattr(env.unwrapped, "control_timestep", None)):
        return 1 / float(control_timestep())
    return float(env.metadata.get("render_fps") or 30)


def picture_of(env: Env, observation: Any, can_render: bool) -> Pixels:
    """What the environment draws, or else an image that it observes."""
    if can_render:
        pixels = np.asarray(ids.render(env))
        if pixels.ndim not in (2, 3) or np.atleast_3d(pixels).shape[2] > spaces.MAX_CHANNELS:
            raise EnvError(f"render() gave shape {pixels.shape}, not height x width x colours")
        if pixels.dtype.kind == "f" and pixels.max() <= 1:
            pixels = 255 * pixels
        pixels = pixels.astype(np.uint8)
    else:
        parts = spaces.parts_of(env.observation_space, ["stacks"])
        images = [part for part in parts if part.is_image]
        if not images:
            raise UsageError(
                "there is nothing to show: the environment observes no image, and has no "
                "'rgb_array' in metadata['render_modes']"
            )
        batch = [images[0].of(observation)]
        pixels = Frames(images[0], Environment(), "", None).as_bytes(batch)[0][0]
    return as_rgb(pixels)


@contextlib.contextmanager
def video(path: Path, fps: float) -> Iterator[Screen]:
    """Each picture is encoded as it comes. An older file stays until there is one to write."""
    import av

    codec, pixel_format = CODECS[path.suffix.lower()]
    real_rate = Fraction(fps).limit_denominator(100)
    rate = min(real_rate, Fraction(MAX_GIF_FPS)) if codec == "gif" else real_rate
    given = written = 0
    stream: Any = None
    closing = contextlib.ExitStack()

    def add(picture: Pixels) -> None:
        nonlocal stream, given, written
        given += 1
        if written / rate >= given / real_rate:  # A GIF leaves some out, to keep to real time.
            return
        written += 1
        if stream is None:
            file = closing.enter_context(path.open("wb"))  # FFmpeg would read a name as a URL.
            container = closing.enter_context(av.open(file, "w", path.suffix.lower()[1:]))
            stream = container.add_stream(codec, rate)
            stream.height, stream.width = (side + side % 2 for side in picture.shape[:2])
            stream.pix_fmt = pixel_format
            closing.callback(lambda: container.mux(stream.encode()))
        size = stream.width, stream.height  # H.264 needs even sides.
        image = Image.fromarray(picture).resize(size, Image.Resampling.NEAREST)
        pixels: Any = _paletted(image) if codec == "gif" else np.asarray(image)
        frame = av.VideoFrame.from_ndarray(pixels, "pal8" if codec == "gif" else "rgb24")
        stream.container.mux(stream.encode(frame))

    with closing:
        yield add


def require(how: Playing) -> None:
    if how.visualise:
        machine.require_display()
    if how.record:
        recording.require(how.record)
    if how.video is None:
        return
    path = Path(how.video).expanduser()
    if path.suffix.lower() not in CODECS:
        raise UsageError(f"the name of a video must end in .mp4 or .gif, and {path.name} does not")
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise UsageError(f"cannot write the video {path}: is its directory there, and writable?")
    imports.require_extra("av", "a video")


def _paletted(image: Image.Image) -> tuple[Pixels, Pixels]:
    indexed = image.quantize(255, Image.Quantize.FASTOCTREE)
    palette = np.full((256, 4), 255, np.uint8)  # Alpha, then red, green and blue.
    colours = np.reshape(indexed.getpalette() or [], (-1, 3))
    palette[: len(colours), 1:] = colours
    return np.asarray(indexed), palette


@contextlib.contextmanager
def window(title: str, fps: float) -> Iterator[Screen]:
    """It shows pictures in real time. Closing it raises KeyboardInterrupt, as Ctrl-C would."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
    import pygame

    try:
        pygame.display.init()
        # With no display to open, SDL quietly draws to nowhere.
        is_unseen = pygame.display.get_driver() in ("offscreen", "dummy")
        if is_unseen and "SDL_VIDEODRIVER" not in os.environ:
            raise pygame.error(f"DISPLAY is {os.environ.get('DISPLAY')!r}")
    except pygame.error as error:
        raise UsageError(f"cannot open the display: {error}") from None
    pygame.display.set_caption(title)
    clock = pygame.time.Clock()

    def show(picture: Pixels) -> None:
        image = pygame.surfarray.make_surface(picture.swapaxes(0, 1))
        zoom = max(1, WINDOW_SIDE // max(picture.shape))
        size = zoom * image.get_width(), zoom * image.get_height()
        screen = pygame.display.get_surface() or pygame.display.set_mode(size, pygame.RESIZABLE)
        screen.blit(pygame.transform.scale(image, screen.get_size()), (0, 0))
        pygame.display.flip()
        if any(event.type == pygame.QUIT for event in pygame.event.get()):
            raise KeyboardInterrupt
        clock.tick(fps)

    try:
        yield show
    finally:
        pygame.display.quit()
