"""The commands. Each imports what it needs when it runs, so that `--help` is instant."""

import json
from typing import Annotated

import typer

from spicegym import recipe_names
from spicegym.cli.check import check
from spicegym.cli.data import data
from spicegym.cli.evaluation import compare, evaluate, rescore
from spicegym.cli.new import new
from spicegym.cli.options import Args, Env, Json, Sets
from spicegym.cli.output import show, show_run
from spicegym.cli.report import report
from spicegym.cli.stopping import advising_resume
from spicegym.cli.values import parse_pairs
from spicegym.progress import is_follower

_RECIPES = ", ".join(recipe_names.TRAINING)
app = typer.Typer(
    help="Environments in which LLM agents practise and improve.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command("list")
def list_ids(as_json: Json = False) -> None:
    """List the environment ids."""
    from spicegym.registry import registered_ids

    show(json.dumps(registered_ids()) if as_json else "\n".join(registered_ids()))


app.command()(check)
app.command()(new)


@app.command()
def play(
    env: Env,
    arg: Args = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Fixes the episode.")] = None,
    task: Annotated[int | None, typer.Option(min=0, help="Which task to play.")] = None,
) -> None:
    """Be the agent. A line is an action; end it with a backslash to go on to the next."""
    from spicegym.env import text_start
    from spicegym.factory import EnvFactory

    with EnvFactory(env, parse_pairs("--arg", arg))() as game:
        start = game.reset(seed=seed) if task is None else game.reset(seed=seed, options={"task": task})
        observation, _ = text_start(start)
        show(observation)
        total, ended = 0.0, False
        while not ended and (action := _read_action()) is not None:
            observation, reward, terminated, truncated, _ = game.step(action)
            total, ended = total + float(reward), terminated or truncated
            show(f"{observation}\n[reward {float(reward):g}]")
    show(f"{'Episode over' if ended else 'Left early'}. Total reward: {total:g}")


app.command("eval")(evaluate)
app.command()(rescore)
app.command()(compare)


@app.command()
def train(
    recipe: Annotated[str, typer.Argument(help=f"{_RECIPES}, a preset, or a FILE.toml.")],
    out: Annotated[str, typer.Option(help="The run's folder.")],
    env: Annotated[str | None, typer.Option(help="An id, file.py:Class or module:Class.")] = None,
    model: Annotated[str | None, typer.Option(help="A Hugging Face name or a folder.")] = None,
    arg: Args = None,
    set_: Sets = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the folder's checkpoint.")] = False,
) -> None:
    """Train a model, and measure it on held-out tasks before and after."""
    from spicegym import recipes

    env_args = parse_pairs("--arg", arg)
    settings = parse_pairs("--set", set_, reserved=("recipe", "out", "env", "model", "env_args", "resume"))
    with advising_resume(out):
        run = recipes.train(
            recipe, out=out, env=env, model=model, env_args=env_args, resume=resume, **settings
        )
    if not is_follower():
        show_run(run)


app.command()(data)
app.command()(report)


@app.command()
def serve(
    env: Env,
    port: Annotated[int, typer.Option(help="0 takes any that is free.")] = 8000,
    host: Annotated[str, typer.Option(help="Any but loopback needs SPICEGYM_SERVE_TOKEN.")] = "127.0.0.1",
    arg: Args = None,
    set_: Sets = None,
) -> None:
    """Offer an environment to OpenEnv clients."""
    from spicegym.envs.adapters import openenv

    limits = parse_pairs("--set", set_, reserved=("env", "env_args", "host", "port"))
    openenv.serve(env, env_args=parse_pairs("--arg", arg), host=host, port=port, **limits)


@app.command()
def doctor() -> None:
    """Say what this machine can run, and how to get the rest."""
    from spicegym.cli.doctor import describe_machine

    for name, finding in describe_machine().items():
        show(f"{name:18} {finding}")


def _read_action() -> str | None:
    lines: list[str] = []
    while not lines or lines[-1].endswith("\\"):
        try:
            lines.append(input(". " if lines else "> "))
        except EOFError:
            break
    return "\n".join(line.removesuffix("\\") for line in lines) if lines else None
