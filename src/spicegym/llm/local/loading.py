"""Choosing a device and a precision, and opening a Hugging Face name or folder."""

import contextlib
import ctypes
import importlib
import json
import os
import platform
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    PreTrainedConfig,
)
from transformers.utils import logging as transformers_logging

from spicegym.errors import InputError

EXPERTS = "experts.safetensors"
"""In a model's folder, the routed experts that go with its weights."""
BACKBONE = "backbone"
"""The folder beside them with those weights, where other loaders cannot take them for the trained model."""
_ADAPTER_CONFIG = "adapter_config.json"
# Importing one of these registers its architecture with transformers.
_OUR_ARCHITECTURES = {"spicegym_cocomix": "spicegym.llm.local.concept_model"}


def choose_device(name: str, gpus: Sequence[int] = (), processes: int = 1) -> torch.device:
    """Each of a machine's learner processes takes the next of `gpus`, or of all its GPUs."""
    if gpus or (processes > 1 and name in ("auto", "cuda") and torch.cuda.is_available()):
        place = int(os.environ["LOCAL_RANK"]) if processes > 1 else 0
        here = int(os.environ["LOCAL_WORLD_SIZE"]) if processes > 1 else 1
        if gpus and len(gpus) != here:
            raise InputError(
                f"learner_gpus names {len(gpus)} GPUs, so it needs as many processes, not {here}. "
                f"Start with: accelerate launch --num_processes {len(gpus)} -m spicegym.cli train ..."
            )
        name = f"cuda:{gpus[place] if gpus else place}"
    elif name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        device = torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"The device {name!r} is not available here. Try device=auto.") from error
    if device.type == "cuda" and processes > 1:
        torch.cuda.set_device(device)
    return device


def choose_precision(precision: str, device: torch.device) -> str:
    """`auto` is bf16 only where the hardware has instructions for it; emulation is slower than fp32."""
    if precision != "auto":
        return precision
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return "bf16" if native else "fp32"


def keep_freed_memory() -> None:
    """Have glibc keep what a step frees, or the next one faults in all its activations' pages again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, largest_fastbin = -1, -3, 1
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)
        ctypes.CDLL(None).mallopt(largest_fastbin, 0)  # Scraps in those keep freed tensors from merging.


def return_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def is_out_of_memory(error: Exception) -> bool:
    """Only CUDA's has a type of its own."""
    worded = any(words in str(error) for words in ("out of memory", "can't allocate memory"))
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or worded


def open_module(name: str, precision: str, kind: Any = None, *, without_experts: bool = False) -> Any:
    if (Path(name) / EXPERTS).exists() and not without_experts:
        raise InputError(f"{name} holds routed experts, which this would leave out. It can only be played.")
    name = backbone_of(name)
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    if base := base_of_adapter(name):
        return _with_adapter(open_module(base, "fp32", kind), name, dtype)
    with explaining_failure(name), quietly():
        loaded: Any = (kind or _writer_of_text(name)).from_pretrained(
            name, dtype=dtype, output_loading_info=True, trust_remote_code=False
        )
    module, report = loaded
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"The model {name!r} lacks {len(missing)} of its tensors, such as {missing[0]}.")
    return module


def open_shape(name: str) -> Any:
    """The model without its weights, which are not even downloaded."""
    if base := base_of_adapter(name):
        return open_shape(base)
    with explaining_failure(name), torch.device("meta"):
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        return _writer_of_text(name).from_config(config, dtype=torch.float32)


def open_beside_others(name: str, kind: Any = None) -> Any:
    """For the CPU, while other threads run models: opening in bf16 would switch their default dtype too."""
    module = open_module(name, "fp32", kind)
    if choose_precision("auto", torch.device("cpu")) == "bf16":
        for parameter in module.parameters():
            parameter.data = parameter.data.bfloat16()
    return module


def backbone_of(name: str) -> str:
    folder = Path(name)
    return str(folder / BACKBONE) if (folder / EXPERTS).exists() and (folder / BACKBONE).is_dir() else name


