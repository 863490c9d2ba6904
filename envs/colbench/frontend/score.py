"""What a page earns: how much more it is like the wanted page than like any other client's."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from spicegym.envs.colbench.frontend.page import Page

if TYPE_CHECKING:
    from spicegym.envs.colbench.frontend.embedding import Embedder

DECOYS = 16
"""A page that ignores the task is more like the wanted one than like all of these once in 17, and barely."""
_OTHER_COLOUR = 48
"""The distance in RGB at which two colours have nothing in common."""


async def score(page: Page, wanted: Page, decoys: Sequence[Page], pasted: Page, eye: "Embedder") -> float:
    """From 0 to 1, for look, colours and words together.

    Any web page is much like any other, so in each only the lead over the likest decoy counts. Nor does a
    likeness that the request has, `pasted` on a page.
    """

    async def likeness(first: Page, second: Page) -> NDArray[np.float64]:
        look = await eye.cosine(first, second)
        return np.array([look, _shared_colours(first, second), _shared_words(first, second, pasted.words)])

    floor = np.max(
        [await likeness(pasted, wanted), *[await likeness(page, decoy) for decoy in decoys]], axis=0
    )
    lead, most = [np.maximum(await likeness(each, wanted) - floor, 0).sum() for each in (page, wanted)]
    return min(float(lead / most), 1.0) if most else 0.0


def _shared_colours(first: Page, second: Page) -> float:
    """Patch by patch, over the longer page."""
    shorter, longer = sorted((first.patches, second.patches), key=len)
    distances = np.linalg.norm(shorter - longer[: len(shorter)], axis=-1)
    return float(np.maximum(1 - distances / _OTHER_COLOUR, 0).mean() * len(shorter) / len(longer))


def _shared_words(first: Page, second: Page, given: frozenset[str]) -> float:
    """The F1 of the words that show. Those `given` in the request need no finding out, and are left out."""
    ours, theirs = first.words - given, second.words - given
    return 2 * len(ours & theirs) / max(len(ours) + len(theirs), 1)
