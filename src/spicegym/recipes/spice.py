"""SPICE (arXiv:2510.24684): one model writes questions on a corpus, answers them, and learns from both.

A small model cannot write a usable question at first, so it begins by imitating labelled ones.
"""

import contextlib
import functools
import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean, median
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from spicegym.agents.learners.learner import Learner
from spicegym.agents.rollout.play import Assignment
from spicegym.envs.spice import sources
from spicegym.envs.spice.env import PASSAGE_WORDS, REFERENCE
from spicegym.envs.spice.flaws import repeat_key, source_of
from spicegym.envs.spice.proposal import read_proposal
from spicegym.episode import Episode, Group
from spicegym.errors import InputError
from spicegym.factory import EnvFactory
from spicegym.rewards.answers.question import Question
from spicegym.runs.codec import read_records
from spicegym.runs.folder import METRICS
from spicegym.seeds import derive_seed
from spicegym.tasks.reader import Source
from spicegym.training import stages
from spicegym.training.gains import Measure, add_gains, add_means
from spicegym.training.loop import SCHEDULES, Collect, Training
from spicegym.training.recipe import Recipe, Setup
from spicegym.training.settings import OF_GRPO, RLSettings, WarmUpSettings
from spicegym.training.stages import WARM_UP, grpo_learner, sft_learner

SELF_PLAY, CONTROL = "self-play", "control"
TEST_QUESTIONS, CONTROL_MODEL = "test_questions.jsonl", "control_model"
_WARMUP_SENTENCES, _QUESTIONS_SHOWN = 2, 5
_ATTEMPTS_IF_IMITATING = 4
_MEASURES: dict[str, Measure] = {"success": lambda e: e.success, "F1": lambda e: e.info.get("f1")}
Examples = Callable[[int], list[Group]]
"""From a number to the labelled passage drawn then: a group of its answers, and one of its questions."""


class Settings(RLSettings, WarmUpSettings):
    learner: Literal["imitation", "grpo"] = "imitation"
    """How both roles learn: from each valid question and its answer, or as in the paper."""
    steps: int = Field(20, ge=0)
    learning_rate: float = Field(3e-5, gt=0)
    """Of self-play. With learner=grpo the default is grpo's, and with lora_rank ten times as much."""
    lr_warmup_steps: int = Field(2, ge=0)
    max_new_tokens: int = Field(44, ge=1)
    temperature: float = Field(0.5, gt=0)
    eval_episodes: int = Field(200, ge=0)
    warmup_steps: int = Field(40, ge=0)
    warmup_questions: str | None = None
    """A file of questions with their passages, for the warm-up. By default, 960 bundled ones."""
    train_challenger: bool = True
    """With false, a frozen copy from the start of self-play writes the questions."""
    questions_per_passage: int = Field(0, ge=0)
    """How many of a passage's valid questions train the reasoner. 0 is all."""
    control: bool = False
    """Also train a copy of the warmed-up model by more warm-up, for as long as self-play took."""
    control_steps: int = Field(0, ge=0)
    """The control's steps, where a busy machine would mislead the clock. 0 goes by the clock."""

    @model_validator(mode="before")
    @classmethod
    def _grpo_has_its_own_defaults(cls, values: dict[str, Any]) -> dict[str, Any]:
        """To give one of GRPO's settings is to choose it."""
        if values.get("learner", "grpo" if values.keys() & OF_GRPO else "imitation") != "grpo":
            return values
        rate = RLSettings.parse({"lora_rank": values.get("lora_rank") or 0}).learning_rate
        return {"learner": "grpo", "temperature": 0.7, "learning_rate": rate, "lr_warmup_steps": 0} | values

    @model_validator(mode="after")
    def _check_unused(self) -> Self:
        if not self.control:
            self.refuse_unused(["control_steps"], "it needs control=true.")
        if not self.warmup_steps:
            self.refuse_unused(["warmup_questions"], "it needs warmup_steps.")
        if self.learner == "imitation":
            self.refuse_unused(OF_GRPO, "it needs learner=grpo.")
        return self


