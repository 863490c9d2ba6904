"""Errors, split by who has to act on them, and the optional extras whose absence is one."""

import contextlib
import difflib
import importlib
import importlib.util
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any


class SpicegymError(Exception):
    """The root of every error that spicegym raises on purpose."""


class InputError(SpicegymError, ValueError):
    """An argument or a file is wrong. The message names the cause and the fix."""


class InfrastructureError(SpicegymError, RuntimeError):
    """Something failed that the policy did not cause. It never becomes a reward."""


class MissingExtraError(InputError, ImportError):
    """An optional part of spicegym is not installed."""


class ContextOverflowError(InputError):
    """A prompt leaves no room for a reply in the model's context."""


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Raise one line with the install command unless all of `modules` can be imported."""
    if any(importlib.util.find_spec(module) is None for module in modules):
        raise MissingExtraError(f"{purpose} needs the '{extra}' extra. {_how_to_install(extra)}")


def _how_to_install(extra: str) -> str:
    """From where this copy came, as the installer noted it: whoever used a wheel or git has no folder."""
    from importlib import metadata

    origin = {}
    with contextlib.suppress(metadata.PackageNotFoundError):
        origin = json.loads(metadata.distribution("spicegym").read_text("direct_url.json") or "{}")
    if vcs := origin.get("vcs_info"):
        return f'Run: pip install "spicegym[{extra}] @ {vcs["vcs"]}+{origin["url"]}@{vcs["commit_id"]}"'
    if "archive_info" in origin:
        return f'Run: pip install "spicegym[{extra}] @ {origin["url"]}"'
    return f'In spicegym\'s folder, run: pip install ".[{extra}]"'


def check_format(subject: object, found: object, known: int) -> None:
    if found != known:
        raise InputError(f"{subject} has format {found!r}; this spicegym reads format {known}. Upgrade it.")


def unknown_name(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a misspelt name, with the nearest right one."""
    names = sorted(known)
    nearest = difflib.get_close_matches(str(name), names, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(names) or 'none'}.")


def on_first_use(package: str, homes: Mapping[str, str]) -> Callable[[str], Any]:
    """A `__getattr__` for public names that need torch. `homes` gives the module of each in `package`."""

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        require_extra("train", name, "torch", "transformers", "peft")
        return getattr(importlib.import_module(f"{package}.{homes[name]}"), name)

    return find
