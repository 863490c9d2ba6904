"""How a model is opened. Each setting's docstring is its line in `--help`."""

import re
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, model_validator

from spicegym.errors import InputError
from spicegym.llm.remote.addresses import ENGINES, Address
from spicegym.settings import Settings

CPU_PASS_TOKENS = 1024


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
    """In process. `auto` is bf16 if the hardware has it, or else fp32 that on x86 samples from fp16."""
    device: str = "auto"
    """Where a model runs in process: a torch device, or `auto` for CUDA, then MPS, then the CPU."""
    kv_cache_gb: float | None = Field(None, gt=0)
    """Gigabytes for the key-value cache of a model in process. By default, half of what is left."""
    server_timeout: float = Field(1800.0, gt=0)
    """Seconds to wait for a server's reply, or for one that the run starts to come up."""
    server_patience: float = Field(90.0, ge=0)
    """Seconds for which a server that fails is tried again."""


class TrainableSettings(ModelSettings):
    """For a model that learns."""

    seed: int = 0
    """Fixes the first weights of a LoRA adapter and, in a run, the tasks and samples."""
    lora_rank: int = Field(0, ge=0)
    """The rank of the LoRA adapter that is trained. With 0, all weights are."""
    lora_modules: _Names = Field(default_factory=list)
    """The layers that get the adapter, as in `q_proj,v_proj`. By default, all linear ones but the head."""
    share_prefixes: bool = True
    """Compute a prompt once for all of its samples. False takes the model's plain forward pass."""
    gradient_checkpointing: bool = False
    """Keep one tensor a layer for the backward pass, and compute the rest again. False: only as needed."""
    offload: bool = False
    """Keep the optimiser's moments off the GPU between updates. False: only if needed."""
    memory_gb: float | None = Field(None, gt=0)
    """The memory to plan for, in each process. By default, what its GPU has free, or all the machine's."""
    learner_gpus: _Gpus = Field(default_factory=list)
    """One GPU for each of this machine's learner processes. By default, the first ones."""
    sampler: str = "local"
    """What draws replies: `local`, a server to start (`sglang`, `vllm`), or `sglang:URL` or `vllm:URL`."""
    weights_via: Literal["folder", "broadcast"] = "folder"
    """How new weights reach a server: by a folder that both can see, or by the engine's own broadcast."""
    weights_folder: str | None = None
    """Where weights are written for a server, which must see the same path. By default, in the run."""
    broadcast_host: str = "127.0.0.1"
    """This machine's address as a server reaches it, for a broadcast."""
    server_nccl: str | None = Field(None, pattern=r"^\d+\.\d+\.\d+$")
    """The server's version of NCCL, such as `2.30.7`, for a broadcast. By default, what the server says."""
    share_gpu: bool = False
    """Have the server free its memory while the learner trains, so that the two take turns."""
    sampler_gpus: _Gpus = Field(default_factory=list)
    """The GPUs for the servers that the run starts. By default, the first."""
    tensor_parallel: int = Field(1, ge=1)
    """How many GPUs each server that the run starts is spread over."""
    data_parallel: int = Field(1, ge=1)
    """How many servers the run starts."""
    server_args: _Flags = Field(default_factory=list)
    """More flags for the servers that the run starts, which override ours."""

    @property
    def longest_reply(self) -> int:
        """In tokens, or 0 if it is not known yet."""
        return 0

    @property
    def frozen_copies(self) -> int:
        """How many models of this one's size are held beside it."""
        return 0

    @model_validator(mode="after")
    def _check_sampler(self) -> Self:
        if self.sampler not in ("local", *ENGINES):
            if self.sampler.partition(":")[0] not in ENGINES:
                raise InputError("The sampler is local, sglang, vllm, sglang:URL or vllm:URL.")
            Address.parse(self.sampler)
        if any("api-key" in flag for flag in self.server_args):
            raise InputError("server_args is kept in the run's folder, so it cannot hold a key.")
        wanted = self.tensor_parallel * self.data_parallel
        if (self.sampler_gpus or self.data_parallel > 1) and len(self.sampler_gpus) != wanted:
            raise InputError(
                f"sampler_gpus must name tensor_parallel times data_parallel GPUs, which is {wanted}."
            )
        return self
