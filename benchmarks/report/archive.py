"""Long texts, packed so that a page opens without reading them. assets/archive.js unpacks them."""

import base64
import gzip
import json

_CHUNK_CHARACTERS = 500_000


class Archive:
    """Entries in chunks of gzipped JSON. These are in base64, where no text can end a tag."""

    def __init__(self) -> None:
        self._chunks: list[str] = []
        self._waiting: list[str] = []
        self._characters = 0

    def add(self, entry: object) -> tuple[int, int]:
        """Returns the entry's chunk, and its place there."""
        if self._characters >= _CHUNK_CHARACTERS:
            self._pack()
        self._waiting.append(json.dumps(entry, separators=(",", ":"), allow_nan=False))
        self._characters += len(self._waiting[-1])
        return len(self._chunks), len(self._waiting) - 1

    def chunks(self) -> list[str]:
        if self._waiting:
            self._pack()
        return self._chunks

    def _pack(self) -> None:
        packed = gzip.compress(f"[{','.join(self._waiting)}]".encode(), compresslevel=6, mtime=0)
        self._chunks.append(base64.b64encode(packed).decode())
        self._waiting, self._characters = [], 0
