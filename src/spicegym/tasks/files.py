"""Finding files, and opening them however they were saved."""

import codecs
import gzip
import io
import os
import re
import stat
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from spicegym.errors import InputError
from spicegym.tasks.splits import run_format

MAX_LINE = 16_000_000  # characters in one line, row or document
MAX_FILE = 256_000_000  # size of a JSON or PDF file, which has to be read whole
MAX_GZIP_RATIO = 200  # how far a gzip file may expand, once past its first MAX_LINE bytes

# Those that people still save in. With all that chardet knows, a short Western file is often misread.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1250", "cp1251", "cp1252"),
    *("cp1253", "cp1254", "cp1255", "cp1256", "koi8-r", "gb18030", "big5", "cp932", "euc-jp", "cp949"),
)
_CONVERT = {
    **dict.fromkeys((".xls", ".ods", ".numbers"), ("spreadsheet", "Save it as .xlsx or CSV.")),
    **dict.fromkeys(
        (".doc", ".odt", ".rtf", ".pages", ".pptx", ".epub"),
        ("office document", "Save it as .docx, text, HTML or PDF."),
    ),
    **dict.fromkeys((".zip", ".tar", ".tgz", ".7z", ".bz2", ".xz", ".zst"), ("archive", "Unpack it first.")),
}


class UnreadableError(InputError):
    """A whole file is of no use. In a corpus folder it is skipped, and counted under `reason`."""

    def __init__(self, message: str, reason: str = "unreadable") -> None:
        super().__init__(message)
        self.reason = reason


@dataclass(frozen=True)
class File:
    path: str
    name: str  # relative to the folder that the user named
    size: int
    stamp: tuple[int, int]  # when its content and its entry last changed, in nanoseconds

    @property
    def suffix(self) -> str:
        return Path(self.name.lower().removesuffix(".gz")).suffix


def find_files(source: str, skipped: Counter[str]) -> list[File]:
    """The file `source`, or the visible files under that folder in order of name."""
    path = Path(source).expanduser()
    try:
        if source and path.is_dir():
            return list(_walk(str(path), "", set(), skipped))
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError, ValueError):
        raise InputError(
            f"{source}: no such file or folder. For a Hugging Face data set, write hf:NAME."
        ) from None
    except OSError as error:
        raise InputError(f"{error.filename or source}: cannot be read: {error.strerror}.") from None
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{source!r} is not a regular file. Save its content to a file and name that.")
    return [File(str(path), path.name, status.st_size, (status.st_mtime_ns, status.st_ctime_ns))]


def _walk(folder: str, prefix: str, seen: set[str], skipped: Counter[str]) -> Iterator[File]:
    if (real := os.path.realpath(folder)) in seen:
        return
    seen.add(real)
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: _natural_order(entry.name))
    for entry in entries:
        try:
            if entry.name.startswith((".", "~$")) or entry.name in ("__MACOSX", "__pycache__"):
                skipped["hidden"] += 1
            elif entry.is_dir() and run_format.get() > 1 and _is_run(Path(entry.path)):
                skipped["run folder"] += 1  # Its report and its replies would be read as documents.
            elif entry.is_dir():
                yield from _walk(entry.path, f"{prefix}{entry.name}/", seen, skipped)
            elif entry.is_file():
                status = entry.stat()
                stamp = (status.st_mtime_ns, status.st_ctime_ns)
                yield File(entry.path, prefix + entry.name, status.st_size, stamp)
            else:
                skipped["unreadable"] += 1
        except OSError:
            skipped["unreadable"] += 1


def _is_run(folder: Path) -> bool:
    config = folder / "config.toml"
    return config.is_file() and bool(re.search(rb"(?m)^\[versions\]\s+spicegym = ", config.read_bytes()))


def _natural_order(name: str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name.casefold()), name


class _BoundedGzip(io.RawIOBase):
    def __init__(self, packed: IO[bytes], name: str) -> None:
        self._packed, self._name = packed, name
        self._stream = gzip.GzipFile(fileobj=packed)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            count = self._stream.readinto(buffer)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(
                f"{self._name}: the gzip file is truncated or damaged ({error}). Copy or download it again."
            ) from None
        if self._stream.tell() > MAX_LINE + MAX_GZIP_RATIO * self._packed.tell():
            raise InputError(
                f"{self._name}: the gzip file expands past the limit of {MAX_GZIP_RATIO} times its size. "
                "If it is sound, unpack it first."
            )
        return count


@contextmanager
def open_bytes(file: File) -> Iterator[io.BufferedReader]:
    """The file's content, unpacked if it is gzip. Known unreadable kinds are refused by name."""
    if file.suffix in _CONVERT:
        kind, fix = _CONVERT[file.suffix]
        raise UnreadableError(f"{file.name}: a {file.suffix} {kind} cannot be read. {fix}", kind)
    try:
        packed = Path(file.path).open("rb", buffering=1 << 16)  # noqa: SIM115
    except OSError as error:
        raise UnreadableError(f"{file.name}: cannot be read: {error.strerror}.") from None
    assert isinstance(packed, io.BufferedReader)
    with packed:
        stream: io.BufferedReader[Any] = packed
        if packed.peek().startswith(b"\x1f\x8b"):
            stream = io.BufferedReader(_BoundedGzip(packed, file.name), 1 << 16)
        if stream.peek().startswith(b"version https://git-lfs"):
            raise UnreadableError(
                f"{file.name}: this is a Git LFS pointer, not the data. Run: git lfs pull", "Git LFS pointer"
            )
        yield stream


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


OR_WINDOWS_1252 = "spicegym-cp1252"
"""The error handler that reads a stray byte in UTF-8 as Windows would."""
codecs.register_error(OR_WINDOWS_1252, _as_windows_1252)


def decode(stream: io.BufferedReader, name: str) -> io.TextIOWrapper:
    """The stream as text with plain newlines."""
    head = stream.peek()
    # chardet would take a whole UTF-8 file for another encoding on account of one stray byte.
    sound = head.decode(errors="ignore")
    stray, accents = len(head) - len(sound.encode()), len(sound) - len(sound.encode("ascii", "ignore"))
    if 3 * stray <= accents and sound.rstrip("\0").count("\0") <= max(2, len(sound) / 50):
        return io.TextIOWrapper(stream, "utf-8-sig", OR_WINDOWS_1252)
    import chardet

    if (encoding := chardet.detect(head, include_encodings=_ENCODINGS)["encoding"]) is None:
        raise UnreadableError(f"{name}: this is a binary file, not text. Check its extension.", "binary")
    return io.TextIOWrapper(stream, encoding, "replace")


def too_large(where: str, what: str, limit: int = MAX_LINE, fix: str = "Split it into several.") -> str:
    return f"{where}: the {what} is past the limit of {limit // 1_000_000} million characters. {fix}"


def check_size(size: int, name: str, what: str) -> None:
    """For what has to be read whole."""
    if size > MAX_FILE:
        message = f"{name}: {what} is past the limit of {MAX_FILE // 1_000_000} MB. Split it into several."
        raise UnreadableError(message, "too large")


def read_lines(text: IO[str], name: str, first: int = 1) -> Iterator[str]:
    number = first
    while line := text.readline(MAX_LINE + 1):
        if len(line) > MAX_LINE:
            raise InputError(too_large(f"{name}, line {number}", "line"))
        yield line
        number += 1
