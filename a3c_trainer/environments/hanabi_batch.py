"""Many games of Hanabi as arrays, with OpenSpiel's rules, actions and observations.

A card is its colour times the number of ranks, plus its rank. The deck is only a count of each.
"""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from a3c_trainer.environments.cast import Cast
from a3c_trainer.environments.copies import MASKS, WAS_RESET
from a3c_trainer.environments.multi_agent import TURN, Turn

Ints = NDArray[Any]
PLAY, DISCARD, HINT_COLOUR, HINT_RANK = range(4)


class Rules(NamedTuple):
    """By the names of PettingZoo's arguments."""

    colors: int
    ranks: int
    players: int
    hand_size: int
    max_information_tokens: int
    max_life_tokens: int


class Tables:
    """What follows from the rules alone.

    What a player knows of a card is a set of bits: one for each colour and each rank that it may
    have, and one each for a hint of its colour and of its rank. A missing card has none.
    """

    def __init__(self, rules: Rules) -> None:
        colours, ranks, players, hand = rules[:4]
        self.no_card = cards = colours * ranks
        self.copies = np.tile([3, *[2] * (ranks - 2), 1], colours)
        self.deck = np.repeat(np.arange(cards), self.copies)
        self.nth_copy = np.concatenate([np.arange(count) for count in self.copies])
        self.one_hot = np.eye(cards + 1, cards, dtype=np.uint8)
        colour, rank = np.divmod(np.arange(cards), ranks)
        self.bits = np.append(1 << colour | 1 << (colours + rank), 0)  # Of each card.
        values = colours + ranks
        self.unknown = (1 << values) - 1

        known = np.arange(4 << values)[:, None] >> np.arange(values + 2) & 1
        self.plausible = known[:, colour] & known[:, colours + rank]
        told = known[:, :values] & np.repeat(known[:, values:], [colours, ranks], axis=1)
        self.knowledge = np.hstack([self.plausible, told]).astype(np.uint8)

        # Each action's kind, its place in the hand or its value's bit, and whom it tells.
        moves = [(kind, n, 0) for kind in (DISCARD, PLAY) for n in range(hand)]
        for kind, bits in ((HINT_COLOUR, range(colours)), (HINT_RANK, range(colours, values))):
            moves += [(kind, bit, offset) for offset in range(1, players) for bit in bits]
        self.kind, self.index, self.offset = np.array(moves).T
        is_colour = self.kind == HINT_COLOUR
        self.rivals = np.where(is_colour, (1 << colours) - 1, self.unknown >> colours << colours)
        self.told = np.where(is_colour, 1 << values, 2 << values)


