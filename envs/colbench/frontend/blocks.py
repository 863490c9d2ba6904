"""What generated pages are made of: trades, the choices of a design, and blocks."""

import colorsys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

# The businesses that bundled pages are for, all made up.
# What it is | last word of its name | slogan | what it offers | its call to action
_TABLE = """
bakery|Bakery|Out of the oven by six|Sourdough, Pastries, Birthday cakes, Rye loaves|Order for tomorrow
bicycle workshop|Cycles|Back on the road today|Tune-ups, Wheel building, Cargo bikes, Fitting|Book a repair
law firm|Legal|Plain advice when it counts|Contracts, Wills, Tenancy, Disputes|Request a call
yoga studio|Yoga|Make room to breathe|Morning flow, Beginners, Retreats, Meditation|Try a class
dental clinic|Dental|Gentle care for every age|Check-ups, Whitening, Braces, Emergencies|Find a time
bookshop|Books|Your next story is here|Fiction, Poetry, Rare editions, Reading club|Browse the shelves
travel agency|Travel|Take the long way round|Rail tours, Island trips, City breaks, Treks|Plan a trip
plant nursery|Gardens|Grown here, happy at home|Seedlings, Fruit trees, Herbs, Houseplants|See what is ready
software company|Labs|Ship with fewer surprises|Monitoring, Backups, Analytics, Alerts|Start a trial
coffee roaster|Coffee|Roasted in small batches|Espresso, Filter, Decaf, Subscriptions|Pick your beans
animal shelter|Rescue|Someone is waiting for you|Dogs, Cats, Fostering, Volunteering|Meet the animals
music school|Music|Play your first tune this week|Piano, Strings, Singing, Theory|Join a lesson
estate agent|Homes|The right door, sooner|Buying, Renting, Valuations, New builds|Arrange a viewing
museum|Museum|Five centuries under one roof|Galleries, Talks, School visits, Archive|Get tickets
climbing gym|Climbing|New routes every Friday|Bouldering, Top rope, Youth squad, Coaching|Buy a day pass
accountancy firm|Accounts|Numbers you can rely on|Tax returns, Payroll, Audits, Forecasts|Ask for a quote
photography studio|Studio|Keep the day for good|Portraits, Weddings, Products, Prints|Reserve a session
hotel|Lodge|Quiet rooms by the water|Suites, Breakfast, Sauna, Events|Check dates
solar installer|Solar|Put your roof to work|Panels, Batteries, Surveys, Servicing|Estimate savings
language school|Languages|Speak from the first day|Spanish, Japanese, Arabic, Exam practice|Test your level
furniture maker|Joinery|Built to be handed down|Tables, Chairs, Shelving, Restoration|Commission a piece
theatre|Playhouse|The curtain rises at eight|Drama, Comedy, Matinees, Workshops|Choose your seats
removals firm|Movers|Packed, carried, unpacked|House moves, Offices, Storage, Packing|Price my move
noodle bar|Noodles|Pulled by hand, served hot|Ramen, Dumplings, Cold bowls, Lunch sets|Hold a table
food bank|Pantry|No neighbour goes hungry|Parcels, Hot meals, Collections, Advice|Give today
"""


@dataclass(frozen=True)
class Trade:
    name: str
    suffix: str
    slogan: str
    offers: tuple[str, ...]
    call: str


TRADES = [
    Trade(name, suffix, slogan, tuple(offers.split(", ")), call)
    for name, suffix, slogan, offers, call in (line.split("|") for line in _TABLE.strip().splitlines())
]
NAME_STARTS = "Alder Amber Birch Copper Elm Fern Flint Harbour Heron Lark Maple North Otter Slate Willow Wren"
NAME_ENDS = "brook dale field gate haven hill mere ridge stone wick wood yard"


