"""What a method rests on, measured before it trains."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from spicegym.errors import InputError
from spicegym.intervals import Estimate

if TYPE_CHECKING:
    from spicegym.training.loop import Loop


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
    found = measure()
    training.add_result(f"premise, {name}", found)
    if found.ci95[0] <= above and training.settings.require_premises:
        raise PremiseError(
            f"This method needs {name} above {above:g}, and it is {found.written('.2f')}. {advice} "
            "To train anyway, add --set require_premises=false."
        )
