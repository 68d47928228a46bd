"""Workers that join a run by its key, over loopback."""

import contextlib
import re
import shutil
import signal
import socket
import stat
import sys

import pytest
import zmq
from hypothesis import given
from hypothesis import strategies as st

from a3c_trainer.errors import UsageError
from a3c_trainer.logdir.joinkey import JoinKey
from a3c_trainer.multihost import greeting
from a3c_trainer.settings import addresses
from a3c_trainer.supervisor import guests
from tests.support.harness import ROOT, wait_for


def join_command(run, address=None, key=None, workers=1):
    address, key = address or run.status().listen, key or run.dir / "join.key"
    return [sys.executable, "-m", "a3c_trainer", "join", address, "--key-file", key, "-w", workers]


def test_workers_join_are_kept_and_leave_and_strangers_are_refused(run):
    run.start("--listen", "127.0.0.1:0")
    key_file = run.dir / "join.key"
    assert stat.S_IMODE(key_file.stat().st_mode) == 0o600
    first = run.spawn(join_command(run))
    run.wait_for_state("w-2000", "running")
    run.wait_for_updates("w-2000")
    assert run.process("w-2000").host == f"{socket.gethostname()} (127.0.0.1)"
    assert "(127.0.0.1)" in run.a3c("status").stdout

    def refusal(command, **options):
        done = run.call(command, **options)
        assert done.returncode == 2 and "Traceback" not in done.stderr
        return done.stderr

    public, secret = (key.decode() for key in zmq.curve_keypair())
    for wrong in ({"run_public": public}, {"guest_secret": secret}):
        JoinKey.read(key_file)._replace(**wrong).write(run.home / "wrong.key")
        assert "does not take this key" in refusal(join_command(run, key="wrong.key"))
    assert "no module 'faulty'" in refusal(join_command(run), cwd=run.control)
    shutil.copytree(ROOT / "a3c_trainer", run.control / "a3c_trainer")
    (run.control / "a3c_trainer" / "a3c.py").write_text("# Edited.")
    assert "another version" in refusal(join_command(run), cwd=run.control)

    run.order("w-2000", "raise")
    assert "Error" in run.wait_for_restart("w-2000", 1)
    assert "Traceback" in run.process("w-2000").last_death["traceback"]
    for name in ("ps", "gate"):
        run.signal(name)
        wait_for(lambda: run.process(name).restarts)  # noqa: B023
        run.wait_for_state(name, "running")
        run.wait_for_updates("w-2000")
    assert run.process("w-2000").restarts == 1 and run.process("w-0").restarts == 0

    run.signal("gate", signal.SIGINT)
    run.wait_for_state("gate", "stopped")
    assert run.status().listen is None  # Nothing would answer there.
    assert run.a3c("restart", "gate").returncode == 0
    run.wait_for_updates("w-2000")

    first.send_signal(signal.SIGINT)
    assert first.wait(60) == 130
    run.wait_for_state("w-2000", "stopped")
    second = run.spawn(join_command(run))
    run.wait_for_state("w-2000", "running")
    seeds = [record["seed"] for record in run.records("seeded")]
    assert len(set(seeds)) == len(seeds) and {e["worker"] for e in run.episodes()} == {0, 2000}
    run.stop()
    assert second.wait(60) == 0 and "the run has stopped" in run.output()


def test_a_machine_on_which_a_later_role_has_other_spaces_is_refused(run):
    source = (ROOT / "tests/support/games.py").read_text()
    (run.home / "games.py").write_text(source)
    (run.control / "games.py").write_text(source.replace("actions=4", "actions=5"))
    run.start("-e", "games:Sized", "--env-kwargs", "{}", "--listen", "127.0.0.1:0")
    done = run.call(join_command(run), cwd=run.control)
    assert done.returncode == 2 and re.search("size 4.*size 5.* on this machine", done.stderr)
    run.stop()


def test_join_says_what_is_wrong_before_it_starts(run):
    key = run.home / "key"
    JoinKey(*(key.decode() for key in zmq.curve_keypair())).write(key)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert "cannot listen on" in run.train("--listen", address).stderr
    done = run.call([*join_command(run, address, key), "--wait", 1])
    assert done.returncode == 1 and f"no run answered at {address}" in done.stderr
    assert "HOST:PORT" in run.call(join_command(run, "nowhere", key)).stderr
    assert "not a key file" in run.call(join_command(run, address, "faulty.py")).stderr
    assert "go together" in run.train(mode="ray").stderr
    assert not run.dir.exists()


@given(st.binary(max_size=120), st.integers(0, 95))
def test_a_key_file_is_whole_or_refused(noise, place):
    key = JoinKey(
        "rq:rM>}U?@Lns47E1%kR.o@n%FcmmsL/@{H8]yf7", "D:)Q[IlAW!ahhC2ac:9*A}h:p?([4%wOTJ%JR%cs"
    )
    text = "\r\n".join(["\ufeffa3c-join-key", *key]).encode()
    assert JoinKey.parse(text) == key
    if found := JoinKey.parse(text[:place] + noise):
        assert len(found.guest_public) == 40


@given(st.lists(st.binary(max_size=8) | st.sampled_from([b"host", b"{}", b"[]"]), max_size=3))
def test_a_hosts_message_is_an_object_or_nothing(frames):
    assert greeting.decode(frames) is None or frames[0] == b"host"
    assert greeting.decode(greeting.encode({"a": 1})) == {"a": 1}


@given(st.text("h.1:9 \n", max_size=10))
def test_an_address_reads_back_or_is_refused(text):
    with contextlib.suppress(UsageError):
        host, port = addresses.host_and_port(text, "it")
        assert text == f"{host}:{port}" and port < 65536


def test_a_silent_host_is_lost_then_forgotten_and_its_names_are_used_again(monkeypatch):
    now, said = 0.0, []
    monkeypatch.setattr(guests.time, "monotonic", lambda: now)
    known = guests.Guests(lambda text, _: said.append(text), said.append)

    def report(token, wants):
        return known.take_report(guests.Report("run", token, token, wants, [], False), "10.0.0.2")

    assert report("a", 2) == report("a", 2) == {"ticket": 1, "workers": {"w-2000": 0, "w-2001": 0}}
    now = 11.0
    known.check(60)
    assert [p.state for p in known.processes] == ["lost"] * 2 and known.may_work
    with pytest.raises(UsageError, match="lost"):
        known.restart("w-2000")
    assert list(report("b", 1)["workers"]) == ["w-2002"]
    now = 121.0
    known.check(60)
    assert [p.state for p in known.processes] == ["failed", "failed", "lost"]
    assert report("c", 1) == {"ticket": 3, "workers": {"w-2000": 0}}
    assert not report("a", 2)["workers"] and "giving up on a (10.0.0.2)" in said
    with pytest.raises(UsageError, match="the limit is 1,024"):
        report("d", 1024)
