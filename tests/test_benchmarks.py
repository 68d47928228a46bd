"""The arithmetic behind the published figures."""

import pytest

from benchmarks import atari, runs, tasks


def test_atari_5_gives_the_summary_that_the_formula_does_by_hand():
    scores = dict(
        zip(suite := atari.SUITES["atari-5"], [20634, -4.7, 3928, 3050, 4020], strict=True)
    )
    by_hand = 53.47**0.382 * 632.8**0.0679 * 29.42**0.3108 * 36.31**0.1241 * 30.01**0.0805 - 1
    assert atari.summary(suite, scores) == pytest.approx(by_hand, rel=1e-3)
    assert atari.summary(suite, dict.fromkeys(suite, -100)) == 0


def test_a_held_score_is_of_the_last_tenth():
    episodes = [{"step": 50 * n, "return": n} for n in range(1, 21)]
    assert runs.held(episodes, 1000) == 19.5 and runs.held(episodes, 2000) is None


def test_perfect_tictactoe_is_a_draw_that_only_the_centre_saves_after_a_corner():
    none, corner = frozenset(), frozenset([0])
    assert tasks.worth(none, none) == 0
    assert [cell for cell in range(1, 9) if not tasks.worth(corner, frozenset([cell]))] == [4]
