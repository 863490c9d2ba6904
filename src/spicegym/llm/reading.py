"""Extractive reading models: which span of a passage answers a question, if any does."""

import os
from collections.abc import Mapping

from spicegym.llm.hub import ask, open_model, require_torch

DEFAULT = "deepset/tinyroberta-squad2"
NO_ANSWER = ""


class ReadingModel:
    """A question-answering model's name or folder. The default one is downloaded and opened on first use."""

    def __init__(self, name: str | os.PathLike[str] = DEFAULT, instead: str = "examiner=") -> None:
        require_torch("A reading model", instead)
        self.name = name
        self._read = open_model("spicegym.llm.local.reading:SpanReader", "reading_model", name, DEFAULT)

    async def answers(self, question: str, passage: str) -> Mapping[str, float]:
        """The likeliest spans, and `NO_ANSWER`, each with its probability."""
        found: Mapping[str, float] = await ask(
            f"The reading model {self.name}", self._read, question, passage
        )
        return found
