"""The screenshots that a page holds."""

import base64
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random

from spicegym.episode import MAX_BYTES_A_TURN
from spicegym.runs.attachments import FOLDER

MAX_BYTES = 32 * 2**20
_PATH = re.compile(rf"{FOLDER}/\w+\.\w+", re.ASCII)
_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
}


def embed(folders: Sequence[Path], attachments: Sequence[tuple[int, list[str]]]) -> dict[str, str]:
    """Data URLs by path. Episodes take turns in a random order, so that any part of a run has some."""
    images: dict[str, str] = {}
    room = MAX_BYTES
    for run, paths in Random(0).sample(attachments, len(attachments)):
        # A file is named by its content, so runs can share one copy.
        for path, kind, content in _images(folders[run], [path for path in paths if path not in images]):
            if len(content) > room:
                return images
            room -= len(content)
            images[path] = f"data:{kind};base64,{base64.b64encode(content).decode()}"
    return images


def _images(folder: Path, paths: Sequence[str]) -> Iterator[tuple[str, str, bytes]]:
    """A run may come from someone else, so neither its paths nor its links may lead out of its folder."""
    for path in filter(_PATH.fullmatch, dict.fromkeys(paths)):
        file = folder / path
        try:
            if not file.is_file() or file.resolve() != file or file.stat().st_size > MAX_BYTES_A_TURN:
                continue
            content = file.read_bytes()
        except OSError:
            continue
        yield from ((path, kind, content) for kind, start in _SIGNATURES.items() if start.match(content))
