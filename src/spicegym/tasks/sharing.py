"""One reading of a task file for all the copies of an environment that a runner makes."""

import functools
import os
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from spicegym.tasks.columns import parse_columns
from spicegym.tasks.files import find_files
from spicegym.tasks.records import HUB_PREFIX, source_name
from spicegym.tasks.splits import run_format

T = TypeVar("T")
Source = str | os.PathLike[str]
ColumnNames = Mapping[str, str] | str | None
Reader = Callable[[Source, ColumnNames, str], T]


def shared_until_changed(read: Reader[T]) -> Reader[T]:
    """Remember `read(source, columns, split)` until a file changes. Callers must not alter the result."""

    @functools.lru_cache(maxsize=3)
    def read_once(name: str, columns: tuple[tuple[str, str], ...], split: str, version: Any) -> T:
        return read(name, dict(columns), split)

    @functools.wraps(read)
    def shared(source: Source, columns: ColumnNames, split: str) -> T:
        name = source_name(source)
        files = () if name.startswith(HUB_PREFIX) else tuple(find_files(name, Counter()))
        return read_once(
            name, tuple(parse_columns(columns).items()), split, (Path.cwd(), files, run_format.get())
        )

    return shared
