"""Validating now and then during a stage, and keeping its best weights."""

import contextlib
import logging
from collections.abc import Callable, Iterator

from spicegym.agents.learners.learner import Metrics
from spicegym.training import checkpoint
from spicegym.training.state import BEST, RunState

_log = logging.getLogger("spicegym")


@contextlib.contextmanager
def validating(
    run: RunState, stage: str, steps: int, every: int, measure: Callable[[], Metrics]
) -> Iterator[Callable[[], Metrics]]:
    """Gives what to call after each step. With keep=best, the stage ends on its best weights."""
    if not (every and steps):
        yield dict
        return
    keeps_best = run.settings.keep == "best" and not run.is_past(stage)
    bests = run.position.memory.setdefault(BEST, {})

    def validate() -> Metrics:
        done = run.position.steps.get(stage, 0)
        if done % every and done < steps:
            return {}
        means = measure()
        if keeps_best and means["mean_reward"] >= bests.get(stage, means)["mean_reward"]:
            bests[stage] = {"step": run.steps_done, "mean_reward": means["mean_reward"]}
            weights = run.model.weights.state()
            run.best_weights = {key: t.detach().to("cpu", copy=True) for key, t in weights.items()}
        return {f"validation/{name}": value for name, value in means.items()}

    if keeps_best and stage in bests:
        run.best_weights = checkpoint.load_part(run.folder, BEST)
    elif keeps_best:
        validate()  # Training may only make it worse.
    yield validate
    if keeps_best:
        # The checkpoint keeps the last weights, from which more steps would go on.
        run.model.restore(run.best_weights, run.model.version + 1)
        run.best_weights = {}
        _log.info("Keeping step {step}, of validation reward {mean_reward:.3f}".format(**bests[stage]))
