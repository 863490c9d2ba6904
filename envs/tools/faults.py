"""Who is to blame when a tool raises: the agent, who is then told and scored, or the machinery."""

import json
import re
import sqlite3
from collections.abc import Mapping
from pathlib import Path
from typing import Any

# What a function raises when it is given an id that does not exist, a zero to divide by, and the like.
_BAD_INPUT = (
    *(ValueError, LookupError, ArithmeticError, TypeError, RecursionError),
    *(AssertionError, SyntaxError, re.error),
)
_BAD_PATH = (FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError)
# Every database driver has classes of these names (PEP 249), and their OperationalError is the server's.
_BAD_SQL = {"ProgrammingError", "IntegrityError", "DataError", "NotSupportedError"}
# SQLite's OperationalError is both a typo and a full disk, so its code decides.
_BAD_SQLITE = {
    *(sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_MISMATCH),
    *(sqlite3.SQLITE_TOOBIG, sqlite3.SQLITE_RANGE, sqlite3.SQLITE_AUTH, sqlite3.SQLITE_READONLY),
}
_BAD_CONNECTION = re.compile("closed|thread")
_BAD_REQUEST = (400, 404, 409, 422)


def is_callers_fault(error: BaseException, arguments: Mapping[str, Any]) -> bool:
    """pandas and SQLAlchemy raise their own errors from a driver's, so the cause may decide."""
    given = json.dumps(list(arguments.values()), ensure_ascii=False)
    if isinstance(error.__cause__, sqlite3.Error):
        return is_callers_fault(error.__cause__, arguments)
    if isinstance(error, sqlite3.Error):
        code = getattr(error, "sqlite_errorcode", None)
        return not _BAD_CONNECTION.search(str(error)) if code is None else code & 0xFF in _BAD_SQLITE
    if isinstance(error, _BAD_PATH):  # Unless it is a file of the tool's own.
        return isinstance(error.filename, str) and _names(Path(error.filename), given)
    if isinstance(error, NameError | AttributeError):  # Unless it is a slip in the tool's own code.
        return bool(error.name and re.search(rf"\b{re.escape(error.name)}\b", given))
    if getattr(getattr(error, "response", None), "status_code", None) in _BAD_REQUEST:
        return True
    if _BAD_SQL.intersection(kind.__name__ for kind in type(error).__mro__):
        return True
    # Some network errors, such as a bad certificate, are a ValueError as well as an OSError.
    return isinstance(error, _BAD_INPUT) and not isinstance(error, OSError)


def _names(path: Path, given: str) -> bool:
    return bool(path.stem) and bool(re.search(rf'(?<![^"/]){re.escape(path.stem)}(?![^"./])', given))
