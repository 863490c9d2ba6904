"""`spicegym check`."""

import contextlib
import json
import sys
from typing import Annotated

import typer

from spicegym.cli.options import Args, Env
from spicegym.cli.output import show
from spicegym.cli.values import parse_pairs


def check(
    env: Env,
    arg: Args = None,
    episodes: Annotated[int, typer.Option(help="How many tasks each check is made on.")] = 20,
    seed: Annotated[int, typer.Option(help="Chooses the tasks.")] = 0,
    step_timeout: Annotated[float, typer.Option(help="Seconds after which a step counts as hung.")] = 600,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with whole transcripts.")] = False,
) -> None:
    """Check an environment's API, and audit its reward by playing cheats. Exits 1 on a finding."""
    from spicegym import benchmarks

    env_args = parse_pairs("--arg", arg)
    with contextlib.redirect_stdout(sys.stderr):  # An environment's own prints must not spoil the report.
        audit = benchmarks.check(
            env, env_args=env_args, episodes=episodes, seed=seed, step_timeout=step_timeout
        )
    show(json.dumps(audit.as_dict(), default=str) if as_json else str(audit))
    raise typer.Exit(0 if audit.passed else 1)
