"""The parts that bundled pages are made of. Each gives the client's words for it, and its HTML."""

import colorsys
from collections.abc import Callable, Sequence
from random import Random

from spicegym.envs.colbench.frontend.trades import NAME_ENDS, NAME_STARTS, Trade

Block = tuple[str, str]
HUES = range(0, 360, 6)
_LINKS = ("About", "Prices", "News", "Contact", "Team", "Visit", "Help", "Jobs")
_BLURBS = (
    "Ask us about {}.",
    "New this season: {}.",
    "We are known for {}.",
    "Read more on {}.",
    "People come back for {}.",
)


class Design:
    """The choices that all of a page's blocks share. The request tells none of them but the name."""

    def __init__(self, dice: Random, trade: Trade, hues: Sequence[int]) -> None:
        self.dice, self.trade = dice, trade
        self.name = f"{dice.choice(NAME_STARTS.split())}{dice.choice(NAME_ENDS.split())} {trade.suffix}"
        turn, dark = dice.random(), dice.random() < 0.25
        hue = hues[int(turn * len(hues))] / 360 if hues else turn
        self.main = _colour(hue, dice.uniform(0.25, 0.4), dice.uniform(0.45, 0.8))
        self.accent = _colour(hue + dice.choice((0.12, 0.33, 0.5)), 0.62, 0.85)
        self.panel = _colour(hue, 0.2 if dark else 0.86, 0.35)
        self.ground = _colour(hue, 0.08, 0.3) if dark else dice.choice(("#ffffff", _colour(hue, 0.95, 0.6)))
        self.ink = "#f0f0f0" if dark else "#202020"
        self.font = dice.choice(("sans-serif", "sans-serif", "serif", "monospace"))
        self.radius = f"border-radius:{dice.choice((0, 8, 20))}px"

    def offers(self, least: int = 2) -> list[str]:
        return self.dice.sample(self.trade.offers, self.dice.randint(least, len(self.trade.offers)))

    def blurb(self, offer: str) -> str:
        return self.dice.choice(_BLURBS).format(offer.lower())

    def links(self) -> list[str]:
        return self.dice.sample(_LINKS, self.dice.randint(2, 4))

    def button(self) -> str:
        style = f"display:inline-block;padding:14px 28px;background:{self.accent};color:#000;{self.radius}"
        return _tag("b", style, self.trade.call)

    def filled(self) -> str:
        return self.dice.choice((f"background:{self.main};color:#fff", f"background:{self.panel}"))


def top_bar(design: Design) -> Block:
    spread = design.dice.choice(("space-between", "center", "start"))
    style = f"display:flex;gap:40px;align-items:center;justify-content:{spread};padding:24px 40px"
    menu = _tag("nav", "word-spacing:20px", " ".join(design.links()))
    return "a top bar", _tag(
        "header", f"{style};{design.filled()}", _tag("b", "font-size:28px", design.name), menu
    )


def masthead(design: Design) -> Block:
    style = (
        f"padding:{design.dice.choice((16, 40))}px 40px;text-align:{design.dice.choice(('left', 'center'))}"
    )
    title = _tag("h1", f"margin:0;font-size:{design.dice.choice((36, 48, 60))}px", design.name)
    return "a header", _tag("header", f"{style};{design.filled()}", title)


def sidebar(design: Design) -> Block:
    style = f"flex:none;width:{design.dice.choice((200, 280))}px;padding:24px;{design.filled()}"
    return "a side menu", _tag(
        "aside", style, f"<h2>{design.name}</h2>", *(f"<p>{x}</p>" for x in design.links())
    )


def banner(design: Design) -> Block:
    dice = design.dice
    style = (
        f"padding:{dice.choice((60, 100, 140))}px 60px;text-align:{dice.choice(('left', 'center', 'right'))}"
    )
    ground = dice.choice(("", f";background:{design.panel}"))
    slogan = _tag("h1", f"font-size:{dice.choice((40, 52, 64))}px", design.trade.slogan)
    return "a banner with our slogan", _tag("section", style + ground, slogan, design.button())


def split(design: Design) -> Block:
    dice = design.dice
    shape = dice.choice((f"width:440px;{design.radius}", "width:300px;border-radius:50%"))
    halves = [
        _tag("div", "flex:1", _tag("h1", "", design.trade.slogan), design.button()),
        _tag("div", f"height:300px;{shape};background:{dice.choice((design.main, design.accent))}"),
    ]
    dice.shuffle(halves)
    style = "display:flex;gap:60px;align-items:center;padding:60px"
    return "an introduction beside a shape", _tag("section", style, *halves)


