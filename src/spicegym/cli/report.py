"""`spicegym report`."""

from typing import Annotated

import typer

from spicegym.cli.output import show


def report(
    runs: Annotated[
        list[str], typer.Argument(metavar="RUN...", help="Folders of runs, or folders that hold several.")
    ],
    out: Annotated[
        str | None,
        typer.Option(metavar="FILE.html", help="By default report.html: in a lone RUN, or else here."),
    ] = None,
) -> None:
    """Write one offline HTML file, with results, learning curves and transcripts."""
    from spicegym.benchmarks import write_report

    show(f"The report is in {write_report(*runs, out=out)}")
