"""Self-Improving Pretraining (arXiv:2601.21343): learn from whichever continuation is judged best."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from spicegym.agents import DPO, Runner
from spicegym.agents.learners.learner import Learner, Metrics
from spicegym.agents.pretraining import candidates
from spicegym.agents.rejudging import stop_if_unranked
from spicegym.concurrency import gather, run_sync
from spicegym.episode import Episode, Group, scored
from spicegym.errors import InputError
from spicegym.intervals import Estimate
from spicegym.llm.local.scratch import BARE_TEMPLATE
from spicegym.rewards.formulas import Matching
from spicegym.rewards.judges.judge import Judge
from spicegym.training import premises
from spicegym.training.loop import Training, measure
from spicegym.training.recipe import DEFAULT_MODEL, Recipe, Setup
from spicegym.training.settings import PremiseSettings, TrainSettings
from spicegym.training.stages import sft_learner

UNJUDGED: dict[str, Any] = {"judge": None, "votes": 1}
_PURPOSE = "pretraining"


def _empty_if_none(spec: object) -> object:
    """TOML has no None, so the word must do."""
    return "" if spec in (None, "none") else spec


class BareTextSettings(TrainSettings):
    """The model reads the text alone, as in pretraining, and not a conversation about it."""

    chat_template_kwargs: dict[str, Any] = Field(default_factory=lambda: {"chat_template": BARE_TEMPLATE})

    @field_validator("chat_template_kwargs")
    @classmethod
    def _stays_bare(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {"chat_template": BARE_TEMPLATE} | given


class Settings(BareTextSettings, PremiseSettings):
    method: Literal["dpo", "best", "next-token"] = "dpo"
    """DPO on the best and worst, imitation of the best, or the control, imitation of the suffix."""
    steps: int = Field(12, ge=0)
    tasks_per_step: int = Field(6, ge=1)
    group_size: int = Field(4, ge=1)
    max_new_tokens: int = Field(22, ge=1)
    temperature: float = Field(1.0, gt=0)
    learning_rate: float = Field(2e-5, gt=0)
    suffix: bool = True
    """Whether the original suffix is a candidate."""
    rewriter: Annotated[str, BeforeValidator(_empty_if_none)] = DEFAULT_MODEL
    """A model whose rewrite of the suffix is a candidate, or none."""
    rewrite_tokens: int | None = Field(None, ge=1)
    """The limit on a rewrite. By default, max_new_tokens."""
    matching: Matching = "pairs"
    """Which candidates a judge compares: all pairs, triples, or each with one pivot."""
    beta: float = Field(0.1, gt=0)
    """DPO's beta."""
    eval_episodes: int = Field(48, ge=0)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.group_size + self.suffix + bool(self.rewriter) < 2:
            raise InputError("One rollout has nothing to beat. Raise group_size, or set suffix=true.")
        return self


def run(training: Training, settings: Settings) -> None:
    if training.train_env.arguments.get("criterion") == "prediction":
        raise InputError("The suffix would always be the best prediction. Use thinking-midtraining for that.")
    contest = None if settings.method == "next-token" else _Contest(training, settings)
    training.evaluate("before", instruct=False)
    if contest:
        premises.check_premise(
            training,
            settings.method,
            "the share of suffixes that the judge prefers to their shuffled words",
            contest.prefers_the_suffix,
            above=0.5,
            advice="Pass a judge that can read this text, with --arg judge=.",
        )
        training.stage(
            settings.method,
            settings.steps,
            make_learner(training, settings),
            contest.play,
            select=lambda episode: settings.method == "dpo" or candidates.is_chosen(episode),
            describe=contest.describe,
            open_ended=True,
        )
    else:
        # No judge is asked, so none can cost the control a suffix.
        suffixes = training.runner(_PURPOSE, "expert", instruct=False, **UNJUDGED)
        training.stage(
            settings.method,
            settings.steps,
            make_learner(training, settings),
            lambda step: _play(training, suffixes, "suffix", step, 1),
            open_ended=True,
        )
    training.evaluate("after", instruct=False)


