"""Opening the small models that an environment's arguments name, once for all of its copies."""

import functools
import os
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from spicegym.concurrency import Worker
from spicegym.errors import InfrastructureError, InputError, MissingExtraError, SpicegymError, require_extra

T = TypeVar("T")

# A forked child needs a thread of its own: OpenMP hangs on its parent's.
_workers = functools.cache(lambda process: Worker())


def worker() -> Worker:
    """The thread for these models, and for users' functions that stand in for them."""
    return _workers(os.getpid())


def on_worker(function: Callable[[], T]) -> T:
    return worker().submit(function).result()


def require_torch(purpose: str, instead: str) -> None:
    """`instead` is what a user without torch can pass."""
    try:
        require_extra("train", purpose, "torch", "transformers")
    except MissingExtraError as error:
        raise MissingExtraError(f"{error} (or pass {instead})") from None


async def ask(subject: str, function: Callable[..., T], *arguments: object) -> T:
    try:
        return await worker().call(functools.partial(function, *arguments))
    except SpicegymError:
        raise
    except Exception as error:
        raise InfrastructureError(f"{subject} raised {error!r}") from error


def open_model(kind: str, argument: str, name: object, default: str) -> Callable[..., Any]:
    """`kind` is `module:Class`. The default waits for its first use, and a wrong name is refused at once."""
    if name == default:
        return functools.partial(_call_default, kind, argument, default)
    model: Callable[..., Any] = on_worker(lambda: open_shared(pkgutil.resolve_name(kind), argument, name))
    return model


def _call_default(kind: str, argument: str, name: str, *arguments: object) -> Any:
    try:
        model = open_shared(pkgutil.resolve_name(kind), argument, name)
    except InputError as error:
        raise InfrastructureError(f"{error} Without a network, pass a folder that holds it.") from error
    return model(*arguments)


def open_shared(kind: Callable[[str], T], argument: str, name: object) -> T:
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"{argument} must be a Hugging Face name or a folder, not {name!r}.")
    folder = Path(name).expanduser()
    try:
        opened: T = _opened(kind, str(folder.resolve() if folder.exists() else name))
    except Exception as error:  # The hub, JSON and safetensors each raise their own kinds.
        missing = not folder.exists() and str(name).startswith((".", "/", "~"))
        cause = "there is no such folder" if missing else str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(f"Cannot open {str(name)!r} for {argument}=: {cause}.") from error
    return opened


@functools.lru_cache(maxsize=8)
def _opened(kind: Callable[[str], Any], name: str) -> Any:
    return kind(name)
