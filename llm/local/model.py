"""A model that samples, and can be trained, in this process."""

import functools
import os
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from spicegym.arguments import check_whole
from spicegym.llm.batching import Batcher
from spicegym.llm.chat import ChatFormat
from spicegym.llm.local.loading import choose_device, choose_precision, open_module, open_tokenizer
from spicegym.llm.local.network import Network
from spicegym.llm.local.sampling import Draft, sample
from spicegym.llm.local.weights import MasterWeights, add_adapter
from spicegym.model import Model, Reply, Request, Tokens


class LocalModel(Model):
    def __init__(
        self, name: str, *, lora_rank: int = 0, precision: str = "auto", device: str = "auto", seed: int = 0
    ) -> None:
        self.name = os.path.expanduser(name)  # noqa: PTH111 - a hub name is not a path
        self.lora_rank = check_whole("lora_rank", lora_rank, least=0)
        self.device = choose_device(device)
        self.precision = choose_precision(precision, self.device)
        self.version = 0
        self.identity = uuid.uuid4().hex
        # Masters and exports read the files again, perhaps after the working directory has changed.
        self.source = str(Path(self.name).resolve()) if Path(self.name).exists() else self.name
        module = open_module(self.name, self.precision)
        self._tokenizer = open_tokenizer(self.name)
        context = getattr(module.config.get_text_config(), "max_position_embeddings", None)
        self.chat = ChatFormat(self._tokenizer, _declared_stop_ids(module), context)
        if lora_rank:
            add_adapter(module, lora_rank, seed)
        self.network = Network(module.to(self.device))
        self._batcher = Batcher(self._sample)

    @functools.cached_property
    def weights(self) -> MasterWeights:
        return MasterWeights(self.network.module, self.source, self.lora_rank)

    async def reply(self, request: Request) -> Reply:
        settings = request.sampling
        prompt = self.chat.prompt(request)
        limit = self.chat.room(prompt, settings.max_context, settings.max_new_tokens)
        has_ended = functools.partial(self._has_ended, settings.stop)
        draft = Draft(prompt, request.seed, settings.temperature, limit, has_ended)
        version = await self._batcher.submit(draft)
        ids, logprobs = tuple(draft.ids), tuple(draft.logprobs)
        tokens = Tokens(prompt, ids, logprobs, settings.temperature, version, self.identity)
        return Reply(settings.until_stop(self.chat.decode(ids)), cut_off=not draft.ended, tokens=tokens)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a folder that `from_pretrained` opens, with any adapter merged in."""
        self.weights.export(Path(folder))
        self._tokenizer.save_pretrained(folder)

    def _sample(self, drafts: list[Draft]) -> Iterator[list[tuple[int, int]]]:
        for finished in sample(self.network, drafts):
            yield [(index, self.version) for index in finished]

    def _has_ended(self, stop: Sequence[str], ids: Sequence[int]) -> bool:
        if ids[-1] in self.chat.stop_ids:
            return True
        if not stop:
            return False
        # A token holds at least one byte, and a character at most four.
        tail = self.chat.decode(ids[-4 * max(map(len, stop)) - 1 :])
        return any(text in tail for text in stop)

    def __reduce__(self) -> Any:
        raise TypeError("An in-process model cannot be sent to another process. Pass its name or folder.")


def _declared_stop_ids(module: Any) -> list[int]:
    ids: list[int] = []
    for config in (module.generation_config, module.config.get_text_config()):
        declared = getattr(config, "eos_token_id", None)
        ids += [declared] if isinstance(declared, int) else declared or []
    return ids