class Hanabi:
    """It is one of `games.Games`. When a game is over, each player has a last turn, in order."""

    def __init__(self, rules: Rules, count: int, cast: Cast) -> None:
        self.rules, self.num_envs, self.cast = rules, count, cast
        self._tables, self._rows = _tables_of(rules), np.arange(count)
        self.playing: Sequence[int] = range(count)  # It costs least to move them all anyway.
        colours, ranks, players, hand = rules[:4]
        zeros: Callable[[Any], Ints] = functools.partial(np.zeros, dtype=int)
        self.hands, self.known = zeros((2, count, players, hand))
        self.deck, self.discards = zeros((2, count, colours * ranks))
        self.fireworks, self._owed = zeros((count, colours)), zeros((count, players))
        self.hints, self.lives, self.score, self.moves, self.mover = zeros((5, count))
        self._turns_left, self._last_turns = zeros((2, count))  # Once the deck is out; once over.
        self._last_action, self._last_card = zeros((2, count))
        self._last_hinted, self._last_gains = np.zeros((count, hand), bool), zeros((count, 2))

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        self._rng = np.random.default_rng(seed)
        self._deal(self._rows)
        observations, *_, info = self._next_turn(np.ones(self.num_envs, bool))
        return observations, info

    def step(self, actions: Any) -> Any:
        [actions] = actions
        is_over, is_due = self._last_turns > 0, self._last_turns == 1
        self._last_turns -= is_over
        rows = np.flatnonzero(~is_over)
        self._move(rows, actions[rows])
        self.mover = (self.mover + 1) % self.rules.players
        if is_due.any():
            self._deal(np.flatnonzero(is_due))
        return self._next_turn(is_due)

    def close(self) -> None:
        pass

    def so_far(self, row: int) -> tuple[dict[str, float], int]:
        return dict.fromkeys(self.cast.agents, float(self.score[row])), self.moves.item(row)

    def resampled(self, rng: np.random.Generator) -> Self:
        """Every order of the unseen cards that fits the hints is as likely as any other."""
        other, tables = copy.copy(self), self._tables
        vars(other).update({n: x.copy() for n, x in vars(self).items() if type(x) is np.ndarray})
        own = self._rows, self.mover
        unseen = self.deck + tables.one_hot[self.hands[own]].sum(axis=1, dtype=int)
        other.hands[own] = hands = _draw_hands(unseen, tables.plausible[self.known[own]], rng)
        other.deck, other._rng = unseen - tables.one_hot[hands].sum(axis=1, dtype=int), rng
        return other

    def _deal(self, rows: Ints) -> None:
        rules, tables = self.rules, self._tables
        shuffled = self._rng.permuted(np.tile(tables.deck, (len(rows), 1)), axis=1)
        dealt = shuffled[:, : rules.players * rules.hand_size]
        self.hands[rows] = dealt.reshape(len(rows), rules.players, rules.hand_size)
        self.deck[rows] = tables.copies - tables.one_hot[dealt].sum(axis=1, dtype=int)
        self.known[rows], self._turns_left[rows] = tables.unknown, rules.players
        self.hints[rows], self.lives[rows] = rules.max_information_tokens, rules.max_life_tokens
        for array in (self.discards, self.fireworks, self.score, self.moves, self.mover):
            array[rows] = 0

    def _move(self, rows: Ints, actions: Ints) -> None:
        rules = self.rules
        self._turns_left[rows] -= ~self.deck[rows].any(axis=1)
        self._last_action[rows], self._last_card[rows] = actions, self._tables.no_card
        self._last_hinted[rows] = self._last_gains[rows] = 0
        is_hint = self._tables.kind[actions] >= HINT_COLOUR
        self._hint(rows[is_hint], actions[is_hint])
        self._give_up_card(rows[~is_hint], actions[~is_hint])

        score = self.fireworks[rows].sum(axis=1) * (self.lives[rows] > 0)
        self._owed[rows] += (score - self.score[rows])[:, None]
        self.score[rows] = score
        self.moves[rows] += 1
        is_over = (self.lives[rows] == 0) | (self._turns_left[rows] == 0)
        self._last_turns[rows] = rules.players * (is_over | (score == rules.colors * rules.ranks))

    def _hint(self, rows: Ints, actions: Ints) -> None:
        tables = self._tables
        target = rows, (self.mover[rows] + tables.offset[actions]) % self.rules.players
        bit, known = 1 << tables.index[actions, None], self.known[target]
        self._last_hinted[rows] = is_hinted = tables.bits[self.hands[target]] & bit > 0
        told = known & ~tables.rivals[actions, None] | bit | tables.told[actions, None]
        self.known[target] = np.where(is_hinted, told, known & ~bit)
        self.hints[rows] -= 1

    def _give_up_card(self, rows: Ints, actions: Ints) -> None:
        """To play it or to discard it. The cards after it move up, and a new one comes last."""
        rules, tables, own = self.rules, self._tables, (rows, self.mover[rows])
        place, is_play = tables.index[actions], tables.kind[actions] == PLAY
        self._last_card[rows] = card = self.hands[*own, place]
        colour, rank = np.divmod(card, rules.ranks)
        fits = is_play & (self.fireworks[rows, colour] == rank)
        earns_hint = ~is_play | (fits & (rank == rules.ranks - 1))
        earns_hint &= self.hints[rows] < rules.max_information_tokens
        self.fireworks[rows, colour] += fits
        self.discards[rows, card] += ~fits
        self.lives[rows] -= is_play & ~fits
        self.hints[rows] += earns_hint
        self._last_gains[rows] = np.stack([fits, fits & earns_hint], axis=1)

        new = _draw(self.deck[rows].cumsum(axis=1), self._rng.random(len(rows)))
        self.deck[rows] -= tables.one_hot[new]
        places = np.arange(rules.hand_size)
        sources = np.arange(len(rows))[:, None], places + (places >= place[:, None])
        for cards, last in (
            (self.hands, new),
            (self.known, tables.unknown * (new < tables.no_card)),
        ):
            cards[own] = np.column_stack([cards[own], last])[sources]

    def _next_turn(self, was_reset: Ints) -> Any:
        rules, mover, own = self.rules, self.mover, (self._rows, self.mover)
        rewards, self._owed[own] = self._owed[own].astype(float), 0
        has_ended, nobody = self._last_turns > 0, np.zeros(self.num_envs, int)
        turn_number = self.moves + has_ended * (rules.players - self._last_turns)
        turns = Turn(
            mover, nobody, mover, nobody, turn_number < rules.players, has_ended, nobody > 0
        )
        in_order = self._rows[:, None], (mover[:, None] + np.arange(rules.players)) % rules.players
        hands = self.hands[in_order]
        seen = {"observation": self._seen(hands, self.known[in_order])}
        seen["action_mask"] = allowed = self._allowed(hands)
        info = {TURN: turns, MASKS: [allowed], WAS_RESET: was_reset}
        return [seen], rewards, self._last_turns == 1, nobody > 0, info

    def _allowed(self, hands: Ints) -> Ints:
        rules, tables = self.rules, self._tables
        has_card, hints = hands[:, 0] < tables.no_card, slice(2 * rules.hand_size, None)
        held = np.bitwise_or.reduce(tables.bits[hands], axis=2)
        is_true = held[:, tables.offset[hints]] >> tables.index[hints] & 1 > 0
        may_discard = self.hints[:, None] < rules.max_information_tokens
        return np.hstack([has_card & may_discard, has_card, is_true & (self.hints[:, None] > 0)])

    def _seen(self, hands: Ints, known: Ints) -> Ints:
        """Both begin with the mover."""
        rules, tables, count = self.rules, self._tables, self.num_envs
        parts = [
            tables.one_hot[hands[:, 1:]],
            hands[:, :, -1] == tables.no_card,
            _thermometer(self.deck.sum(axis=1), len(tables.deck) - hands[0].size),
            self.fireworks[:, :, None] == 1 + np.arange(rules.ranks),
            _thermometer(self.hints, rules.max_information_tokens),
            _thermometer(self.lives, rules.max_life_tokens),
            self.discards[:, tables.deck] > tables.nth_copy,
            self._last_move() * (self.moves[:, None] > 0),
            tables.knowledge[known],
        ]
        return np.concatenate([part.reshape(count, -1) for part in parts], axis=1)

    def _last_move(self) -> Ints:
        """As the next player sees it."""
        rules, tables, action = self.rules, self._tables, self._last_action[:, None]
        kind, index, players = tables.kind[action], tables.index[action], np.arange(rules.players)
        is_hint = kind >= HINT_COLOUR
        parts = [
            np.broadcast_to(players == players[-1], (self.num_envs, rules.players)),
            kind == np.arange(4),
            is_hint & (tables.offset[action] - 1 == players),
            is_hint & (index == np.arange(rules.colors + rules.ranks)),
            self._last_hinted,
            ~is_hint & (index == np.arange(rules.hand_size)),
            tables.one_hot[self._last_card],
            self._last_gains > 0,
        ]
        return np.concatenate(parts, axis=1)


