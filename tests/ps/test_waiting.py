"""The rollouts that wait on the server for the learner."""

from a3c_trainer.ps.waiting import Inbox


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
