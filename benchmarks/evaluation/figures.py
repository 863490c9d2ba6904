"""Figures that an environment computes over all of an evaluation's episodes, such as an F1.

The environment puts a module's name in the last `info`, as in `info={"figures_from": __name__}`. That
module has a function

    def figures(episodes: Sequence[Episode]) -> Mapping[str, Estimate]

which gets the scored episodes that name it, and leaves out any figure that they cannot give. They may have
been read back from episodes.jsonl, so it uses only what `Episode.record` keeps. Its `LABELS` are the numbers
in `info` whose mean says nothing.
"""

import importlib
import logging
import sys
from collections.abc import Sequence
from types import ModuleType

from spicegym.episode import Episode, grouped_by
from spicegym.intervals import Estimate

_log = logging.getLogger("spicegym")
# Stored episodes name a bundled environment by its id, so that its modules are free to move.
_BUNDLED = {
    "Chat-v0": "spicegym.envs.chat.env",
    "Factuality-v0": "spicegym.envs.factuality.figures",
    "Judge-v0": "spicegym.envs.composed.judgments",
    "OptimalThinking-v0": "spicegym.envs.thinking.figures",
    "RAG-v0": "spicegym.envs.rag.figures",
}


def figures_of(episodes: Sequence[Episode]) -> dict[str, Estimate]:
    figures: dict[str, Estimate] = {}
    for name, own in grouped_by(episodes, "figures_from").items():
        if callable(compute := getattr(_module(name), "figures", None)):
            figures |= compute(own)
        else:
            _log.warning(f"The figures of {name!r} are left out: no imported module offers them.")
    return figures


def labels_of(episodes: Sequence[Episode]) -> set[str]:
    modules = map(_module, grouped_by(episodes, "figures_from"))
    return {label for module in modules for label in getattr(module, "LABELS", ())}


def _module(name: str) -> ModuleType | None:
    # The name may come from a run folder, which must not be able to start another package's code.
    return importlib.import_module(_BUNDLED[name]) if name in _BUNDLED else sys.modules.get(name)
