"""What the user sees of a status."""

from rich.console import Console

from a3c_trainer.supervisor import view
from a3c_trainer.supervisor.status import ProcessStatus, Status
from tests.support.made import settings_of

REPORT = {"entropy": 0.5, "explained_variance": 0.25, "towards_limit": (0.5, "60 seconds")}


def test_a_diagnosis_is_shown_everywhere_until_it_clears_and_events_do_not_push_it_out():
    now = Status()
    assert now.take_report({**REPORT, "diagnoses": {"bad (mend)": "in full"}}) == [
        "warning: in full"
    ]
    assert now.take_report({"diagnoses": {"bad (mend)": "in full, again"}}) == []
    for _ in range(9):
        now.warn("an event")
    assert len(now.warnings) == 6 and now.public()["warnings"][-1] == "in full, again"
    assert view.progress_line(now).endswith("warning: bad (mend)")
    with (console := Console(width=100)).capture() as shown:
        console.print(view.render(now, settings_of()))
    for words in ("in full, again", "entropy 0.50  explained variance 0.25", "50.0% of 60 seconds"):
        assert words in shown.get()
    assert now.take_report({"diagnoses": {}}) == ["no longer so: bad"]
    assert len(now.warnings) == 5 and "warning" not in view.progress_line(now)


def test_a_progress_line_stays_short_with_32_workers():
    states = ["running", "failed", *["starting"] * 31]
    now = Status(processes=[ProcessStatus(f"w-{n}", state=s) for n, s in enumerate(states)])
    line = view.progress_line(now)
    assert line.endswith("1 running, w-1 failed, 31 starting") and len(line) < 100
