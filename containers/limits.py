"""What a sandbox allows the code."""

import os
from numbers import Real
from pathlib import Path
from typing import Any

from spicegym.arguments import check_flag, check_whole
from spicegym.containers.inside.wire import Settings
from spicegym.errors import InputError

MIB = 1 << 20
_MAX_BYTES = 1 << 42
_MAX_SECONDS = 7 * 24 * 3600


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