_tables_of = functools.cache(Tables)


def _thermometer(counts: Ints, size: int) -> Ints:
    return counts[:, None] > np.arange(size)


def _draw(cumulative: Ints, lots: NDArray[np.float64]) -> Ints:
    """By the running sums of the cards' counts. If there is none to draw, it is no card."""
    return np.asarray((cumulative <= lots[..., None] * cumulative[..., -1:]).sum(axis=-1))


def _draw_hands(unseen: Ints, plausible: Ints, rng: np.random.Generator) -> Ints:
    """[B, places], from the count of each card and whether it may be in each place.

    To fill one place after another would favour the first. So each draws one of all the unseen
    cards that fit it, and a hand is drawn again if two places took the very same card.
    """
    cumulative = (unseen[:, None] * plausible).cumsum(axis=2)
    counts = np.pad(unseen, [(0, 0), (0, 1)])
    hands, rows, tries = np.zeros(plausible.shape[:2], int), np.arange(len(unseen)), 1
    places = np.arange(plausible.shape[1])
    while len(rows):
        lots: Ints = rng.random((2, len(rows), tries, len(places)))
        cards = _draw(cumulative[rows, None], lots[0])
        count = counts[rows[:, None, None], cards]
        which = np.where(count, 4 * cards + (lots[1] * count).astype(int), -1 - places)
        is_sound: Any = np.diff(np.sort(which, axis=2), axis=2).all(axis=2)
        hands[rows] = cards[np.arange(len(rows)), is_sound.argmax(axis=1)]
        rows, tries = rows[~is_sound.any(axis=1)], min(4 * tries, 256)
    return hands
