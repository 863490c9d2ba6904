"""What this machine can run."""

import functools
import os
import platform
import shutil
from collections.abc import Callable
from pathlib import Path

from spicegym.errors import InfrastructureError, InputError, require_extra
from spicegym.registry import registered_ids
from spicegym.runs.folder import installed_version


def describe_machine() -> dict[str, str]:
    """A line for each ability: what is there, or the command that adds it."""
    findings = {
        "spicegym": f"{installed_version('spicegym')}, on Python {platform.python_version()}",
        "environments": ", ".join(registered_ids()),
        "processor": f"{os.cpu_count()} cores ({platform.machine()})",
        "free disk": f"{shutil.disk_usage(Path.cwd()).free / 1e9:.0f} GB here; the quickstart needs about 5",
    }
    abilities: dict[str, Callable[[], str]] = {
        "models, training": _training,
        "data recipes, hf:": functools.partial(_library, "data", "datasets"),
        "starting sglang": functools.partial(_engine, "sglang"),
        "starting vllm": functools.partial(_engine, "vllm"),
        "clusters": functools.partial(_library, "ray", "ray"),
        "stable-baselines3": functools.partial(_library, "sb3", "stable_baselines3"),
        "TRL": functools.partial(_library, "trl", "trl"),
        "serving": functools.partial(_library, "serve", "websockets"),
        "agent programs": functools.partial(_library, "agents", "mcp"),
        "web pages": _web_pages,
    }
    for name, describe in abilities.items():
        try:
            findings[name] = describe()
        except InputError as error:
            findings[name] = f"missing. {error}"
    return findings | {"sandbox": _sandbox()}


def _sandbox() -> str:
    from spicegym.containers import Sandbox

    try:
        with Sandbox() as box:
            return f"ready, on {box.backend}"
    except (InfrastructureError, InputError) as error:
        return f"missing. {error}"


def _training() -> str:
    require_extra("train", "It", "torch", "transformers", "peft")
    from spicegym.llm.local.loading import choose_device, choose_precision

    device = choose_device("auto")
    libraries = ", ".join(f"{name} {installed_version(name)}" for name in ("torch", "transformers", "peft"))
    return f"ready, on {device} in {choose_precision('auto', device)} ({libraries})"


def _web_pages() -> str:
    from spicegym.envs.colbench.frontend import assets, chromium, env

    require_extra("frontend", "It", *env.LIBRARIES)
    ready = f"ready, on {chromium.find_chromium()}"
    if assets.open_tailwind(None):
        return f"{ready}, with Tailwind"
    return f"{ready}. Published pages need Tailwind too. {assets.how_to_install()}"


def _engine(kind: str) -> str:
    variable = f"SPICEGYM_{kind.upper()}_COMMAND"
    return f"by {variable}" if os.environ.get(variable) else _library(kind, kind)


def _library(extra: str, name: str) -> str:
    require_extra(extra, "It", name)
    return f"ready ({name} {installed_version(name)})"
