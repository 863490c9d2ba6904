"""Thinking mid-training (arXiv:2601.21343): imitate text with thoughts in it, then think to predict text."""

import contextlib
import math
from collections.abc import Iterable
from typing import Any, Literal

from pydantic import Field

from spicegym.agents.pretraining import thoughts
from spicegym.agents.rollout.play import Assignment
from spicegym.concurrency import gather, run_sync
from spicegym.episode import Episode, Group, Turn, by_group
from spicegym.errors import InputError
from spicegym.factory import EnvFactory
from spicegym.intervals import Estimate
from spicegym.llm.local import scratch
from spicegym.llm.local.scratch import bare_text_tokenizer
from spicegym.recipes.self_improving_pretraining import UNJUDGED, BareTextSettings
from spicegym.runs.folder import INITIAL_MODEL, RunFolder
from spicegym.seeds import derive_seed
from spicegym.training import offline, premises
from spicegym.training.loop import SCHEDULES, Training
from spicegym.training.recipe import Recipe
from spicegym.training.recorded import FROM_SCRATCH, UNTRAINED, RecordedSettings, starting_model
from spicegym.training.settings import Config, PremiseSettings, RLSettings
from spicegym.training.stages import grpo_learner, sft_learner

ANNOTATED = "annotated.jsonl"
_PREDICTING: dict[str, Any] = {"criterion": "prediction", "instruct": False}
_TOKENIZER_CHUNKS, _VOCABULARY = 1000, 1024


class Settings(BareTextSettings, RLSettings, RecordedSettings, PremiseSettings):
    group_size: int = Field(8, ge=2)
    method: Literal["thinking", "next-token"] = "thinking"
    """next-token is the control: the same texts without thoughts, and no GRPO."""
    teacher: str | None = None
    """A model that puts thoughts into your own text, in replies of at most 512 tokens."""
    chunks: int = Field(16_000, ge=1)
    """The most texts to annotate."""
    sft_steps: int = Field(100, ge=1)
    """Steps of imitating the annotated texts."""
    sft_learning_rate: float = Field(2e-5, gt=0)
    """The peak learning rate of SFT."""


_FROM_SCRATCH = {
    "steps": 20,
    "tasks_per_step": 16,
    "max_new_tokens": 48,
    "learning_rate": 1e-4,
    "sft_steps": 1400,
    "sft_learning_rate": 3e-3,
    "width": 96,  # At 64 it learns to count, but on most runs not to name what it has counted.
    "eval_episodes": 200,
    "checkpoint_every": 200,
}


def prepare(folder: RunFolder, config: Config[Settings], env: EnvFactory) -> str:
    settings = config.settings
    if settings.method == "thinking" and not settings.teacher and not _has_stories(env):
        raise InputError("Your own text needs a model to put thoughts into it. Name one with teacher=.")
    if config.model != FROM_SCRATCH:
        settings.refuse_unused(["layers", "width"], f"it is for a new model, and not {config.model}.")
    if _halves(env)[0] < 1:
        raise InputError("Half of the tasks are imitated and half are predicted, so there must be two.")
    if config.model == FROM_SCRATCH and not (folder.path / UNTRAINED).exists():
        chunks = _chunks(env, range(min(_TOKENIZER_CHUNKS, _halves(env)[0])), settings.seed)
        texts = (thoughts.annotate_story(*chunk) if _has_stories(env) else "".join(chunk) for chunk in chunks)
        size = {"layers": settings.layers, "width": settings.width}
        with folder.replacing(UNTRAINED) as draft:
            scratch.build(bare_text_tokenizer(texts, _VOCABULARY), draft, **size, seed=settings.seed)
    return starting_model(folder, config)


def run(training: Training, settings: Settings) -> None:
    training.evaluate("before", **_PREDICTING)
    thinks = settings.method == "thinking" and settings.steps > 0
    learner = sft_learner(training, settings.sft_learning_rate)
    examples = annotated(training, settings)
    offline.learn_from(
        training,
        "sft",
        settings.sft_steps,
        learner,
        examples,
        settings.batch_size,
        schedule=SCHEDULES["linear"],
        preparatory=thinks,
    )
    if thinks:
        if not training.has_begun("grpo"):
            training.save_model(INITIAL_MODEL)
        training.evaluate("after sft", **_PREDICTING)
        predict(training, settings)
    training.evaluate("after", **_PREDICTING)


