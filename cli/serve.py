"""`spicegym serve`."""

from typing import Annotated

import typer

from spicegym.cli.values import parse_pairs


def serve(
    env: Annotated[str, typer.Argument(help="An id, file.py:Class or module:Class.")],
    port: Annotated[int, typer.Option(help="0 takes any that is free.")] = 8000,
    host: Annotated[str, typer.Option(help="Any but loopback needs SPICEGYM_SERVE_TOKEN.")] = "127.0.0.1",
    arg: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="An environment argument.")
    ] = None,
    set_: Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A limit.")] = None,
) -> None:
    """Offer an environment to OpenEnv clients."""
    from spicegym.envs.adapters import openenv

    limits = parse_pairs("--set", set_, reserved=("env", "env_args", "host", "port"))
    openenv.serve(env, env_args=parse_pairs("--arg", arg), host=host, port=port, **limits)
