"""Self-Challenging (arXiv:2506.01716): a model writes tasks for its tools, and trains on those that hold up.

A small model cannot write a usable task at first, so it begins by imitating the rule-based challenger.
"""

import functools
import logging
from collections import Counter
from collections.abc import Container, Iterable
from typing import Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from spicegym.agents import Runner
from spicegym.envs.tools.calc.env import CalcEnv
from spicegym.envs.tools.challenge.env import SelfChallengeEnv, tool_env
from spicegym.envs.tools.challenge.flaws import Flaw
from spicegym.envs.tools.challenge.proposal import read_proposal
from spicegym.envs.tools.tasks import ToolTask
from spicegym.episode import Group
from spicegym.errors import InputError
from spicegym.factory import EnvFactory
from spicegym.intervals import share_of
from spicegym.llm.specs import ModelSource
from spicegym.progress import progress
from spicegym.runs.codec import read_records
from spicegym.seeds import derive_seed
from spicegym.training import stages
from spicegym.training.loop import Training
from spicegym.training.premises import check_premise
from spicegym.training.recipe import Recipe
from spicegym.training.settings import (
    OF_GRPO,
    RLSettings,
    WarmUpSettings,
)
from spicegym.training.stages import grpo_learner, sft_learner, succeeded

PROPOSALS, KEPT, REPORT = "proposals.jsonl", "kept_tasks.jsonl", "filter.json"
_TASKS_SHOWN = 5
_LEAST_YIELD = 0.01  # The paper's is 0.05, with an 8B model.

_log = logging.getLogger("spicegym")


class Settings(RLSettings, WarmUpSettings):
    steps: int = Field(20, ge=0)
    max_new_tokens: int = Field(32, ge=1)
    temperature: float = Field(0.8, gt=0)
    learning_rate: float = Field(1.5e-5, gt=0)
    checkpoint_every: int = Field(30, ge=1)
    method: Literal["rft", "grpo", "distill"] = "rft"
    """Imitate the executor's own successes, learn from its rewards, or imitate a teacher."""
    teacher: str = "expert"
    """With method=distill, the model whose successes are imitated."""
    warmup_steps: int = Field(30, ge=0)
    warmup_demonstrations: int = Field(6, ge=0)
    """How many of the warm-up's steps add a solved task."""
    proposals: int = Field(192, ge=0)
    """How many tasks the model writes."""
    proposal_tokens: int = Field(128, ge=1)
    """The limit on each reply while it writes them."""
    explore_turns: int = Field(2, ge=0)
    """The most turns in which the challenger tries the tools, before the one that must be a task."""
    attempts: int = Field(0, ge=0)
    """From 2, keep a task only if the model solves it in some of so many tries, and not in all."""
    min_tasks: int = Field(8, ge=0)
    """If fewer are kept, rule-written tasks make up the number."""

    @field_validator("attempts")
    @classmethod
    def _can_differ(cls, attempts: int) -> int:
        if attempts == 1:
            raise ValueError("a task is kept if some tries solve it and some do not, so use 0 or at least 2")
        return attempts

    @field_validator("teacher")
    @classmethod
    def _is_used(cls, teacher: str, others: ValidationInfo) -> str:
        if teacher != "expert" and others.data.get("method") != "distill":
            raise ValueError("it needs method=distill")
        return teacher


def run(training: Training, settings: Settings) -> None:
    if settings.method != "grpo":
        settings.refuse_unused(OF_GRPO, "it needs method=grpo.")
    env = tool_env(training.train_env)
    # These tasks take one line, and a small model would spend most of the run on nine more tries.
    is_one_liner = isinstance(env, CalcEnv) and env.level == 1 and env.code
    turns = {"max_turns": training.train_env.arguments.get("max_turns", 1 if is_one_liner else env.max_turns)}
    teacher = training.open(settings.teacher) if settings.method == "distill" else None
    training.evaluate("before", **turns)
    if settings.warmup_steps and env.task_list:
        imitate_rules(training, settings, turns)
    if not training.has_begun("executor"):
        write_tasks(training, settings, turns)
    own = {**env.world_arguments(), "tasks": training.folder.path / KEPT, "split": "all"}
    own |= {"columns": None} if "columns" in training.train_env.arguments else {}
    train_executor(training, settings, training.runner("executor", teacher, **own, **turns))
    training.evaluate("after", **turns)


def imitate_rules(training: Training, settings: Settings, turns: dict[str, Any]) -> None:
    """The rule tries its solution, and then writes the task.

    The last steps each add one solved task, which shows the executor the form of an action.
    """
    solved = training.batches(training.runner("demonstrations", "expert", **turns), 1, 1)
    with _challenger(training, settings, "warm-up", "expert", turns) as writing:
        written = training.batches(writing, group_size=1)

        def collect(step: int) -> list[Group]:
            shows = settings.warmup_steps - step <= settings.warmup_demonstrations
            return [*written(step), *(solved(step) if shows else ())]

        stages.warm_up(training, settings, collect, select=succeeded)
    if not training.has_begun("executor"):
        training.evaluate("warm-up", **turns)


