"""config.json, as it is written, edited and damaged."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from a3c_trainer.errors import UsageError
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.settings.fields import flag_of
from a3c_trainer.settings.groups import FIELDS
from tests.settings.test_parsers import VALUES
from tests.support.made import settings_of


@given(st.sampled_from(sorted(FIELDS)), VALUES)
def test_any_value_in_config_json_is_kept_or_refused_by_name(tmp_path_factory, name, value):
    run = RunDir(tmp_path_factory.mktemp("run"))
    run.write_settings(settings_of())
    run.config.write_text(json.dumps({**json.loads(run.config.read_text()), name: value}))
    try:
        assert run.read_settings() == settings_of(**{name: value})
    except UsageError as error:
        assert flag_of(name) in str(error) and "config.json" in str(error)


@given(st.floats(0, 0.99), st.binary(max_size=20))
def test_a_damaged_config_json_is_refused(tmp_path_factory, where, noise):
    run = RunDir(tmp_path_factory.mktemp("run"))
    run.write_settings(settings_of())
    data = run.config.read_bytes()
    run.config.write_bytes(data[: int(where * len(data))] + noise)
    with pytest.raises(UsageError, match=r"config\.json"):
        run.read_settings()


def test_config_json_as_windows_saves_it_and_from_a_later_release(tmp_path):
    run = RunDir(tmp_path)
    run.write_settings(settings_of(seed=7))
    text = run.config.read_text()
    for encoding in ("utf-8-sig", "utf-16"):
        run.config.write_bytes(text.replace("\n", "\r\n").encode(encoding))
        assert run.read_settings() == settings_of(seed=7)
    run.config.write_text(text.replace('"format_version": 5', '"format_version": 6'))
    with pytest.raises(UsageError, match="upgrade"):
        run.read_settings()


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_format_that_was_never_released_is_refused_with_what_converts_it(tmp_path, version):
    (tmp_path / "config.json").write_text(json.dumps({"format_version": version}))
    with pytest.raises(UsageError, match=f"version {version}.*04dbd42"):
        RunDir(tmp_path).read_settings()


@pytest.mark.parametrize("name", FIELDS)
def test_a_missing_key_takes_its_default(tmp_path, name):
    run = RunDir(tmp_path)
    run.write_settings(settings_of())
    stored = json.loads(run.config.read_text())
    del stored[name]
    run.config.write_text(json.dumps(stored))
    assert run.read_settings() == settings_of()
