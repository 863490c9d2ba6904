"""`spicegym eval`, `rescore` and `compare`."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from spicegym.cli.options import Args, Json, Sets
from spicegym.cli.output import show_comparison, show_evaluation
from spicegym.cli.stopping import advising_resume
from spicegym.cli.values import parse_pairs

_Resume = Annotated[bool, typer.Option("--resume", help="Go on with the run in --out.")]


def evaluate(
    env: Annotated[
        str, typer.Argument(help="An id, file.py:Class, module:Class, Suite-Mini-v0 or Suite-Full-v0.")
    ],
    model: Annotated[
        str, typer.Option(help="A Hugging Face name, a folder, a server's spec, file.py:function, or expert.")
    ],
    split: Annotated[str | None, typer.Option(help="train, test or all.")] = None,
    episodes: Annotated[int | None, typer.Option(help="By default, one for each task.")] = None,
    samples: Annotated[int, typer.Option(help="Play each this often, for pass@k and pass^k.")] = 1,
    arg: Args = None,
    set_: Sets = None,
    out: Annotated[str | None, typer.Option(help="A folder to keep the episodes in.")] = None,
    resume: _Resume = False,
    as_json: Json = False,
) -> None:
    """Measure an agent, greedily, on a suite, on the test split or on all of a given task file."""
    from spicegym import benchmarks

    flags: dict[str, Any] = {
        "split": split,
        "episodes": episodes,
        "samples": samples,
        "out": out,
        "resume": resume,
    }
    settings = parse_pairs("--set", set_, reserved=("env", "model", "env_args", *flags))
    with _measuring(out):
        result = benchmarks.evaluate(env, model, env_args=parse_pairs("--arg", arg), **flags | settings)
    show_evaluation(result, as_json)


def rescore(
    run: Annotated[str, typer.Argument(help="The folder of an evaluation.")],
    env: Annotated[str | None, typer.Option(help="By default, the run's own.")] = None,
    arg: Args = None,
    set_: Sets = None,
    out: Annotated[str | None, typer.Option(help="A new folder to keep the episodes in.")] = None,
    resume: _Resume = False,
    as_json: Json = False,
) -> None:
    """Score an evaluation's saved replies again, without calling the agent."""
    from spicegym import benchmarks

    flags: dict[str, Any] = {"env": env, "out": out, "resume": resume}
    settings = parse_pairs("--set", set_, reserved=("run", "env_args", *flags))
    with _measuring(out):
        result = benchmarks.rescore(run, env_args=parse_pairs("--arg", arg), **flags | settings)
    show_evaluation(result, as_json)


def compare(
    first: Annotated[str, typer.Argument(help="The folder of an evaluation.")],
    second: Annotated[str, typer.Argument(help="Another, of the same tasks.")],
    as_json: Json = False,
) -> None:
    """Test whether two evaluations differ, task by task."""
    from spicegym import benchmarks

    show_comparison(benchmarks.compare(first, second), as_json)


@contextlib.contextmanager
def _measuring(out: str | None) -> Iterator[None]:
    # An environment's own prints must not spoil the JSON.
    with advising_resume(out), contextlib.redirect_stdout(sys.stderr):
        yield