def make_learner(training: Training, settings: Settings) -> Learner:
    if settings.method != "dpo":
        return sft_learner(training)
    options = settings.for_learner(beta=settings.beta, nll_weight=0.0)
    return DPO(training.model, pairs=candidates.chosen_and_rejected, **options)


class _Contest:
    """Each source plays the same prefixes, since the runners have one purpose and so one seed."""

    def __init__(self, training: Training, settings: Settings) -> None:
        self._training, self._settings, arguments = training, settings, training.train_env.arguments
        players: dict[str, Any] = {"rollout": None} | ({"suffix": "expert"} if settings.suffix else {})
        if settings.rewriter:
            model = training.open(settings.rewriter)
            players["rewrite"] = candidates.Rewriter(
                model, settings.rewrite_tokens or settings.max_new_tokens
            )
        self._runners = {
            name: training.runner(_PURPOSE, own, instruct=False) for name, own in players.items()
        }
        judge = arguments.get("judge")
        self._judge = None if judge is None else Judge(judge, arguments.get("votes", 1))
        self._causes: list[str] = []

    def play(self, step: int) -> list[Group]:
        training, settings = self._training, self._settings
        played = (
            _play(training, runner, source, step, settings.group_size if source == "rollout" else 1)
            for source, runner in self._runners.items()
        )
        groups = [[episode for part in parts for episode in part] for parts in zip(*played, strict=True)]
        entrants = [scored(group) for group in groups]
        rankings = training.world.on_leader(
            lambda: run_sync(gather(candidates.rank(own, self._judge, settings.matching) for own in entrants))
        )
        self._causes = [cause for ranking in rankings for cause in ranking.causes]
        for own, ranking in zip(entrants, rankings, strict=True):
            candidates.mark(own, ranking)
        stop_if_unranked([episode for own in entrants for episode in own], settings.max_error_rate)
        return groups

    def prefers_the_suffix(self) -> Estimate:
        real, spoiled = (
            {own[0].group: own for own in premises.sample(self._training, 1, player, instruct=False)}
            for player in ("expert", candidates.Spoiler())
        )
        pairs = [own + spoiled[name] for name, own in real.items() if name in spoiled]
        rankings = self._training.world.on_leader(
            lambda: run_sync(gather(candidates.rank(pair, self._judge, "pairs") for pair in pairs))
        )
        scores = ([score or 0.0 for score in ranking.scores] for ranking in rankings)
        return premises.first_is_higher(scores, pairs)

    def describe(self, episodes: Sequence[Episode]) -> Metrics:
        """The usual means are of the rollouts alone."""
        undecided = self._settings.tasks_per_step - sum(map(candidates.is_chosen, episodes))
        metrics: Metrics = {"undecided": undecided, "unread_comparisons": len(self._causes)}
        for source in self._runners:
            own = [episode for episode in episodes if episode.role == source]
            means = measure(own)
            metrics[f"{source}_wins"] = sum(map(candidates.is_chosen, own))
            if source == "rollout":
                metrics |= {name: means[name] for name in ("mean_reward", "success_rate")}
            else:
                metrics[f"{source}_reward"] = means["mean_reward"]
        return metrics


def _play(training: Training, runner: Runner, source: str, step: int, count: int) -> list[Group]:
    groups = list(training.batches(runner, group_size=count)(step))
    for episode in (episode for group in groups for episode in group):
        episode.role = source
        for turn in episode.turns if source != "rollout" else ():
            turn.cut_off = True  # The text goes on, so no end of it is learned.
    return groups


def defaults(setup: Setup) -> dict[str, Any]:
    """As in the paper, only safety needs other candidates. Elsewhere they would win nearly every contest."""
    is_for_safety = setup.env_args.get("criterion") == "safety"
    return {} if is_for_safety else {"group_size": 16, "suffix": False, "rewriter": ""}


recipe = Recipe(
    run,
    Settings,
    env="Continuation-v0",
    only_env=True,
    model="distilbert/distilgpt2",
    sets_arguments=("instruct",),
    defaults=defaults,
)
