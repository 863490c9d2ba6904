"""Random weights in real models' shapes, made-up episodes for them, and the memory that a call takes."""

import itertools
import os
import random
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoConfig, PreTrainedTokenizerFast

from spicegym.episode import Episode, Group, Turn
from spicegym.llm.local.memory import MemoryPlan
from spicegym.llm.local.model import LocalModel
from spicegym.llm.local.prefix_tree import Ids, PrefixTree, partition
from spicegym.llm.local.scratch import bare_text_tokenizer, save_untrained
from spicegym.model import Tokens

Pair = tuple[Ids, Ids]
"""A prompt and its reply."""
_BYTES = 257


def shape(kind: str, layers: int, width: int, inner: int, heads: int, key_heads: int, **more: Any) -> Any:
    sizes = {"hidden_size": width, "intermediate_size": inner, "num_hidden_layers": layers, "head_dim": 128}
    sizes |= {"num_attention_heads": heads, "num_key_value_heads": key_heads, "vocab_size": 151936}
    sizes |= {"max_position_embeddings": 32768, "tie_word_embeddings": True}
    return AutoConfig.for_model(kind, bos_token_id=None, eos_token_id=0, **sizes | more)


SHAPES = {
    "Qwen/Qwen3-0.6B": shape("qwen3", 28, 1024, 3072, 16, 8),
    "Qwen/Qwen3-1.7B": shape("qwen3", 28, 2048, 6144, 16, 8),
    "Qwen/Qwen3-4B-Base": shape("qwen3", 36, 2560, 9728, 32, 8),
    "Qwen/Qwen3-8B": shape("qwen3", 36, 4096, 12288, 32, 8, tie_word_embeddings=False),
    "meta-llama/Llama-3.1-8B-Instruct": shape(
        "llama", 32, 4096, 14336, 32, 8, vocab_size=128256, tie_word_embeddings=False
    ),
}


def save_random(folder: Path, config: Any) -> str:
    save_untrained(folder, config, bare_text_tokenizer([], _BYTES), seed=0)
    return str(folder)


def save_random_with_words(folder: Path, config: Any) -> str:
    """Every id is a word, so that what it samples is read back as the same tokens."""
    inner = Tokenizer(models.WordLevel({f"w{id}": id for id in range(config.vocab_size)}, unk_token="w1"))
    inner.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    template = "{% for m in messages %}w2 {{ m.content }} w0 {% endfor %}{{ 'w2 ' if add_generation_prompt }}"
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=inner, eos_token="w0", chat_template=template)
    save_untrained(folder, config, tokenizer, seed=0)
    return str(folder)


def random_group(prompt: int, replies: Sequence[int], seed: int = 0) -> list[Pair]:
    """Random ids, of these lengths."""
    generator = random.Random(seed)
    first, *rest = (tuple(generator.choices(range(1, _BYTES), k=length)) for length in (prompt, *replies))
    return [(first, reply) for reply in rest]


def as_episodes(model: LocalModel, pairs: Sequence[Pair]) -> Group:
    """As if `model` had played them. Rewards are 0 and 1 in turn."""
    samples = [Tokens(*pair, (0.0,) * len(pair[1]), 1.0, model.version, model.identity) for pair in pairs]
    return [Episode(turns=[Turn("", "", index % 2, tokens=each)]) for index, each in enumerate(samples)]


def added_peak(device: torch.device, work: Callable[[], object]) -> int:
    """The most bytes that torch's allocator gives out during `work`, over what it had given before."""
    if device.type == "cuda":
        before = torch.cuda.memory_allocated(device)
        torch.cuda.reset_peak_memory_stats(device)
        work()
        return torch.cuda.max_memory_allocated(device) - before
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Silent.
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        work()
    results: Any = profile.kineto_results
    changes = sorted((e.start_ns(), e.nbytes()) for e in results.events() if e.name() == "[memory]")
    return int(max(itertools.accumulate(change for _, change in changes)))


def bytes_held(module: Any, optimizer: torch.optim.Optimizer) -> int:
    """Weights, gradients and moments on the module's device."""
    trained = optimizer.param_groups[0]["params"]
    moments = (tensor for state in optimizer.state.values() for tensor in state.values())
    tensors = {*module.parameters(), *trained, *moments, *(p.grad for p in trained if p.grad is not None)}
    return sum(tensor.nbytes for tensor in tensors if tensor.device == module.device)


def trees_of(pairs: Sequence[Pair], budget: int) -> list[PrefixTree]:
    """One for each of a learner's passes."""
    inputs = [prompt + reply[:-1] for prompt, reply in pairs]
    return [PrefixTree([inputs[index] for index in part]) for part in partition(inputs, budget)]


def estimated_peak(plan: MemoryPlan, tokens: int) -> float:
    kept = sum(plan.most_tokens(layers) >= tokens for layers in range(1, plan.shape.layers + 1))
    return plan.training_peak(tokens, 0 if plan.settings.gradient_checkpointing else kept, plan.offloads)