def run(training: Training, settings: Settings) -> None:
    if settings.control and not (settings.warmup_steps and settings.steps):
        raise InputError("control needs warmup_steps and steps, or it compares nothing.")
    if settings.steps:  # What self-play would refuse is told before the warm-up's minutes are spent.
        training.train_env.given(**_as_challenger(training)).count_tasks()
    labelled = labelled_examples(training, settings) if settings.warmup_steps else contextlib.nullcontext()
    with labelled as examples:
        choose_test(training)
        training.evaluate("before")
        if examples:
            stages.warm_up(training, settings, _in_steps(examples, settings), schedule=SCHEDULES["linear"])
            if not training.has_begun(SELF_PLAY):
                training.evaluate(WARM_UP)
        self_play(training, settings, examples)
        if examples and settings.control:
            train_control(training, settings, _in_steps(examples, settings))
    training.evaluate("after")
    add_means(training, "F1", _MEASURES["F1"])
    add_gains(training, "by the warm-up", "before", WARM_UP, _MEASURES)
    if settings.steps:
        add_gains(training, "by self-play", WARM_UP if examples else "before", "after", _MEASURES)
    add_gains(training, "over the control", CONTROL, "after", _MEASURES)


def choose_test(training: Training) -> None:
    """Natural questions, if the corpus has some. A run keeps the test that it began with."""
    arguments, is_new = training.train_env.arguments, not training.steps_done
    is_natural = training.position.memory.setdefault("tests_natural_questions", is_new)
    if not (is_natural and training.test_env) or arguments.get("tasks") is not None:
        return
    if (corpus := arguments.get("corpus")) is None:
        training.test_env = _on_questions(training, sources.QUESTIONS["test"])
        return
    columns, length = arguments.get("columns"), arguments.get("passage_words", PASSAGE_WORDS)
    train, test = (sources.passages(corpus, columns, split, length) for split in ("train", "test"))
    if rows := [task.row() for task in sources.held_out_questions(corpus, train, test)]:
        training.world.on_leader(lambda: training.folder.write_lines(TEST_QUESTIONS, rows))
        training.test_env = _on_questions(training, training.folder.path / TEST_QUESTIONS)


@contextlib.contextmanager
def labelled_examples(training: Training, settings: Settings) -> Iterator[Examples]:
    file = settings.warmup_questions or sources.QUESTIONS["train"]
    tasks, by_passage = sources.ready_tasks(file, None, "all"), defaultdict[str, list[int]](list)
    for number, task in enumerate(tasks):
        by_passage[task.text].append(number)
    env, passages = _on_questions(training, file), list(by_passage.values())
    # Only imitated, so nothing need examine them.
    asking = {"role": "challenger", "guards": False, "by_sentence": settings.learner == "imitation"}

    def asked_about(numbers: list[int]) -> list[int]:
        """The questions on a few sentences, since each sentence is a prompt to compute."""
        source = {n: source_of(tasks[n].question, tasks[n].text) for n in numbers}
        richest = dict(Counter(source.values()).most_common(_WARMUP_SENTENCES))
        return [number for number in numbers if source[number] in richest]

    def examples(drawn: int) -> list[Group]:
        epoch, place = divmod(drawn, len(passages))
        order = random.Random(derive_seed(settings.seed, WARM_UP, epoch))
        numbers = order.sample(passages, len(passages))[place]
        roles = (reasoner, numbers), (challenger, asked_about(numbers))
        return [
            runner.play([Assignment(f"{group}", task, drawn, member) for member, task in enumerate(own)])
            for group, (runner, own) in enumerate(roles, 2 * (drawn % settings.tasks_per_step))
        ]

    with (
        training.shared_runner(env, "expert", {}) as reasoner,
        training.shared_runner(env, "expert", asking) as challenger,
    ):
        yield examples


def _in_steps(examples: Examples, settings: Settings) -> Collect:
    size = settings.tasks_per_step
    return lambda step: [group for place in range(size) for group in examples(step * size + place)]


def _on_questions(training: Training, file: Source) -> EnvFactory:
    open_book = training.train_env.arguments.get("open_book", True)
    return EnvFactory(training.train_env.source, {"tasks": file, "open_book": open_book})


def _as_challenger(training: Training) -> dict[str, Any]:
    return {"role": "challenger", "examiner": training.config.env_args.get("examiner")}


