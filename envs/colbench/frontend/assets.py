"""What a page gets when it asks for something outside itself. Nothing is ever fetched."""

import functools
import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from spicegym.disk import cache_folder
from spicegym.errors import InputError

TAILWIND_URL = "https://cdn.jsdelivr.net/npm/tailwindcss@2.2.19/dist/tailwind.min.css"
TAILWIND_LINK = f'<link href="{TAILWIND_URL}" rel="stylesheet">'
_TAILWIND_SHEET = re.compile(r"(?i)/tailwind(\.min)?\.css\b")
_TAILWIND_SCRIPT = re.compile(r"(?i)//cdn\.tailwindcss\.com|/@tailwindcss/browser")
_MAX_SHEET_BYTES = 16 * 2**20
# Matches may overlap, so that the last one in /id/48/300/200 is the size.
_SIZE_IN_ADDRESS = re.compile(r"(?=/([1-9]\d{1,3})[x/]([1-9]\d{1,3})(?!\d))")
_USUAL_SIZE = ("600", "400")


@dataclass(frozen=True)
class Asset:
    content_type: str
    body: str


def default_tailwind() -> Path:
    return cache_folder() / "tailwind.min.css"


def how_to_install() -> str:
    return f"Run: curl -fL --create-dirs -o {shlex.quote(str(default_tailwind()))} {TAILWIND_URL}"


def open_tailwind(path: str | os.PathLike[str] | None) -> Asset | None:
    """The user's copy of Tailwind's style sheet, or None if none was named and none is installed."""
    if path is None and not default_tailwind().exists():
        return None
    if not isinstance(path, str | os.PathLike | None):
        raise InputError(f"tailwind must be the path of tailwind.min.css, not {path!r}.")
    file = default_tailwind() if path is None else Path(path).expanduser().absolute()
    try:
        return _read_sheet(file, file.stat().st_mtime_ns)
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}. Name Tailwind's tailwind.min.css.") from None


def uses_tailwind(html: str) -> bool:
    return bool(_TAILWIND_SHEET.search(html) or _TAILWIND_SCRIPT.search(html))


def is_tailwind(address: str) -> bool:
    return bool(_TAILWIND_SHEET.search(address))


def with_sheet_for_script(html: str) -> str:
    """Models often load Tailwind as a script, which cannot run. The style sheet stands in for it."""
    needs_sheet = _TAILWIND_SCRIPT.search(html) and not _TAILWIND_SHEET.search(html)
    return '<link href="/tailwind.css" rel="stylesheet">' + html if needs_sheet else html


def placeholder(address: str) -> Asset:
    """One drawing for every picture, at the size that addresses such as /300/200 and /300x200 ask for."""
    width, height = [_USUAL_SIZE, *_SIZE_IN_ADDRESS.findall(address)][-1]
    return Asset(
        "image/svg+xml",
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 60 40" '
        'preserveAspectRatio="none"><path d="M0 0h60v40H0z" fill="#b8c2cc"/>'
        '<path d="M0 40l20-22 14 14 9-8 17 16z" fill="#8795a1"/></svg>',
    )


@functools.lru_cache(maxsize=2)
def _read_sheet(file: Path, version: int) -> Asset:
    with file.open("rb") as stream:
        content = stream.read(_MAX_SHEET_BYTES + 1)
    text = content.decode("utf-8-sig", "replace").strip()
    if len(content) > _MAX_SHEET_BYTES or "\0" in text or text.startswith("<") or "}" not in text:
        raise InputError(f"{file} is not a style sheet in UTF-8, of up to 16 MiB. Get it from {TAILWIND_URL}")
    return Asset("text/css; charset=utf-8", text)
