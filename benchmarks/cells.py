"""The kinds of column in tables.py. A column turns the records of a row into one cell."""

import math
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks import atari, factorial, side_by_side

Record = dict[str, Any]
Column = Callable[[list[Record]], str]
Figure = str | Callable[[Record], Any]  # A key, such as "best.mean", or a function of a record.

NOTHING = "-"
TARGET_RULE_SINCE = "2027-01-02"  # The day of commit 44183d4.
ATARI_5 = atari.SUITES["atari-5"]
GAMES = {name.lower(): game for suite in atari.SUITES.values() for name, game in suite.items()}


def read(record: Record, figure: Figure) -> Any:
    if callable(figure):
        return figure(record)
    value: Any = record
    for key in figure.split("."):
        value = None if value is None else value.get(key)
    return value


def written(value: Any, form: str) -> str:
    """`form` is a format specification, or "k" for thousands."""
    if value is None:
        return NOTHING
    if value == math.inf:
        return "never"
    if isinstance(value, list):
        if all(one is None for one in value):
            return NOTHING
        return ", ".join(written(one, form) for one in value)
    return f"{value / 1000:,.0f}k" if form == "k" else format(value, form)


def each(figure: Figure, form: str = ",.0f") -> Column:
    """Of every seed."""
    return lambda records: written([read(record, figure) for record in records], form)


def span(figure: Figure, form: str = ",.0f") -> Column:
    """The least and the most."""

    def cell(records: list[Record]) -> str:
        known = [value for record in records if (value := read(record, figure)) is not None]
        ends = (written(end(known, default=None), form) for end in (min, max))
        return " to ".join(dict.fromkeys(ends))

    return cell


def missed(record: Record) -> bool:
    has_target = any(flag.startswith("--target-score") for flag in record["flags"])
    return has_target and "--target-score" not in record["reason"]


def to_target(figure: Figure, form: str = ",.0f") -> Column:
    """Of every seed. A run that ended short of its target gives only a lower bound."""
    return lambda records: ", ".join(
        "over " * missed(record) + written(read(record, figure), form) for record in records
    )


def median_to_target(figure: Figure, form: str = ",.0f") -> Column:
    """With the range. A run that ended short of its target counts as the slowest."""

    def cost(record: Record) -> float:
        return math.inf if missed(record) else read(record, figure)

    def cell(records: list[Record]) -> str:
        median = written(statistics.median(map(cost, records)), form)
        ends = span(cost, form)(records)
        return median if ends == median else f"{median} ({ends})"

    return cell


def only(word: str, column: Column) -> Column:
    """For a row of several benchmarks: the column of the one with this word in its name."""

    def cell(records: list[Record]) -> str:
        chosen = [record for record in records if word in record["name"].split("-")]
        return column(chosen) if chosen else NOTHING

    return cell


def seeds(records: list[Record]) -> str:
    known = sorted({record["seed"] for record in records if "seed" in record})
    if len(known) > 2 and known[-1] - known[0] == len(known) - 1:
        return f"{known[0]} to {known[-1]}"
    return written(known, "d")


def commits(records: list[Record]) -> str:
    marked = (r["commit"] + "†" * (r["date"] < TARGET_RULE_SINCE) for r in records)
    return ", ".join(dict.fromkeys(marked))


def holding(records: list[Record]) -> str:
    """How many best checkpoints have the target in or below the interval of their mean."""
    count = 0
    for record in records:
        [target] = [f.partition("=")[2] for f in record["flags"] if f.startswith("--target-score=")]
        count += record["best"]["interval"][1] >= float(target)
    return f"{count} of {len(records)}"


def over_first_lucky_window(records: list[Record]) -> str:
    met = [r for r in records if r["first_lucky_window"] and not missed(r)]
    ratios = [record["steps"] / record["first_lucky_window"]["step"] for record in met]
    return written(statistics.median(ratios) if ratios else None, ".2f")


def score_at(step: int) -> Column:
    def score(record: Record) -> float:
        _, steps, scores = np.transpose(record["curve"])
        return float(np.interp(step, steps, scores))

    return each(score, ".1f")


def memory(key: str) -> Column:
    """The first, the largest and the last sample of a long run."""

    def samples(record: Record) -> list[float] | None:
        taken = [sample[key] for sample in record.get("samples", []) if key in sample]
        return [taken[0], max(taken), taken[-1]] if taken else None

    return each(samples)


def time_to_target(records: list[Record]) -> str:
    """A trainer's median in a race, with its algorithm, and its score if it did not get there."""
    time = side_by_side.median(records)
    notes = [records[0]["algorithm"]] if "algorithm" in records[0] else []
    if time.is_bound:
        score = side_by_side.score_by_then(records)
        notes.append("no score" if score == -math.inf else f"score {score:,.0f}")
    return "over " * time.is_bound + f"{time.seconds:.1f}" + f" ({', '.join(notes)})" * bool(notes)


def over_fastest(ours: list[Record], peers: list[list[Record]]) -> str:
    """Our median time over that of the fastest peer."""
    own, fastest = side_by_side.median(ours), min(map(side_by_side.median, peers))
    ratio = own.seconds / fastest.seconds
    if own.is_bound:
        return NOTHING if fastest.is_bound else f"over {math.floor(100 * ratio) / 100:.2f}"
    return f"under {math.ceil(100 * ratio) / 100:.2f}" if fastest.is_bound else f"{ratio:.2f}"


def game_of(record: Record) -> atari.Game:
    return GAMES[record["name"].split("-")[1]]


def held_and_share(records: list[Record]) -> str:
    def one(record: Record) -> str:
        held = written(record["held"], ",.0f" if abs(record["held"]) >= 10 else ".1f")
        return f"{held} ({game_of(record).percent(record['held']):.0f}%)"

    return ", ".join(map(one, records))


def atari_5_summary(**instead: float) -> Column:
    """Of every seed that played all five games, with these scores in place of its own."""

    def cell(records: list[Record]) -> str:
        summaries = []
        for seed in sorted({record["seed"] for record in records}):
            held = {game_of(r): r["held"] for r in records if r["seed"] == seed}
            if len(held) == len(ATARI_5):
                scores = {name: held[game] for name, game in ATARI_5.items()}
                summaries.append(f"{atari.summary(ATARI_5, scores | instead):.0f}%")
        return ", ".join(summaries) or NOTHING

    return cell


def effect(change: str) -> Column:
    """Of a change in the factorial design. For several records, its mean and standard error."""

    def cell(records: list[Record]) -> str:
        effects = [factorial.effect(r["runs"], change, game_of(r).random) for r in records]
        mean = f"{statistics.fmean(effects):+.0f}%"
        if len(effects) == 1:
            return mean
        return f"{mean} ± {statistics.stdev(effects) / math.sqrt(len(effects)):.0f}"

    return cell