Block = tuple[str, str]
"""A part of a page: the client's words for it, and its HTML."""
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

    def __init__(self, rng: Random, trade: Trade, hues: Sequence[int]) -> None:
        self.rng, self.trade = rng, trade
        self.name = f"{rng.choice(NAME_STARTS.split())}{rng.choice(NAME_ENDS.split())} {trade.suffix}"
        turn, dark = rng.random(), rng.random() < 0.25
        hue = hues[int(turn * len(hues))] / 360 if hues else turn
        self.main = _colour(hue, rng.uniform(0.25, 0.4), rng.uniform(0.45, 0.8))
        self.accent = _colour(hue + rng.choice((0.12, 0.33, 0.5)), 0.62, 0.85)
        self.panel = _colour(hue, 0.2 if dark else 0.86, 0.35)
        self.ground = _colour(hue, 0.08, 0.3) if dark else rng.choice(("#ffffff", _colour(hue, 0.95, 0.6)))
        self.ink = "#f0f0f0" if dark else "#202020"
        self.font = rng.choice(("sans-serif", "sans-serif", "serif", "monospace"))
        self.radius = f"border-radius:{rng.choice((0, 8, 20))}px"

    def offers(self, least: int = 2) -> list[str]:
        return self.rng.sample(self.trade.offers, self.rng.randint(least, len(self.trade.offers)))

    def blurb(self, offer: str) -> str:
        return self.rng.choice(_BLURBS).format(offer.lower())

    def links(self) -> list[str]:
        return self.rng.sample(_LINKS, self.rng.randint(2, 4))

    def button(self) -> str:
        style = f"display:inline-block;padding:14px 28px;background:{self.accent};color:#000;{self.radius}"
        return tag("b", style, self.trade.call)

    def filled(self) -> str:
        return self.rng.choice((f"background:{self.main};color:#fff", f"background:{self.panel}"))


def top_bar(design: Design) -> Block:
    spread = design.rng.choice(("space-between", "center", "start"))
    style = f"display:flex;gap:40px;align-items:center;justify-content:{spread};padding:24px 40px"
    menu = tag("nav", "word-spacing:20px", " ".join(design.links()))
    return "a top bar", tag(
        "header", f"{style};{design.filled()}", tag("b", "font-size:28px", design.name), menu
    )


def masthead(design: Design) -> Block:
    style = f"padding:{design.rng.choice((16, 40))}px 40px;text-align:{design.rng.choice(('left', 'center'))}"
    title = tag("h1", f"margin:0;font-size:{design.rng.choice((36, 48, 60))}px", design.name)
    return "a header", tag("header", f"{style};{design.filled()}", title)


def sidebar(design: Design) -> Block:
    style = f"flex:none;width:{design.rng.choice((200, 280))}px;padding:24px;{design.filled()}"
    return "a side menu", tag(
        "aside", style, f"<h2>{design.name}</h2>", *(f"<p>{x}</p>" for x in design.links())
    )


def banner(design: Design) -> Block:
    rng = design.rng
    style = (
        f"padding:{rng.choice((60, 100, 140))}px 60px;text-align:{rng.choice(('left', 'center', 'right'))}"
    )
    ground = rng.choice(("", f";background:{design.panel}"))
    slogan = tag("h1", f"font-size:{rng.choice((40, 52, 64))}px", design.trade.slogan)
    return "a banner with our slogan", tag("section", style + ground, slogan, design.button())


def introduction(design: Design) -> Block:
    rng = design.rng
    shape = rng.choice((f"width:440px;{design.radius}", "width:300px;border-radius:50%"))
    halves = [
        tag("div", "flex:1", tag("h1", "", design.trade.slogan), design.button()),
        tag("div", f"height:300px;{shape};background:{rng.choice((design.main, design.accent))}"),
    ]
    rng.shuffle(halves)
    style = "display:flex;gap:60px;align-items:center;padding:60px"
    return "an introduction beside a shape", tag("section", style, *halves)


def cards(design: Design) -> Block:
    offers = design.offers()
    columns = design.rng.choice((2, 4)) if len(offers) == 4 else len(offers)
    look = design.rng.choice((design.filled(), f"border:3px solid {design.main}"))
    css = f".card{{padding:{design.rng.choice((20, 44))}px 24px;{look};{design.radius}}}"
    boxes = (f'<div class="card"><h2>{offer}</h2>{design.blurb(offer)}</div>' for offer in offers)
    return "cards for what we offer", f"<style>{css}</style>" + grid(columns, *boxes)


