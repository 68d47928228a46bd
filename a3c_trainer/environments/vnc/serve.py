"""Hosting a game in real time: it goes on whether or not anybody plays."""

import asyncio
import contextlib
import os
import shutil
import socket
import sys
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn

from a3c_trainer.environments.vnc import games
from a3c_trainer.environments.vnc.browser import BrowserStage
from a3c_trainer.environments.vnc.games import Game
from a3c_trainer.environments.vnc.gym_stage import GymStage
from a3c_trainer.environments.vnc.rewarder_server import RewarderServer
from a3c_trainer.errors import INTERRUPTED, RunError, UsageError
from a3c_trainer.logdir import passwords
from a3c_trainer.settings import addresses
from a3c_trainer.settings.addresses import Remote
from a3c_trainer.settings.groups import Environment
from a3c_trainer.supervisor import processes

QUIET_SECONDS = 0.25  # Then a reward of 0 is sent, which tells the agent that the game lives.
Stage = GymStage | BrowserStage  # A game with its VNC server.


def listen(host: str, port: int) -> socket.socket:
    listener = addresses.listener(host, port)
    # Connections inherit this. Without it, small messages would wait 40 ms for one another.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def require_fit_password(host: str) -> None:
    password = passwords.for_server()
    try:
        is_local = addresses.is_loopback(socket.gethostbyname(host))
    except (OSError, UnicodeError):
        raise UsageError(f"cannot listen on {host!r}: no such host") from None
    if not is_local and password == passwords.WELL_KNOWN:
        raise UsageError(
            f"--host {host} is open to the network, and everybody knows the default password: "
            f"put another in ${passwords.VARIABLE}"
        )


def serve(
    settings: Environment,
    listeners: list[socket.socket],
    scratch: str,
    on_ready: Callable[[Game, Remote], None],
    on_error: Callable[[RunError], None] = lambda error: print(f"error: {error}", file=sys.stderr),
) -> NoReturn:
    """It ends the process without waiting for the game's thread, which may be stuck."""
    vnc, rewarder_listener = listeners
    host, vnc_port = vnc.getsockname()
    remote = Remote(host, vnc_port, rewarder_listener.getsockname()[1])
    closing, wake = contextlib.ExitStack(), asyncio.Event()

    async def play() -> NoReturn:
        stage: Stage
        if settings.env_id.rpartition(":")[2].startswith("gym-core."):
            stage = GymStage(*await asyncio.to_thread(games.gym_core, settings), wake.set)
            await asyncio.start_server(stage.vnc.attend, sock=vnc)
        else:
            games.require_own_server(game := games.game_of(settings))
            stage = BrowserStage(game, vnc, scratch, closing)
        rewarder = RewarderServer(stage.game.env_id, stage.game.fps, passwords.default(), wake.set)
        await rewarder.start(rewarder_listener)
        await _begin_episode(stage, rewarder)
        on_ready(stage.game, remote)
        while True:
            await _play_episode(stage, rewarder, wake)
            await _begin_episode(stage, rewarder)

    loop, code = asyncio.new_event_loop(), 1
    # The game has one thread to itself, so pings are answered even while it resets.
    loop.set_default_executor(ThreadPoolExecutor(1))
    playing = loop.create_task(play())
    processes.handle_endings(lambda *_: loop.call_soon_threadsafe(playing.cancel))
    try:
        loop.run_until_complete(playing)
    except asyncio.CancelledError:
        code = INTERRUPTED
    except RunError as error:
        code = error.exit_code
        on_error(error)
    except BaseException:
        traceback.print_exc()
    finally:
        closing.close()
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(code)


async def _begin_episode(stage: Stage, rewarder: RewarderServer) -> None:
    requests = rewarder.begin_reset()
    await stage.reset(requests[-1].message.body.get("seed") if requests else None)
    rewarder.end_reset(requests)


async def _play_episode(stage: Stage, rewarder: RewarderServer, wake: asyncio.Event) -> None:
    """Play until the episode ends, or a client asks for a reset."""
    is_lockstep = stage.game.is_lockstep
    # A page runs by itself, and we only read its score: often, so that rewards are prompt.
    period = 1 / (max(rewarder.fps, 30) if stage.game.page else rewarder.fps)
    due = told_at = time.monotonic()
    while not rewarder.resets:
        if is_lockstep and not stage.steps_owed:
            await wake.wait()
            wake.clear()
            continue
        if not is_lockstep:
            due = max(due + period, time.monotonic())  # Lost time is not made up.
            await asyncio.sleep(due - time.monotonic())
        reward, terminated, truncated = await stage.step()
        is_over, drawn_at = terminated or truncated, stage.show()
        if reward or is_over or is_lockstep or time.monotonic() - told_at > QUIET_SECONDS:
            rewarder.reward(reward, terminated, truncated, drawn_at)
            told_at = time.monotonic()
        if is_over:
            await asyncio.sleep(period)  # So that the news is there before the screen changes.
            return
