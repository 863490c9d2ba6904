"""Where pages come from: the generator, or a user's file."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from spicegym.envs.colbench.frontend import blocks
from spicegym.envs.colbench.frontend.message import as_document
from spicegym.envs.colbench.frontend.trades import TRADES, Trade
from spicegym.errors import InputError
from spicegym.seeds import derive_seed
from spicegym.tasks import pick_split, read_tasks
from spicegym.tasks.sharing import ColumnNames, Source, shared_until_changed

LEVELS = (1, 2, 3)
_MAX_REFERENCE_LENGTH = 900_000
_TAG = re.compile(r"(?i)\A\s*<[a-z!?]")
_REQUESTS = (
    "I need a home page for {name}, our {trade}. It should have {parts}.",
    "Please build a page for my {trade}, {name}, with {parts}.",
    "Our {trade} is called {name}. We would like a site with {parts}.",
)


@dataclass(frozen=True)
class PageTask:
    request: str
    html: str
    where: str
    trade: str = ""


def generate(task: int, level: int, split: str, keeps_twins: bool = False) -> PageTask:
    """Page number `task` of one side. Trades and hues are held out, so no page recurs in other words."""
    trades, hues = _side(split)
    dice = Random(derive_seed("colbench-frontend", split, level, task))
    design = blocks.Design(dice, dice.choice(trades), () if keeps_twins else hues)
    opening = dice.choice(blocks.OPENINGS)
    if level == 1:
        chosen = [dice.choice([*blocks.LEADS, *blocks.SECTIONS])]
    else:
        sections = dice.sample(blocks.SECTIONS, 1 if level == 2 else 3)
        chosen = [dice.choice(blocks.LEADS), *sections, blocks.footer]
    parts, (first, *rest) = zip(*(block(design) for block in (opening, *chosen)), strict=True)
    style = f"margin:0;min-height:100vh;background:{design.ground};color:{design.ink};font:18px {design.font}"
    if opening is blocks.sidebar:
        style += f";display:flex;flex-direction:{dice.choice(('row', 'row-reverse'))}"
        rest = ['<main style="flex:1;display:flex;flex-direction:column">', *rest, "</main>"]
    elif level > 1:
        style += ";display:flex;flex-direction:column"
    html = "\n".join(["<html>", f'<body style="{style}">', first, *rest, "</body>", "</html>"])
    listed = f"{', '.join(parts[:-1])} and {parts[-1]}"
    request = dice.choice(_REQUESTS).format(name=design.name, trade=design.trade.name, parts=listed)
    return PageTask(request, html, f"bundled task {task}", design.trade.name)


@functools.cache
def _side(split: str) -> tuple[Sequence[Trade], Sequence[int]]:
    return pick_split(TRADES, split, key=lambda trade: trade.name), pick_split(blocks.HUES, split)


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
    # A request that is given twice stays on one side.
    return pick_split(pages, split, key=lambda page: " ".join(page.request.split()))
