"""A small transformer with random weights, and tokenizers that are fitted to a run's own text."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast

from spicegym.llm.local.loading import quietly
from spicegym.model import as_utf8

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


BARE_TEMPLATE = "{{ bos_token or eos_token }}{% for message in messages %}{{ message.content }}{% endfor %}"
"""A chat template that only joins the messages, so that a reply continues the prompt."""
_END_OF_TEXT = "<|endoftext|>"
_REPLY, _END = "<|reply|>", "<|end|>"
_TEMPLATE = (
    "{% for m in messages %}"
    f"{{{{ '{_REPLY}' + m.content + '{_END}' if m.role == 'assistant' else m.content }}}}"
    "{{ '\\n' if m.role == 'system' else '' }}{% endfor %}"
    f"{{{{ '{_REPLY}' if add_generation_prompt else '' }}}}"
)
_MAX_VOCABULARY = 2048
_PHRASE_WORDS, _PHRASE_SHARE, _PHRASE_COPIES = 3, 0.03, 100


def bare_text_tokenizer(texts: Iterable[str], vocabulary: int) -> PreTrainedTokenizerFast:
    words = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return _fit(map(as_utf8, texts), words, [_END_OF_TEXT], BARE_TEMPLATE, vocab_size=vocabulary)


def episode_tokenizer(texts: Sequence[str], phrases: Iterable[str] = ()) -> PreTrainedTokenizerFast:
    """A phrase, or a line that recurs in `texts`, is one token.

    No word holds the space before it. So it is the same token wherever it stands, and is easy to copy.
    """
    texts, phrases = [as_utf8(text) for text in texts], list(phrases)
    whole = sorted({*phrases, *_recurring_lines(texts)}, key=lambda phrase: (-len(phrase), phrase))
    phrase = "|".join(map(re.escape, whole)) or "(?!)"
    pieces = pre_tokenizers.Split(Regex(rf"{phrase}|\w+|(?:(?!{phrase})\W)+"), "isolated")
    in_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    words = pre_tokenizers.Sequence([pieces, in_bytes])
    seen = [*texts, *phrases * _PHRASE_COPIES]
    return _fit(seen, words, [_END, _REPLY], _TEMPLATE, vocab_size=_MAX_VOCABULARY, min_frequency=2)


def _fit(
    texts: Iterable[str], words: Any, special: list[str], template: str, **limits: Any
) -> PreTrainedTokenizerFast:
    """Byte-level BPE within `words`, so it spells any text. The first special token ends a reply."""
    inner = Tokenizer(models.BPE())
    inner.pre_tokenizer, inner.decoder = words, decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        special_tokens=special, initial_alphabet=alphabet, show_progress=False, **limits
    )
    inner.train_from_iterator(texts, trainer)
    return PreTrainedTokenizerFast(tokenizer_object=inner, eos_token=special[0], chat_template=template)


def _recurring_lines(texts: Sequence[str]) -> list[str]:
    counts = Counter(line for text in texts for line in text.split("\n"))
    least = max(2, _PHRASE_SHARE * len(texts))
    return [
        line for line, n in counts.items() if n >= least and len(re.findall(r"\w+", line)) >= _PHRASE_WORDS
    ]
