"""A speedrun's search, as the page draws it."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spicegym.benchmarks.report.archive import Archive

if TYPE_CHECKING:
    from spicegym.agents.search import Tree


@dataclass(frozen=True)
class Search:
    tree: "Tree"
    finished: bool

    def nodes(self, archive: Archive) -> list[dict[str, Any]]:
        """What the drawing needs. Each node's texts go to `archive`."""
        nodes, best = [], self.tree.best
        for node in self.tree.nodes:
            diff = "" if node.parent is None else _diff(self.tree.nodes[node.parent].script, node.script)
            texts = {"reply": node.reply, "feedback": node.feedback, "diff": diff, "script": node.script}
            facts = {"parent": node.parent, "works": node.works, "fsr": node.fsr, "cost": node.cost}
            nodes.append(facts | {"best": node is best, "entry": archive.add(texts)})
        return nodes


def read_search(path: Path, config: Mapping[str, Any]) -> Search | None:
    """None if the search has no node yet."""
    if not path.exists():
        return None
    from spicegym.agents.search import Tree  # It loads the speedrun, which other reports can do without.

    tree = Tree.load(path)
    match config:
        case {"settings": {"budget": int(budget) | float(budget)}}:
            return Search(tree, finished=tree.spent + 1 > budget)
    return Search(tree, finished=False)


def _diff(before: str, after: str) -> str:
    lines = difflib.unified_diff(before.splitlines(), after.splitlines(), lineterm="", n=2)
    return "\n".join(list(lines)[2:])  # The first two name files.
