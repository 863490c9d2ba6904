"""The arguments that several commands take."""

from typing import Annotated

import typer

Env = Annotated[str, typer.Argument(help="An id, file.py:Class or module:Class.")]
Args = Annotated[
    list[str] | None, typer.Option("--arg", metavar="KEY=VALUE", help="An environment argument.")
]
Sets = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
