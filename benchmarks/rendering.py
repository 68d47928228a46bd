"""From the records of benchmarks to a table in Markdown."""

from collections.abc import Callable
from typing import NamedTuple

from benchmarks import cells, runs
from benchmarks.cells import Column


class Table(NamedTuple):
    """Each row maps a benchmark to a note on it, or a tuple of benchmarks to a label.

    A row has the records of the benchmark's newest commit. "NAME@COMMIT" has that commit's instead,
    and "NAME+COMMIT" adds those of its seeds that the newest lacks, so that a set of seeds that was
    run across two commits stays whole. Every table also gets columns for the seeds and the commit.
    """

    rows: dict[str | tuple[str, ...], str]
    columns: dict[str, Column]


def records_of(row: str | tuple[str, ...]) -> list[cells.Record]:
    if isinstance(row, tuple):
        return [record for benchmark in row for record in records_of(benchmark)]
    if "+" in row:
        name, commit = row.split("+")
        by_seed = {record["seed"]: record for record in records_of((f"{name}@{commit}", name))}
        return [by_seed[seed] for seed in sorted(by_seed)]
    if records := runs.latest(*row.split("@")):
        return records
    raise LookupError(f"{runs.RESULTS.name} has no record of {row}")


def lines_of(table: Table) -> list[list[str]]:
    rows = {row: records_of(row) for row in table.rows}
    has_seeds = any("seed" in record for records in rows.values() for record in records)
    columns = ({"Seeds": cells.seeds} if has_seeds else {}) | table.columns
    columns["Commit"] = cells.commits
    lines = [["Benchmark", *columns]]
    for row, records in rows.items():
        label = table.rows[row]
        if isinstance(row, str):
            label = f"`{records[0]['name']}`" + (f", {label}" if label else "")
        lines.append([label, *(column(records) for column in columns.values())])
    return lines


def markdown(table: Table | Callable[[], list[list[str]]]) -> str:
    head, *body = lines_of(table) if isinstance(table, Table) else table()
    return "".join(f"| {' | '.join(line)} |\n" for line in [head, ["---"] * len(head), *body])
