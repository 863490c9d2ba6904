"""Checks the arguments of a sandbox and of each run, and packs a run's for the worker."""

import keyword
import os
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from pathlib import Path, PurePosixPath
from typing import Any

from spicegym.arguments import check_flag, check_whole
from spicegym.containers.inside.plain import pack, to_line
from spicegym.containers.inside.wire import Settings
from spicegym.errors import InputError

MIB = 1 << 20
_MAX_BYTES = 1 << 42
_MAX_SECONDS = 7 * 24 * 3600

Tools = Mapping[str, Callable[..., Any]]
Files = Mapping[str, bytes | str]


def check_timeout(seconds: Any) -> float:
    is_number = isinstance(seconds, Real) and not isinstance(seconds, bool)
    if is_number and 0 < seconds <= _MAX_SECONDS:
        return float(seconds)
    raise InputError(f"timeout must be a number of seconds above 0 and up to a week, not {seconds!r}.")


def check_data(folder: object) -> str | None:
    if folder is None:
        return None
    if isinstance(folder, str | os.PathLike) and folder and (path := Path(folder).expanduser()).is_dir():
        return str(path.resolve())
    raise InputError(f"data must be a folder that exists, not {folder!r}.")


def check_limits(*, memory: int, processes: int, disk: int, output: int, cores: int, gpu: bool) -> Settings:
    return Settings(
        memory=check_whole("memory, in bytes,", memory, least=32 * MIB, most=_MAX_BYTES),
        processes=check_whole("processes", processes, least=1, most=32768),
        disk=check_whole("disk, in bytes,", disk, least=MIB, most=_MAX_BYTES),
        output=check_whole("output, in bytes,", output, least=1, most=1024 * MIB),
        cores=check_whole("cores", cores, least=1, most=4096),
        gpu=check_flag("gpu", gpu),
        folders=[],
    )


def pack_request(
    code: str, tools: Tools, variables: Mapping[str, Any], files: Files, fetch: list[str], disk: int
) -> bytes:
    if not isinstance(code, str):
        raise InputError(f"code must be a string, not {type(code).__name__}.")
    for name, mapping in (("tools", tools), ("variables", variables), ("files", files)):
        if not isinstance(mapping, Mapping):
            raise InputError(f"{name} must be a dict by name, not {type(mapping).__name__}.")
    for name in (*tools, *variables):
        if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
            raise InputError(f"A tool or a variable needs a name that Python code can use, not {name!r}.")
    for name, tool in tools.items():
        if not callable(tool):
            raise InputError(f"The tool {name!r} must be a function, not {type(tool).__name__}.")
    contents = {_check_path(name): _as_bytes(name, content) for name, content in files.items()}
    folders = {folder for name in contents for folder in PurePosixPath(name).parents}
    if clash := folders.intersection(map(PurePosixPath, contents)):
        raise InputError(f"In files, {str(min(clash))!r} is a file and also a folder. Rename one.")
    sizes = {name: len(content) for name, content in contents.items()}
    if sum(sizes.values()) >= disk:
        raise InputError(f"files hold {sum(sizes.values()):,} bytes, but disk is {disk:,}. Raise disk=.")
    request = {"code": code, "tools": list(tools), "files": sizes, "fetch": fetch}
    try:
        return b"".join([to_line({**request, "variables": pack(dict(variables))}), *contents.values()])
    except (TypeError, ValueError) as error:
        raise InputError(f"variables must hold plain data: {error}.") from error


def check_fetch(names: Iterable[str]) -> list[str]:
    if isinstance(names, str | bytes) or not isinstance(names, Iterable):
        raise InputError(f"fetch must be a list of file names, not {names!r}.")
    return list(dict.fromkeys(map(_check_path, names)))


def _check_path(name: object) -> str:
    if isinstance(name, str) and name.isprintable():
        path = PurePosixPath(name)
        if path.parts and not path.is_absolute() and ".." not in path.parts and not name.endswith("/"):
            return name
    raise InputError(f"A file needs a path within the scratch folder, such as 'data/in.txt', not {name!r}.")


def _as_bytes(name: str, content: object) -> bytes:
    if isinstance(content, str):
        return content.encode(errors="backslashreplace")
    if isinstance(content, bytes | bytearray | memoryview):
        return bytes(content)
    raise InputError(f"The file {name!r} must be bytes or a string, not {type(content).__name__}.")