def figures(design: Design) -> Block:
    rng = design.rng
    labels = rng.sample(("Years", "Visitors", "Staff", "Awards", "Partners"), rng.randint(2, 4))
    css = f".figure{{text-align:center}}.figure b{{display:block;font-size:{rng.choice((56, 88))}px}}"
    cells = (f'<div class="figure"><b>{rng.randint(3, 99)}</b>{label}</div>' for label in labels)
    return "a few key figures", f"<style>{css}</style>" + grid(len(labels), *cells)


def price_list(design: Design) -> Block:
    rng = design.rng
    look = rng.choice((design.filled(), f"border-bottom:2px solid {design.main}"))
    rows = (f"<tr><td>{offer}<td>${rng.randrange(5, 200, 5)}" for offer in design.offers(least=3))
    table = tag("table", f"width:{rng.choice((50, 70, 90))}%;margin:40px auto;border-spacing:0 8px", *rows)
    return "a price list", f"<style>td{{padding:18px;{look}}}</style>{table}"


def form(design: Design) -> Block:
    rng = design.rng
    labels = ["Name", "Email", "Phone"][: rng.randint(1, 3)]
    fields = (f'<p>{label}<br><input style="width:95%;height:32px"></p>' for label in labels)
    margin = rng.choice(("40px auto", "40px", "40px 40px 40px auto"))
    style = f"width:{rng.choice((360, 560))}px;margin:{margin};padding:32px;{design.filled()};{design.radius}"
    return "a contact form", tag("form", style, *fields, design.button())


def tiles(design: Design) -> Block:
    rng = design.rng
    columns = rng.randint(3, 5)
    css = f".tile{{height:{rng.choice((90, 160))}px;background:{design.main};{design.radius}}}"
    css += f".tile:nth-child({rng.choice((2, 3))}n){{background:{design.accent}}}"
    squares = ['<div class="tile"></div>'] * (columns * rng.randint(1, 2))
    return "a gallery of tiles", f"<style>{css}</style>" + grid(columns, *squares)


def quotation(design: Design) -> Block:
    offer = design.rng.choice(design.trade.offers).lower()
    praise = design.rng.choice((f"I came for the {offer} and stayed.", f"Nobody does {offer} better."))
    look = design.rng.choice(
        (f"border-left:12px solid {design.accent}", f"text-align:center;{design.filled()}")
    )
    style = f"margin:40px 120px;padding:40px;font-size:{design.rng.choice((28, 40))}px;{look}"
    return "a customer's words", tag("blockquote", style, praise)


def footer(design: Design) -> Block:
    style = f"margin-top:auto;padding:28px 40px;text-align:{design.rng.choice(('left', 'center', 'right'))}"
    line = design.rng.choice((f"© {design.name}", "Open every day but Monday", " · ".join(design.links())))
    return "a footer", tag("footer", f"{style};{design.filled()}", line)


@dataclass(frozen=True)
class Kit:
    """The blocks for each place on a page, and the wordings of a request."""

    openings: Sequence[Callable[[Design], Block]]
    leads: Sequence[Callable[[Design], Block]]
    sections: Sequence[Callable[[Design], Block]]
    footer: Callable[[Design], Block]
    requests: Sequence[str]


KIT = Kit(
    (top_bar, masthead, sidebar),
    (banner, introduction),
    (cards, figures, price_list, form, tiles, quotation),
    footer,
    (
        "I need a home page for {name}, our {trade}. It should have {parts}.",
        "Please build a page for my {trade}, {name}, with {parts}.",
        "Our {trade} is called {name}. We would like a site with {parts}.",
    ),
)


def tag(name: str, style: str, *content: str) -> str:
    attribute = f' style="{style}"' if style else ""
    return f"<{name}{attribute}>{''.join(content)}</{name}>"


def grid(columns: int, *cells: str) -> str:
    return tag(
        "section", f"display:grid;grid-template-columns:repeat({columns},1fr);gap:24px;padding:40px", *cells
    )


def _colour(hue: float, light: float, saturation: float) -> str:
    return "#" + bytes(round(255 * c) for c in colorsys.hls_to_rgb(hue % 1, light, saturation)).hex()
