"""Flags, and the settings that they become."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from a3c_trainer.algorithms import registry
from a3c_trainer.errors import UsageError
from a3c_trainer.launch import flags
from a3c_trainer.settings.fields import flag_of
from a3c_trainer.settings.groups import FIELDS
from tests.support.made import settings_of

VALUES = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.lists(st.integers())
)
NAMES = st.sampled_from(sorted(FIELDS | registry.built_in_fields()))


def test_only_typed_flags_are_returned():
    typed = ["-w", "3", "--max-steps", "2e6", "--target-score", "-5", "--max-seconds", "none"]
    assert flags.parse([*typed, "--no-tensorboard", "--env-kwargs", '{"a": "$b"}'])[:3] == (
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
        settings_of(**flags.parse([f"{flag_of(name)}={text}"])[2])
    except UsageError as error:
        assert flag_of(name) in str(error)


@given(st.lists(st.tuples(*[st.integers(1, 999)] * 3), min_size=1, max_size=5))
def test_convolutions_read_back(layers):
    text = ",".join(":".join(map(str, layer)) for layer in layers)
    assert settings_of(convolutions=text).model.convolution_layers == layers


@given(st.text("0123456789:, -x\n\u0663", max_size=14) | st.text())
def test_any_other_convolutions_are_refused(text):
    try:
        layers = settings_of(convolutions=text).model.convolution_layers
    except UsageError as error:
        assert "--convolutions must be" in str(error)
    else:
        assert ",".join(":".join(map(str, layer)) for layer in layers) == text


@pytest.mark.parametrize("typed", ["1000", "1e3", "1_000", "1000.0", "+1000", " 1000"])
def test_a_number_takes_its_settings_type_however_it_is_spelt(typed):
    given = flags.parse(["--max-steps", typed, "--max-seconds", typed]).given
    assert [(type(value), value) for value in given.values()] == [(int, 1000), (float, 1000)]