def annotated(training: Training, settings: Settings) -> list[Group]:
    """The first half's texts, each as a reply to nothing, so that all of its tokens are learned."""
    env, at_once = training.train_env, offline.tasks_at_once(training, 1)
    count, thinks = min(settings.chunks, _halves(env)[0]), settings.method == "thinking"
    teacher = None
    if thinks and settings.teacher and not training.is_past("annotate"):
        teacher = training.open(settings.teacher)

    async def example(task: int, prefix: str, suffix: str) -> Group:
        text = prefix + suffix
        if teacher:
            text = await thoughts.annotate(teacher, text, derive_seed(settings.seed, "annotate", task))
        elif thinks:
            text = thoughts.annotate_story(prefix, suffix)
        is_kept = not thinks or thoughts.only_adds_thoughts(text, prefix + suffix)
        turn = Turn("", text, float(is_kept), cut_off=not _has_stories(env))
        return [Episode(str(task), task=task, turns=[turn], info={"success": is_kept})]

    def batch(step: int) -> list[Group]:
        tasks = range(step * at_once, min(count, (step + 1) * at_once))
        chunks = zip(tasks, _chunks(env, tasks, settings.seed), strict=True)
        return training.world.on_leader(lambda: run_sync(gather(example(n, *own) for n, own in chunks)))

    steps = math.ceil(count / at_once)
    groups = offline.gather(training, "annotate", ANNOTATED, steps, batch, logged=False)
    if not (kept := [group for group in groups if group[0].success]):
        raise InputError(
            f"The teacher changed the text or added no thought, in all {count} chunks. Use a stronger one. "
            f"Its last reply was: {groups[-1][0].turns[0].action[:200]!r}"
        )
    return kept


def predict(training: Training, settings: Settings) -> None:
    """Dr. GRPO on the second half."""
    runner, (first, count) = training.runner("predict", None, **_PREDICTING), _halves(training.train_env)

    def play(start: int, tasks: int) -> list[Group]:
        work = [
            Assignment(str(n), first + runner.seed_for("task", n) % count, runner.seed_for(n), member)
            for n in range(start, start + tasks)
            for member in range(settings.group_size)
        ]
        return by_group(runner.play(work))

    def collect(step: int) -> list[Group]:
        return play(step * settings.tasks_per_step, settings.tasks_per_step)

    def predicted() -> Estimate:
        groups = play(0, settings.premise_tasks)
        return premises.share([float(any(episode.success for episode in own)) for own in groups], groups)

    advice = "Raise max_new_tokens if thoughts are cut off. Otherwise raise sft_steps, or lower suffix_words."
    name = "the share of groups with a right prediction"
    premises.check_premise(training, "grpo", name, predicted, above=0, advice=advice)
    learner = grpo_learner(training, settings)
    training.stage("grpo", settings.steps, learner, collect, open_ended=not _has_stories(training.train_env))


def _has_stories(env: EnvFactory) -> bool:
    return env.arguments.get("corpus") is None and env.arguments.get("tasks") is None


def _halves(env: EnvFactory) -> tuple[int, int]:
    count = env.given(**_PREDICTING, **UNJUDGED).count_tasks() or 0
    return count // 2, count - count // 2


def _chunks(env: EnvFactory, tasks: Iterable[int], seed: int) -> list[tuple[str, str]]:
    """Each task's prefix and suffix."""
    with contextlib.closing(env.given(**_PREDICTING, **UNJUDGED)()) as opened:
        own: Any = opened.unwrapped
        starts = (own.reset(seed=derive_seed(seed, "chunk", n), options={"task": n}) for n in tasks)
        return [(prefix, own.expert_action()) for prefix, _ in starts]


recipe = Recipe(
    run,
    Settings,
    env="Continuation-v0",
    only_env=True,
    model=FROM_SCRATCH,
    sets_arguments=("criterion", "instruct"),
    writes=(UNTRAINED, ANNOTATED),
    defaults=lambda setup: _FROM_SCRATCH if setup.model == FROM_SCRATCH else {},
    prepare=prepare,
)
