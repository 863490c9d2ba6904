"""A model whose weights are in this process, so that it can be trained."""

import contextlib
import functools
import os
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from spicegym.errors import InputError
from spicegym.llm.chat import ChatFormat
from spicegym.llm.local.kv_cache import KVBudget
from spicegym.llm.local.layers import Checkpointing, shard, speed_up_on_cpu
from spicegym.llm.local.loading import (
    choose_device,
    choose_precision,
    open_module,
    open_tokenizer,
    quietly,
    with_adapter_merged,
)
from spicegym.llm.local.memory import MemoryPlan, Shape, capacity_of
from spicegym.llm.local.network import Network
from spicegym.llm.local.sampler import InProcess, Sampler
from spicegym.llm.local.weights import Adapter, MasterWeights
from spicegym.llm.local.world import World
from spicegym.llm.settings import TrainableSettings
from spicegym.model import Model, Reply, Request, Tokens
from spicegym.runs.held_out import read_trained_on, write_trained_on


class LocalModel(Model):
    def __init__(self, name: str, settings: TrainableSettings, world: World | None = None) -> None:
        self.name = os.path.expanduser(name)  # noqa: PTH111 - a hub name is not a path
        self.world = world or World()
        if settings.weights_via == "broadcast" and settings.sampler.startswith("sglang"):
            # SGLang sets this for itself, and both ends must agree before NCCL first runs.
            os.environ.setdefault("NCCL_CUMEM_ENABLE", "0")
        self.device = choose_device(settings.device, settings.learner_gpus, self.world.size)
        self.precision = choose_precision(settings.precision, self.device)
        self.version = 0
        self.identity = self.world.on_leader(lambda: uuid.uuid4().hex)
        # Masters and exports read the files again, perhaps after the working directory has changed.
        self.source = str(Path(self.name).resolve()) if Path(self.name).exists() else self.name
        self.trained_on: set[int] = read_trained_on(self.source)
        self._adapter = Adapter(settings.lora_rank, settings.lora_modules) if settings.lora_rank else None
        capacity = capacity_of(self.device, settings)
        self.network = self._open_network(settings)
        module = self.network.module
        self.memory = MemoryPlan.on(self.device, capacity, Shape.of(module), settings, self.world)
        self.kv_budget = KVBudget(self.memory.kv_tokens(training=False), is_given=bool(settings.kv_cache_gb))
        self._tokenizer = open_tokenizer(self.name)
        context = getattr(self.network.config, "max_position_embeddings", None)
        self.chat = ChatFormat(self._tokenizer, _declared_stop_ids(module), context)
        self.checkpointing = Checkpointing(module, always=settings.gradient_checkpointing)
        self.sampler = self._open_sampler(settings)
        if self.world.shards_weights:
            shard(module, self.device, self.world.size)
        if self.sampler.holds_other_weights:
            self.sampler.update(self.weights, self.version)

    @functools.cached_property
    def weights(self) -> MasterWeights:
        return MasterWeights(self.network.module, self.source, self._adapter, self.world)

    def plan_training(self, frozen_copies: int) -> MemoryPlan:
        """Leave room for a learner, which holds so many other models."""
        plan = replace(self.memory, frozen_copies=max(frozen_copies, self.memory.frozen_copies))
        self.checkpointing.limit(plan.most_tokens)
        self.kv_budget.tokens = min(self.kv_budget.tokens, plan.kv_tokens(training=True))
        return plan

    async def reply(self, request: Request) -> Reply:
        """Sample one reply. Requests that wait at the same time are batched."""
        settings, prompt = self.chat.with_stops(request.sampling), self.chat.prompt(request)
        drawn = await self.sampler.draw(replace(request, sampling=settings), prompt)
        # No learner may take a sample under top_p for one of its own.
        sampler = self.identity if settings.top_p == 1 else ""
        tokens = Tokens(prompt, drawn.ids, drawn.logprobs, settings.temperature, drawn.version, sampler)
        return replace(self.chat.read(request, prompt, drawn.ids, drawn.cut_off), tokens=tokens)

    @contextlib.contextmanager
    def learning(self) -> Iterator[None]:
        """Change `weights` and `version` inside this. Replies after it come from the new ones."""
        before = self.version
        made_room = self.sampler.make_room()
        try:
            yield
        finally:
            if made_room or self.version != before:
                self.sampler.update(self.weights, self.version)

    def restore(self, tensors: Mapping[str, Tensor], version: int) -> None:
        """Take the weights of a checkpoint."""
        self.weights.load(tensors)
        self.version = version
        self.sampler.update(self.weights, version)

    def frozen(self, source: str) -> "LocalModel":
        """Another model on this one's device and in its precision, whole, to compare it with."""
        settings = {"precision": self.precision, "device": str(self.device)}
        return LocalModel(source, TrainableSettings.parse(settings))

    def save(self, folder: str | os.PathLike[str], *, adapter_only: bool = False) -> None:
        """Write a folder that `from_pretrained` opens, with any adapter merged in, or one that peft opens."""
        (self.export_adapter if adapter_only else self.export)(self.weights.state(), Path(folder))
        write_trained_on(Path(folder), self.trained_on)

    def export(self, masters: Mapping[str, Tensor], folder: Path) -> None:
        """Save a whole fp32 model with these values of its trainable weights."""
        module = self._reopened_with(masters)
        with quietly():
            (with_adapter_merged(module) if self._adapter else module).save_pretrained(folder)
        self._tokenizer.save_pretrained(folder)

    def export_adapter(self, masters: Mapping[str, Tensor], folder: Path) -> None:
        """Write the LoRA adapter alone, as a PEFT folder."""
        if not self._adapter:
            raise InputError("This model has no adapter to save. Open it with lora_rank.")
        wrapper = self._reopened_with(masters)
        wrapper.peft_config["default"].base_model_name_or_path = self.source
        wrapper.save_pretrained(folder, save_embedding_layers=False)
        self._tokenizer.save_pretrained(folder)

    def close(self) -> None:
        """Close the sampler."""
        self.sampler.close()

    @torch.no_grad()
    def _reopened_with(self, masters: Mapping[str, Tensor]) -> Any:
        """In fp32, and inside peft's wrapper if it has an adapter."""
        module = open_module(self.source, "fp32")
        wrapper = self._adapter.add_to(module, seed=0) if self._adapter else module
        for name, master in masters.items():
            module.get_parameter(name).copy_(master)
        return wrapper

    def _open_network(self, settings: TrainableSettings) -> Network:
        if settings.lora_modules and not settings.lora_rank:
            raise InputError("Without lora_rank, all weights would train. Set it, or drop lora_modules.")
        module = open_module(self.name, self.precision)
        if self._adapter:
            self._adapter.add_to(module, settings.seed)
        speed_up_on_cpu(module.to(self.device))
        return Network(module, settings.share_prefixes)

    def _open_sampler(self, settings: TrainableSettings) -> Sampler:
        if settings.sampler != "local":
            from spicegym.llm.local.serving import OnServers

            return OnServers(self.network, self.chat, self.source, self.memory, self.world)
        is_copy, may_round = self.world.shards_weights, settings.precision == "auto"
        network = self._open_network(settings) if is_copy else self.network
        return InProcess(network, self.chat, self.kv_budget, is_copy=is_copy, may_round=may_round)

    def __reduce__(self) -> Any:
        raise TypeError("An in-process model cannot be sent to another process. Pass its name or folder.")


def _declared_stop_ids(module: Any) -> list[int]:
    ids: list[int] = []
    for config in (module.generation_config, module.config.get_text_config()):
        declared = getattr(config, "eos_token_id", None)
        ids += [declared] if isinstance(declared, int) else declared or []
    return ids