def save_backbone(module: Any, folder: Path) -> None:
    with quietly():
        module.save_pretrained(folder / BACKBONE)
        module.config.save_pretrained(folder)


def base_of_adapter(name: str) -> str | None:
    """The model that a PEFT folder adapts. None for anything else."""
    path = Path(name) / _ADAPTER_CONFIG
    if not path.is_file():
        return None
    try:
        base = json.loads(path.read_bytes())["base_model_name_or_path"]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error!r}).") from error
    if not base or not isinstance(base, str) or Path(base).resolve() == Path(name).resolve():
        raise InputError(f"{path} does not say which model it adapts. Set its base_model_name_or_path.")
    return base


def _with_adapter(module: Any, folder: str, dtype: torch.dtype) -> Any:
    """Merged in fp32, since bf16 would round much of a small adapter away."""
    import peft

    with explaining_failure(folder), warnings.catch_warnings():
        # peft only warns of these, and plays the base model.
        warnings.filterwarnings("error", ".*missing adapter keys")
        merged = with_adapter_merged(peft.PeftModel.from_pretrained(module, folder, torch_device="cpu"))
    for parameter in merged.requires_grad_().parameters():  # Buffers, such as RoPE's, keep their precision.
        parameter.data = parameter.data.to(dtype)
    merged.config.dtype = dtype
    return merged


def with_adapter_merged(wrapper: Any) -> Any:
    """An adapter on the head or the embeddings changes only that one, so they can stay tied no longer."""
    module = wrapper.get_base_model()
    layers = module.get_input_embeddings(), module.get_output_embeddings()
    embeddings, head = (getattr(layer, "base_layer", layer) for layer in layers)
    if head is not None and head.weight is embeddings.weight and (embeddings, head) != layers:
        head.weight = torch.nn.Parameter(head.weight.detach().clone())
        module.config.tie_word_embeddings = module.config.get_text_config().tie_word_embeddings = False
    return wrapper.merge_and_unload()


def _writer_of_text(name: str) -> Any:
    """Some chat models, such as Ministral 3, are published only with a vision tower beside them."""
    config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    has_tower = type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and not config.is_encoder_decoder
    only_so = has_tower and type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING
    return AutoModelForImageTextToText if only_so else AutoModelForCausalLM


def open_tokenizer(name: str) -> Any:
    if (base := base_of_adapter(name)) and not (Path(name) / "tokenizer_config.json").exists():
        return open_tokenizer(base)
    with explaining_failure(name):
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    if not tokenizer.encode("Hello", add_special_tokens=False):
        raise InputError(f"The model {name!r} has no tokenizer files. Save its tokenizer beside it.")
    return tokenizer


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Without transformers' own progress bars, which would break into ours."""
    previous = transformers_logging.set_tqdm_hook(
        lambda factory, args, kwargs: factory(*args, **{**kwargs, "disable": True})
    )
    try:
        yield
    finally:
        transformers_logging.set_tqdm_hook(previous)


@contextlib.contextmanager
def explaining_failure(name: str) -> Iterator[None]:
    folder = Path(name)
    if folder.exists() and not ((folder / "config.json").is_file() or (folder / _ADAPTER_CONFIG).is_file()):
        hint = f" Did you mean {folder / 'model'}?" if (folder / "model").is_dir() else ""
        raise InputError(f"{name} is not a model folder: it has no config.json.{hint}")
    if not folder.exists() and (name.startswith((".", "/")) or name.count("/") > 1):
        raise InputError(f"There is no model folder {name}.")
    is_whole = (folder / "config.json").is_file()
    try:
        kind = PreTrainedConfig.get_config_dict(name)[0].get("model_type") if is_whole else None
        if kind in _OUR_ARCHITECTURES:
            importlib.import_module(_OUR_ARCHITECTURES[kind])
        yield
    except Exception as error:  # The hub, JSON and safetensors each raise their own kinds.
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise InputError(
            f"Cannot open the model {name!r}, as a folder or on Hugging Face: {cause}"
        ) from error
