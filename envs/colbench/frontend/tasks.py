"""Where pages come from: a generator that puts them together from blocks, or a user's file."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from spicegym.envs.colbench.frontend import unseen
from spicegym.envs.colbench.frontend.blocks import HUES, KIT, TRADES, Design, Trade, sidebar
from spicegym.envs.colbench.frontend.message import as_document
from spicegym.errors import InputError
from spicegym.seeds import derive_seed
from spicegym.tasks import pick_split, read_tasks
from spicegym.tasks.reader import ColumnNames, Source, shared_until_changed

LEVELS = (1, 2, 3)
_MAX_REFERENCE_LENGTH = 900_000
_TAG = re.compile(r"(?i)\A\s*<[a-z!?]")


@dataclass(frozen=True)
class PageTask:
    request: str
    html: str
    where: str
    source: str = ""
    """Its trade or, in the unseen split, its leading blocks."""


def generate(task: int, level: int, split: str, keeps_twins: bool = False) -> PageTask:
    """Page number `task` of one split. Trades and hues are held out, so no page recurs in other words."""
    kit = unseen.KIT if split == "unseen" else KIT
    trades, hues = _trades_and_hues("test" if split == "unseen" else split)
    rng = Random(derive_seed("colbench-frontend", split, level, task))
    design = Design(rng, rng.choice(trades), () if keeps_twins else hues)
    opening = rng.choice(kit.openings)
    if level == 1:
        chosen = [rng.choice([*kit.leads, *kit.sections])]
    else:
        sections = rng.sample(kit.sections, 1 if level == 2 else 3)
        chosen = [rng.choice(kit.leads), *sections, kit.footer]
    parts, (first, *rest) = zip(*(block(design) for block in (opening, *chosen)), strict=True)
    style = f"margin:0;min-height:100vh;background:{design.ground};color:{design.ink};font:18px {design.font}"
    if opening is sidebar:
        style += f";display:flex;flex-direction:{rng.choice(('row', 'row-reverse'))}"
        rest = ['<main style="flex:1;display:flex;flex-direction:column">', *rest, "</main>"]
    elif level > 1:
        style += ";display:flex;flex-direction:column"
    html = "\n".join(["<html>", f'<body style="{style}">', first, *rest, "</body>", "</html>"])
    listed = f"{', '.join(parts[:-1])} and {parts[-1]}"
    request = rng.choice(kit.requests).format(name=design.name, trade=design.trade.name, parts=listed)
    source = ", ".join(parts[1:3]) if split == "unseen" else design.trade.name
    return PageTask(request, html, f"bundled task {task}", source)


@functools.cache
def _trades_and_hues(split: str) -> tuple[Sequence[Trade], Sequence[int]]:
    return pick_split(TRADES, split, key=lambda trade: trade.name), pick_split(HUES, split)


@shared_until_changed
def read_pages(source: Source, columns: ColumnNames, split: str) -> Sequence[PageTask]:
    pages = []
    for row in read_tasks(source, required=("problem_description", "ground_truth"), columns=columns):
        html = row.text("ground_truth").lstrip("\ufeff")
        if not _TAG.search(html):
            raise InputError(f"{row.where}: the reference is not HTML. Is this a file of backend tasks?")
        if len(html) > _MAX_REFERENCE_LENGTH:
            raise InputError(f"{row.where}: the reference is past {_MAX_REFERENCE_LENGTH:,} characters.")
        pages.append(PageTask(row.text("problem_description"), as_document(html), row.where))
    # A request that is given twice stays in one split.
    return pick_split(pages, split, key=lambda page: " ".join(page.request.split()))
