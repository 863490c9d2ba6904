"""SWEET-RL (arXiv:2503.15478): a critic that sees the hidden text ranks each turn's actions, for DPO."""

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

from spicegym.agents import DPO, BestOfN
from spicegym.agents.learners import critic as critics
from spicegym.agents.learners.critic import order_of_pairs
from spicegym.agents.learners.pairs import (
    Pair,
    Pairing,
    brevity_pairs,
    drawn_pairs,
    margin_pairs,
    success_pairs,
)
from spicegym.agents.learners.turns import requests_of
from spicegym.concurrency import gather, run_sync
from spicegym.episode import Episode, Group, Turn
from spicegym.errors import InputError
from spicegym.intervals import Estimate, rate_of, share_of
from spicegym.runs.config import read_config
from spicegym.runs.folder import CONFIG, INITIAL_MODEL
from spicegym.seeds import derive_seed
from spicegym.training import offline, stages
from spicegym.training.loop import SCHEDULES, Training
from spicegym.training.offline import COLLECTED, HELD_OUT, read_groups
from spicegym.training.premises import check_premise
from spicegym.training.recipe import Recipe
from spicegym.training.settings import ExpertWarmUpSettings, TrainSettings
from spicegym.training.stages import sft_learner, succeeded

RANKED = "ranked.jsonl"
_MARGIN = 0.1
_EPISODES_FOR_A_TEST_TASK = 8
_MOST_WITHHELD = 48
_log = logging.getLogger("spicegym")
_FOR_EACH_STEP = {"collected_tasks": 4, "critic_steps": 1.5, "ranked_turns": 9}


class Settings(ExpertWarmUpSettings):
    steps: int = Field(40, ge=0)
    group_size: int = Field(6, ge=2)
    max_new_tokens: int = Field(256, ge=1)
    temperature: float = Field(1.0, gt=0)
    learning_rate: float = Field(1e-6, gt=0)
    anneal: bool = False
    """Whether the policy's learning rate falls evenly to 0."""
    eval_episodes: int = Field(400, ge=0)
    checkpoint_every: int = Field(20, ge=1)
    method: Literal["sweet-rl", "dpo", "rft"] = "sweet-rl"
    """sweet-rl, or a baseline with no critic: dpo on whole episodes, or rft, which imitates successes."""
    collected_tasks: int = Field(ge=1)
    """Tasks that the starting model plays. By default, 4 times steps."""
    episodes_from: str | None = None
    """An earlier run whose episodes are used again. Give its environment and starting model too."""
    margin: float | None = Field(None, ge=0)
    """Pair any two episodes whose rewards differ by this, in place of a success and a failure."""
    prefer_short: bool = False
    """The success with the fewest turns also beats longer ones."""
    beta: float = Field(0.1, gt=0)
    """DPO's beta, for the policy."""
    nll_weight: float = Field(0.01, ge=0)
    """The weight of the chosen reply's negative log-likelihood, in both losses."""
    critic_steps: int = Field(ge=1)
    """Updates of the critic. By default, 1.5 times steps."""
    critic_learning_rate: float = Field(1e-6, gt=0)
    """The critic's learning rate."""
    critic_beta: float = Field(0.1, gt=0)
    """DPO's beta, for the critic."""
    critic_sees_hidden: bool = True
    """Whether the critic reads the environment's hidden text."""
    ranked_turns: int = Field(ge=1)
    """Turns at which new actions are ranked. By default, 9 times steps."""
    ranked_from: Literal["failed", "rejected", "all"] = "all"
    """Rank the turns of episodes that did not succeed, of those that lost a pair, or of all."""
    turns_per_step: int = Field(4, ge=1)
    """Ranked turns in an update of the policy."""
    candidates: int = Field(16, ge=2)
    """Actions drawn at each ranked turn."""
    chosen_from: int = Field(8, ge=1)
    """The chosen action is one of the best so many."""
    advantage_margin: float = Field(0.0, ge=0)
    """The chosen action's least lead over the rejected one."""
    advantage_floor: float | None = None
    """The chosen action's least advantage."""
    pairs_per_turn: int = Field(4, ge=1)
    """Pairs drawn from each turn's actions."""

    @model_validator(mode="before")
    @classmethod
    def _stages_grow_with_steps(cls, values: dict[str, Any]) -> dict[str, Any]:
        steps = TrainSettings.parse({"steps": values.get("steps", cls.model_fields["steps"].default)}).steps
        return {name: round(each * max(steps, 1)) for name, each in _FOR_EACH_STEP.items()} | values


# It never succeeds at first, and has few episodes to learn from.
_FOR_A_SMALL_MODEL = {
    "max_new_tokens": 32,
    "learning_rate": 2e-5,
    "anneal": True,
    "warmup_steps": 8,
    "prefer_short": True,  # Asking is free, so it would learn never to submit.
    "beta": 0.2,
    "nll_weight": 1.0,
    "critic_learning_rate": 2e-5,
    # With nll_weight, this holds a right action's advantage near 0, which gives the floor its meaning.
    "critic_beta": 5.0,
    "ranked_from": "failed",
    "chosen_from": 4,
    "turns_per_step": 12,
    "advantage_margin": 0.3,
    "advantage_floor": -0.1,  # Where every candidate is wrong, the best is no example.
    "pairs_per_turn": 2,
}


