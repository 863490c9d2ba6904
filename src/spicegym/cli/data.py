"""`spicegym data`."""

from typing import Annotated

import typer

from spicegym import recipe_names
from spicegym.cli.options import Sets
from spicegym.cli.output import show
from spicegym.cli.stopping import advising_resume
from spicegym.cli.values import parse_pairs

_RECIPES = ", ".join(recipe_names.DATA)


def data(
    recipe: Annotated[str, typer.Argument(help=f"{_RECIPES}, or a run's config.toml.")],
    out: Annotated[str, typer.Option(help="The run's folder.")],
    model: Annotated[
        str | None, typer.Option(help="A Hugging Face name, a folder, a server's spec or file.py:function.")
    ] = None,
    input_: Annotated[
        str | None,
        typer.Option("--input", help="Documents, seed tasks or topics: a file, a folder or hf:NAME."),
    ] = None,
    set_: Sets = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the run in --out.")] = False,
) -> None:
    """Make tasks, traces or text to train on."""
    from spicegym import recipes

    settings = parse_pairs("--set", set_, reserved=("recipe", "out", "model", "input", "resume"))
    with advising_resume(out):
        run = recipes.make_data(recipe, out=out, model=model, input=input_, resume=resume, **settings)
    rows = [("generated", run.funnel["generated"])]
    rows += [(f"  rejected: {stage}", count) for stage, count in run.funnel["rejected"].items()]
    for name, count in [*rows, ("kept", run.funnel["kept"])]:
        show(f"{name:32}{count:8}")
    show(f"The data is in {run.data}")
