"""SWEET-RL (arXiv:2503.15478): a critic that sees the hidden text ranks each turn's actions, for DPO.

A small model never succeeds at first, and so gives no pairs. It begins by briefly imitating the expert.
"""

import functools
import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from random import Random
from typing import Any, Literal

from pydantic import Field, model_validator

from spicegym.agents import DPO, BestOfN, Runner
from spicegym.agents.learners import critic as critics
from spicegym.agents.learners.pairs import Pairing, drawn_pairs, margin_pairs, success_pairs
from spicegym.agents.learners.turns import requests_of
from spicegym.benchmarks.critics import order_of_pairs
from spicegym.concurrency import gather, run_sync
from spicegym.episodes import Episode, Group, Turn
from spicegym.errors import InputError
from spicegym.recipes import grpo, offline, sft
from spicegym.recipes.settings import TrainSettings
from spicegym.recipes.training import Training
from spicegym.seeds import derive_seed

DEFAULT_ENV = "ColBench-Backend-v0"
COLLECTED, HELD_OUT, RANKED = "collected.jsonl", "held_out.jsonl", "ranked.jsonl"
_MARGIN_WITHOUT_SUCCESSES = 0.1
_EPISODES_FOR_A_HELD_OUT_TASK = 8
_FOR_EACH_STEP = {"collected_tasks": 4, "critic_steps": 1, "ranked_turns": 6}

_log = logging.getLogger("spicegym")


class Settings(TrainSettings):
    steps: int = Field(40, ge=0)
    group_size: int = Field(6, ge=2)
    max_new_tokens: int = Field(32, ge=1)
    temperature: float = Field(1.0, gt=0)
    learning_rate: float = Field(1e-5, gt=0)
    eval_episodes: int = Field(400, ge=0)
    checkpoint_every: int = Field(20, ge=1)
    method: Literal["sweet-rl", "dpo", "rft"] = "sweet-rl"
    warmup_steps: int = Field(8, ge=0)
    warmup_tasks: int = Field(16, ge=1)
    warmup_learning_rate: float = Field(1e-4, gt=0)
    collected_tasks: int = Field(0, ge=1)
    episodes_from: str | None = None
    margin: float | None = Field(None, ge=0)
    beta: float = Field(0.1, gt=0)
    nll_weight: float = Field(0.1, ge=0)
    critic_steps: int = Field(0, ge=1)
    critic_learning_rate: float = Field(2e-5, gt=0)
    critic_sees_hidden: bool = True
    ranked_turns: int = Field(0, ge=1)
    ranked_from: Literal["rejected", "all"] = "rejected"
    candidates: int = Field(16, ge=2)
    chosen_from: int = Field(1, ge=1)
    pairs_per_turn: int = Field(4, ge=1)

    @model_validator(mode="before")
    @classmethod
    def _stages_grow_with_steps(cls, values: dict[str, Any]) -> dict[str, Any]:
        steps = TrainSettings.parse({"steps": values.get("steps", cls.model_fields["steps"].default)}).steps
        return {name: each * max(steps, 1) for name, each in _FOR_EACH_STEP.items()} | values


def run(training: Training, settings: Settings) -> None:
    has_expert = _check_env(training, settings)
    earlier = _earlier_episodes(training, settings.episodes_from) if settings.episodes_from else None
    warms_up = settings.warmup_steps and has_expert and not earlier
    start = warm_up(training, settings) if warms_up else training.model.source
    training.evaluate("before")
    groups, held_out = earlier or collect(training, settings)
    pairs = _pairing(settings, groups)
    if settings.method == "rft":
        useful = [group for group in groups if any(episode.success for episode in group)]
    else:
        useful = list(filter(pairs, groups))
    if useful and settings.method == "sweet-rl":
        if "rank" not in training.position.steps:
            train_critic(training, settings, start, useful, pairs, held_out)
        rejected = (episode for group in useful for _, episode in pairs(group))
        ranked = rank(training, settings, rejected if settings.ranked_from == "rejected" else chain(*groups))
        pairs = functools.partial(
            drawn_pairs, count=settings.pairs_per_turn, best=settings.chosen_from, seed=settings.seed
        )
        useful = list(filter(pairs, ranked))
    if not useful:
        _log.warning(
            "No episode was better than another, so the policy learned nothing. Are the tasks too hard?"
        )
    elif settings.method == "rft":
        imitator = sft.make_learner(training, settings, settings.learning_rate)
        offline.learn_from(training, "policy", settings.steps, imitator, useful, lambda e: e.success)
    else:
        learner = DPO(training.model, **_dpo_options(settings, settings.learning_rate, start, pairs))
        offline.learn_from(training, "policy", settings.steps, learner, useful)
    training.evaluate("after")


def warm_up(training: Training, settings: Settings) -> str:
    """Returns the folder of the model that everything else starts from."""
    expert = training.runner("warm-up", "expert")
    training.stage(
        "warm-up",
        settings.warmup_steps,
        sft.make_learner(training, settings, settings.warmup_learning_rate),
        lambda step: training.collect(expert, step, settings.warmup_tasks, 1),
        keep=lambda episode: episode.success,
    )
    if list(training.position.steps) == ["warm-up"]:
        training.save_model("initial_model")
    return str(training.folder.path / "initial_model")


