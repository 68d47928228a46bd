"""What the server makes workers wait for."""

from a3c_trainer.ps.waiting import Inbox, Pace


def test_a_repeated_fetch_gets_the_same_rollout_and_a_full_inbox_holds_workers_back():
    inbox = Inbox()
    inbox.ask("first", identity=1)
    assert inbox.deliver() is None and inbox.has_room
    for number in range(3):
        inbox.put({"number": number})
    assert inbox.deliver() == ("first", {"number": 0}) and not inbox.has_room
    inbox.ask("again", identity=1)
    assert inbox.deliver() == ("again", {"number": 0}) and inbox.deliver() is None
    inbox.ask("next", identity=2)
    assert inbox.deliver() == ("next", {"number": 1}) and inbox.has_room


def test_the_pace_keeps_a_crowded_server_busy_but_not_full_and_ends_with_the_crowd():
    pace, loads = Pace(), []
    for workers in [4] * 20 + [128] * 60 + [4] * 60:
        # Each would push every 30 ms, and a push takes the server 1 ms.
        loads.append(workers * 0.001 / max(0.03, pace.seconds))
        pace.idle_seconds = max(0, 1 - loads[-1])
        pace.adjust(1.0)
        assert not pace.seconds or len(loads) > 20
    assert all(0.7 <= load <= 0.85 for load in loads[60:80]) and pace.seconds == 0
