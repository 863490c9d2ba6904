"""The businesses that bundled pages are for. All the names are made up."""

from dataclasses import dataclass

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
