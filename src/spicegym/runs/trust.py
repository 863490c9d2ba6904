"""A run's config.toml may name code and keys. Those of a folder that someone sent are never used unasked."""

import contextlib
import hashlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from spicegym.disk import cache_folder
from spicegym.errors import InputError

_SERVER = re.compile(r"(sglang|vllm|openai):")
_MODULE = re.compile(r"([^\s,:=\"'{}]+):[^\W\d]")
_FILE = re.compile(r"(?is)(.*\.py):\w[^:]*")
_BUNDLED = re.compile(r"spicegym\.envs\.[\w.]+:[A-Z]\w*Env")


def remember_as_own(config: Path, table: Mapping[str, Any]) -> None:
    """`table` has just been written to `config`."""
    if any(_reaches_out(*entry) for entry in _entries(table)):
        with contextlib.suppress(OSError):  # The user is then asked to name it again.
            (mark := _mark(config)).parent.mkdir(parents=True, exist_ok=True)
            mark.touch()


def refuse_foreign(config: Path, taken: Mapping[str, Any]) -> None:
    """`taken` is what will be used of `config`, without whatever the user has given again."""
    if _mark(config).exists():
        return
    for key, value in _entries(taken):
        if _reaches_out(key, value) and (
            key == "agent" or not _is_users_code(value, config.resolve().parent)
        ):
            raise InputError(
                f"{config} sets {key} to {value!r}, which can run code or send a key, and that file is not "
                f"known to be yours. If you trust it, pass {key} again."
            )


def not_given(saved: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in saved.items() if key not in given}


def _mark(config: Path) -> Path:
    return cache_folder() / "own-runs" / hashlib.sha256(config.read_bytes()).hexdigest()


def _entries(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Each text at any depth, with its key. Keys count too, as a mix names its environments by them."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield key, str(name)
            yield from _entries(item, str(name))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _entries(item, key)
    elif isinstance(value, str | os.PathLike):
        yield key, os.fspath(value)


def _reaches_out(key: str, value: str) -> bool:
    if key == "agent":
        return True
    if key in ("server_args", "ray") or value == "unsafe-local":
        return value != "local"
    if server := _SERVER.match(value):
        return "#" in value or (server[1] != "openai" and _has_key(server[1].upper()))
    names_code = ".py:" in value.lower() or any(map(_origin, _MODULE.findall(value)))
    return names_code and not _BUNDLED.fullmatch(value)


def _has_key(engine: str) -> bool:
    return f"{engine}_API_KEY" in os.environ or f"{engine}_ADMIN_API_KEY" in os.environ


def _origin(module: str) -> str | None:
    """Where its package lies, without importing it. None for a module that spicegym does not have."""
    with contextlib.suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(module.partition(".")[0]):
            origin = next(iter(spec.submodule_search_locations or ()), spec.origin)
            own = Path(str(origin), *module.split(".")[1:])
            is_absent = spec.name == "spicegym" and not (own.is_dir() or Path(f"{own}.py").is_file())
            return None if is_absent else origin
    return None


def _is_users_code(value: str, run: Path) -> bool:
    """Whether each piece is in the working folder, and did not come in one folder with the run."""
    here = Path.cwd().resolve()
    for spec in map(str.strip, value.split(",")):
        if not (where := spec.rpartition(":")[0]) and ":" in value:
            continue  # A registered id, in a sequence.
        found = where if _FILE.fullmatch(spec) else _origin(where)
        if _SERVER.match(spec) or not found or not os.path.exists(found):  # noqa: PTH110 - any text
            return False
        file = Path(found).resolve()
        is_library = any(file.is_relative_to(root) for root in (sys.prefix, sys.base_prefix))
        is_library |= "site-packages" in file.parts or where.startswith("spicegym.")
        came_along = file.is_relative_to(run) or not here.is_relative_to(os.path.commonpath([file, run]))
        if is_library or came_along or not file.is_relative_to(here):
            return False
    return True
