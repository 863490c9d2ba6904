"""A GRPOTrainer's weights, as a model that the runner can play with."""

import bisect
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from spicegym.concurrency import Batcher
from spicegym.errors import ContextOverflowError, InputError
from spicegym.llm.chat import ChatFormat, Ids
from spicegym.model import Model, Reply, Request, Sampling, Tokens, before_last_reply

_LAST_REPLY = uuid.uuid4().hex


class GrowingChat(ChatFormat):
    """Each prompt extends the last and its reply, even where the template would rewrite the history.

    TRL scores an episode as one sequence, which must hold the very context of every reply.
    """

    def prompt(self, request: Request) -> Ids:
        if request.previous is None or request.previous.tokens is None:
            return super().prompt(request)
        history = before_last_reply(request.messages)
        _, *answers = request.messages[len(history) :]
        # The calls stay, since a template needs them in order to show their results.
        calls = list(request.previous.tool_calls)
        calls[:1] = [replace(call, arguments={"mark": _LAST_REPLY}) for call in calls[:1]]
        marked = Reply("" if calls else _LAST_REPLY, tool_calls=tuple(calls)).as_message()
        rendered = self._render(replace(request, messages=[*history, marked, *answers]))
        _, found, following = rendered.partition(_LAST_REPLY)
        if not found:
            raise InputError("The model's chat template leaves out earlier replies, so it can play one turn.")
        last, new = request.previous.tokens, self._encode(following)
        if calls:  # All up to the end of the turn has been sampled already.
            end = len(self._until_stop(new))
            new = new[end:] if last.reply[-1] in self.stop_ids else new[end - 1 :]
        # Some templates put a space before the token that closes a turn.
        elif last.reply[-1] == self.end_of_turn and self.end_of_turn in new[:2]:
            new = new[new.index(self.end_of_turn) + 1 :]
        return last.prompt + last.reply + new


class TrainerPolicy(Model):
    """Samples as the trainer itself would, in batches of the turns that are waiting."""

    name = "trl"

    def __init__(self) -> None:
        self._trainer: Any = None
        self._batcher = Batcher(self._generate)

    def follow(self, trainer: Any) -> None:
        if trainer is self._trainer:
            return
        _check_supported(trainer)
        tokenizer = getattr(trainer.processing_class, "tokenizer", trainer.processing_class)
        self.chat = GrowingChat(tokenizer, trainer.eos_token_ids, context=None)
        config = trainer.accelerator.unwrap_model(trainer.model).config.get_text_config()
        self._context: int | None = getattr(config, "max_position_embeddings", None)
        self._trainer = trainer

    async def reply(self, request: Request) -> Reply:
        trainer = self._trainer
        sampling = replace(request.sampling, chat_template_kwargs=trainer.chat_template_kwargs)
        request, sampling = replace(request, sampling=sampling), self.chat.with_stops(sampling)
        prompt = self.chat.prompt(request)
        self._check_room(prompt, sampling)
        drawn, logprobs = await self._batcher.submit(prompt)
        # TRL knows neither our stop strings nor every token that ends a turn, so it may draw past them.
        end = bisect.bisect_left(range(len(drawn)), True, key=lambda i: self._ends(drawn[: i + 1], sampling))
        ids, step = drawn[: end + 1], trainer.state.global_step
        tokens = Tokens(prompt, ids, logprobs[: end + 1], trainer.temperature, step, self.name)
        return replace(self.chat.read(request, prompt, ids, end == len(drawn)), tokens=tokens)

    def _check_room(self, prompt: Ids, sampling: Sampling) -> None:
        """A batch has one limit on its replies, so the longest must fit, and an EOS after it."""
        longest = self._trainer.max_completion_length or 1
        context = min((limit for limit in (self._context, sampling.max_context) if limit), default=None)
        if context and len(prompt) + longest >= context:
            raise ContextOverflowError(
                f"A prompt of {len(prompt):,} tokens and a reply of {longest:,} do not fit a context of "
                f"{context:,}. Lower max_completion_length, raise max_context, or shorten the task."
            )

    def _ends(self, ids: Sequence[int], sampling: Sampling) -> bool:
        if not self.chat.stop_ids.isdisjoint(ids):
            return True
        return any(stop in self.chat.decode(ids) for stop in sampling.stop)

    def _generate(self, prompts: list[Ids]) -> Iterator[list[tuple[int, tuple[Ids, tuple[float, ...]]]]]:
        # Private, but the one way in to whichever sampler the trainer has. The extra pins TRL's version.
        replies, logprobs, _ = self._trainer._generate_single_turn(list(map(list, prompts)), None, {}, 1)
        yield [(i, (tuple(ids), tuple(logprobs[i]) if logprobs else ())) for i, ids in enumerate(replies)]


def _check_supported(trainer: Any) -> None:
    if trainer.tools or trainer.environment_factories:
        raise InputError("The environment has its own tools. Leave out tools= and environment_factory=.")
    accelerator = trainer.accelerator
    samples_alone = accelerator.distributed_type.startswith("MULTI_") and not trainer.use_vllm
    if accelerator.num_processes > 1 and not samples_alone:
        raise InputError(
            "With FSDP, DeepSpeed or vLLM, TRL's processes must sample in step, and episodes of unequal "
            "length would hang them. Use one process or plain DDP, or spicegym train."
        )
