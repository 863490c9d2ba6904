"""What a command says when its run stops early."""

import contextlib
import sys
from collections.abc import Iterator

import typer

from spicegym.errors import InfrastructureError


@contextlib.contextmanager
def advising_resume(out: str | None) -> Iterator[None]:
    from spicegym.runs.folder import RunFolder

    def advice() -> str:
        return " Run the same command with --resume to go on." if out and RunFolder(out).holds_run else ""

    try:
        yield
    except KeyboardInterrupt:
        print(f"Stopped.{advice()}", file=sys.stderr)
        raise typer.Exit(130) from None
    except InfrastructureError as error:
        raise InfrastructureError(f"{error}{advice()}") from error