def write_tasks(training: Training, settings: Settings, turns: dict[str, Any]) -> None:
    """Have the model propose tasks, and save those that are kept, with a count of why the rest were not."""
    records = _propose(training, settings, turns)
    kept = _kept(records)
    report: dict[str, Any] = {"proposed": len(records), "errors": sum(bool(r["error"]) for r in records)}
    fell = Counter(record["info"].get("flaw") for record in records)
    fell[Flaw.REPEATED.label] += fell[""] - len(kept)  # The model wrote them twice.
    report |= {"fell": {flaw.label: fell[flaw.label] for flaw in Flaw}, "kept_from_model": len(kept)}
    training.position.memory["samples"] = [task.instruction for task in kept.values()][:_TASKS_SHOWN]
    causes = ", ".join(f"{name} {count}" for name, count in report["fell"].items() if count) or "none"
    _log.info(f"kept {len(kept)} of the model's {len(records)} tasks; rejected: {causes}")
    if records:
        check_premise(
            training,
            "executor",
            "the share of the challenger's tasks that pass the filter",
            lambda: share_of(len(kept), len(records) - report["errors"]),
            above=_LEAST_YIELD,
            advice=f"Rejected: {causes}. Raise warmup_steps or proposal_tokens, or use a larger model.",
        )
    added: dict[str, ToolTask] = {}
    if (missing := settings.min_tasks - len(kept)) > 0 and tool_env(training.train_env).task_list:
        with _challenger(training, settings, "top-up", "expert", turns, written=kept) as runner:
            added = _kept(group[0].record() for group in runner.collect(missing))
        _log.warning(
            f"Only {len(kept)} of the model's tasks were kept, so {len(added)} written by rule are added."
        )
    if not kept and not added:
        raise InputError(
            f"No task was kept ({causes}). Raise proposals or proposal_tokens, or use a larger model."
        )

    def save() -> None:
        training.folder.write_json(REPORT, report | {"kept_from_rule": len(added)})
        with training.folder.replacing(KEPT) as draft:
            authors = (("model", kept), ("rule", added))
            draft.write_text("".join(t.as_line(author=by) for by, own in authors for t in own.values()))

    training.world.on_leader(save)


def train_executor(training: Training, settings: Settings, runner: Runner) -> None:
    by_reward = settings.method == "grpo"
    training.stage(
        "executor",
        settings.steps,
        grpo_learner(training, settings) if by_reward else sft_learner(training),
        training.batches(runner),
        select=lambda episode: by_reward or episode.success,
    )


def _propose(training: Training, settings: Settings, turns: dict[str, Any]) -> list[dict[str, Any]]:
    """The challenger's episodes. They are saved batch by batch, so that a resumed run goes on from there."""

    def saved() -> list[dict[str, Any]]:
        lines = [line for line, _ in read_records(training.folder.path / PROPOSALS)]
        training.folder.write_lines(PROPOSALS, lines)  # Without any that a kill cut short.
        return lines

    records = training.world.on_leader(saved)
    # A copy of one of the environment's own tasks is not the model's work, and may be a held-out one.
    written = {task.key for task in tool_env(training.train_env.given(split="all")).task_list}
    training.model.sampling = settings.sampling()  # For when it tries a task as the executor.
    tries = {"executor": training.model, "attempts": settings.attempts} if settings.attempts else {}
    with (
        _challenger(
            training, settings, "challenge", training.model, turns, written=written, **tries
        ) as runner,
        progress("writing tasks", settings.proposals, len(records)) as advance,
    ):
        while count := min(settings.concurrency, settings.proposals - len(records)):
            runner.groups_drawn = len(records)
            batch = [group[0].record() for group in runner.collect(count)[:count]]
            training.world.on_leader(functools.partial(training.folder.append, PROPOSALS, batch))
            records += batch
            for _ in batch:
                advance()
    return records


def _challenger(
    training: Training,
    settings: Settings,
    purpose: str,
    player: ModelSource,
    turns: dict[str, Any],
    written: Container[str] = (),
    **env_args: Any,
) -> Runner:
    env = training.train_env
    env_args |= {"env": env.source, "env_args": env.arguments | turns, "written": written}
    env_args["follow_lead"] = False  # Nothing here learns from this reward, and any new task is of use.
    changes = {"seed": derive_seed(settings.seed, purpose), "max_new_tokens": settings.proposal_tokens}
    env_args["max_turns"] = settings.explore_turns + 1
    return training.shared_runner(EnvFactory(SelfChallengeEnv), player, env_args, **changes)


def _kept(records: Iterable[dict[str, Any]]) -> dict[str, ToolTask]:
    tasks = (read_proposal(record["turns"][-1]["action"]) for record in records if record["success"])
    return {task.key: task for task in tasks if task}


recipe = Recipe(run, Settings, env="ToolUse-Calc-v0", writes=(PROPOSALS, KEPT, REPORT))
