"""A rendered page: its screenshot, and a list of what can be seen in it."""

import functools
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from spicegym.text import keys

if TYPE_CHECKING:
    from PIL.Image import Image

WIDTH, HEIGHT, MAX_HEIGHT = 1280, 800, 4000
"""The window in pixels, and how much of a longer page is looked at."""
BLANK_HTML = "<html></html>"
_FAINTEST_CONTRAST = 8
_PATCH = 32


@dataclass(frozen=True)
class Item:
    """Something that shows. Tags play no part, so pages that look alike have the same items."""

    kind: Literal["text", "box", "picture", "field"]
    left: int
    top: int
    width: int
    height: int
    colour: str = ""
    text: str = ""
    size: int = 0
    bold: bool = False
    family: str = ""
    outlined: bool = False
    rounded: bool = False

    @property
    def centre(self) -> tuple[float, float]:
        return self.left + self.width / 2, self.top + self.height / 2


@dataclass(frozen=True)
class Page:
    png: bytes = field(repr=False)
    height: int
    background: str
    items: tuple[Item, ...]
    is_blank: bool
    """Whether the screenshot is all one colour."""
    missing: tuple[tuple[str, str], ...]
    """The kind and address of each asset that it asked for and did not get."""

    @functools.cached_property
    def patches(self) -> np.ndarray:
        """The mean colour of each square of the screenshot."""
        return np.asarray(as_image(self.png).reduce(_PATCH), float)

    @functools.cached_property
    def words(self) -> frozenset[str]:
        return frozenset(word for item in self.items for word in keys(item.text))

    @classmethod
    def read(cls, png: bytes, layout: Mapping[str, Any], missing: Sequence[tuple[str, str]]) -> "Page":
        image = as_image(png)
        listed = (Item(**entry) for entry in layout["items"])
        items = tuple(item for item in listed if item.kind != "text" or _has_contrast(image, item))
        return cls(png, image.height, layout["background"], items, not _has_contrast(image), tuple(missing))


def as_image(png: bytes) -> "Image":
    from PIL import Image

    return Image.open(io.BytesIO(png)).convert("RGB")


def side_by_side(pages: Sequence[Page | None], side: int = 640, gap: int = 8) -> np.ndarray:
    """A square for each page, so that every frame of a video has one size."""
    from PIL import Image

    frame = Image.new("RGB", ((side + gap) * len(pages) + gap, side + 2 * gap), "#404040")
    for place, page in enumerate(pages):
        if page is not None:
            image = as_image(page.png)
            image.thumbnail((side, side))
            frame.paste(image, (gap + place * (side + gap) + (side - image.width) // 2, gap))
    return np.array(frame)


def _has_contrast(image: "Image", item: Item | None = None) -> bool:
    """Text that is covered, clipped or the colour of its ground leaves none."""
    if item is not None:
        image = image.crop((item.left, item.top, item.left + item.width, item.top + item.height))
    ranges: Any = image.getextrema()
    return any(high - low >= _FAINTEST_CONTRAST for low, high in ranges)
