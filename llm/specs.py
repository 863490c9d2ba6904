"""From a spec, a function or a model object to a model."""

import os
import threading
import weakref
from collections.abc import Awaitable, Callable

from spicegym.errors import InputError, require_extra
from spicegym.llm.simple import Expert, FunctionModel
from spicegym.model import Message, Model

ModelSource = str | os.PathLike[str] | Model | Callable[[list[Message]], str | Awaitable[str]]

_shared = weakref.WeakValueDictionary[str, Model]()
_opening = threading.Lock()


def load(
    spec: ModelSource,
    *,
    lora_rank: int = 0,
    precision: str = "auto",
    device: str = "auto",
    seed: int = 0,
) -> Model:
    """Open a Hugging Face name or folder, `expert`, or a function from chat messages to a string.

    The keywords apply to in-process models. With `lora_rank` above 0, learners train an adapter
    (initialised from `seed`) in place of the weights.
    """
    if isinstance(spec, Model):
        return spec
    if callable(spec) and not hasattr(spec, "state_dict"):
        return FunctionModel(spec)
    if not isinstance(spec, str | os.PathLike):
        raise InputError(f"A model is a name, a folder, 'expert' or a function, not a {type(spec).__name__}.")
    name = os.fspath(spec)
    if name == "expert":
        return Expert()
    if name.startswith(("sglang:", "vllm:", "openai:")):
        raise InputError("This version runs models in process only. Give a Hugging Face name or a folder.")
    require_extra("train", "Running a model in process", "torch", "transformers", "peft")
    from spicegym.llm.local.model import LocalModel

    return LocalModel(name, lora_rank=lora_rank, precision=precision, device=device, seed=seed)


def load_shared(spec: ModelSource) -> Model:
    """Like `load`, but all copies of an environment get one model, so that their calls share batches."""
    if not isinstance(spec, str | os.PathLike):
        return load(spec)
    with _opening:
        model = _shared.get(os.fspath(spec))
        if model is None:
            model = _shared[os.fspath(spec)] = load(spec)
        return model
