"""One shopper's way through the pages.

What can be done on a page is told from its text alone, so no list of actions can reveal the goal.
"""

import re
from collections import Counter

from spicegym.envs.actions import bare_action
from spicegym.envs.shop.catalogue import Catalogue, Goal, Product, words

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


HOME, PREVIOUS, NEXT, BUY = "back to search", "< prev", "next >", "buy now"
_TABS = ("description", "features")
BUTTONS = (HOME, PREVIOUS, NEXT, BUY, *_TABS)
_PAGE_SIZE = 10


class Browser:
    """WebShop's pages: search, results, item and detail."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._hits: list[Product] = []
        self._first = 0
        self._tab: str | None = None
        self.item: Product | None = None
        self.chosen: dict[str, str] = {}

    def search(self, query: str) -> str:
        self._hits, self._first = self._catalogue.search(query), 0
        return self._page() if self._hits else f"No results. {self._page()}"

    def click(self, label: str) -> str:
        """Follow a label that the page shows, other than the one that buys."""
        if label == HOME:
            self._hits, self.item, self._tab = [], None, None
        elif self._tab:
            self._tab = None
        elif self.item is None:
            if label in (NEXT, PREVIOUS):
                self._first += _PAGE_SIZE if label == NEXT else -_PAGE_SIZE
            else:
                self.item, self.chosen = self._listed()[label], {}
        elif label == PREVIOUS:
            self.item = None
        elif label in _TABS:
            self._tab = label
        else:
            name, value = _choices(self.item)[label]
            self.chosen[name] = value
        return self._page()

    def towards(self, goal: Goal) -> str:
        """The next action on a way from here to buying the goal's own product."""
        if not self._hits:
            return f"search[{self._query_for(goal)}]"
        if self._tab:
            return f"click[{PREVIOUS}]"
        if self.item is goal.product:
            return f"click[{self._towards_options(goal)}]"
        if goal.product not in self._hits:
            return f"click[{self._way_out()}]"
        label = next((label for label, product in self._listed().items() if product is goal.product), None)
        if self.item or self._hits.index(goal.product) < self._first:
            return f"click[{PREVIOUS}]"
        return f"click[{label or NEXT}]"

    def _query_for(self, goal: Goal) -> str:
        query = whole_query(goal.instruction)
        found = goal.product in self._catalogue.search(query)
        return query if found else as_label(goal.product.title)[:MAX_ARGUMENT]

    def _towards_options(self, goal: Goal) -> str:
        missing = goal.options.items() - self.chosen.items()
        return next((label for label, choice in _choices(goal.product).items() if choice in missing), BUY)

    def _way_out(self) -> str:
        return HOME

    def _listed(self) -> dict[str, Product]:
        return {product.id: product for product in self._hits[self._first : self._first + _PAGE_SIZE]}

    def _page(self) -> str:
        if not self._hits:
            return "Use search[words]."
        if self.item is None:
            return "\n".join(self._results())
        if self._tab:
            text = self.item.description if self._tab == _TABS[0] else ", ".join(self.item.attributes)
            return "\n".join([self.item.title, f"{self._tab}: {text or 'none'}", _buttons(PREVIOUS, HOME)])
        return "\n".join(self._item_lines(self.item))

    def _results(self) -> list[str]:
        last = min(self._first + _PAGE_SIZE, len(self._hits))
        turns = [PREVIOUS] if self._first else []
        if last < len(self._hits):
            turns.append(NEXT)
        return [
            f"Results {self._first + 1} to {last} of {len(self._hits)}",
            *(f"{p.title}, ${p.price:.2f} [{label}]" for label, p in self._listed().items()),
            _buttons(*turns, HOME),
        ]

    def _item_lines(self, item: Product) -> list[str]:
        lines = [f"{item.title}, ${item.price:.2f}", *(_offer(item, name) for name in item.options)]
        if chosen := [f"{name} {self.chosen[name]}" for name in item.options if name in self.chosen]:
            lines.append(f"Chosen: {', '.join(chosen)}")
        return [*lines, _buttons(*_TABS, BUY, PREVIOUS, HOME)]


class BriefBrowser(Browser):
    """The pages of level 1, in as few tokens as hold the decisions. An option is chosen once a visit."""

    def _query_for(self, goal: Goal) -> str:
        return goal.product.kind

    def _towards_options(self, goal: Goal) -> str:
        return super()._towards_options(goal) if self.chosen.items() <= goal.options.items() else PREVIOUS

    def _way_out(self) -> str:
        return PREVIOUS if self.item else HOME

    def _listed(self) -> dict[str, Product]:
        return {str(place): product for place, product in enumerate(self._hits, 1)}

    def _results(self) -> list[str]:
        return [*(f"{product.title} [{label}]" for label, product in self._listed().items()), _buttons(HOME)]

    def _item_lines(self, item: Product) -> list[str]:
        options = [f"{n}: {self.chosen[n]}" if n in self.chosen else _offer(item, n) for n in item.options]
        return [item.title, *options, _buttons(BUY, PREVIOUS)]


def _choices(product: Product) -> dict[str, tuple[str, str]]:
    """Each option's label, which is its value unless that could be mistaken for something else."""
    pairs = [(name, value) for name, values in product.options.items() for value in values]
    uses = Counter([*BUTTONS, *(value for _, value in pairs)])
    return {value if uses[value] == 1 else f"{name}: {value}": (name, value) for name, value in pairs}


def _offer(product: Product, option: str) -> str:
    labels = [label for label, (name, _) in _choices(product).items() if name == option]
    return f"{option}: {_buttons(*labels)}"


def _buttons(*labels: str) -> str:
    return " ".join(f"[{label}]" for label in labels)
