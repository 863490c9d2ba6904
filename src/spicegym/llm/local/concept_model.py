"""CoCoMix's model: a Llama that predicts concepts partway up, and reads them back beside its tokens."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import torch
from huggingface_hub.dataclasses import strict
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM, DynamicCache, LlamaConfig, LlamaForCausalLM
from transformers.modeling_outputs import CausalLMOutputWithPast

from spicegym.errors import InputError

# transformers renamed this after the version that SGLang pins.
_CACHE = "cache" if "cache" in CausalLMOutputWithPast.__dataclass_fields__ else "past_key_values"


@strict
class ConceptConfig(LlamaConfig):
    model_type = "spicegym_cocomix"

    concepts: int = 1024
    active_concepts: int = 16
    concept_layer: int = 1
    """How many layers come before the concepts."""


@dataclass
class ConceptOutput(CausalLMOutputWithPast):
    concept_logits: Tensor | None = None


def standardised(states: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each state less its mean and over its deviation, then those two."""
    deviation, mean = torch.std_mean(states, dim=-1, keepdim=True)
    return (states - mean) / (deviation + 1e-5), mean, deviation


class ConceptLayer(nn.Module):
    def __init__(self, width: int, concepts: int, active: int) -> None:
        super().__init__()
        self.active = active
        self.predict, self.compress = nn.Linear(width, concepts), nn.Linear(concepts, width)
        self.pre_bias = nn.Parameter(torch.zeros(width))
        self.factors: dict[int, float] = {}

    def forward(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """The concept vector for each state, and the logits that it was made of."""
        standard, mean, deviation = standardised(states)
        logits = self.predict(standard - self.pre_bias)
        if self.factors:
            scale = logits.new_ones(logits.shape[-1])
            scale[list(self.factors)] = logits.new_tensor(list(self.factors.values()))
            logits = logits * scale
        values, places = logits.topk(self.active)
        kept = torch.zeros_like(logits).scatter(-1, places, values)
        return (self.compress(kept) + self.pre_bias) * deviation + mean, logits


class ConceptModel(LlamaForCausalLM):
    """The upper layers see `[h1, c1, h2, c2, ...]`, and the next token is read at each concept's slot.

    A slot has its token's position. Its output has `concept_logits`, of shape [batch, tokens, concepts].
    """

    config: ConceptConfig
    # The masks below are dense ones.
    _supports_flash_attn = _supports_flex_attn = _can_compile_fullgraph = False

    def __init__(self, config: ConceptConfig) -> None:
        super().__init__(config)
        self.mixer = ConceptLayer(config.hidden_size, config.concepts, config.active_concepts)
        self.post_init()  # type: ignore[no-untyped-call]

    @contextlib.contextmanager
    def steered(self, factors: Mapping[int, float]) -> Iterator[None]:
        """While this lasts, each of these concepts' logits is multiplied by its factor."""
        count = self.config.concepts
        if strays := [key for key in factors if not (isinstance(key, Integral) and 0 <= key < count)]:
            raise InputError(f"There is no concept {strays[0]!r}. They are numbered from 0 to {count - 1}.")
        before, self.mixer.factors = self.mixer.factors, {int(key): float(v) for key, v in factors.items()}
        try:
            yield
        finally:
            self.mixer.factors = before

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        cache: Any = None,
        inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,
        use_cache: bool | None = None,
        logits_to_keep: int = 0,
        past_key_values: Any = None,
        **_: Any,
    ) -> ConceptOutput:
        """As a causal language model's, with the predicted concepts mixed in."""
        body, split = self.model, self.config.concept_layer
        states = body.embed_tokens(input_ids) if inputs_embeds is None else inputs_embeds
        cache = past_key_values if cache is None else cache
        cache = DynamicCache(config=self.config) if use_cache and cache is None else cache
        # The first layer's cache has an entry a token, and an upper layer's two.
        past, length = 0 if cache is None else cache.get_seq_length(), states.shape[1]
        if position_ids is None:
            position_ids = torch.arange(past, past + length, device=states.device)[None]

        def through(layers: Any, states: Tensor, slots: int) -> Tensor:
            positions = position_ids.repeat_interleave(slots, dim=1)
            rotation = body.rotary_emb(states, position_ids=positions)
            real = None if attention_mask is None else attention_mask.repeat_interleave(slots, dim=1)
            is_implied = real is None and not past and self.config._attn_implementation != "eager"
            mask = None if is_implied else _causal_mask(states, past * slots, real)
            for layer in layers:
                states = layer(states, attention_mask=mask, position_embeddings=rotation, **{_CACHE: cache})
            return states

        states = through(body.layers[:split], states, slots=1)
        vectors, concept_logits = self.mixer(states)
        states = through(body.layers[split:], torch.stack([states, vectors], dim=2).flatten(1, 2), slots=2)
        logits = self.lm_head(body.norm(states[:, 1::2][:, -logits_to_keep:]))
        loss = None if labels is None else self.loss_function(logits, labels, self.config.vocab_size)
        return ConceptOutput(loss=loss, logits=logits, concept_logits=concept_logits, **{_CACHE: cache})


def _causal_mask(states: Tensor, past: int, real: Tensor | None) -> Tensor:
    keys = torch.arange(past + states.shape[1], device=states.device)
    visible = (keys <= keys[past:, None])[None, None]
    if real is not None:
        visible = visible & real.bool()[:, None, None, :]
    return states.new_zeros(visible.shape).masked_fill(~visible, torch.finfo(states.dtype).min / 2)


AutoConfig.register(ConceptConfig.model_type, ConceptConfig)
AutoModelForCausalLM.register(ConceptConfig, ConceptModel)
