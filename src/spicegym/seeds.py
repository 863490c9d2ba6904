"""Seeds that are the same in every process, and touch no global generator."""

import hashlib
import unicodedata


def derive_seed(*parts: object) -> int:
    """A 63-bit seed that depends only on the text of `parts`."""
    text = "\x1f".join(map(str, parts)).encode("utf-8", "surrogatepass")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest()) >> 1


def short_seed(*parts: object) -> int:
    """31 bits, which any library's generator takes."""
    return derive_seed(*parts) >> 32


def text_key(*texts: object) -> int:
    """The same whatever the case, spacing and Unicode form."""
    return derive_seed(*unicodedata.normalize("NFC", " ".join(map(str, texts))).casefold().split())
