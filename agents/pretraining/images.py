"""Labelled images: a user's folders, or digits that are drawn here."""

import functools
import hashlib
import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from spicegym.errors import InputError, unknown_name
from spicegym.seeds import derive_seed
from spicegym.tasks.files import find_files

DRAWN = ("plain", "inverted", "rotated", "relabelled")
_SUFFIXES = {
    ".avif",
    ".bmp",
    ".gif",
    ".jfif",
    ".jpeg",
    ".jpg",
    ".pgm",
    ".png",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
}
_SPLITS = {"train": "train", "training": "train"}
_SPLITS |= dict.fromkeys(("test", "testing", "val", "valid", "validation"), "test")
_HELD_OUT_EVERY = 5
_DRAWN_COUNTS = {"train": 400, "test": 200}
_CANVAS = 64
# A digit is a stroke through the corners of a grid that is two wide and three high, numbered by rows.
_STROKES = ("01540", "15", "013245", "013235 54", "023 15", "102354", "104532", "015", "01540 23", "320154")

_log = logging.getLogger("spicegym")


class Example(NamedTuple):
    open: Callable[[], Image.Image]
    label: str


@dataclass(frozen=True)
class ImageTask:
    name: str
    train: list[Example]
    test: list[Example]
    fingerprint: str = ""

    @property
    def classes(self) -> list[str]:
        return sorted({example.label for example in self.train})


def drawn_task(kind: str) -> ImageTask:
    """`relabelled` looks just like `plain`, and calls each digit by another's name."""
    if kind not in DRAWN:
        raise unknown_name("drawn task", kind, DRAWN)

    def example(split: str, number: int) -> Example:
        digit = number % 10
        label = (digit + 3) % 10 if kind == "relabelled" else digit
        return Example(functools.partial(_draw, kind, digit, derive_seed(kind, split, number)), str(label))

    train, test = (
        [example(split, number) for number in range(count)] for split, count in _DRAWN_COUNTS.items()
    )
    return ImageTask(f"drawn:{kind}", train, test)


def folder_task(folder: str) -> ImageTask:
    """From `CLASS/image`, of which a fifth is held out, or `train/CLASS/image` and `test/CLASS/image`."""
    files = find_files(folder, Counter())
    paths = [(file.path, file.name.split("/")) for file in files if file.suffix in _SUFFIXES]
    has_splits = any(len(parts) > 2 and _SPLITS.get(parts[0].lower()) == "train" for _, parts in paths)
    found: dict[str, tuple[str, str, str]] = {}
    for path, parts in paths:
        split = _SPLITS.get(parts[0].lower()) if has_splits else "train"
        below = parts[1:] if has_splits else parts
        if split is None or len(below) < 2:
            continue
        label, image = below[0], open_image(path)
        digest = hashlib.blake2b(repr(image.size).encode() + image.tobytes(), digest_size=16).hexdigest()
        first, first_split, first_label = found.setdefault(digest, (path, split, label))
        if first_label != label:
            raise InputError(f"{first} and {path} are one image in two classes. Remove one of them.")
        if split != first_split:
            found[digest] = path, "train", label
    if left_out := len(files) - len(found):
        _log.warning(f"{folder}: {left_out} files are copies, not images, or in no class, and were left out.")
    holds_out, seen = all(split == "train" for _, split, _ in found.values()), Counter[str]()
    splits: dict[str, list[Example]] = {"train": [], "test": []}
    # In the order of their content, so that renaming a file does not move it to the other split.
    for _, (path, split, label) in sorted(found.items()):
        seen[label] += 1
        split = "test" if holds_out and seen[label] % _HELD_OUT_EVERY == 2 else split
        splits[split].append(Example(functools.partial(open_image, path), label))
    fingerprint = derive_seed(*sorted((digest, *rest[1:]) for digest, rest in found.items()))
    task = ImageTask(Path(folder).resolve().name, splits["train"], splits["test"], f"{fingerprint:x}")
    if len(task.classes) < 2 or not task.test:
        raise InputError(f"{folder} needs two or more class folders with several images, as in cat/1.png.")
    if strays := {example.label for example in task.test} - set(task.classes):
        raise InputError(f"{folder} has test images of {min(strays)!r}, and none to train on.")
    return task


def open_image(path: str) -> Image.Image:
    try:
        with Image.open(path) as image:
            return as_rgb(image)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as an image ({error}). Mend or remove it.") from error


def as_rgb(image: Image.Image) -> Image.Image:
    """As a viewer shows it: upright, and on white where it is transparent."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8, and not scale them.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


def _draw(kind: str, digit: int, seed: int) -> Image.Image:
    rng = Random(seed)
    width, height, slant = rng.uniform(16, 28), rng.uniform(16, 23), rng.uniform(-5, 5)
    x, y = (_CANVAS / 2 + rng.uniform(-5, 5) for _ in range(2))
    corners = [
        (x + column * width + row * slant + rng.gauss(0, 1.5), y + row * height + rng.gauss(0, 1.5))
        for row in (-1, 0, 1)
        for column in (-0.5, 0.5)
    ]
    image, thickness = Image.new("L", (_CANVAS, _CANVAS), 255), rng.randint(3, 6)
    for stroke in _STROKES[digit].split():
        ImageDraw.Draw(image).line([corners[int(corner)] for corner in stroke], 0, thickness, joint="curve")
    if kind == "inverted":
        image = ImageOps.invert(image)
    return (image.rotate(90) if kind == "rotated" else image).convert("RGB")
