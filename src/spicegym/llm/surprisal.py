"""A small language model as a reader: how unexpected each word of a text is."""

import os
import re
from collections.abc import Sequence

from spicegym.llm.hub import ask, open_model, require_torch
from spicegym.text import UNSPACED

DEFAULT = "HuggingFaceTB/SmolLM2-135M"
_WORD = re.compile(rf"\s*(?:[{UNSPACED}]|[^\s{UNSPACED}]+)")


class LanguageModel:
    """A causal model's name or folder. The default one is downloaded and opened on first use."""

    def __init__(self, name: str | os.PathLike[str] = DEFAULT, instead: str = "judge=") -> None:
        require_torch("A language model", instead)
        self.name = name
        self._read = open_model("spicegym.llm.local.surprisal:CausalReader", "language_model", name, DEFAULT)

    async def surprisals(self, context: str, parts: Sequence[str]) -> Sequence[float]:
        """Of each part after `context` and the parts before it, in nats. Parts carry their own spaces."""
        nats: Sequence[float] = await ask(
            f"The language model {self.name}", self._read, context, tuple(parts)
        )
        return nats


def spaced_words(text: str) -> list[str]:
    """Each word with the space before it. In a script without spaces, each character is a word."""
    return _WORD.findall(f" {text.strip()}")
