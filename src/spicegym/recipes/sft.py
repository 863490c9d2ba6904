"""Supervised fine-tuning on a teacher's successful episodes, by default the expert's, or on traces."""

import itertools
import logging
from collections.abc import Callable
from typing import Annotated

from pydantic import BeforeValidator, Field

from spicegym.agents.learners.turns import requests_of, turn_tokens
from spicegym.episode import Episode, Turn
from spicegym.errors import ContextOverflowError, InputError
from spicegym.llm.local.model import LocalModel
from spicegym.runs.config import anchored
from spicegym.seeds import text_key
from spicegym.tasks import Task, read_tasks
from spicegym.text import words
from spicegym.training import offline
from spicegym.training.loop import Training
from spicegym.training.recipe import Recipe
from spicegym.training.settings import TrainSettings
from spicegym.training.stages import sft_learner, succeeded
from spicegym.world_models.real import prompts_of

_log = logging.getLogger("spicegym")


class Settings(TrainSettings):
    teacher: str = "expert"
    """The model whose successful episodes are imitated."""
    group_size: int = Field(4, ge=1)
    traces: Annotated[str | None, BeforeValidator(anchored)] = None
    """A file of questions and responses to imitate, in place of a teacher."""


def run(training: Training, settings: Settings) -> None:
    if settings.traces is not None:
        _imitate_traces(training, settings, settings.traces)
        return
    teacher = training.batches(training.runner("sft", settings.teacher), same_seed=False)
    training.evaluate("before")
    training.stage("sft", settings.steps, sft_learner(training), teacher, select=succeeded)
    training.evaluate("after")


def _imitate_traces(training: Training, settings: Settings, source: str) -> None:
    """Each row's `response` to its `prompt`, or else to its `question`. The environment only measures."""
    if settings.teacher != "expert":
        raise InputError("traces and teacher both say what to imitate. Set one of them.")
    rows = read_tasks(source, required=("question", "response"), optional=("prompt",))
    is_held_out = _finder_of_tests(training)
    allowed = [_example(row, settings) for row in rows if not is_held_out(row.text("question"))]
    if not allowed:
        raise InputError(f"Every question in {source} is held out for testing. Set eval_episodes=0.")
    if held_out := len(rows) - len(allowed):
        _log.info(f"{held_out} of {len(rows)} traces are on held-out tasks, and are left out.")
    if not (examples := [[example] for example in allowed if _fits(example, training.model)]):
        raise InputError(f"No trace in {source} fits the model's context. Raise max_context.")
    if too_long := len(allowed) - len(examples):
        _log.warning(f"{too_long} of {len(rows)} traces are past the model's context, and are left out.")
    training.evaluate("before")
    learner = sft_learner(training)
    size = settings.tasks_per_step * settings.group_size
    offline.learn_from(training, "sft", settings.steps, learner, examples, size)
    training.evaluate("after")


def _example(row: Task, settings: Settings) -> Episode:
    turn = Turn(row.text("prompt") or row.text("question"), row.text("response"), 1.0)
    key, info = text_key(row.text("question")), {"success": True}
    return Episode(row.where, turns=[turn], info=info, sampling=settings.sampling(), task_key=key)


def _fits(example: Episode, model: LocalModel) -> bool:
    """A trace that lost its end would teach reasoning that never answers."""
    try:
        (tokens,) = turn_tokens(model, example)
    except ContextOverflowError:
        return False
    (request,) = requests_of(example, model.sampling)
    return len(tokens.reply) == len(model.chat.written_ids(request, example.turns[0].reply))


def _finder_of_tests(training: Training) -> Callable[[str], bool]:
    """Whether a test prompt holds a question's words. The traces may well be the environment's tasks too."""
    tests = training.test_env
    if tests is None:
        return lambda question: False
    prompts = [words(prompt) for prompt in prompts_of(tests.source, env_args=tests.arguments)]
    text = "\0".join(f" {' '.join(prompt)} " for prompt in prompts)
    # They spare most questions a search of the whole text.
    pairs = {pair for prompt in prompts for pair in itertools.pairwise(prompt)}

    def is_held_out(question: str) -> bool:
        own = words(question)
        return pairs.issuperset(itertools.pairwise(own)) and f" {' '.join(own)} " in text

    return is_held_out


recipe = Recipe(run, Settings)
