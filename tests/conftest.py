import os
import signal
import sys

import hypothesis
import pytest

from tests.support.harness import Run

# The tests start a thousand processes, and each would compile every module again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")  # The tests run side by side.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
# A shell's background job ignores SIGINT, and so would the processes that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Those that launch come first, so that the short ones fill the gaps at the end."""
    items.sort(key=lambda item: "make_run" not in item.fixturenames and "client" not in item.nodeid)


@pytest.fixture
def make_run(tmp_path):
    runs = []

    def make():
        runs.append(Run(tmp_path / str(len(runs))))
        return runs[-1]

    yield make
    for run in runs:
        run.clean_up()


@pytest.fixture
def run(make_run):
    return make_run()
