"""How a model is opened. docs/evaluation.md and docs/servers.md explain each setting."""

import re
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, model_validator

from spicegym.errors import InputError
from spicegym.settings import Settings

ENGINES = ("sglang", "vllm")
"""Servers that take new weights."""
SERVERS = (*ENGINES, "openai")


def _listed(value: object) -> object:
    """`--set` gives `0`, `0,1` or `a,b` for a list."""
    if isinstance(value, str):
        return re.findall(r"[^\s,]+", value)
    return [value] if isinstance(value, int) else value


_Gpus = Annotated[list[NonNegativeInt], BeforeValidator(_listed)]
_Names = Annotated[list[str], BeforeValidator(_listed)]
_Flags = Annotated[
    list[str], BeforeValidator(lambda value: value.split() if isinstance(value, str) else value)
]


class ModelSettings(Settings):
    """For any model: where it runs in process, or how long its server is waited for."""

    precision: Literal["auto", "bf16", "fp32"] = "auto"
    device: str = "auto"
    server_timeout: float = Field(1800.0, gt=0)
    server_patience: float = Field(90.0, ge=0)


class TrainableSettings(ModelSettings):
    """For a model that learns."""

    seed: int = 0
    lora_rank: int = Field(0, ge=0)
    lora_modules: _Names = Field(default_factory=list)
    share_prefixes: bool = True
    gradient_checkpointing: bool = False
    learner_gpus: _Gpus = Field(default_factory=list)
    sampler: str = "local"
    weights_via: Literal["folder", "broadcast"] = "folder"
    weights_folder: str | None = None
    broadcast_host: str = "127.0.0.1"
    server_nccl: str | None = Field(None, pattern=r"^\d+\.\d+\.\d+$")
    share_gpu: bool = False
    sampler_gpus: _Gpus = Field(default_factory=list)
    tensor_parallel: int = Field(1, ge=1)
    data_parallel: int = Field(1, ge=1)
    server_args: _Flags = Field(default_factory=list)

    @model_validator(mode="after")
    def _check_sampler(self) -> Self:
        if self.sampler not in ("local", *ENGINES):
            if self.sampler.partition(":")[0] not in ENGINES:
                raise InputError("The sampler is local, sglang, vllm, sglang:URL or vllm:URL.")
            from spicegym.llm.remote.addresses import Address

            Address.parse(self.sampler)
        if any("api-key" in flag for flag in self.server_args):
            raise InputError("server_args is kept in the run's folder, so it cannot hold a key.")
        wanted = self.tensor_parallel * self.data_parallel
        if (self.sampler_gpus or self.data_parallel > 1) and len(self.sampler_gpus) != wanted:
            raise InputError(
                f"sampler_gpus must name tensor_parallel times data_parallel GPUs, which is {wanted}."
            )
        return self
