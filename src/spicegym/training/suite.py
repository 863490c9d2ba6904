"""A training run's before-and-after table, on the suite that its settings name."""

from typing import TYPE_CHECKING

from spicegym.arguments import check_whole
from spicegym.benchmarks.evaluation.comparison import Comparison, compare_parts
from spicegym.benchmarks.evaluation.suites import Suite, open_suite
from spicegym.benchmarks.evaluation.summary import problem_of, summarise, summarise_suite
from spicegym.episode import Episode, scored
from spicegym.training.settings import TrainSettings

if TYPE_CHECKING:
    from spicegym.training.loop import Training

_BEFORE, _AFTER = "suite before", "suite after"
_COUNTS, _SAMPLING = ("episodes", "samples"), ("max_new_tokens", "temperature")
Played = dict[str, list[Episode]]
"""Each part's episodes."""


def suite_of(settings: TrainSettings) -> Suite | None:
    if settings.suite is None:
        return None
    arguments = dict(settings.suite_args)
    counts = {key: check_whole(key, arguments.pop(key), least=1) for key in arguments.keys() & _COUNTS}
    sampling = {key: arguments.pop(key) for key in arguments.keys() & _SAMPLING}
    return open_suite(
        settings.suite, arguments, sampling, episodes=counts.get("episodes"), samples=counts.get("samples")
    )


def measure_before(training: "Training", suite: Suite) -> None:
    """Of the starting model, ahead of any warm-up."""
    if not training.steps_done:
        _add_result(training, _BEFORE, _play(training, suite, _BEFORE), suite.weights)


def measure_after(training: "Training", suite: Suite) -> Comparison | None:
    """Tasks that the run trained on leave the first result too, so that both are of the same tasks."""
    after = {name: training.never_trained_on(own) for name, own in _play(training, suite, _AFTER).items()}
    logged = {name: training.tested(f"{_BEFORE}, {name}") for name in after}
    before, weights = {}, {}
    for name, own in after.items():
        problems = set(map(problem_of, own))
        before[name] = [episode for episode in logged[name] if problem_of(episode) in problems]
        if set(map(problem_of, scored(own))) & set(map(problem_of, scored(before[name]))):
            weights[name] = suite.weights[name]
    if not weights:
        del training.position.evaluations[_BEFORE]
        return None
    weights = {name: weight / sum(weights.values()) for name, weight in weights.items()}
    _add_result(training, _BEFORE, before, weights)
    _add_result(training, _AFTER, after, weights)
    return compare_parts(before, after, weights)


def _play(training: "Training", suite: Suite, label: str) -> Played:
    return {name: training.play_plan(plan, f"{label}, {name}") for name, plan in suite.plans.items()}


def _add_result(training: "Training", label: str, played: Played, weights: dict[str, float]) -> None:
    """Not by `add_evaluation`, which would put it on the trackers' curve of the test split."""
    results = {name: summarise(played[name]) for name in weights}
    training.position.evaluations[label] = summarise_suite(results, weights).as_dict()
