"""What can be done on a page, told from its text alone. So no list of actions can reveal the goal."""

import re

from spicegym.envs.actions import bare_action
from spicegym.envs.shop.catalogue import words

MAX_ARGUMENT = 300
FILLER = frozenset(
    words("a am an and are at buy find for i i'm in is it looking me most my need of please size that the to")
    + words("want with would like")
)
_MAX_KEYWORDS_OFFERED = 12
_LABEL = re.compile(rf"(?<!\w)\[([^\[\]\n]{{1,{MAX_ARGUMENT}}})\]")
_ACTION = re.compile(rf"\b(search|click) ?\[([^\[\]\n]{{1,{MAX_ARGUMENT}}})\]", re.IGNORECASE)


def as_label(text: str) -> str:
    return " ".join(text.lower().split())


def labels_on(page: str) -> list[str]:
    """Only the search page has none."""
    return list(dict.fromkeys(filter(None, map(as_label, _LABEL.findall(page)))))


def keywords(prompt: str) -> list[str]:
    request = re.sub(r"\$[\d.]+", "", prompt.partition("\n")[0])
    return [word for word in dict.fromkeys(words(request)) if word not in FILLER]


def whole_query(prompt: str) -> str:
    return " ".join(keywords(prompt))[:MAX_ARGUMENT].strip() or "product"


def actions_on(prompt: str, page: str) -> list[str]:
    """Every click. Any search is legal, so those listed are the request's keywords, together and singly."""
    if labels := labels_on(page):
        return [f"click[{label}]" for label in labels]
    single = [word[:MAX_ARGUMENT] for word in keywords(prompt)[:_MAX_KEYWORDS_OFFERED]]
    return [f"search[{query}]" for query in dict.fromkeys([whole_query(prompt), *single])]


def read_action(reply: str, page: str) -> str | None:
    """The reply's last action in its usual spelling, or None if it has none or the page does not allow it."""
    found = _ACTION.findall(bare_action(reply))
    if not found:
        return None
    verb, argument, labels = found[-1][0].lower(), as_label(found[-1][1]), labels_on(page)
    is_legal = argument in labels if verb == "click" else verb == "search" and argument and not labels
    return f"{verb}[{argument}]" if is_legal else None
