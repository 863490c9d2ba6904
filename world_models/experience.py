"""What an experience model is, and the simplest one."""

from abc import ABC, abstractmethod
from typing import Self

from spicegym.errors import InfrastructureError, InputError
from spicegym.world_models.buffer import ReplayBuffer
from spicegym.world_models.transitions import Result, Situation, Transition, words


class MalformedPredictionError(InfrastructureError):
    """No try gave a prediction that can be used."""


class ExperienceModel(ABC):
    """Predicts what an action leads to. Calls that are awaited together may be batched."""

    def __init__(self, buffer: ReplayBuffer) -> None:
        if not isinstance(buffer, ReplayBuffer):
            raise InputError(f"Expected a ReplayBuffer, not {buffer!r:.60}. ReplayBuffer.load opens a file.")
        self.buffer = buffer

    @abstractmethod
    async def predict(self, situation: Situation) -> Result: ...

    def __deepcopy__(self, memo: object) -> Self:
        return self


class RetrievalExperience(ExperienceModel):
    """Gives the result of the most similar real transition, unchanged. It is the baseline."""

    async def predict(self, situation: Situation) -> Result:
        return self._nearest(situation).result

    def _nearest(self, situation: Situation) -> Transition:
        if not (found := self.buffer.search(situation, 1)):
            raise InputError("The buffer holds no real transition to predict from. Add recorded episodes.")
        return found[0]


class WaryRetrieval(RetrievalExperience):
    """Pays what another task was paid only on a page that has the words by which this task differs.

    Otherwise the solution of any one recorded task would be paid on them all.
    """

    async def predict(self, situation: Situation) -> Result:
        nearest = self._nearest(situation)
        shown = words(situation.page) if situation.history else []
        result = nearest.result
        if set(words(situation.task)) <= {*words(nearest.situation.task), *shown}:
            return result
        return result._replace(reward=min(result.reward, 0.0), success=False)
