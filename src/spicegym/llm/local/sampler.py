"""What draws a trainable model's replies: this process, unless a server does."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from spicegym.llm.batching import Batcher
from spicegym.llm.chat import ChatFormat
from spicegym.llm.local.cpu_layers import PackedWeights
from spicegym.llm.local.earlier_turns import EarlierTurns
from spicegym.llm.local.network import Network
from spicegym.llm.local.prefix_tree import Ids
from spicegym.llm.local.sampling import Draft, sample
from spicegym.llm.local.weights import MasterWeights
from spicegym.model import Request


@dataclass(frozen=True)
class Drawn:
    ids: Ids
    logprobs: tuple[float, ...]
    cut_off: bool
    version: int


class Sampler(ABC):
    is_remote = False
    holds_other_weights = False
    """Whether it needs an `update` before its first reply."""

    @abstractmethod
    async def draw(self, request: Request, prompt: Ids) -> Drawn: ...

    @abstractmethod
    def update(self, weights: MasterWeights, version: int) -> None:
        """Take up the weights as they are now."""

    def make_room(self) -> bool:
        """Free memory for the learner, and say whether it now takes an `update` to sample again."""
        return False

    def hand_over(self, weights: MasterWeights) -> None:  # noqa: B027 - optional
        """Training has ended well."""

    def close(self) -> None:  # noqa: B027 - optional
        """Stop any request or server of ours."""


class InProcess(Sampler):
    """`network` is the learner's own, or if `is_copy`, a whole copy of one that FSDP has spread out."""

    def __init__(self, network: Network, chat: ChatFormat, is_copy: bool = False) -> None:
        self._network, self._chat, self._is_copy = network, chat, is_copy
        self._batcher = Batcher(self._sample)
        self._turns = EarlierTurns()
        self._packed = PackedWeights(network.module)
        self._version = 0

    async def draw(self, request: Request, prompt: Ids) -> Drawn:
        settings = request.sampling
        limit = self._chat.room(prompt, settings.max_context, settings.max_new_tokens)
        has_ended = functools.partial(self._has_ended, settings.stop)
        earlier = request.previous and request.previous.tokens
        before = earlier.prompt if earlier else ()
        draft = Draft(prompt, request.seed, settings.temperature, limit, has_ended, before, settings.top_p)
        version = await self._batcher.submit(draft)
        return Drawn(tuple(draft.ids), tuple(draft.logprobs), not draft.ended, version)

    def make_room(self) -> bool:
        self._turns.clear()
        self._packed.drop()
        return False

    @torch.no_grad()
    def update(self, weights: MasterWeights, version: int) -> None:
        for name, tensor in weights.in_use() if self._is_copy else ():
            self._network.module.get_parameter(name).copy_(tensor)
        self.make_room()
        self._version = version

    def _sample(self, drafts: list[Draft]) -> Iterator[list[tuple[int, int]]]:
        self._packed.make()
        for finished in sample(self._network, drafts, self._turns):
            yield [(index, self._version) for index in finished]

    def _has_ended(self, stop: Sequence[str], ids: Sequence[int]) -> bool:
        if ids[-1] in self._chat.stop_ids:
            return True
        if not stop:
            return False
        # A token holds at least one byte, and a character at most four.
        tail = self._chat.decode(ids[-4 * max(map(len, stop)) - 1 :])
        return any(text in tail for text in stop)
