import signal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from a3c_trainer.supervisor import deaths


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
