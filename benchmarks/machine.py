"""What this machine can run."""

import os
import platform
import shutil
from pathlib import Path

from spicegym.errors import InfrastructureError, InputError, MissingExtraError, require_extra
from spicegym.registry import registered_ids
from spicegym.runs import installed_version


def describe_machine() -> dict[str, str]:
    """A line for each ability: what is there, or the command that adds it."""
    findings = {
        "spicegym": f"{installed_version('spicegym')}, on Python {platform.python_version()}",
        "environments": ", ".join(registered_ids()),
        "processor": f"{os.cpu_count()} cores ({platform.machine()})",
        "free disk": f"{shutil.disk_usage(Path.cwd()).free / 1e9:.0f} GB here; the quickstart needs about 5",
    }
    for name, describe in (("models, training", _training), ("hf: data sets", _data_sets)):
        try:
            findings[name] = describe()
        except MissingExtraError as error:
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


def _data_sets() -> str:
    require_extra("data", "It", "datasets")
    return f"ready (datasets {installed_version('datasets')})"
