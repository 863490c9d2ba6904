"""SWEET-RL (arXiv:2503.15478): a critic that sees the hidden text ranks each turn's actions, for DPO."""

import functools
import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from random import Random
from typing import Any

from spicegym.agents import DPO, BestOfN
from spicegym.agents.learners import critic as critics
from spicegym.agents.learners.pairs import Pairing, brevity_pairs, drawn_pairs, margin_pairs, success_pairs
from spicegym.agents.learners.turns import requests_of
from spicegym.benchmarks.critics import order_of_pairs
from spicegym.concurrency import gather, run_sync
from spicegym.episode import Episode, Group, Turn
from spicegym.errors import InputError
from spicegym.recipes import grpo, offline, sft, stages
from spicegym.recipes.episode_file import read_groups
from spicegym.recipes.settings import DEFAULT_MODEL
from spicegym.recipes.stages import COLLECTED, HELD_OUT
from spicegym.recipes.sweet_rl_settings import Settings, SmallModel
from spicegym.recipes.training import Training
from spicegym.runs.config import read_config
from spicegym.runs.folder import CONFIG, INITIAL_MODEL
from spicegym.seeds import derive_seed

DEFAULT_ENV = "ColBench-Backend-v0"
TUNED = {DEFAULT_MODEL: SmallModel}
RANKED = "ranked.jsonl"
_MARGIN = 0.1
_EPISODES_FOR_A_HELD_OUT_TASK = 8

WRITES = (*stages.RECORDINGS, RANKED, critics.WEIGHTS, critics.DESCRIPTION)
_log = logging.getLogger("spicegym")


def run(training: Training, settings: Settings) -> None:
    is_judged = _check_env(training, settings)
    earlier = _earlier_episodes(training, Path(settings.episodes_from)) if settings.episodes_from else None
    start = training.model.source if earlier else stages.warm_up(training, settings)
    training.evaluate("before")
    groups, held_out = earlier or collect(training, settings)
    pairs = _pairing(settings, groups, is_judged)
    if settings.method == "rft":
        useful = [group for group in groups if any(episode.success for episode in group)]
    else:
        useful = list(filter(pairs, groups))
    if useful and settings.method == "sweet-rl":
        if not training.has_begun("rank"):
            train_critic(training, settings, start, useful, pairs, held_out)
        rejected = (episode for group in useful for _, episode in pairs(group))
        ranked = rank(training, settings, rejected if settings.ranked_from == "rejected" else chain(*groups))
        useful, pairs = _candidate_pairing(settings, ranked)
    size = settings.turns_per_step if settings.method == "sweet-rl" else settings.tasks_per_step
    pace: dict[str, Any] = {"size": size, "anneal": settings.anneal}
    if not useful:
        _log.warning(
            "No episode was better than another, so the policy learned nothing. Try more warmup_steps."
        )
    elif settings.method == "rft":
        imitator = sft.make_learner(training, settings, settings.learning_rate)
        offline.learn_from(training, "policy", settings.steps, imitator, useful, lambda e: e.success, **pace)
    else:
        options = settings.for_learner(beta=settings.beta, nll_weight=settings.nll_weight)
        learner = DPO(training.model, reference=start, pairs=pairs, **options)
        offline.learn_from(training, "policy", settings.steps, learner, useful, **pace)
    training.evaluate("after")


def collect(training: Training, settings: Settings) -> tuple[list[Group], list[Group]]:
    """The starting model's episodes: to learn from, and on the test side to measure the critic."""
    held_out = math.ceil(settings.eval_episodes / _EPISODES_FOR_A_HELD_OUT_TASK) * (
        settings.method == "sweet-rl"
    )
    return stages.record(training, settings.collected_tasks, held_out, settings.group_size)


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
        options = settings.for_learner(learning_rate=settings.critic_learning_rate, beta=settings.critic_beta)
        options |= {"nll_weight": settings.nll_weight, "reference": start, "pairs": pairs}
        learner = critics.CriticLearner(model, sees_hidden=settings.critic_sees_hidden, **options)
        offline.learn_from(
            training, "critic", settings.critic_steps, learner, groups, size=settings.tasks_per_step
        )
        training.save_model(critics.WEIGHTS, model)
        training.release(model)
    del model, learner

    def describe() -> None:
        description = critics.description(training.folder.path, start, settings.critic_sees_hidden)
        training.folder.write_json(critics.DESCRIPTION, description)
        if held_out and (
            result := order_of_pairs(grpo.open_critic(training, training.folder.path), held_out, pairs)
        ):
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
    at_once = stages.tasks_at_once(training, settings.candidates)
    ranker = functools.cache(
        lambda: BestOfN(training.model, grpo.open_critic(training, training.folder.path), settings.candidates)
    )

    async def candidates(number: int) -> Group:
        request = replace(turns[number], seed=derive_seed(settings.seed, "candidates", number))
        observation = request.messages[-1]["content"]
        return [
            Episode(
                f"turn-{number}",
                turns=[Turn.of(observation, reply, advantage)],
            )
            for reply, advantage in await ranker().candidates(request)
        ]

    def batch(step: int) -> list[Group]:
        numbers = range(len(turns))[step * at_once : (step + 1) * at_once]
        return training.model.world.on_leader(lambda: run_sync(gather(map(candidates, numbers))))

    return offline.gather(training, "rank", RANKED, math.ceil(len(turns) / at_once), batch, logged=False)


def _check_env(training: Training, settings: Settings) -> bool:
    """Refuses one with nothing for the critic to see. Returns whether it is judged."""
    with training.train_env() as env:
        env.reset(seed=0)
        own: Any = env.unwrapped
        if settings.method == "sweet-rl" and settings.critic_sees_hidden and not getattr(own, "hidden", ""):
            raise InputError(
                f"{training.train_env.name} has no hidden text for a critic. "
                "Give it a `hidden` attribute, or set critic_sees_hidden=false."
            )
    return bool(own.metadata.get("judged_reward"))


def _earlier_episodes(training: Training, run: Path) -> tuple[list[Group], list[Group]]:
    then, now = (read_config(folder / CONFIG) for folder in (run, training.folder.path))
    if (run / INITIAL_MODEL).is_dir():
        then["model"] = str((run / INITIAL_MODEL).resolve())
    for key in ("env", "env_args", "model"):
        if then.get(key) != now[key]:
            raise InputError(
                f"The episodes of {run} were played with {key} = {then.get(key)}. Give that too."
            )
    held_out = read_groups(training, run / HELD_OUT) if (run / HELD_OUT).exists() else []
    return read_groups(training, run / COLLECTED), held_out


def _pairing(settings: Settings, groups: Sequence[Group], is_judged: bool) -> Pairing:
    if settings.margin is None and not is_judged and any(map(success_pairs, groups)):
        return brevity_pairs if settings.prefer_short else success_pairs
    return functools.partial(margin_pairs, margin=_MARGIN if settings.margin is None else settings.margin)


def _candidate_pairing(settings: Settings, ranked: Sequence[Group]) -> tuple[list[Group], Pairing]:
    """The groups that give a pair, and how."""
    drawn = functools.partial(
        drawn_pairs, count=settings.pairs_per_turn, best=settings.chosen_from, seed=settings.seed
    )
    apart = functools.partial(drawn, margin=settings.advantage_margin, floor=settings.advantage_floor)
    if useful := list(filter(apart, ranked)):
        return useful, apart
    if useful := list(filter(drawn, ranked)):
        _log.warning(
            "advantage_margin and advantage_floor left no pair, so they are ignored. Raise critic_steps."
        )
    return useful, drawn
