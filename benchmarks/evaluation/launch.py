"""From the caller's arguments to an evaluation."""

from collections.abc import Iterable, Mapping
from typing import Any

from spicegym.arguments import check_whole
from spicegym.benchmarks.evaluation.plan import EvalSettings, Plan, on_split, refuse_trained_tasks
from spicegym.benchmarks.evaluation.playing import Agent, Out, check_resumable, play_plan
from spicegym.benchmarks.evaluation.suites import find_suite, play_suite, weights
from spicegym.benchmarks.evaluation.summary import Evaluation
from spicegym.errors import InputError
from spicegym.factory import EnvFactory, EnvSource
from spicegym.llm.specs import ModelSource
from spicegym.runs.folder import RunFolder
from spicegym.runs.launch import keeping_format
from spicegym.settings import AgentSource


@keeping_format
def evaluate(
    env: EnvSource,
    model: ModelSource,
    *,
    agent: AgentSource | None = None,
    env_args: Mapping[str, Any] | None = None,
    split: str | None = None,
    episodes: int | None = None,
    samples: int = 1,
    out: Out = None,
    resume: bool = False,
    **settings: Any,
) -> Evaluation:
    """Play each task once, greedily: those of a suite, the test split, or a given `tasks=` or `corpus=`.

    `episodes` plays a seeded sample of the tasks, or goes round them again with new seeds. `samples` plays
    each of those several times, at temperature 1 unless that is set. `resume` goes on with the run in `out`.
    `agent` is a command or an `async` function that plays each episode, and whose calls `model` answers.
    """
    if episodes is not None:
        episodes = check_whole("episodes", episodes, least=1)
    if (samples := check_whole("samples", samples, least=1)) > 1:
        settings = {"temperature": 1.0, **settings}
    check_resumable(out, resume)
    if agent is not None:
        settings["agent"] = agent
    parsed = EvalSettings.parse(settings)
    parsed.check_agent()
    if (suite := find_suite(env)) is None:
        plan = Plan.checked(on_split(EnvFactory(env, env_args), split), episodes, samples, settings)
        return play_plan(plan, _cleared(model, parsed, [plan], out), out, resume, "evaluating")

    if env_args or split or episodes or parsed.seed:
        raise InputError(
            f"{env} fixes its tasks, so it takes no --arg, --split, --episodes or seed. "
            "To change them, evaluate one of its environments."
        )
    plans = {entry.env: entry.plan(samples, settings) for entry in suite}
    player = _cleared(model, parsed, plans.values(), out)
    config = {
        "env": env,
        "model": player.name,
        "episodes": sum(entry.episodes for entry in suite),
        "samples": samples,
        "environments": weights(suite),
        "settings": parsed.model_dump(exclude_unset=True, exclude_none=True),
    }
    return play_suite(config, lambda name, to: play_plan(plans[name], player, to, resume, name), out, resume)


def _cleared(model: ModelSource, settings: EvalSettings, plans: Iterable[Plan], out: Out) -> Agent:
    """The agent, unless it was trained on these tasks. A run that has begun was cleared then."""
    agent = Agent(model, settings)
    if out is None or not RunFolder(out).holds_run:
        for plan in plans:
            refuse_trained_tasks(plan, agent.name, agent.trained_on)
    return agent
