"""Writing a new package that holds one environment."""

import importlib.util
import keyword
import os
import re
import shutil
import tempfile
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from string import Template

import gymnasium as gym

from spicegym.disk import explaining_write_failure
from spicegym.errors import InputError

__all__ = ["new_package"]

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9]*(?:[-_][A-Za-z0-9]+)*")
_WORD_BREAK = re.compile(r"[-_]|(?<=[a-z0-9])(?=[A-Z])")
_MAX_NAME_LENGTH = 50
_FILES = {
    "pyproject.toml": "pyproject.toml",
    "README.md": "README.md",
    "init.py": "$module/__init__.py",
    "env.py": "$module/env.py",
    "test.py": "tests/test_env.py",
}


@dataclass(frozen=True)
class NewPackage:
    folder: Path
    env_id: str
    """Known once the package is installed."""
    source: str
    """The environment as `file.py:Class`, which works at once."""


def new_package(path: str | os.PathLike[str]) -> NewPackage:
    """Write a package in the folder `path`, whose last part names it. The folder must be new or empty."""
    folder = Path(path).expanduser()
    names = _names(folder.resolve().name)
    with explaining_write_failure(folder):
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{folder} already exists. Choose another name, or remove it.")
        folder.resolve().parent.mkdir(parents=True, exist_ok=True)
        # Written aside first, so that a failure leaves no half of a package. The entries are then moved in,
        # since `atomic_write` would replace the folder, which may be the user's working directory.
        with tempfile.TemporaryDirectory(dir=folder.resolve().parent) as draft:
            for template, target in _FILES.items():
                text = (resources.files(__package__) / "template" / f"{template}.in").read_text("utf-8")
                file = Path(draft, Template(target).substitute(names))
                file.parent.mkdir(exist_ok=True)
                file.write_text(Template(text).substitute(names), "utf-8")
            folder.mkdir(exist_ok=True)
            for entry in Path(draft).iterdir():
                shutil.move(entry, folder)
    return NewPackage(folder, names["id"], f"{folder / names['module'] / 'env.py'}:{names['class']}")


def _names(name: str) -> dict[str, str]:
    if not _NAME.fullmatch(name) or len(name) > _MAX_NAME_LENGTH:
        raise InputError(
            f"{name!r:.80} cannot name a package. Use up to {_MAX_NAME_LENGTH} English letters, digits and "
            "hyphens, starting with a letter, as in word-sums."
        )
    words = _WORD_BREAK.split(re.sub(r"-v\d+$", "", name))
    module, title = "_".join(words).lower(), "".join(word[0].upper() + word[1:] for word in words)
    env_id = f"{title}-v0"
    if keyword.iskeyword(module) or module == "tests" or _is_installed(module) or env_id in gym.registry:
        taken = f"The id {env_id}" if env_id in gym.registry else f"The Python name {module}"
        raise InputError(f"{taken} is taken. Choose another name, such as my-{name}.")
    return {"project": module.replace("_", "-"), "module": module, "class": f"{title}Env", "id": env_id}


def _is_installed(module: str) -> bool:
    """Any folder in the working directory can be imported too, but has no origin."""
    spec = importlib.util.find_spec(module)
    return spec is not None and spec.origin is not None
