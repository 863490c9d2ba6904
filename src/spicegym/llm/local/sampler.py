"""Drawing a trainable model's replies, many at once: in this process, unless a `Sampler` on servers does.

Calls that wait together become a batch of drafts. Each prompt is read once, then all drafts grow a token at
a time, so that an episode with a short reply goes on while the others are still being drawn. When the
cache would outgrow its budget, some drafts leave the batch, and go on in a later one.
"""

import functools
import logging
import math
import random
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig

from spicegym.concurrency import Batcher
from spicegym.errors import InfrastructureError, InputError
from spicegym.llm.chat import ChatFormat
from spicegym.llm.local.kv_cache import MAX_SEATS, EarlierTurns, KVBudget, LaneCache, Step, with_spare
from spicegym.llm.local.layers import PackedWeights
from spicegym.llm.local.loading import is_out_of_memory
from spicegym.llm.local.network import Network
from spicegym.llm.local.prefix_tree import Ids
from spicegym.llm.local.weights import MasterWeights
from spicegym.model import Request

_log = logging.getLogger("spicegym")
_LEAST_GROWTH = 64
# torch records one graph at a time in a process.
_recording = threading.Lock()


@dataclass(frozen=True)
class Drawn:
    ids: Ids
    logprobs: tuple[float, ...]
    cut_off: bool
    version: int


class Sampler(ABC):
    is_remote = False
    is_exact = False
    """Whether it computes as the learner does. If not, a loss must correct for its probabilities."""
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


