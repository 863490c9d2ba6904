"""`spicegym new`."""

import shlex
from typing import Annotated

import typer

from spicegym.cli.output import show


def new(name: Annotated[str, typer.Argument(help="The folder to make, such as word-sums.")]) -> None:
    """Write a small installable package with one environment and its test."""
    from spicegym.envs.scaffold import new_package

    package = new_package(name)
    # With a slash in it, pip cannot take the folder for a package's name.
    folder = str(package.folder) if package.folder.is_absolute() else f"./{package.folder}"
    show(
        f"Wrote {package.folder}. The environment is in {package.source.rpartition(':')[0]}. Next:\n"
        f"  pip install -e {shlex.quote(folder)}\n"
        f"  spicegym check {package.env_id}\n"
        f"Or, without installing:\n"
        f"  spicegym check {shlex.quote(package.source)}"
    )
