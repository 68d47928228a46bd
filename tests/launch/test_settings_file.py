"""`--config`, and the flags that `fit` spells out."""

import contextlib
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import a3c_trainer
from a3c_trainer.algorithms.registry import built_in_fields
from a3c_trainer.errors import UsageError
from a3c_trainer.launch import flags
from a3c_trainer.logdir import checkpoint
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.settings.fields import HUGE
from a3c_trainer.settings.groups import FIELDS
from tests.support.harness import ROOT
from tests.support.made import settings_of

TOML = """\
# Café
log-dir = "~/runs"
env_id = "CartPole-v1"
max-steps = 2e6
halving_updates = "none"
lstm = true

[env_kwargs]
size = 3
"""
READ = {
    "env_id": "CartPole-v1",
    "max_steps": 2_000_000,
    "halving_updates": None,
    "lstm": True,
    "env_kwargs": {"size": 3},
}


def parse(tmp_path, data, *more):
    (tmp_path / "settings").write_bytes(data)
    return flags.parse([*more, "--config", str(tmp_path / "settings")])[:3]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    assert parse(tmp_path, TOML.replace("\n", newline).encode(encoding)) == ("~/runs", False, READ)


def test_flags_win(tmp_path):
    log_dir, _, typed = parse(tmp_path, TOML.encode(), "--no-lstm", "-l", "here")
    assert (log_dir, typed) == ("here", {**READ, "lstm": False})


def test_a_runs_config_gives_its_settings_but_not_its_mode(tmp_path):
    settings = settings_of(
        env_id="a:B-v0", gamma=0.5, mode="child", import_paths=["/a"], spaces="images"
    )
    RunDir(tmp_path).write_settings(settings)
    _, _, typed = parse(tmp_path, (tmp_path / "config.json").read_bytes())
    assert settings_of(**typed) == settings.replace(mode="tmux", spaces="")
    old = parse(tmp_path, (ROOT / "tests/logs/format-4/pong/config.json").read_bytes())[2]
    assert (old["hidden_size"], old["max_pool"], old["layout"]) == (
        24,
        False,
        {"rules": ("bounds",)},
    )


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"learnig-rate = 1", "did you mean learning_rate"),
        (b"[train]\ngamma = 1", "outside any table"),
        (b"gamma = 2", "--gamma must be"),
        (b"seed = 1\ngamma: 1", "line 2"),
        (b"max-steps = 1\nmax_steps = 2", "set twice"),
        (b"[env_kwargs]\nday = 2020-01-01", "JSON"),
        (b'{"format_version": 99}', "upgrade"),
        (b"#" * (flags.MAX_BYTES + 1), "larger than"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_refused_by_name(tmp_path, data, words):
    with pytest.raises(UsageError, match=f"--config .*settings: .*{words}"):
        parse(tmp_path, data)


@given(st.integers(0, len(TOML)), st.binary(max_size=8))
def test_any_damage_gives_settings_or_a_refusal(tmp_path_factory, where, noise):
    data = TOML.encode()[:where] + noise + TOML.encode()[where:]
    with contextlib.suppress(UsageError):
        typed = parse(tmp_path_factory.mktemp("file"), data)[2]
        assert settings_of(**typed).flat().items() >= typed.items()


@given(
    st.fixed_dictionaries(
        {"env_id": st.text(min_size=1).filter(lambda text: text != "--")},
        optional={
            "env_kwargs": st.dictionaries(st.text(), st.text() | st.integers()),
            "target_score": st.none() | st.floats(-HUGE, HUGE),
            "seed": st.integers(0, 2**63),
            "model": st.sampled_from([None, "a.b:c"]),
            "normalise": st.booleans(),
        },
    )
)
def test_settings_that_are_spelt_out_read_back(settings):
    assert flags.parse(flags.spelt_out(settings, "a3c"))[2] == settings


def test_a_runs_config_gets_the_notes_and_the_result_of_typed_flags(tmp_path, capsys):
    config = json.loads((ROOT / "tests/logs/format-4/impala-lstm/config.json").read_text())
    changed = {"n_step": 3, "frame_size": 64, "frame_stack": 1, "max_pool": False}
    (tmp_path / "config.json").write_text(json.dumps(config | changed | {"mode": "tmux"}))
    typed = {n: v for n, v in config.items() if n in FIELDS and FIELDS[n].has_flag} | changed
    typed = {name: config[name] for name in built_in_fields().keys() & config} | typed
    outcomes = []
    for name, given_as in (("filed", {"config": tmp_path / "config.json"}), ("typed", typed)):
        settings = given_as | {"env_id": config["env_id"], "mode": "serial", "max_steps": 1}
        run = a3c_trainer.fit(log_dir=tmp_path / name, **settings)
        notes = re.findall(r"Note: (--\S+) has no effect", capsys.readouterr().out)
        outcomes.append((checkpoint.load_named(RunDir(run.log_dir), "latest").arrays, notes))
    (filed, filed_notes), (typed, typed_notes) = outcomes
    assert {"--frame-size", "--n-step"} <= set(filed_notes) < set(typed_notes)
    assert (filed["weights"] == typed["weights"]).all()
