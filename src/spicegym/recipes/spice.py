"""SPICE (arXiv:2510.24684): one model writes questions on a corpus, answers them, and learns from both.

A small model cannot write a usable question at first, so it begins by imitating the rule-based players.
"""

import math
import random
from collections.abc import Iterable, Sequence
from statistics import fmean, median

from pydantic import Field

from spicegym.envs.spice.flaws import repeat_key
from spicegym.envs.spice.proposal import read_proposal
from spicegym.episode import Episode, Group, clusters_of, scored
from spicegym.errors import InputError
from spicegym.intervals import paired_difference
from spicegym.rewards.answers.question import Question
from spicegym.runs.codec import SavedEpisode, read_records, validated
from spicegym.runs.folder import EVALUATIONS, METRICS
from spicegym.training import stages
from spicegym.training.loop import Collect, Training
from spicegym.training.recipe import Recipe
from spicegym.training.settings import RLSettings, WarmUpSettings
from spicegym.training.stages import WARM_UP, grpo_learner, sft_learner

_WARMUP_ANSWERS, _WARMUP_QUESTIONS = 8, 4
_QUESTIONS_SHOWN = 5


class Settings(RLSettings, WarmUpSettings):
    steps: int = Field(12, ge=0)
    tasks_per_step: int = Field(2, ge=1)
    max_new_tokens: int = Field(44, ge=1)
    temperature: float = Field(0.7, gt=0)
    warmup_steps: int = Field(30, ge=0)
    train_challenger: bool = True
    """With false, a frozen copy from the start of self-play writes the questions."""
    questions_per_passage: int = Field(0, ge=0)
    """How many of a passage's valid questions train the reasoner. 0 is all."""
    control: bool = False
    """Also train a copy of the warmed-up model by more warm-up, for as long as self-play took."""


def run(training: Training, settings: Settings) -> None:
    if settings.control and not (settings.warmup_steps and settings.steps and training.test_env):
        raise InputError("control needs warmup_steps, steps and held-out tasks, or it compares nothing.")
    if settings.steps:  # What self-play would refuse is told before the warm-up's minutes are spent.
        training.train_env.given(role="challenger").count_tasks()
    training.evaluate("before")
    if settings.warmup_steps:
        stages.warm_up(training, settings, rule_examples(training, settings))
        if not training.has_begun("self-play"):
            training.evaluate(WARM_UP)
    self_play(training, settings)
    if settings.control:
        train_control(training, settings)
    training.evaluate("after")
    if settings.steps:
        add_gain(training, "success gained by self-play", WARM_UP if settings.warmup_steps else "before")
    if settings.control:
        add_gain(training, "success gained over the control", "control")


def rule_examples(training: Training, settings: Settings) -> Collect:
    # One purpose, so one order of passages: the roles share each passage's computation.
    answering = training.runner("warm-up", "expert")
    asking = training.runner(
        "warm-up", "expert", role="challenger", guards=False
    )  # Only imitated, not scored.
    answers = training.batches(answering, group_size=_WARMUP_ANSWERS, same_seed=False)
    questions = training.batches(asking, group_size=_WARMUP_QUESTIONS, same_seed=False)
    return lambda step: [*answers(step), *questions(step)[: settings.tasks_per_step]]


def self_play(training: Training, settings: Settings) -> None:
    memory = training.position.memory
    asked = set(memory.setdefault("asked", []))
    challenger = None
    if not settings.train_challenger:
        start = training.warmed_up if settings.warmup_steps else training.model.source
        challenger = training.open(start)
        training.model.sampling = settings.sampling()  # It now plays only as the environment's second model.
    attempts = training.train_env.arguments.get("attempts", settings.group_size)
    runner = training.runner(
        "self-play", challenger, role="challenger", reasoner=training.model, attempts=attempts, asked=asked
    )
    play = training.batches(runner)

    def collect(step: int) -> list[Group]:
        proposals, answers = list(play(step)[: settings.tasks_per_step]), []
        for group in proposals:
            valid = [episode for episode in group if episode.success]
            count = min(settings.questions_per_passage or len(valid), len(valid))
            answers += [episode.children for episode in random.Random(group[0].seed).sample(valid, count)]
            asked.update(map(repeat_key, _questions(valid)))
        return proposals + answers

    def review(episodes: Sequence[Episode]) -> dict[str, float]:
        """Remember a step as it is trained on, since `collect` may run ahead of the checkpoint."""
        proposals = [episode for episode in episodes if episode.role == "challenger"]
        valid = [episode for episode in proposals if episode.success]
        memory["asked"] = sorted({*memory["asked"], *map(repeat_key, _questions(valid))})
        shown = [f"{q.text} -> {q.answer}" for q in _questions({e.group: e for e in valid}.values())]
        memory["samples"] = [*memory.get("samples", []), *shown][-_QUESTIONS_SHOWN:]
        rates = {"pass_rate": fmean(episode.info["pass_rate"] for episode in valid)} if valid else {}
        return {"valid_share": len(valid) / len(proposals)} | rates

    learner = grpo_learner(training, settings)
    roles = ("challenger", "reasoner") if settings.train_challenger else ("reasoner",)
    training.stage(
        "self-play",
        settings.steps,
        learner,
        collect,
        select=lambda episode: episode.role in roles,
        describe=review,
    )


def train_control(training: Training, settings: Settings) -> None:
    """Compute is matched by the clock, which also counts self-play's sampling and its examiner."""
    lines = training.world.on_leader(
        lambda: [line for line, _ in read_records(training.folder.path / METRICS)]
    )
    usual = median(line["seconds"] for line in lines if line["stage"] == WARM_UP)
    steps = math.ceil(sum(line["seconds"] for line in lines if line["stage"] == "self-play") / usual)
    model, examples = training.second_model("control", training.warmed_up), rule_examples(training, settings)
    learner = sft_learner(training, settings.warmup_learning_rate, model)
    training.stage("control", steps, learner, lambda step: examples(settings.warmup_steps + step))
    training.evaluate("control", model)


def add_gain(training: Training, name: str, baseline: str) -> None:
    """The paired difference in held-out success, from the result `baseline` to the result `after`."""
    first, last = training.world.on_leader(
        lambda: [_tested(training, label) for label in (baseline, "after")]
    )
    before = {(episode.task, episode.seed): episode.success for episode in first}
    if paired := [episode for episode in training.unseen(last) if (episode.task, episode.seed) in before]:
        was, now = [before[e.task, e.seed] for e in paired], [e.success for e in paired]
        training.add_result(name, paired_difference(was, now, clusters_of(paired)))


def _tested(training: Training, label: str) -> list[Episode]:
    """From the log, since a resumed run does not play its earlier tests again."""
    lines = read_records(training.folder.path / EVALUATIONS)
    saved = (
        validated(SavedEpisode, line, where) for line, where in lines if line["stage"] == f"test, {label}"
    )
    return scored([episode.as_episode() for episode in saved])


def _questions(proposals: Iterable[Episode]) -> list[Question]:
    return [question for episode in proposals if (question := read_proposal(episode.turns[0].action))]


recipe = Recipe(run, Settings, only_env=True, sets_arguments=("role", "challenger", "reasoner", "asked"))
