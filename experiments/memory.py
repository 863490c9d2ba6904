"""`python -m experiments.memory [PART]...` measures what training and sampling hold, beside the estimate.

The models are small and random, and run on the CPU. Peaks are the bytes that torch's allocator gives out.
"""

import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from experiments.random_models import (
    SHAPES,
    Pair,
    added_peak,
    as_episodes,
    bytes_held,
    estimated_peak,
    random_group,
    save_random,
    shape,
    trees_of,
)
from spicegym.agents import GRPO
from spicegym.concurrency import gather, run_sync
from spicegym.llm.local.memory import GB, MemoryPlan, Shape
from spicegym.llm.local.model import LocalModel
from spicegym.llm.settings import TrainableSettings
from spicegym.model import Sampling
from spicegym.recipes import open_recipe

SMALL = shape("qwen3", 2, 128, 384, 2, 1, head_dim=32, vocab_size=2048, initializer_range=0.1)
NARROWED = {
    "Qwen3-0.6B": shape("qwen3", 8, 256, 768, 4, 2, vocab_size=4096),
    "Llama-3.1-8B": shape("llama", 8, 256, 896, 4, 1, head_dim=64, vocab_size=4096),
}
# How many cards learn, their size in GB, and the models' worth of weights beside the one that learns.
# sweet-rl's critic learns beside a reference, the policy's share and the policy's copy for sampling.
PRESETS = {
    "grpo-1gpu": (1, 80, 0),
    "grpo-8gpu": (4, 80, 0),
    "spice-paper": (1, 80, 0),
    "sweet-rl-paper": (8, 141, 3),
}


def _open(folder: str, **settings: Any) -> LocalModel:
    return LocalModel(folder, TrainableSettings.parse({"device": "cpu", "precision": "fp32"} | settings))


def step_peak(folder: str, pairs: Sequence[Pair], **settings: Any) -> tuple[int, int, float]:
    """Of a step in one pass: the bytes held before it, those that it adds, and the estimate of their sum."""
    model = _open(folder, **settings)
    learner, (tree,) = GRPO(model, micro_batch_tokens=sys.maxsize), trees_of(pairs, sys.maxsize)
    added = added_peak(model.device, lambda: learner.step([as_episodes(model, pairs)]))
    return bytes_held(model.network.module, learner.optimizer), added, estimated_peak(model.memory, len(tree))


def growth(scratch: Path) -> None:
    folder = save_random(scratch, SMALL)
    for tokens in (1024, 4096, 16384):
        works = {
            "one long reply": random_group(16, [tokens - 32, 16]),
            "a long prompt, 8 replies": random_group(tokens // 2, [tokens // 16] * 8),
        }
        for name, pairs in works.items():
            held, added, estimate = step_peak(folder, pairs)
            print(
                f"{tokens:6} tokens, {name}: the pass adds {added / 1e6:.0f} MB, "
                f"{added / tokens / 1e3:.1f} kB a token; "
                f"the peak is {(held + added) / estimate:.0%} of its estimate"
            )


def estimates(scratch: Path) -> None:
    ways: list[dict[str, Any]] = [{}, {"gradient_checkpointing": True}, {"lora_rank": 8}]
    for name, config in NARROWED.items():
        folder = save_random(scratch / name, config)
        for settings in (way | {"precision": precision} for precision in ("fp32", "bf16") for way in ways):
            held, added, estimate = step_peak(folder, random_group(16, [504] * 2), **settings)
            peak = held + added
            print(f"{name} narrowed, {settings}: {peak / 1e6:.0f} MB, {peak / estimate:.0%} of its estimate")


def sample_watching_the_cache(model: LocalModel, prompts: Sequence[str]) -> tuple[list[Any], int]:
    """The replies' tokens, and the most bytes in the cache's own tensors after any token."""
    peak = 0

    def watch(module: Any, arguments: Any, keywords: Any, output: Any) -> None:
        nonlocal peak
        layers = keywords["packed_layout"].stored.values()
        peak = max(peak, sum(part.untyped_storage().nbytes() for parts in layers for part in parts))

    with model.network.module.base_model.register_forward_hook(watch, with_kwargs=True):
        replies = run_sync(gather(model.ask(prompt, seed) for seed, prompt in enumerate(prompts)))
    return [reply.tokens for reply in replies], peak


def sampling(scratch: Path) -> None:
    folder = save_random(
        scratch, shape("qwen3", 8, 64, 128, 2, 1, head_dim=32, vocab_size=257, initializer_range=0.1)
    )
    prompts, first = [f"Question {task}: " + "why? " * (task % 16) for task in range(128)] * 4, None
    for budget in (None, 0.03, 0.01):
        model = _open(folder, kv_cache_gb=budget)
        model.sampling = Sampling(max_new_tokens=192, temperature=0.0)
        drawn, peak = sample_watching_the_cache(model, prompts)
        replies = [tokens.reply for tokens in drawn]
        first = first or replies
        print(
            f"kv_cache_gb={budget}: the cache peaks at {peak / GB:.4f} GB; "
            f"{sum(map(len, replies)):,} tokens in {len(set(replies))} distinct replies; "
            f"{sum(map(tuple.__eq__, first, replies))} of {len(replies)} are as without a budget"
        )


def plan_of_preset(name: str) -> MemoryPlan:
    """On the cards that it names, in bf16."""
    (recipe, table), (cards, size, frozen_copies) = open_recipe(name), PRESETS[name]
    settings = recipe.settings.parse(table["settings"])
    with torch.device("meta"):
        module = AutoModelForCausalLM.from_config(SHAPES[table["model"]])
    plan = MemoryPlan(Shape.of(module), settings, size * GB, on_gpu=True, number_bytes=2, shards=cards)
    return replace(plan, hosts_server=settings.share_gpu, frozen_copies=frozen_copies)


def presets(scratch: Path) -> None:
    for name in PRESETS:
        plan = plan_of_preset(name)
        tokens, cache = plan.pass_tokens, plan.kv_tokens(training=True)
        notes = [f"passes of {tokens:,} tokens peak at {estimated_peak(plan, tokens) / GB:.0f} GB"]
        if plan.offloads:
            notes.append("moments are offloaded")
        if plan.hosts_server:
            notes.append(f"the server gets {plan.server_bytes / GB:.0f} GB")
        if plan.settings.sampler == "local":
            notes.append(f"the cache holds {cache:,} tokens")
        verdict = "fits" if plan.fits else "does not fit"
        print(f"{name}, {plan.shape.parameters / 1e9:.2f}B parameters, {verdict}: {'; '.join(notes)}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (growth, estimates, sampling, presets)}
    for chosen in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as temporary:
            parts[chosen](Path(temporary))