@dataclass
class Draft:
    """A reply being drawn. It has its own generator, so its neighbours in a batch do not affect it."""

    prompt: Ids
    seed: int
    temperature: float
    limit: int
    has_ended: Callable[[Sequence[int]], bool]
    earlier_prompt: Ids = ()
    """That of the conversation's last turn."""
    top_p: float = 1.0
    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    ended: bool = False

    def __post_init__(self) -> None:
        self.generator = random.Random(self.seed)

    @property
    def context(self) -> Ids:
        return self.prompt + tuple(self.ids)

    @property
    def growth(self) -> int:
        """The tokens that it is given room for. Most replies end long before their limit."""
        return min(self.limit - len(self.ids), max(_LEAST_GROWTH, len(self.ids), len(self.prompt) // 4))

    @property
    def finished(self) -> bool:
        return self.ended or len(self.ids) >= self.limit


class InProcess(Sampler):
    """`network` is the learner's own, or if `is_copy`, a whole copy of one that FSDP has spread out."""

    def __init__(
        self, network: Network, chat: ChatFormat, budget: KVBudget, *, is_copy: bool, may_round: bool
    ) -> None:
        self._network, self._chat, self._budget, self._is_copy = network, chat, budget, is_copy
        self._longest = budget.tokens - budget.for_earlier_turns if budget.is_given else math.inf
        self._batcher = Batcher(self._sample)
        self._decoder, self._turns = Decoder(network), EarlierTurns(budget)
        self._packed = PackedWeights(network.module, may_round)
        self.is_exact = not self._packed.are_rounded
        self._version = 0

    async def draw(self, request: Request, prompt: Ids) -> Drawn:
        settings = request.sampling
        limit = self._chat.room(prompt, settings.max_context, settings.max_new_tokens)
        if (needed := with_spare(len(prompt) + limit, 1)) > self._longest:
            raise InputError(
                f"A prompt of {len(prompt):,} tokens and a reply of {limit:,} need "
                f"{needed / max(self._longest, 1):.1f} times kv_cache_gb. Raise it, or lower max_new_tokens."
            )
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
        if self._is_copy:
            for name, tensor in weights.in_use():
                self._network.module.get_parameter(name).copy_(tensor)
        self.make_room()
        self._version = version

    def _sample(self, drafts: list[Draft]) -> Iterator[list[tuple[int, int]]]:
        self._packed.make()
        for finished in sample(self._decoder, drafts, self._turns, self._budget):
            yield [(index, self._version) for index in finished]

    def _has_ended(self, stop: Sequence[str], ids: Sequence[int]) -> bool:
        if ids[-1] in self._chat.stop_ids:
            return True
        if not stop:
            return False
        # A token holds at least one byte, and a character at most four.
        tail = self._chat.decode(ids[-4 * max(map(len, stop)) - 1 :])
        return any(text in tail for text in stop)


class Decoder:
    """Runs a network's steps. A GPU replays them as CUDA graphs, or most of its time would go to launches."""

    def __init__(self, network: Network) -> None:
        self.network = network
        # Routing to experts, or any branch on a value, waits for the GPU, which a recording cannot do.
        is_dense = not getattr(network.config, "num_experts_per_tok", None)
        self.replays = network.device.type == "cuda" and network.module._can_compile_fullgraph and is_dense
        self._stream = torch.cuda.Stream(network.device) if self.replays else None
        self._last: torch.cuda.CUDAGraph | None = None
        self._recorded: weakref.WeakKeyDictionary[Step, tuple[torch.cuda.CUDAGraph, Tensor]]
        self._recorded = weakref.WeakKeyDictionary()

    def hidden(self, step: Step) -> Tensor:
        """It holds until the next call."""
        if self.replays and step not in self._recorded:
            self._try_recording(step)
        if not self.replays:
            return step.run(self.network)
        graph, hidden = self._recorded[step]
        graph.replay()
        return hidden

    def _try_recording(self, step: Step) -> None:
        graph, main = torch.cuda.CUDAGraph(), torch.cuda.current_stream(self.network.device)
        assert self._stream
        self._stream.wait_stream(main)
        with _recording, torch.cuda.stream(self._stream):
            if not self._last:
                step.run(self.network)  # Libraries set up their workspace for this stream.
            try:
                # Each graph takes over the last one's memory, which is freed with its last graph.
                pool = self._last.pool() if self._last else None
                graph.capture_begin(pool, capture_error_mode="thread_local")
                try:
                    hidden = step.run(self.network)
                finally:
                    graph.capture_end()
                self._last, self._recorded[step] = graph, (graph, hidden)
            except RuntimeError as error:
                if is_out_of_memory(error):
                    raise
                _log.info("This model samples without CUDA graphs: %s", str(error).partition("\n")[0])
                self.replays = False
        main.wait_stream(self._stream)


def sample(
    decoder: Decoder, drafts: Sequence[Draft], turns: EarlierTurns, budget: KVBudget
) -> Iterator[list[int]]:
    """Fill in `drafts`, yielding after each token the indices of those that it finished."""
    network = decoder.network
    while waiting := {index: draft for index, draft in enumerate(drafts) if not draft.finished}:
        turns.expect(draft.earlier_prompt for draft in waiting.values() if not draft.ids)
        has_turns = turns.tokens or any(draft.earlier_prompt for draft in drafts)
        room = budget.tokens - (budget.for_earlier_turns if has_turns else 0)
        for batch in _batches(waiting, network, room):
            own = [drafts[index] for index in batch]
            if network.shares_prefixes:
                steps = _draw_sharing_prompts(decoder, own, turns, room if len(own) > 1 else math.inf)
            else:
                steps = _draw_plainly(network, own)
            try:
                for finished in steps:
                    yield [batch[row] for row in finished]
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if len(own) == 1 and not turns.tokens:
                    raise InfrastructureError(f"Memory ran out on one reply alone: {error}") from None
                turns.clear()
                budget.tokens = min(budget.tokens, sum(len(d.context) + d.growth for d in own)) // 2
                _log.warning(f"Memory ran out in sampling. It goes on with {budget.tokens:,} cached tokens.")
                yield [index for index in batch if drafts[index].finished]
                break


def _batches(drafts: Mapping[int, Draft], network: Network, room: int) -> Iterator[list[int]]:
    """Like prompts go together, in an order that does not depend on when each call came."""
    max_rows, max_prompt_tokens = (128, 8192) if network.device.type == "cpu" else (256, 65536)
    contexts = {index: draft.context for index, draft in drafts.items()}
    batch: list[int] = []
    size = _Size()
    for index in sorted(drafts, key=lambda i: (contexts[i], drafts[i].seed)):
        draft, length = drafts[index], len(contexts[index])
        # transformers' cache cannot lose a row, so there each is given room for its limit.
        growth = draft.growth if network.shares_prefixes else draft.limit - len(draft.ids)
        joins = bool(batch) and contexts[index] == contexts[batch[-1]] and size.last_seats < MAX_SEATS
        larger = size.plus(length, growth, joins)
        is_full = not joins and (larger.lanes * larger.longest > max_prompt_tokens or len(batch) >= max_rows)
        rows, seats = (larger.lanes, larger.seats) if network.shares_prefixes else (len(batch) + 1, 1)
        if batch and (is_full or rows * with_spare(larger.longest + seats * larger.growth, seats) > room):
            yield batch
            batch, larger = [], _Size().plus(length, growth, joins=False)
        batch.append(index)
        size = larger
    yield batch


class _Size(NamedTuple):
    """Of a batch. Every lane is as large as the largest."""

    lanes: int = 0
    longest: int = 0
    growth: int = 0
    seats: int = 0
    last_seats: int = 0

    def plus(self, length: int, growth: int, joins: bool) -> "_Size":
        last = self.last_seats + 1 if joins else 1
        largest = max(self.longest, length), max(self.growth, growth), max(self.seats, last)
        return _Size(self.lanes + (not joins), *largest, last)


@torch.inference_mode()
def _draw_sharing_prompts(
    decoder: Decoder, drafts: Sequence[Draft], turns: EarlierTurns, room: float
) -> Iterator[list[int]]:
    cache, hidden = _read_prompts(decoder, drafts, turns, room)
    live = list(range(len(drafts)))
    while True:
        _extend([drafts[row] for row in live], decoder.network.logits(hidden))
        yield [row for row in live if drafts[row].finished]
        live = [row for row in live if not drafts[row].finished]
        if not (live := live and cache.fitting(live)):
            return
        hidden = decoder.hidden(cache.advance(live, [drafts[row].ids[-1] for row in live]))[: len(live)]


def _read_prompts(
    decoder: Decoder, drafts: Sequence[Draft], turns: EarlierTurns, room: float
) -> tuple[LaneCache, Tensor]:
    """The cache, and for each draft the state that predicts its first token."""
    network = decoder.network
    earlier = [() if draft.ids else draft.earlier_prompt for draft in drafts]
    prefill = turns.prefill([draft.context for draft in drafts], earlier, network.device)
    cache = LaneCache(prefill, network.device, room, keeps_shapes=decoder.replays)
    tree, fresh = prefill.tree, prefill.fresh
    hidden = network.hidden(tree.tokens[fresh], tree.positions[fresh], cache)
    turns.keep(prefill)
    return cache, hidden[np.searchsorted(fresh, [path[-1] for path in tree.paths])]


@torch.inference_mode()
def _draw_plainly(network: Network, drafts: Sequence[Draft]) -> Iterator[list[int]]:
    """Any architecture: transformers keeps the cache, and we choose each token. No row is padded."""
    lengths = [len(draft.context) for draft in drafts]
    for length in sorted(set(lengths)):
        rows = [row for row, own in enumerate(lengths) if own == length]
        _generate(network, [drafts[row] for row in rows])
        yield rows


def _generate(network: Network, drafts: Sequence[Draft]) -> None:
    def choose(_: Tensor, logits: Tensor) -> Tensor:
        live = [row for row, draft in enumerate(drafts) if not draft.finished]
        _extend([drafts[row] for row in live], logits[live])
        chosen = torch.tensor([draft.ids[-1:] for draft in drafts], device=logits.device)
        return torch.zeros_like(logits).scatter(1, chosen, 1.0)

    def finished(ids: Tensor, *_: Any, **__: Any) -> Tensor:
        return torch.tensor([draft.finished for draft in drafts], device=ids.device)

    prompts = torch.tensor([draft.context for draft in drafts], device=network.device)
    # The model's own defaults may hold penalties, which would change the logits that we see.
    network.module.generation_config = GenerationConfig()
    network.module.generate(
        prompts,
        attention_mask=torch.ones_like(prompts),
        max_new_tokens=max(draft.limit for draft in drafts),
        logits_processor=[choose],
        stopping_criteria=[finished],
    )


def _extend(drafts: Sequence[Draft], logits: Tensor) -> None:
    """Add one token to each draft. Log-probabilities are after temperature, or raw when it is 0."""
    logits = logits.float()
    if any(draft.temperature not in (0, 1) for draft in drafts):
        logits = logits / logits.new_tensor([[draft.temperature or 1.0] for draft in drafts])
    logprobs = logits.log_softmax(-1)
    greedy = [draft.temperature == 0 for draft in drafts]
    if all(greedy):
        tokens = logprobs.argmax(-1, keepdim=True)
    else:
        cumulative = _nucleus(logprobs.exp(), [draft.top_p for draft in drafts]).cumsum(-1)
        points = logits.new_tensor([[1 - draft.generator.random()] for draft in drafts]) * cumulative[:, -1:]
        tokens = torch.searchsorted(cumulative, points).clamp_max(logits.shape[-1] - 1)
        if any(greedy):
            tokens[greedy] = logprobs[greedy].argmax(-1, keepdim=True)
    chosen = logprobs.gather(-1, tokens)
    if not chosen.isfinite().all():
        raise InfrastructureError(
            "The model's output is not finite. Lower learning_rate or use precision=fp32."
        )
    for draft, (token,), (logprob,) in zip(drafts, tokens.tolist(), chosen.tolist(), strict=True):
        draft.ids.append(token)
        draft.logprobs.append(logprob)
        draft.ended = draft.has_ended(draft.ids)


def _nucleus(probabilities: Tensor, top_p: Sequence[float]) -> Tensor:
    """Of each row, the fewest likeliest tokens whose probabilities add up to its `top_p`."""
    if min(top_p) == 1:
        return probabilities
    ranked, order = probabilities.sort(-1, descending=True)
    limits = probabilities.new_tensor([[limit if limit < 1 else torch.inf] for limit in top_p])
    return probabilities.scatter(-1, order, ranked * (ranked.cumsum(-1) - ranked < limits))
