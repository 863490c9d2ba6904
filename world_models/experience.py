"""What an experience model is, and the simplest one."""

from abc import ABC, abstractmethod
from typing import Self

from spicegym.errors import InfrastructureError, InputError
from spicegym.world_models.buffer import ReplayBuffer
from spicegym.world_models.transitions import Result, Situation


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
        if not (found := self.buffer.search(situation, 1)):
            raise InputError("The buffer holds no real transition to predict from. Add recorded episodes.")
        return found[0].result
