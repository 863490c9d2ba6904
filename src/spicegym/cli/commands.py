"""The commands. Each imports what it needs when it runs, so that `--help` is instant."""

import contextlib
import json
import shlex
import sys
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from spicegym.cli.help import RecipeCommand
from spicegym.cli.options import Agent, Args, By, Env, Json, Resume, Sets, advising_resume, parse_pairs
from spicegym.cli.output import show, show_comparison, show_evaluation, show_run
from spicegym.progress import is_follower

app = typer.Typer(
    help="Environments in which LLM agents practise.",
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


@app.command()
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


@app.command()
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
        for message in getattr(game.unwrapped, "conversation_so_far", ()):
            show(f"{message['role']}: {message['content']}")
        show(observation)
        total, ended = 0.0, False
        while not ended and (action := _read_action()) is not None:
            observation, reward, terminated, truncated, _ = game.step(action)
            total, ended = total + float(reward), terminated or truncated
            show(f"{observation}\n[reward {float(reward):g}]")
    show(f"{'Episode over' if ended else 'Left early'}. Total reward: {total:g}")


@app.command("eval")
def evaluate(
    env: Annotated[
        str,
        typer.Argument(
            help="An id, file.py:Class, module:Class, Suite-Mini-v0, Suite-Full-v0 or Suite-Reasoning-v0."
        ),
    ],
    model: Annotated[
        str, typer.Option(help="A Hugging Face name, a folder, a server's spec, file.py:function, or expert.")
    ],
    agent: Agent = None,
    split: Annotated[str | None, typer.Option(help="The split: train, test, unseen or all.")] = None,
    episodes: Annotated[
        int | None, typer.Option(help="How many to play. By default, each task once.")
    ] = None,
    samples: Annotated[
        int | None, typer.Option(help="Play each this often, for avg@k, pass@k and pass^k.")
    ] = None,
    by: By = None,
    arg: Args = None,
    set_: Sets = None,
    out: Annotated[str | None, typer.Option(help="A folder to keep the episodes in.")] = None,
    resume: Resume = False,
    as_json: Json = False,
) -> None:
    """Measure an agent, greedily, on a suite, on the test split or on all of a given task file."""
    from spicegym import benchmarks

    flags: dict[str, Any] = {
        "agent": agent,
        "split": split,
        "episodes": episodes,
        "samples": samples,
        "by": ",".join(by or ()),
        "out": out,
        "resume": resume,
    }
    settings = parse_pairs("--set", set_, reserved=("env", "model", "env_args", *flags))
    with _measuring(out):
        result = benchmarks.evaluate(env, model, env_args=parse_pairs("--arg", arg), **flags | settings)
    show_evaluation(result, as_json)


@app.command()
def rescore(
    run: Annotated[str, typer.Argument(help="The folder of an evaluation.")],
    env: Annotated[str | None, typer.Option(help="An environment in place of the run's own.")] = None,
    by: By = None,
    arg: Args = None,
    set_: Sets = None,
    out: Annotated[str | None, typer.Option(help="A new folder to keep the episodes in.")] = None,
    resume: Resume = False,
    as_json: Json = False,
) -> None:
    """Score an evaluation's saved replies again, without calling the agent."""
    from spicegym import benchmarks

    flags: dict[str, Any] = {"env": env, "by": ",".join(by or ()), "out": out, "resume": resume}
    settings = parse_pairs("--set", set_, reserved=("run", "env_args", *flags))
    with _measuring(out):
        result = benchmarks.rescore(run, env_args=parse_pairs("--arg", arg), **flags | settings)
    show_evaluation(result, as_json)


@app.command()
def score(
    env: Env,
    file: Annotated[str, typer.Argument(help="Replies, tau2's results or ColBench's trajectories.")],
    arg: Args = None,
    column: Annotated[str | None, typer.Option(help="The replies' column, if its name is unusual.")] = None,
    out: Annotated[str | None, typer.Option(help="A folder to keep the episodes in.")] = None,
    as_json: Json = False,
) -> None:
    """Score what a model has already said, without calling it."""
    from spicegym import benchmarks

    with _measuring(None):
        result = benchmarks.score(env, file, env_args=parse_pairs("--arg", arg), column=column, out=out)
    show_evaluation(result, as_json)


@app.command()
def compare(
    first: Annotated[str, typer.Argument(help="The folder of an evaluation.")],
    second: Annotated[str, typer.Argument(help="Another, of the same tasks.")],
    as_json: Json = False,
) -> None:
    """Test whether two evaluations differ, task by task."""
    from spicegym import benchmarks

    show_comparison(benchmarks.compare(first, second), as_json)


@app.command(cls=RecipeCommand)
def train(
    recipe: Annotated[
        str, typer.Argument(help="A recipe, a preset, FILE.toml, or your own as file.py:recipe.")
    ],
    out: Annotated[str, typer.Option(help="The run's folder.")],
    env: Annotated[str | None, typer.Option(help="An id, file.py:Class or module:Class.")] = None,
    model: Annotated[str | None, typer.Option(help="A Hugging Face name or a folder.")] = None,
    agent: Agent = None,
    arg: Args = None,
    set_: Sets = None,
    resume: Resume = False,
) -> None:
    """Train a model, and measure it on held-out tasks before and after."""
    from spicegym import recipes

    env_args = parse_pairs("--arg", arg)
    settings = parse_pairs(
        "--set", set_, reserved=("recipe", "out", "env", "model", "agent", "env_args", "resume")
    )
    with advising_resume(out):
        run = recipes.train(
            recipe, out=out, env=env, model=model, agent=agent, env_args=env_args, resume=resume, **settings
        )
    if not is_follower():
        show_run(run)


@app.command(cls=RecipeCommand)
def data(
    recipe: Annotated[str, typer.Argument(help="A data recipe, or a run's config.toml.")],
    out: Annotated[str, typer.Option(help="The run's folder.")],
    model: Annotated[
        str | None, typer.Option(help="A Hugging Face name, a folder, a server's spec or file.py:function.")
    ] = None,
    input_: Annotated[
        str | None,
        typer.Option("--input", help="Documents, seed tasks or topics: a file, a folder or hf:NAME."),
    ] = None,
    set_: Sets = None,
    resume: Resume = False,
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


@app.command()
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


@app.command()
def serve(
    env: Env,
    port: Annotated[int, typer.Option(help="The port. 0 takes any that is free.")] = 8000,
    host: Annotated[
        str, typer.Option(help="The address. Any but loopback needs SPICEGYM_SERVE_TOKEN.")
    ] = "127.0.0.1",
    mcp: Annotated[bool, typer.Option("--mcp", help="Speak MCP, and not OpenEnv's protocol.")] = False,
    arg: Args = None,
    set_: Sets = None,
) -> None:
    """Offer an environment to OpenEnv clients, or to MCP clients."""
    if mcp:
        from spicegym.envs.adapters.mcp import serve
    else:
        from spicegym.envs.adapters.openenv import serve

    limits = parse_pairs("--set", set_, reserved=("env", "env_args", "host", "port"))
    serve(env, env_args=parse_pairs("--arg", arg), host=host, port=port, **limits)


@app.command()
def doctor() -> None:
    """Say what this machine can run, and how to get the rest."""
    from spicegym.cli.doctor import describe_machine

    for name, finding in describe_machine().items():
        show(f"{name:18} {finding}")


@contextlib.contextmanager
def _measuring(out: str | None) -> Iterator[None]:
    # An environment's own prints must not spoil the JSON.
    with advising_resume(out), contextlib.redirect_stdout(sys.stderr):
        yield


def _read_action() -> str | None:
    lines: list[str] = []
    while not lines or lines[-1].endswith("\\"):
        try:
            lines.append(input(". " if lines else "> "))
        except EOFError:
            break
    return "\n".join(line.removesuffix("\\") for line in lines) if lines else None