def cards(design: Design) -> Block:
    offers = design.offers()
    columns = design.dice.choice((2, 4)) if len(offers) == 4 else len(offers)
    look = design.dice.choice((design.filled(), f"border:3px solid {design.main}"))
    css = f".card{{padding:{design.dice.choice((20, 44))}px 24px;{look};{design.radius}}}"
    boxes = (f'<div class="card"><h2>{offer}</h2>{design.blurb(offer)}</div>' for offer in offers)
    return "cards for what we offer", f"<style>{css}</style>" + _grid(columns, *boxes)


def figures(design: Design) -> Block:
    dice = design.dice
    labels = dice.sample(("Years", "Visitors", "Staff", "Awards", "Partners"), dice.randint(2, 4))
    css = f".figure{{text-align:center}}.figure b{{display:block;font-size:{dice.choice((56, 88))}px}}"
    cells = (f'<div class="figure"><b>{dice.randint(3, 99)}</b>{label}</div>' for label in labels)
    return "a few key figures", f"<style>{css}</style>" + _grid(len(labels), *cells)


def price_list(design: Design) -> Block:
    dice = design.dice
    look = dice.choice((design.filled(), f"border-bottom:2px solid {design.main}"))
    rows = (f"<tr><td>{offer}<td>${dice.randrange(5, 200, 5)}" for offer in design.offers(least=3))
    table = _tag("table", f"width:{dice.choice((50, 70, 90))}%;margin:40px auto;border-spacing:0 8px", *rows)
    return "a price list", f"<style>td{{padding:18px;{look}}}</style>{table}"


def form(design: Design) -> Block:
    dice = design.dice
    labels = ["Name", "Email", "Phone"][: dice.randint(1, 3)]
    fields = (f'<p>{label}<br><input style="width:95%;height:32px"></p>' for label in labels)
    margin = dice.choice(("40px auto", "40px", "40px 40px 40px auto"))
    style = (
        f"width:{dice.choice((360, 560))}px;margin:{margin};padding:32px;{design.filled()};{design.radius}"
    )
    return "a contact form", _tag("form", style, *fields, design.button())


def tiles(design: Design) -> Block:
    dice = design.dice
    columns = dice.randint(3, 5)
    css = f".tile{{height:{dice.choice((90, 160))}px;background:{design.main};{design.radius}}}"
    css += f".tile:nth-child({dice.choice((2, 3))}n){{background:{design.accent}}}"
    squares = ['<div class="tile"></div>'] * (columns * dice.randint(1, 2))
    return "a gallery of tiles", f"<style>{css}</style>" + _grid(columns, *squares)


def quotation(design: Design) -> Block:
    offer = design.dice.choice(design.trade.offers).lower()
    praise = design.dice.choice((f"I came for the {offer} and stayed.", f"Nobody does {offer} better."))
    look = design.dice.choice(
        (f"border-left:12px solid {design.accent}", f"text-align:center;{design.filled()}")
    )
    style = f"margin:40px 120px;padding:40px;font-size:{design.dice.choice((28, 40))}px;{look}"
    return "a customer's words", _tag("blockquote", style, praise)


def footer(design: Design) -> Block:
    style = f"margin-top:auto;padding:28px 40px;text-align:{design.dice.choice(('left', 'center', 'right'))}"
    line = design.dice.choice((f"© {design.name}", "Open every day but Monday", " · ".join(design.links())))
    return "a footer", _tag("footer", f"{style};{design.filled()}", line)


OPENINGS: Sequence[Callable[[Design], Block]] = (top_bar, masthead, sidebar)
LEADS: Sequence[Callable[[Design], Block]] = (banner, split)
SECTIONS: Sequence[Callable[[Design], Block]] = (cards, figures, price_list, form, tiles, quotation)


def _tag(name: str, style: str, *content: str) -> str:
    attribute = f' style="{style}"' if style else ""
    return f"<{name}{attribute}>{''.join(content)}</{name}>"


def _grid(columns: int, *cells: str) -> str:
    return _tag(
        "section", f"display:grid;grid-template-columns:repeat({columns},1fr);gap:24px;padding:40px", *cells
    )


def _colour(hue: float, light: float, saturation: float) -> str:
    return "#" + bytes(round(255 * c) for c in colorsys.hls_to_rgb(hue % 1, light, saturation)).hex()