def self_play(training: Training, settings: Settings, examples: Examples | None) -> None:
    memory, imitates = training.position.memory, settings.learner == "imitation"
    asked = set(memory.setdefault("asked", []))
    challenger = None
    if not settings.train_challenger:
        start = training.warmed_up if settings.warmup_steps else training.model.source
        challenger = training.open(start)
        training.model.sampling = settings.sampling()  # It now plays only as the environment's second model.
    attempts = _ATTEMPTS_IF_IMITATING if imitates else settings.group_size
    runner = training.runner(
        SELF_PLAY,
        challenger,
        **_as_challenger(training),
        reasoner=training.model,
        attempts=training.train_env.arguments.get("attempts", attempts),
        by_sentence=imitates,
        asked=asked,
    )
    play = training.batches(runner, same_seed=not imitates)  # The seed picks the sentence.

    def collect(step: int) -> list[Group]:
        proposals, answers = list(play(step)[: settings.tasks_per_step]), list[Group]()
        for group in proposals:
            valid = [episode for episode in group if episode.success]
            count = min(settings.questions_per_passage or len(valid), len(valid))
            answers += [episode.children for episode in random.Random(group[0].seed).sample(valid, count)]
            asked.update(map(repeat_key, _questions(valid)))
        if imitates and examples:  # Its own questions are few and alike, and alone would narrow both roles.
            labelled = examples(settings.warmup_steps * settings.tasks_per_step + step)
            answers += [[replace(episode, role=REFERENCE) for episode in group] for group in labelled]
        return proposals + answers

    def is_learned(episode: Episode) -> bool:
        if episode.role != "challenger":
            return episode.role == (REFERENCE if imitates else "reasoner")
        # The questions that the paper pays: those that the reasoner gets right only sometimes.
        return settings.train_challenger and (not imitates or 0 < episode.info.get("pass_rate", 0) < 1)

    def review(episodes: Sequence[Episode]) -> dict[str, float]:
        """Remember a step as it is trained on, since `collect` may run ahead of the checkpoint."""
        proposals = [episode for episode in episodes if episode.role == "challenger"]
        valid = [episode for episode in proposals if episode.success]
        memory["asked"] = sorted({*memory["asked"], *map(repeat_key, _questions(valid))})
        shown = [f"{q.text} -> {q.answer}" for q in _questions({e.group: e for e in valid}.values())]
        memory["samples"] = [*memory.get("samples", []), *shown][-_QUESTIONS_SHOWN:]
        rates = {"pass_rate": fmean(episode.info["pass_rate"] for episode in valid)} if valid else {}
        return {"valid_share": len(valid) / len(proposals)} | rates

    learner: Learner = sft_learner(training) if imitates else grpo_learner(training, settings)
    schedule = SCHEDULES["linear" if imitates else "constant"]
    training.stage(
        SELF_PLAY, settings.steps, learner, collect, select=is_learned, describe=review, schedule=schedule
    )


def _questions(proposals: Iterable[Episode]) -> list[Question]:
    return [question for episode in proposals if (question := read_proposal(episode.turns[0].action))]


def train_control(training: Training, settings: Settings, examples: Collect) -> None:
    """Compute is matched by the clock, which also counts self-play's sampling and its examiner."""
    lines = training.world.on_leader(
        lambda: [line for line, _ in read_records(training.folder.path / METRICS)]
    )
    usual = median(line["seconds"] for line in lines if line["stage"] == WARM_UP)
    taken = sum(line["seconds"] for line in lines if line["stage"] == SELF_PLAY)
    model = training.second_model(CONTROL, training.warmed_up)
    rate = settings.learning_rate if settings.learner == "imitation" else settings.warmup_learning_rate
    training.stage(
        CONTROL,
        settings.control_steps or math.ceil(taken / usual),
        sft_learner(training, rate, model),
        lambda step: examples(settings.warmup_steps + step),
        schedule=functools.partial(training.lr_share, usual=SCHEDULES["linear"]),
    )
    training.save_model(CONTROL_MODEL, model)
    training.evaluate(CONTROL, model)


def _tuned(setup: Setup) -> dict[str, float]:
    """Passes of this size hold an open book's passage with its questions, and recompute few layers."""
    small = {"warmup_learning_rate": 2e-4, "micro_batch_tokens": 640}
    return small if setup.env_args.get("open_book", True) and setup.has_small_model else {}


recipe = Recipe(
    run,
    Settings,
    only_env=True,
    sets_arguments=("role", "challenger", "reasoner", "asked", "by_sentence"),
    passes_arguments=("examiner",),
    writes=(TEST_QUESTIONS, CONTROL_MODEL),
    defaults=_tuned,
)