def run(training: Training, settings: Settings) -> None:
    is_judged = _check_env(training, settings)
    earlier = _earlier_episodes(training, Path(settings.episodes_from)) if settings.episodes_from else None
    start = training.model.source if earlier else stages.warm_up_on_expert(training, settings)
    training.evaluate("before")
    groups, held_out = earlier or collect(training, settings)
    pairs = _pairing(settings, groups, is_judged)
    if settings.method == "rft":
        useful = [group for group in groups if any(episode.success for episode in group)]
    else:
        useful = list(filter(pairs, groups))
    check_premise(
        training,
        "critic" if settings.method == "sweet-rl" else "policy",
        "the share of tasks with an episode to prefer",
        lambda: share_of(len(useful), len(groups)),
        above=0.02,
        advice="Start again with more warmup_steps, or a higher group_size or temperature.",
    )
    if useful and settings.method == "sweet-rl":
        if not training.has_begun("rank"):
            train_critic(training, settings, start, useful, pairs, held_out)
        ranked = rank(training, settings, _to_rank(settings, groups, pairs))
        check_premise(
            training,
            "policy",
            "the share of turns whose candidates differ",
            lambda: rate_of([len({e.turns[0].action for e in g}) > 1 for g in ranked]),
            above=0.1,
            advice="Start again with more candidates, a higher temperature or fewer warmup_steps.",
        )
        useful, pairs = _candidate_pairing(settings, ranked)
    size = settings.turns_per_step if settings.method == "sweet-rl" else settings.tasks_per_step
    pace: dict[str, Any] = {"size": size, "schedule": SCHEDULES["linear" if settings.anneal else "constant"]}
    if not useful:
        _log.warning(
            "No episode was better than another, so the policy learned nothing. Try more warmup_steps."
        )
    elif settings.method == "rft":
        imitator = sft_learner(training)
        offline.learn_from(training, "policy", settings.steps, imitator, useful, select=succeeded, **pace)
    else:
        options = settings.for_learner(beta=settings.beta, nll_weight=settings.nll_weight)
        learner = DPO(training.model, reference=start, pairs=pairs, **options)
        offline.learn_from(training, "policy", settings.steps, learner, useful, **pace)
    training.evaluate("after")


def collect(training: Training, settings: Settings) -> tuple[list[Group], list[Group]]:
    """The starting model's episodes: to learn from, and on the test split to measure the critic."""
    test_tasks = (
        math.ceil(settings.eval_episodes / _EPISODES_FOR_A_TEST_TASK) if settings.method == "sweet-rl" else 0
    )
    return offline.record(training, settings.collected_tasks, test_tasks, settings.group_size)


def train_critic(
    training: Training,
    settings: Settings,
    start: str,
    groups: Sequence[Group],
    pairs: Pairing,
    held_out: Sequence[Group],
) -> None:
    """A fifth of the tasks are withheld, to check that it has learned more than its own pairs."""
    # The critic of an earlier release's run has learned from all of them.
    withholds = training.position.memory.setdefault("withholds_tasks", not training.has_begun("critic"))
    withheld = groups[4::5][:_MOST_WITHHELD] if withholds else []
    description = stages.fit_critic(
        training,
        "critic",
        settings.critic_steps,
        [group for group in groups if not any(group is other for other in withheld)],
        settings.tasks_per_step,
        start=start,
        sees_hidden=settings.critic_sees_hidden,
        learning_rate=settings.critic_learning_rate,
        beta=settings.critic_beta,
        nll_weight=settings.nll_weight,
        pairs=pairs,
    )
    critic = functools.cache(lambda: stages.open_critic(training, training.folder.path))

    def by_reward(group: Group) -> list[Pair]:
        """To put the shorter of two successes first is no sign of a good critic."""
        return [(chosen, rejected) for chosen, rejected in pairs(group) if chosen.reward > rejected.reward]

    def describe() -> None:
        if held_out and (result := order_of_pairs(critic(), held_out, by_reward)):
            training.folder.write_json(critics.DESCRIPTION, description | {"held_out": result})
            low, high = result["ci95"]
            _log.info(
                f"held-out pairs that the critic orders: {result['in_order']:.1%} ({low:.1%} to {high:.1%})"
            )

    def accuracy() -> Estimate:
        result = order_of_pairs(critic(), withheld, by_reward)
        return Estimate(result["in_order"], result["ci95"]) if result else rate_of([])

    training.world.on_leader(describe)
    if withholds:
        check_premise(
            training,
            "rank",
            "the critic's accuracy on withheld pairs",
            lambda: training.world.on_leader(accuracy),
            above=0.5,
            advice="Start again with more collected_tasks and critic_steps, or use method=rft.",
        )


def rank(training: Training, settings: Settings, episodes: Iterable[Episode]) -> list[Group]:
    """A group of new actions at each of a sample of turns. Their rewards are the critic's advantages."""
    turns = [
        replace(request, hidden=episode.hidden)
        for episode in episodes
        for request in requests_of(episode, settings.sampling())
    ]
    turns = Random(derive_seed(settings.seed, "rank")).sample(turns, min(len(turns), settings.ranked_turns))
    at_once = offline.tasks_at_once(training, settings.candidates)
    ranker = functools.cache(
        lambda: BestOfN(
            training.model, stages.open_critic(training, training.folder.path), settings.candidates
        )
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
        return training.world.on_leader(lambda: run_sync(gather(map(candidates, numbers))))

    return offline.gather(training, "rank", RANKED, math.ceil(len(turns) / at_once), batch, logged=False)


def _to_rank(settings: Settings, groups: Sequence[Group], pairs: Pairing) -> Iterable[Episode]:
    if settings.ranked_from == "rejected":
        return (episode for group in groups for _, episode in pairs(group))
    failed = [episode for episode in chain(*groups) if not episode.success]
    return failed if failed and settings.ranked_from == "failed" else chain(*groups)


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


recipe = Recipe(
    run,
    Settings,
    env="ColBench-Backend-v0",
    writes=(*offline.RECORDINGS, RANKED, critics.WEIGHTS, critics.DESCRIPTION),
    defaults=lambda setup: _FOR_A_SMALL_MODEL if setup.has_small_model else {},
)
