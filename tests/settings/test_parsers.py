"""Flags, config.json, the supervisor's messages, dying words and the machine's limits."""

import dataclasses
import json
import signal
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from a3c_trainer.errors import UsageError
from a3c_trainer.launch import flags
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.settings import groups as config
from a3c_trainer.settings.groups import Settings
from a3c_trainer.supervisor import deaths
from a3c_trainer.supervisor.link import Link
from a3c_trainer.system import machine
from tests.support.harness import ROOT

VALUES = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.lists(st.integers())
)
NAMES = st.sampled_from(sorted(config.FIELDS))


def test_only_typed_flags_are_returned():
    typed = ["-w", "3", "--max-steps", "2e6", "--target-score", "-5", "--max-seconds", "none"]
    assert flags.parse([*typed, "--no-tensorboard", "--env-kwargs", '{"a": "$b"}']) == (
        "/tmp/pong",
        False,
        {
            "num_workers": 3,
            "max_steps": 2_000_000,
            "target_score": -5,
            "max_seconds": None,
            "tensorboard": False,
            "env_kwargs": {"a": "$b"},
        },
    )


@given(NAMES, st.text() | VALUES.map(str))
def test_any_flag_gives_settings_or_a_refusal_that_names_it(name, text):
    try:
        Settings(**flags.parse([f"{config.flag_of(name)}={text}"])[2])
    except UsageError as error:
        assert config.flag_of(name) in str(error)


@given(NAMES, VALUES)
def test_any_value_in_config_json_is_kept_or_refused_by_name(tmp_path_factory, name, value):
    run = RunDir(tmp_path_factory.mktemp("run"))
    run.write_settings(Settings())
    run.config.write_text(json.dumps({**json.loads(run.config.read_text()), name: value}))
    try:
        assert run.read_settings() == dataclasses.replace(Settings(), **{name: value})
    except UsageError as error:
        assert config.flag_of(name) in str(error) and "config.json" in str(error)


@given(st.floats(0, 0.99), st.binary(max_size=20))
def test_a_damaged_config_json_is_refused(tmp_path_factory, where, noise):
    run = RunDir(tmp_path_factory.mktemp("run"))
    run.write_settings(Settings())
    data = run.config.read_bytes()
    run.config.write_bytes(data[: int(where * len(data))] + noise)
    with pytest.raises(UsageError, match=r"config\.json"):
        run.read_settings()


def test_config_json_as_windows_saves_it_and_from_a_later_release(tmp_path):
    run = RunDir(tmp_path)
    run.write_settings(Settings(seed=7))
    text = run.config.read_text()
    for encoding in ("utf-8-sig", "utf-16"):
        run.config.write_bytes(text.replace("\n", "\r\n").encode(encoding))
        assert run.read_settings() == Settings(seed=7)
    run.config.write_text(text.replace('"format_version": 4', '"format_version": 5'))
    with pytest.raises(UsageError, match="upgrade"):
        run.read_settings()


@given(st.integers(1, 64), st.floats(1, 64), st.integers(1, 10**4), st.sampled_from([1, 32]))
def test_every_plan_gives_the_reuse_that_was_asked_for(envs, reuse, batch_size, span):
    settings = Settings(envs_per_worker=envs, reuse=reuse, batch_size=batch_size, rollout_length=32)
    count, size = settings.gradient_plan(span)
    assert reuse - 1e-9 <= count * size * span / (32 * envs) < 2 * reuse + 1


@given(st.lists(st.tuples(*[st.integers(1, 999)] * 3), min_size=1, max_size=5))
def test_convolutions_read_back(layers):
    text = ",".join(":".join(map(str, layer)) for layer in layers)
    assert config.convolutions_of(Settings(convolutions=text).convolutions) == layers


@given(st.text("0123456789:, -x\n\u0663", max_size=14) | st.text())
def test_any_other_convolutions_are_refused(text):
    try:
        layers = config.convolutions_of(Settings(convolutions=text).convolutions)
    except UsageError as error:
        assert "--convolutions must be" in str(error)
    else:
        assert ",".join(":".join(map(str, layer)) for layer in layers) == text


def test_convolutions_must_fit_the_frame():
    Settings(convolutions="8:6:4,8:10:1").require_convolutions_fit()
    with pytest.raises(UsageError, match="a kernel of 11 meets an input of 10"):
        Settings(convolutions="8:6:4,8:11:1").require_convolutions_fit()


@given(st.lists(st.text()), st.integers(1, 50), st.binary())
def test_a_link_delivers_messages_however_they_are_cut_and_closes_on_noise(texts, cut, noise):
    ours, theirs = socket.socketpair()
    link, received = Link(ours), []
    data = b"".join(json.dumps({"kind": text}).encode() + b"\n" for text in texts)
    for start in range(0, len(data), cut):
        theirs.sendall(data[start : start + cut])
        received += link.receive()
    assert [message["kind"] for message in received] == texts and not link.closed
    theirs.sendall(noise + b"\n")
    assert link.receive() == [] and link.closed
    link.close()
    theirs.close()


@pytest.mark.parametrize(
    ("oom", "words"), [(True, "looks like the kernel's"), (False, "counted no"), (None, "or the")]
)
def test_sigkill_says_whether_memory_ran_out(oom, words):
    assert words in deaths.cause_of_death(-signal.SIGKILL, "", oom)


@given(
    st.integers(-64, 255), st.text(), st.sampled_from(["", "Traceback (most recent call last):"])
)
def test_any_dying_words_give_one_line(returncode, output, opening):
    assert "\n" not in deaths.cause_of_death(returncode, opening + output, False)
    assert deaths.last_traceback(opening + output) in opening + output


@pytest.mark.parametrize(
    "files",
    [
        {"cpu.max": "50000 100000", "memory.max": "2000000000", "memory.stat": "anon 5\nfile 9"},
        {
            "cpu/cpu.cfs_quota_us": "100000",
            "cpu/cpu.cfs_period_us": "100000",
            "memory/memory.limit_in_bytes": "2000000000",
            "memory/memory.stat": "total_rss 5",
        },
    ],
)
def test_limits_follow_the_control_group(tmp_path, monkeypatch, files):
    for name, text in {**files, "own": "0::/a/b\n1:cpu:/a\n2:memory:/a"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(machine, "OWN_CGROUPS", tmp_path / "own")
    assert (machine.usable_cpus(), machine.free_memory()) == (1, 1_999_999_995)
    with pytest.raises(UsageError, match="enough for 3"):
        machine.require_memory(8)


@pytest.mark.parametrize("name", ["train", "worker", "a3c", "model", "envs"])
def test_the_package_links_to_the_top_level_files(name):
    assert (ROOT / "a3c_trainer" / f"{name}.py").resolve() == (ROOT / f"{name}.py").resolve()
