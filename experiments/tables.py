"""The Markdown tables that benchmarks print for the manual."""

from collections.abc import Iterable, Iterator, Sequence

Rows = Iterable[Sequence[object]]
"""A table, whose first row is its heading."""


def markdown(rows: Rows) -> str:
    return "\n".join(_lines(rows))


def print_table(rows: Rows) -> None:
    """Each row shows as soon as it has been measured."""
    for line in _lines(rows):
        print(line, flush=True)


def _lines(rows: Rows) -> Iterator[str]:
    for number, row in enumerate(rows):
        yield f"| {' | '.join(map(str, row))} |"
        if not number:
            yield "| --- " * len(row) + "|"
