"""RLHI: DPO on pairs made from chat logs, with a description of the user in the prompt.

A reply that drew feedback is rewritten, and the rewrite is preferred to it. Elsewhere a reward model that
reads the persona ranks new replies. `personas=shuffled` is the control.
"""

import re
from random import Random
from typing import Literal

from pydantic import Field

from spicegym.agents.curation.work import Record, Rejected
from spicegym.concurrency import run_sync
from spicegym.envs.chat.env import reward_model_for_a_log
from spicegym.episode import Group, Turn
from spicegym.errors import InputError
from spicegym.rewards.thoughts import without_thinking
from spicegym.training.funnel import FILES, CuratingSettings, Funnel
from spicegym.training.loop import Training
from spicegym.training.recipe import Recipe, Setup

_ANSWERS_THE_FEEDBACK = re.compile(
    r"(?i)\b(?:sorry|apolog\w+|you(?:['’]re| are) (?:\w+ )?(?:right|correct)|my (?:mistake|bad)"
    r"|revised|rewritten|rewrite|corrected version|pointing (?:\w+ )?out"
    r"|(?:previous|whole) (?:reply|response))\b"
)


class Settings(CuratingSettings):
    limit: int = Field(120, ge=1)
    steps: int = Field(20, ge=0)
    group_size: int = Field(6, ge=2)
    max_new_tokens: int = Field(40, ge=1)
    temperature: float = Field(0.8, gt=0)
    learning_rate: float = Field(2e-5, gt=0)
    eval_episodes: int = Field(80, ge=0)
    personas: Literal["own", "shuffled"] = "own"
    """shuffled is the control: each pair gets a random record's persona."""
    min_rejected_score: float | None = None
    """Drop a pair whose rejected reply scores less."""
    max_gap: float | None = Field(None, gt=0)
    """Drop a pair whose scores differ by more than this."""
    min_rejected_length: int = Field(0, ge=0)
    """Drop a pair whose rejected reply has fewer characters."""
    max_length_ratio: float = Field(3.0, ge=1)
    """How many times as long as the rejected reply the chosen one may be."""


def check(setup: Setup) -> None:
    if "tasks" in setup.env_args:
        reward_model_for_a_log(setup.env_args.get("reward_model"))


def run(training: Training, settings: Settings) -> None:
    funnel = Funnel(training, settings)
    training.evaluate("before")
    groups = funnel.draw([{"rewrite": True}] * settings.group_size)
    if settings.personas == "shuffled" and len({group[0].info["persona"] for group in groups}) < 2:
        raise InputError("personas=shuffled would change nothing, as these records have no two personas.")
    donors = Random(settings.seed).sample(groups, len(groups)) if settings.personas == "shuffled" else groups
    personas = {own[0].task: donor[0].info["persona"] for own, donor in zip(groups, donors, strict=True)}

    def select(group: Group, record: Record) -> Group:
        exchange, info = run_sync(funnel.env.exchange_at(group[0].task)), group[0].info
        if flaw := next((episode.info["flaw"] for episode in group if episode.info["flaw"]), ""):
            raise Rejected("malformed", flaw)
        record["method"] = "rewrite" if info["is_feedback"] else "reward"
        logged = Turn("", exchange.reply, info["logged_score"]) if info["is_feedback"] else None
        chosen, rejected = pair([episode.turns[0] for episode in group], logged, settings)
        messages = exchange.context(personas[group[0].task])  # Without the feedback.
        examples = [funnel.example(messages, turn) for turn in (chosen, rejected)]
        if examples[0].turns[0].tokens == examples[1].turns[0].tokens:
            raise Rejected("not_better", "The two replies are alike up to max_new_tokens.")
        record.update(
            prompt=messages, chosen=chosen.reply.with_thinking, rejected=rejected.reply.with_thinking
        )
        return examples

    funnel.learn("dpo", funnel.dpo, funnel.sift(groups, select))


def pair(replies: list[Turn], logged: Turn | None, settings: Settings) -> tuple[Turn, Turn]:
    """The best reply, against the logged one that it rewrites or else against the worst."""
    rejected = logged or min(replies, key=lambda turn: turn.reward)
    if not (usable := [turn for turn in replies if without_thinking(turn.action)]):
        raise Rejected("malformed", "Every reply was empty.")
    if logged and not (usable := [t for t in usable if not _ANSWERS_THE_FEEDBACK.search(t.action[:200])]):
        raise Rejected("apology", "Every rewrite refers to the feedback, so none would do as a first reply.")
    longest = settings.max_length_ratio * max(len(rejected.action), 100)
    if not (usable := [turn for turn in usable if len(without_thinking(turn.action)) <= longest]):
        raise Rejected("length", "Every reply is past max_length_ratio.")
    chosen = max(usable, key=lambda turn: turn.reward)
    scores = f"The scores are {chosen.reward:.3g} and {rejected.reward:.3g}."
    if chosen.reward <= rejected.reward:
        raise Rejected("not_better", scores)
    if settings.min_rejected_score is not None and rejected.reward < settings.min_rejected_score:
        raise Rejected("low_score", scores)
    if settings.max_gap is not None and chosen.reward - rejected.reward > settings.max_gap:
        raise Rejected("wide_gap", scores)
    if len(rejected.action) < settings.min_rejected_length:
        raise Rejected("length", "The rejected reply is under min_rejected_length.")
    return chosen, rejected


recipe = Recipe(run, Settings, env="Chat-v0", only_env=True, writes=FILES, check=check)
