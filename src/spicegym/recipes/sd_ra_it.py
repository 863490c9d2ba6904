"""SD-RA-IT (arXiv:2502.10596): a model learns from the best of its own replies, refusals included.

The gold answer only chooses among them. `targets=gold` is the control, RA-IT, which imitates that answer.
"""

from collections.abc import Sequence
from dataclasses import replace
from random import Random
from typing import Any, Literal

from pydantic import Field, model_validator

from spicegym.agents.curation.work import Record, Rejected
from spicegym.concurrency import gather, run_sync
from spicegym.envs.rag.env import KINDS, USUAL
from spicegym.episode import Episode, Group, Turn
from spicegym.errors import InputError
from spicegym.model import Model
from spicegym.rewards.judges.judge import knockout
from spicegym.training.funnel import FILES, CuratingSettings, Funnel
from spicegym.training.loop import Training
from spicegym.training.recipe import Recipe
from spicegym.training.stages import sft_learner

_RANKING = "\n\n(A right answer is best, a refusal is next, and a wrong answer is worst.)"


class Settings(CuratingSettings):
    steps: int = Field(12, ge=0)
    group_size: int = Field(4, ge=1)
    """Candidates for each prompt but the usual one, which draws one."""
    max_new_tokens: int = Field(16, ge=1)
    temperature: float = Field(0.7, gt=0)
    learning_rate: float = Field(5e-5, gt=0)
    eval_episodes: int = Field(80, ge=0)
    method: Literal["sft", "dpo"] = "sft"
    """Imitate the best reply, or prefer it to a worse one."""
    targets: Literal["own", "gold"] = "own"
    """gold is the control, RA-IT, which imitates the gold answers."""
    judge: str | dict[str, Any] | None = None
    """A model that picks the best reply, in place of the reward."""
    refusals_per_answer: float = Field(0.5, ge=0)
    """The most refusals to keep for each answer."""

    @model_validator(mode="after")
    def _the_control_imitates(self) -> "Settings":
        if self.targets == "gold" and (self.method == "dpo" or self.judge):
            raise InputError(
                "targets=gold imitates the gold answers. It cannot go with method=dpo or a judge."
            )
        return self


def run(training: Training, settings: Settings) -> None:
    funnel, judge = Funnel(training, settings), training.open(settings.judge) if settings.judge else None
    training.evaluate("before")
    if settings.targets == "gold":
        examples = funnel.sift(funnel.draw([{}], "expert"), lambda group, record: [_gold(group[0], record)])
    else:
        options = [{"prompt": kind} for kind in _kinds(settings)]
        groups = funnel.draw(options, review=lambda drawn: run_sync(gather(ranked(g, judge) for g in drawn)))
        allowed = refusals_to_keep(groups, settings)
        examples = funnel.sift(
            groups, lambda group, record: _select(funnel, settings, allowed, group, record)
        )
    if settings.method == "dpo":
        funnel.learn("dpo", funnel.dpo, examples)
    else:
        funnel.learn("sft", lambda: sft_learner(training), examples)


async def ranked(group: Group, judge: Model | None) -> Group:
    """Notes the `winner` in the first episode, whose prompt is the usual one. A cut-off reply never wins."""
    first, winner = group[0], None
    whole = [n for n, episode in enumerate(group) if not episode.cut_off]
    if judge:
        task, replies = first.turns[0].observation + _RANKING, [group[n].turns[0].action for n in whole]
        if (index := await knockout(judge, task, replies, first.hidden, first.seed or 0)) is not None:
            winner = whole[index]
    elif whole:
        winner = max(whole, key=lambda n: group[n].reward)
    first.info["winner"] = winner
    return group


def refusals_to_keep(groups: Sequence[Group], settings: Settings) -> set[int | None]:
    """A model that is seldom right would learn to refuse everything. Needed refusals are kept first."""
    winners = [(g[0], g[g[0].info["winner"]]) for g in groups if g[0].info["winner"] is not None]
    refused = [first for first, winner in winners if winner.info["refused"]]
    answers = len(winners) - len(refused) if settings.judge else sum(w.info["correct"] for _, w in winners)
    most = int(settings.refusals_per_answer * answers)
    return {first.task for first in sorted(refused, key=lambda first: first.info["answer_present"])[:most]}


def _kinds(settings: Settings) -> list[str]:
    return [kind for kind in KINDS for _ in range(1 if kind == USUAL else settings.group_size)]


def _select(
    funnel: Funnel, settings: Settings, allowed: set[int | None], group: Group, record: Record
) -> Group:
    first = group[0]
    messages = [{"role": "user", "content": first.turns[0].observation}]
    record.update(prompt=messages, answer=first.hidden, answer_present=first.info["answer_present"])
    if first.info["winner"] is None:
        raise Rejected("malformed", "Every reply was cut off, or the judge gave no verdict.")
    winner = group[first.info["winner"]]
    if winner.info["wrong"] and not settings.judge:
        raise Rejected("wrong", "No whole reply was right, and none was a refusal.")
    if winner.info["refused"] and first.task not in allowed:
        raise Rejected("too_many_refusals", "The best reply is a refusal, past refusals_per_answer.")
    turns = [winner.turns[0]]
    record.update(chosen=turns[0].reply.with_thinking, chosen_from=_kinds(settings)[first.info["winner"]])
    if settings.method == "dpo":
        others = [e for e in group if e.turns[0].action != turns[0].action]
        if not (losers := [e for e in others if settings.judge or e.reward < winner.reward]):
            raise Rejected("no_loser", "Every reply was as good as the best.")
        turns.append(Random(first.seed).choice(losers).turns[0])
        record["rejected"] = turns[1].reply.with_thinking
    return [funnel.example(messages, turn) for turn in turns]


def _gold(episode: Episode, record: Record) -> Episode:
    record["chosen"] = episode.hidden
    return replace(episode, turns=[Turn(episode.turns[0].observation, episode.hidden, 1.0)])


recipe = Recipe(run, Settings, env="RAG-v0", only_env=True, writes=FILES)
