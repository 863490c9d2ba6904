"""Where this Python and its packages are, and which parts of those folders the code must not see."""

import site
import sys
from collections.abc import Iterable
from pathlib import Path


def interpreter() -> Path:
    """The real program, which needs no virtual environment around it."""
    return Path(getattr(sys, "_base_executable", sys.executable)).resolve()


def library_folders() -> list[Path]:
    """Not the whole prefix, which may be a home or a project."""
    prefixes = {Path(sys.base_prefix).resolve(), Path(sys.base_exec_prefix).resolve()}
    folders = {prefix / name for prefix in prefixes for name in ("lib", sys.platlibdir)}
    return sorted(folder for folder in folders if folder.is_dir())


def package_folders() -> list[Path]:
    installed = {*site.getsitepackages(), site.getusersitepackages()}
    folders = (Path(entry).resolve() for entry in sys.path if entry in installed)
    return [folder for folder in dict.fromkeys(folders) if folder.is_dir()]


def private_folders(visible: Iterable[Path]) -> list[Path]:
    """Each copy of spicegym within `visible`, with its tasks and their answers."""
    visible = list(visible)
    copies = [Path(__file__).parents[1], Path(__file__).resolve().parents[1]]
    for folder in visible:
        copies += [*folder.glob("spicegym"), *folder.glob("python*/*-packages/spicegym")]
    homes = {copy.resolve() for copy in copies if copy.is_dir()}
    # In a checkout the package's `envs` is a link, which leads up to the root that holds everything.
    homes |= {(home / "envs").resolve().parent for home in homes}
    # A folder that is itself a link is mounted under the link's name.
    found = {
        folder / home.relative_to(folder.resolve())
        for folder in visible
        for home in homes
        if home.is_relative_to(folder.resolve())
    }
    # What hides a folder is read-only, so nothing can be mounted inside it.
    return sorted(path for path in found if found.isdisjoint(path.parents))
