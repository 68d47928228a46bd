"""Who gains together in a game, and who at whose cost, from how the returns of random play move."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from a3c_trainer.rl.normaliser import Doubles

BEYOND_CHANCE = 4.2  # Standard errors of a correlation.
NOISE = 1e-5  # Of the largest return: rounding in single precision leaves so much.
Teams = list[list[int]]


def sides_of(returns: Doubles, turns: Doubles, roles: Sequence[int]) -> Teams:
    """Both are [games, agents]. There is one side, unless some gain at the cost of others."""
    # A cost of each turn moves all returns alike, and would hide the rivalry. But where one
    # side plays for time, the length is all that there is to see.
    for scores in _standardised(returns, turns), _standardised(returns):
        evidence = _evidence(scores, scores)
        together = evidence > BEYOND_CHANCE
        for links in together | _loyal_mates(evidence, roles), together:
            if _is_contest(scores, teams := _components(links)):
                return teams
    # Of a slow game there are too few for that, but a constant sum needs few.
    sums, spread = returns.sum(axis=1), np.ptp(returns, axis=1).max()
    if np.ptp(sums if len(sums) > 1 else [0, *sums]) < 1e-3 * spread:
        return _components((returns[:, :, None] == returns[:, None]).all(axis=0))
    return [list(range(returns.shape[1]))]


def is_settled(returns: Doubles, turns: Doubles) -> bool:
    """Whether every two agents are plainly together or opposed, so no more games are needed."""
    scores = _standardised(returns, turns)
    return bool((np.abs(_evidence(scores, scores)) > BEYOND_CHANCE).all())


def _loyal_mates(evidence: Doubles, roles: Sequence[int]) -> NDArray[np.bool_]:
    """The pairs in each role that has no two rivals."""
    are_mates = np.equal.outer(roles, roles)
    has_rival = (are_mates & (evidence < -BEYOND_CHANCE)).any(axis=1)
    return np.asarray(are_mates & ~(are_mates & has_rival).any(axis=1))


def _standardised(returns: Doubles, turns: Doubles | None = None) -> Doubles:
    """Less what each agent's own `turns` explain. A column that does not vary is 0."""
    centred = returns - returns.mean(axis=0)
    if turns is not None:
        units = _standardised(turns)
        centred -= units * (units * centred).mean(axis=0)
    deviation = centred.std(axis=0)
    varies = deviation > NOISE * np.abs(returns).max(axis=0)
    return np.asarray(centred * varies / np.where(varies, deviation, 1))


def _evidence(one: Doubles, other: Doubles) -> Doubles:
    """The correlations of standardised columns, in standard errors."""
    return np.asarray(one.T @ other / len(one) * (len(one) - 1) ** 0.5)


def _is_contest(scores: Doubles, teams: Teams) -> bool:
    """Some team must do worse where another, or all the others together, do better."""
    own = np.stack([scores[:, team].sum(axis=1) for team in teams], axis=1)
    rest = _standardised(own.sum(axis=1, keepdims=True) - own)
    own = _standardised(own)
    return bool(
        min(_evidence(own, own).min(), _evidence(own, rest).diagonal().min()) < -BEYOND_CHANCE
    )


def _components(links: NDArray[np.bool_]) -> Teams:
    labels = np.arange(len(links))
    while (labels != (lowest := np.where(links, labels, labels[:, None]).min(axis=1))).any():
        labels = lowest
    return [np.flatnonzero(labels == label).tolist() for label in np.unique(labels)]
