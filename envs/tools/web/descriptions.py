"""What a visit to the site found out, in words."""

from collections.abc import Sequence

from spicegym.envs.tools.descriptions import Description
from spicegym.envs.tools.matching import holds, tokens
from spicegym.envs.tools.reference import Reference
from spicegym.envs.tools.web.company import Page, company
from spicegym.envs.tools.workspace import as_text


def describe(reference: Reference) -> Description:
    """The facts on the pages visited that went into the answer, or else the last of those pages."""
    pages = {page.url: page for page in company().pages}
    urls = (str(record.result).partition(",")[0] for record in reference.calls)
    trail = [pages[url] for url in urls if url in pages]
    sums = [record.arguments["expression"] for record in reference.calls if record.name == "calculate"]
    used = tokens(" ".join([*sums, as_text(reference.answer)]))
    found = {
        page: (label.lower(), _described(trail[: trail.index(page) + 1]))
        for page in trail
        for label, value in [*page.facts.items(), *((label, to.title) for label, to in page.links.items())]
        if holds(used, str(value)) and (label in page.facts or page.links[label].parent is not page)
    }
    if not found:
        name, labels = (_described(trail), trail[-1].facts) if trail else ("some figures", {})
        reading = f"find out the {', '.join(labels).lower() or 'contents'} of {name}"
        return Description([[f"answer a question about {name}", reading]], is_whole=False)
    if sums:
        return Description([[f"calculate with the {label} of {name}"] for label, name in found.values()])
    label, name = list(found.values())[-1]
    return Description(
        [[f"find out the {label} of {name}", f"say what the {label} of {name} is"]], is_detailed=True
    )


def _described(trail: Sequence[Page]) -> str:
    """A page that was reached by a link such as "Mentor" is named by that link."""
    *earlier, page = trail
    earlier = [each for each in earlier if each is not page]
    if earlier and earlier[-1] is not page.parent:
        for label, target in earlier[-1].links.items():
            if target is page:
                return f"the {label.lower()} of {_described(earlier)}"
    return page.title
