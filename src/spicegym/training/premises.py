"""What a method rests on, measured on training tasks before it trains.

Intervals here count tasks, and not templates or documents: the run will draw from these very ones, so
nothing is claimed of others.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from spicegym.agents.learners.advantages import rewards_differ
from spicegym.agents.learners.pairs import best_and_worst
from spicegym.episode import Group, scored, task_of
from spicegym.errors import InputError
from spicegym.intervals import Estimate, rate_of
from spicegym.llm.specs import ModelSource
from spicegym.training.settings import PremiseSettings

if TYPE_CHECKING:
    from spicegym.training.loop import Loop, Training

_MORE_VARIETY = (
    "If every reply fails, raise warmup_steps or max_new_tokens, or take a larger model or easier tasks. "
    "If every reply succeeds, take harder ones."
)


class PremiseError(InputError):
    """The method could not work with this model on these tasks."""


def check_premise(
    training: "Loop", stage: str, name: str, measure: Callable[[], Estimate], *, above: float, advice: str
) -> None:
    """Report `measure`, and stop ahead of `stage` unless its whole interval is `above` a level.

    Measure on training tasks: the test split must not steer a run.
    """
    if training.has_begun(stage):
        return
    own = measure()
    found = training.world.on_leader(lambda: own)  # Rounding must not stop one process alone.
    training.add_result(f"premise, {name}", found)
    if not found.ci95[0] > above and training.settings.require_premises:
        training.report_progress(now=True)
        raise PremiseError(
            f"This method needs {name} above {above:g}, and it is {found.written('.2f')}. {advice} "
            "To train anyway, add --resume --set require_premises=false."
        )


def share(marks: Sequence[float], groups: Sequence[Group]) -> Estimate:
    """The mean of one mark for each of `groups`."""
    return rate_of(marks, [task_of(group[0]) for group in groups])


def sample(
    training: "Training", size: int, player: ModelSource | None = None, *, after: int = 0, **env_args: Any
) -> list[Group]:
    """Groups of scored episodes on `premise_tasks` tasks: those `after` so many that a run has collected."""
    settings = training.settings
    assert isinstance(settings, PremiseSettings)
    with training.passing_runner("collect", player, **env_args) as runner:
        runner.groups_drawn = after
        groups = runner.collect(settings.premise_tasks, size)[: settings.premise_tasks]
    return [kept for group in groups if (kept := scored(group))]


def check_rewards_differ(
    training: "Training", stage: str, advice: str = _MORE_VARIETY, **env_args: Any
) -> None:
    """A method that compares a group's replies learns nothing from one whose rewards are all equal."""

    def measure() -> Estimate:
        groups = sample(training, training.settings.group_size, **env_args)
        return share([float(rewards_differ(group)) for group in groups], groups)

    check_premise(
        training, stage, "the share of groups whose rewards differ", measure, above=0, advice=advice
    )


def in_order(groups: Sequence[Group], score: Callable[[list[Group]], Sequence[Sequence[float]]]) -> Estimate:
    """How often `score` puts a group's best episode above its worst.

    Only this order reaches a gradient. Accuracy over all replies would also pay for knowing the easy tasks.
    """
    pairs = [[best, worst] for group in groups for best, worst in best_and_worst(group)]
    return first_is_higher(score(pairs), pairs)


def first_is_higher(scores: Iterable[Sequence[float]], pairs: Sequence[Group]) -> Estimate:
    """A tie counts half, so chance is 0.5."""
    return share([(1 + (first > second) - (first < second)) / 2 for first, second in scores], pairs)
