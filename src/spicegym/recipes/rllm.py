"""RLLM (arXiv:2603.18886): a judge learns from the policy's own replies, and the policy from that judge."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from random import Random
from typing import Any, Literal

from pydantic import Field

from spicegym.agents.rejudging import rejudge, stop_if_unranked
from spicegym.benchmarks.evaluation import play_tasks, summarise
from spicegym.concurrency import gather, run_sync
from spicegym.envs.composed.attempts import Attempt
from spicegym.episode import Group, scored
from spicegym.intervals import Estimate
from spicegym.model import Model
from spicegym.recipes import j1
from spicegym.rewards.formulas import Matching
from spicegym.rewards.judges.judge import Judge, UnreadableJudgeError
from spicegym.seeds import derive_seed
from spicegym.training import offline, premises, stages
from spicegym.training.loop import Training
from spicegym.training.recipe import MATHS, Recipe
from spicegym.training.stages import grpo_learner, train_grpo

JUDGE, ACCURACY = "judge", "judge.json"
_OF_THE_JUDGE = (
    "judge_model",
    "judge_steps",
    "judge_warmup_steps",
    "collected_tasks",
    "worked",
    "judge_tokens",
    "consistency_weight",
)
_log = logging.getLogger("spicegym")


class Settings(j1.JudgeSettings):
    scoring: Literal["right-wrong", "pointwise", Matching] = "right-wrong"
    """The judge marks each reply alone, or with pivot, pairs or triples compares a group's replies."""
    judge: str | dict[str, Any] | None = None
    """A judge to use as it is, in place of training one."""
    judge_model: str | None = None
    """What the judge is trained from. By default, the policy as it starts."""
    judge_steps: int = Field(30, ge=0)
    """Steps of GRPO for the judge."""
    consistency_weight: float = Field(0.0, ge=0, le=1)
    premise_tasks: int = Field(64, ge=1)

    @property
    def mode(self) -> str:
        return self.scoring if self.scoring in ("right-wrong", "pointwise") else "scores"


def run(training: Training, settings: Settings) -> None:
    if settings.judge:
        settings.refuse_unused(_OF_THE_JUDGE, "judge is used as it is, and none is trained.")
    judge = training.open(settings.judge) if settings.judge else None
    start = stages.warm_up_on_expert(training, settings)
    training.evaluate("before")
    if judge is None:
        if not training.has_begun("policy"):
            train_judge(training, settings, settings.judge_model or start)
        judge = training.open(training.folder.path / JUDGE)
        judge.sampling = replace(settings.sampling(), max_new_tokens=settings.judgment_limit)
    premises.check_premise(
        training,
        "policy",
        "the share of pairs that the judge orders",
        lambda: _order_of_fresh_pairs(training, settings, Judge(judge)),
        above=0.5,
        advice="A judge that is no better pays wrong replies as well as right ones. Set reference=true, or "
        "give it more collected_tasks, judge_warmup_steps or judge_tokens, or a larger judge_model. "
        "If the interval is wide, raise premise_tasks.",
    )
    train_policy(training, settings, judge)
    training.evaluate("after")


def train_judge(training: Training, settings: Settings, start: str) -> None:
    """The environment is the teacher. Each pair has one reply of each label, which balances them."""
    train_env, test_env = j1.own_pairs(training, settings, settings.mode)
    with (
        training.model.learning(),
        stages.playing(
            training, train_env, test_env, validated=False, max_new_tokens=settings.judgment_limit
        ),
    ):  # A server makes room.
        model = training.second_model("judge", start)
        j1.warm_up_judge(training, settings, model)
        j1.train_judge(training, settings, model, settings.judge_steps)
        training.save_model(JUDGE, model)
        if test_env:
            with training.shared_runner(test_env, model, {}, seed=0, temperature=0.0) as runner:
                result = summarise(play_tasks(runner, None, "held-out, judge"))
            training.world.on_leader(lambda: training.folder.write_json(ACCURACY, result.as_dict()))
            _log.info(f"held-out accuracy of the judge: {result.success.written('.1%')}")
        training.release(model)


def _order_of_fresh_pairs(training: Training, settings: Settings, judge: Judge) -> Estimate:
    """It is asked as it will be in training, on new replies, and on new tasks if there are enough."""

    async def scores(pair: Group) -> Sequence[float]:
        task, answer = pair[0].turns[0].observation, pair[0].hidden if settings.reference else ""
        replies, seed = [Attempt.of(episode).exchange for episode in pair], derive_seed(pair[0].seed)
        try:
            if settings.mode == "scores":
                order = Random(seed).choice((1, -1))
                return (await judge.scores(task, replies[::order], answer, seed))[::order]
            ask = judge.rightness if settings.mode == "right-wrong" else judge.score
            return await gather(ask(task, reply, answer, seed) for reply in replies)
        except UnreadableJudgeError:
            return 0.0, 0.0

    groups = premises.sample(training, settings.attempts, after=settings.collected_tasks)
    return premises.in_order(
        groups, lambda pairs: training.world.on_leader(lambda: run_sync(gather(map(scores, pairs))))
    )


def train_policy(training: Training, settings: Settings, judge: Model) -> None:
    scoring, reference = settings.scoring, settings.reference
    if scoring == "right-wrong" or scoring == "pointwise":
        judged = stages.built_on(
            "Judged-v0", training.train_env, judge=judge, mode=scoring, reference=reference
        )
        with stages.playing(training, judged):
            return train_grpo(training, settings, "policy")
    play, comparing = training.batches(training.runner()), Judge(judge)

    def collect(step: int) -> Sequence[Group]:
        groups = play(step)
        entrants = [episode for group in groups for episode in scored(group)]
        run_sync(gather(rejudge(group, comparing, scoring, reference) for group in groups))
        stop_if_unranked(entrants, settings.max_error_rate)
        return groups

    return training.stage("policy", settings.steps, grpo_learner(training, settings), collect)


recipe = Recipe(
    run,
    Settings,
    env=MATHS,
    writes=(*offline.RECORDINGS, JUDGE, ACCURACY),
    defaults=j1.judge_defaults(steps=8, collected_tasks=128, reference=True, judge_steps=2),
)