def collect(training: Training, settings: Settings) -> tuple[list[Group], list[Group]]:
    """The starting model's episodes: to learn from, and on the test side to measure the critic."""
    at_once = max(1, settings.concurrency // settings.group_size)

    def play(stage: str, file: str, runner: Runner, tasks: int) -> list[Group]:
        def batch(step: int) -> list[Group]:
            runner.groups_drawn, count = step * at_once, min(at_once, tasks - step * at_once)
            return runner.collect(count, settings.group_size)[:count]

        return offline.gather(
            training, stage, file, math.ceil(tasks / at_once), batch, logged=file == COLLECTED
        )

    groups = play("collect", COLLECTED, training.runner("collect"), settings.collected_tasks)
    if training.test_env is None or settings.method != "sweet-rl":
        return groups, []
    with training.shared_runner(training.test_env, training.model, {}, seed=0) as runner:
        return groups, play(
            "held-out", HELD_OUT, runner, math.ceil(settings.eval_episodes / _EPISODES_FOR_A_HELD_OUT_TASK)
        )


def train_critic(
    training: Training,
    settings: Settings,
    start: str,
    groups: Sequence[Group],
    pairs: Pairing,
    held_out: Sequence[Group],
) -> None:
    with training.model.learning():  # A server that shares the GPU makes room.
        model = training.second_model("critic", start)
        options = _dpo_options(settings, settings.critic_learning_rate, start, pairs)
        learner = critics.CriticLearner(model, sees_hidden=settings.critic_sees_hidden, **options)
        offline.learn_from(training, "critic", settings.critic_steps, learner, groups)
        training.save_model(critics.WEIGHTS, model)
        training.release(model)
    del model, learner

    def describe() -> None:
        description = critics.description(training.folder.path, start, settings.critic_sees_hidden)
        training.folder.write_json(critics.DESCRIPTION, description)
        if measurable := list(filter(pairs, held_out)):
            result = order_of_pairs(grpo.open_critic(training, training.folder.path), measurable, pairs)
            training.folder.write_json(critics.DESCRIPTION, description | {"held_out": result})
            low, high = result["ci95"]
            _log.info(
                f"held-out pairs that the critic orders: {result['in_order']:.1%} ({low:.1%} to {high:.1%})"
            )

    training.model.world.on_leader(describe)


def rank(training: Training, settings: Settings, episodes: Iterable[Episode]) -> list[Group]:
    """A group of new actions at each of a sample of turns. Their rewards are the critic's advantages."""
    turns = [
        replace(request, hidden=episode.hidden)
        for episode in episodes
        for request in requests_of(episode, settings.sampling())
    ]
    turns = Random(derive_seed(settings.seed, "rank")).sample(turns, min(len(turns), settings.ranked_turns))
    at_once = max(1, settings.concurrency // settings.candidates)
    ranker = functools.cache(
        lambda: BestOfN(training.model, grpo.open_critic(training, training.folder.path), settings.candidates)
    )

    async def candidates(number: int) -> Group:
        request = replace(turns[number], seed=derive_seed(settings.seed, "candidates", number))
        observation = request.messages[-1]["content"]
        return [
            Episode(
                f"turn-{number}",
                turns=[Turn(observation, reply.text, advantage, reply.cut_off, reply.tokens)],
            )
            for reply, advantage in await ranker().candidates(request)
        ]

    def batch(step: int) -> list[Group]:
        numbers = range(len(turns))[step * at_once : (step + 1) * at_once]
        return training.model.world.on_leader(lambda: run_sync(gather(map(candidates, numbers))))

    return offline.gather(training, "rank", RANKED, math.ceil(len(turns) / at_once), batch, logged=False)


def _check_env(training: Training, settings: Settings) -> bool:
    """Refuses an environment that has nothing for the critic to see. Returns whether it has an expert."""
    with training.train_env() as env:
        env.reset(seed=0)
        own: Any = env.unwrapped
        if settings.method == "sweet-rl" and settings.critic_sees_hidden and not getattr(own, "hidden", ""):
            raise InputError(
                f"{training.train_env.name} has no hidden text for a critic. "
                "Give it a `hidden` attribute, or set critic_sees_hidden=false."
            )
        try:
            own.expert_action()
        except (AttributeError, InputError):
            return False
    return True


def _earlier_episodes(training: Training, run: str) -> tuple[list[Group], list[Group]]:
    folder = Path(run).expanduser()
    held_out = offline.read_groups(training, folder / HELD_OUT) if (folder / HELD_OUT).exists() else []
    return offline.read_groups(training, folder / COLLECTED), held_out


def _pairing(settings: Settings, groups: Sequence[Group]) -> Pairing:
    if settings.margin is None and any(map(success_pairs, groups)):
        return success_pairs
    margin = _MARGIN_WITHOUT_SUCCESSES if settings.margin is None else settings.margin
    return functools.partial(margin_pairs, margin=margin)


def _dpo_options(settings: Settings, learning_rate: float, reference: str, pairs: Pairing) -> dict[str, Any]:
    shared = {
        key: getattr(settings, key) for key in ("beta", "nll_weight", "max_grad_norm", "micro_batch_tokens")
    }
    return shared | {"learning_rate": learning_rate, "reference": reference, "pairs": pairs}
