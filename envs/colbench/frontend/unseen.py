"""The blocks and requests of the unseen split, none of which a training page has."""

from spicegym.envs.colbench.frontend.blocks import Block, Design, Kit, grid, tag


def badge(design: Design) -> Block:
    size, side = design.rng.choice((70, 110)), design.rng.choice(("row", "row-reverse", "column"))
    disc = tag("div", f"width:{size}px;height:{size}px;border-radius:50%;background:{design.accent}")
    style = (
        f"display:flex;flex-direction:{side};gap:20px;align-items:center;padding:20px 40px;{design.filled()}"
    )
    return "a round logo by our name", tag("header", style, disc, tag("b", "font-size:36px", design.name))


def tabs(design: Design) -> Block:
    style = f"flex:1;padding:{design.rng.choice((16, 32))}px;text-align:center;{design.filled()}"
    cells = (tag("b", style, label) for label in (design.name, *design.links()))
    return "a row of tabs", tag("nav", "display:flex;gap:6px", *cells)


def notice(design: Design) -> Block:
    style = f"margin:40px {design.rng.choice((60, 260))}px;padding:30px;border:8px dashed {design.main}"
    return "a framed notice", tag("div", f"{style};text-align:center", f"<h1>{design.trade.slogan}</h1>")


def search_box(design: Design) -> Block:
    field = f'<input style="width:{design.rng.choice((30, 55))}%;height:44px;margin-right:16px">'
    style = f"padding:{design.rng.choice((50, 110))}px 60px;text-align:center;{design.filled()}"
    return "a search box", tag("section", style, "<h2>What are you after?</h2>", field, design.button())


def questions(design: Design) -> Block:
    style = f"margin:12px {design.rng.choice((60, 240))}px;padding:16px;{design.filled()};{design.radius}"
    asked = (f"<b>Do you offer {offer.lower()}?</b><br>Yes, all year." for offer in design.offers(least=3))
    return "common questions", "".join(tag("div", style, each) for each in asked)


def timeline(design: Design) -> Block:
    years = sorted(design.rng.sample(range(1980, 2025), len(offers := design.offers(least=3))))
    events = (f"<h2>{year}: {offer}</h2>" for year, offer in zip(years, offers, strict=True))
    style = (
        f"margin:40px {design.rng.choice((80, 360))}px;padding:8px 32px;border-left:20px solid {design.main}"
    )
    return "a timeline", tag("section", style, *events)


def chart(design: Design) -> Block:
    style = f"margin:12px 0;padding:16px;box-sizing:border-box;{design.filled()}"
    bars = (
        tag("div", f"{style};width:{design.rng.randrange(30, 101, 10)}%", x) for x in design.offers(least=3)
    )
    return "a bar chart of our best sellers", tag("section", "padding:40px", *bars)


def team(design: Design) -> Block:
    size, colour = design.rng.choice((110, 180)), design.rng.choice((design.main, design.accent))
    face = tag("div", f"width:{size}px;height:{size}px;margin:auto;border-radius:50%;background:{colour}")
    names = design.rng.sample(("Ines", "Joel", "Kira", "Luca", "Mona", "Noor"), design.rng.randint(2, 5))
    return "portraits of the team", grid(
        len(names), *(f"<center>{face}<h3>{name}</h3></center>" for name in names)
    )


def opening_hours(design: Design) -> Block:
    days = ("Tue", "Wed", "Thu", "Fri", "Sat", "Sun")[: design.rng.randint(4, 6)]
    style = f"padding:{design.rng.choice((12, 50))}px 0;text-align:center;{design.filled()};{design.radius}"
    cells = (tag("div", style, f"<h2>{day}</h2>{design.rng.randint(7, 11)} to 18") for day in days)
    return "our opening hours", grid(design.rng.choice((3, len(days))), *cells)


def tags(design: Design) -> Block:
    style = (
        f"padding:18px 36px;font-size:{design.rng.choice((24, 40))}px;border-radius:50px;{design.filled()}"
    )
    row = f"display:flex;flex-wrap:wrap;gap:20px;padding:50px {design.rng.choice((50, 300))}px"
    return "a cloud of tags", tag("section", row, *(tag("span", style, x) for x in design.offers(least=3)))


def address_line(design: Design) -> Block:
    style = f"margin-top:auto;padding:24px 40px;border-top:10px solid {design.accent}"
    return "our address at the bottom", tag("address", style, f"{design.rng.randint(2, 99)} Market Row")


KIT = Kit(
    (badge, tabs),
    (notice, search_box),
    (questions, timeline, chart, team, opening_hours, tags),
    address_line,
    (
        "Could you design something for {name}? We are a local {trade}, and picture {parts}.",
        "Brief: one web page for the {trade} {name}, made up of {parts}.",
    ),
)
