"""A small transformer with random weights."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, LlamaConfig

from spicegym.llm.local.loading import quietly

HEAD_SIZE = 16
_CONTEXT = 4096
_SCALE = 0.5


def shape(tokenizer: Any, layers: int, width: int) -> dict[str, Any]:
    """The arguments of a `LlamaConfig`. `width` is a multiple of `HEAD_SIZE`."""
    return {
        "vocab_size": len(tokenizer),
        "hidden_size": width,
        "intermediate_size": 2 * width,
        "num_hidden_layers": layers,
        "num_attention_heads": width // HEAD_SIZE,
        "max_position_embeddings": _CONTEXT,
        "initializer_range": _SCALE / width**0.5,
        "tie_word_embeddings": True,
        "bos_token_id": None,
        "eos_token_id": tokenizer.eos_token_id,
    }


def build(tokenizer: Any, folder: Path, *, layers: int, width: int, seed: int) -> None:
    """A model that soon learns to copy from its prompt."""
    save_untrained(folder, LlamaConfig(**shape(tokenizer, layers, width)), tokenizer, seed, _start_as_copier)


def save_untrained(
    folder: Path, config: Any, tokenizer: Any, seed: int, adjust: Callable[[Any], None] = lambda model: None
) -> None:
    """Write a model folder that `from_pretrained` opens."""
    with torch.random.fork_rng(devices=[]), quietly():
        torch.default_generator.manual_seed(seed)
        model = AutoModelForCausalLM.from_config(config)
        adjust(model)
        model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


@torch.no_grad()
def _start_as_copier(model: Any) -> None:
    """Attend to like tokens and pass them on, as trained layers do (after arXiv:2305.09828)."""
    for attention in (layer.self_attn for layer in model.model.layers):
        attention.k_proj.weight.copy_(attention.q_proj.weight.div_(_SCALE))
        attention.o_proj.weight.copy_(torch.nn.init.orthogonal_(attention.v_proj.weight, _SCALE).T)
