"""The weights that a learner changes. They are kept in fp32, since bf16 would round small updates away."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from spicegym.errors import InputError
from spicegym.llm.local.loading import open_module, quietly


def add_adapter(module: Any, rank: int, seed: int) -> Any:
    """Put LoRA layers into `module` and freeze the rest. Returns peft's wrapper."""
    import peft

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        config = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
        return peft.get_peft_model(module, config, autocast_adapter_dtype=False)


class MasterWeights:
    """An fp32 copy of each trainable parameter. Gradients add up on the copy."""

    def __init__(self, module: Any, source: str, lora_rank: int) -> None:
        self._source, self._lora_rank = source, lora_rank
        self._working = {name: p for name, p in module.named_parameters() if p.requires_grad}
        # The files may hold more digits than the working copy does.
        exact = {} if lora_rank or module.dtype == torch.float32 else open_module(source, "fp32").state_dict()
        self.tensors: dict[str, Tensor] = {}
        for name, working in self._working.items():
            if working.dtype == torch.float32:
                self.tensors[name] = working
                continue
            master = exact.get(name, working).detach().to(working.device, torch.float32)
            self.tensors[name] = master.requires_grad_()
            working.register_post_accumulate_grad_hook(functools.partial(_move_gradient, master))

    @torch.no_grad()
    def publish(self) -> None:
        """Copy the masters into the network."""
        for name, working in self._working.items():
            if working is not self.tensors[name]:
                working.copy_(self.tensors[name])

    @torch.no_grad()
    def load(self, tensors: Mapping[str, Tensor]) -> None:
        if {name: t.shape for name, t in tensors.items()} != {n: t.shape for n, t in self.tensors.items()}:
            raise InputError(f"The checkpoint's weights do not fit the model {self._source}.")
        for name, master in self.tensors.items():
            master.copy_(tensors[name])
        self.publish()

    def export(self, folder: Path) -> None:
        """Save a whole fp32 model, with any adapter merged in."""
        module = open_module(self._source, "fp32")
        wrapper = add_adapter(module, self._lora_rank, seed=0) if self._lora_rank else None
        with torch.no_grad():
            for name, master in self.tensors.items():
                module.get_parameter(name).copy_(master)
        with quietly():
            (wrapper.merge_and_unload() if wrapper else module).save_pretrained(folder)


def _move_gradient(master: Tensor, working: Tensor) -> None:
    assert working.grad is not None
    master.grad = working.grad.float() if master.grad is None else master.grad.add_(working.grad)
    working.grad = None
