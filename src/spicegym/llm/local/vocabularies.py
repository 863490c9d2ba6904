"""Tokenizers that are fitted to a run's own text. Each spells any text, in bytes if need be."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from spicegym.model import as_utf8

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
    """Byte-level BPE within `words`. The first special token ends a reply."""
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
