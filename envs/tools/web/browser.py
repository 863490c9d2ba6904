"""A text browser. Its history is a list of [url, first line shown]."""

import re

from spicegym.containers import ToolError
from spicegym.envs.tools.toolbox import State

HOME = "/"
VIEW_LINES = 5
_LINK = re.compile(r"\]\((/[^)]*)\)")


def view(site: State) -> str:
    """The lines in view. A link is written [text](url)."""
    url, top = site["_history"][-1]
    lines = site["pages"][url]
    shown = lines[top : top + VIEW_LINES]
    return "\n".join([f"{url}, lines {top + 1} to {top + len(shown)} of {len(lines)}", *shown])


def click_url(site: State, url: str) -> str:
    """Follow a link that is in view, or "/" for the home page."""
    if url != HOME and url not in _LINK.findall(view(site)):
        raise ToolError(f"No link to {url!r:.80} is in view.")
    site["_history"] = [*site["_history"], [url, 0]]
    return view(site)


def scroll_down(site: State) -> str:
    """Show the next lines."""
    return _scroll(site, VIEW_LINES)


def scroll_up(site: State) -> str:
    """Show the lines before."""
    return _scroll(site, -VIEW_LINES)


def go_back(site: State) -> str:
    """Return to the page before."""
    if len(site["_history"]) == 1:
        raise ToolError("This is the first page.")
    site["_history"] = site["_history"][:-1]
    return view(site)


def _scroll(site: State, by: int) -> str:
    *earlier, (url, top) = site["_history"]
    if not 0 <= top + by < len(site["pages"][url]):
        raise ToolError(f"This is the {'end' if by > 0 else 'top'} of the page.")
    site["_history"] = [*earlier, [url, top + by]]
    return view(site)
