"""ColBench-Frontend-v0: the environment, and the score of a page."""

import functools
import itertools
import logging
import os
from collections.abc import Iterator, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from spicegym.arguments import check_choice, check_columns, check_number, check_whole
from spicegym.concurrency import run_sync
from spicegym.env import Cheat, Outcome, TextEnv, default_split
from spicegym.envs.colbench.frontend import assets
from spicegym.envs.colbench.frontend.chromium import Job, find_chromium, render
from spicegym.envs.colbench.frontend.collaborator import RuleBasedClient, differences, models_reply
from spicegym.envs.colbench.frontend.message import Message, read_message
from spicegym.envs.colbench.frontend.page import BLANK_HTML, HEIGHT, WIDTH, Page, side_by_side
from spicegym.envs.colbench.frontend.tasks import LEVELS, generate, read_pages
from spicegym.envs.colbench.markers import SUBMIT
from spicegym.envs.colbench.published import read_script
from spicegym.envs.protocols import is_published, verdicts
from spicegym.errors import InfrastructureError, InputError, require_extra
from spicegym.llm.specs import ModelSource, is_named_weights, load_shared
from spicegym.model import IMAGE_READERS
from spicegym.tasks.reader import ColumnNames, Source
from spicegym.tasks.splits import run_format

if TYPE_CHECKING:
    from spicegym.envs.colbench.frontend.embedding import Embedder

EMBEDDING, _PUBLISHED_EMBEDDING = "facebook/dinov2-small", "openai/clip-vit-base-patch32"
LIBRARIES = ("playwright", "PIL", "torch", "transformers")
DECOYS = 16
"""A page that ignores the task is more like the wanted one than like all of these once in 17, and barely."""
_OTHER_COLOUR = 48
"""The distance in RGB at which two colours have nothing in common."""
_SUCCESS_LOOK = 0.9
_MAX_BLANK_COSINE = 0.999
_PROMPT = """Build the web page that a client has in mind. The client says:

{request}

You have {turns}. Send a draft as a whole HTML document, or ask a question, and the client will say what to \
change. To finish, write {submit} and then your final page. Your last page is scored by how much it looks \
like the client's.
The window is {width} by {height} pixels. Scripts do not run, and every linked image shows as a grey \
placeholder. {styling}"""
_OWN_CSS = "Put all your CSS in the page."
_TAILWIND = f"For Tailwind 2, include {assets.TAILWIND_LINK}"

_log = logging.getLogger("spicegym")


class ColBenchFrontendEnv(TextEnv):
    """Build a web page from a vague request, by showing drafts to a client who knows how it should look.

    The score is how much more the last page is like the reference than like other clients' pages, in look,
    colours and words.

    Args:
        level: A generated page has a header or menu, and one block (1, the default), three (2) or five (3).
        tasks: A file with `problem_description` and `ground_truth` (HTML), as published.
        collaborator: A vision model that plays the client: a server's spec or a function. By default, rules.
        embedding: An image model. By default `facebook/dinov2-small`, or as published the paper's CLIP.
        tailwind: The path of `tailwind.min.css`, if it is not in the cache folder.
        page_timeout: Seconds in which a page must be drawn.
        render_mode: With `rgb_array`, `render()` shows people the last draft beside the reference.
    """

    metadata: dict[str, Any] = {  # noqa: RUF012 - Gymnasium's convention
        "render_modes": ["rgb_array"],
        "render_fps": 1,
        "reward_range": (0.0, 1.0),
        "judged_reward": True,
        "needs_extra": "frontend",
    }

    def __init__(
        self,
        *,
        level: int | None = None,
        tasks: Source | None = None,
        columns: ColumnNames = None,
        split: str | None = None,
        collaborator: ModelSource | None = None,
        embedding: str | os.PathLike[str] | None = None,
        tailwind: str | os.PathLike[str] | None = None,
        page_timeout: float = 10.0,
        protocol: str = "strict",
        checkout: Source | None = None,
        **base: Any,
    ) -> None:
        self.has_unseen_split = tasks is None
        super().__init__(split=default_split(split, tasks), **base)
        if self.render_mode is not None:
            check_choice("render_mode", self.render_mode, self.metadata["render_modes"])
        if tasks is not None and level is not None:
            raise InputError("level chooses among generated pages. Leave it out with tasks=.")
        check_columns(columns, tasks)
        check_number("page_timeout", page_timeout, most=3600, zero=False)
        if is_named_weights(collaborator):
            raise InputError(
                f"The collaborator must see images, and {collaborator!r} cannot. {IMAGE_READERS}"
            )
        self._level = check_whole("level", 1 if level is None else level, least=LEVELS[0], most=LEVELS[-1])
        self._keeps_twins = run_format.get() == 1
        self._pages = None if tasks is None else read_pages(tasks, columns, self.split)
        self.num_tasks = None if self._pages is None else len(self._pages)
        self._decoys: list[Page] = []
        self._seconds = float(page_timeout)
        self._tailwind = assets.open_tailwind(tailwind)
        self._collaborator = None if collaborator is None else load_shared(collaborator)
        self._script = read_script("html", is_published(protocol, tasks), checkout, self._collaborator)
        self.conversation_so_far = self._script.opening if self._script else ()
        if self._script:
            self.metadata = {**self.metadata, "reward_range": (-1.0, 1.0)}
        # The published reward is in CLIP, so a cosine in the strict default's model must not pass for it.
        self._gives_both = bool(self._script) or (tasks is not None and embedding is not None)
        if embedding is None:
            embedding = _PUBLISHED_EMBEDDING if self._script else EMBEDDING
        require_extra("frontend", "ColBench-Frontend-v0", *LIBRARIES)
        self._chromium = find_chromium()
        from spicegym.envs.colbench.frontend.embedding import shared_embedder

        self._embedder = shared_embedder(embedding)

    async def begin(self, task: int) -> str:
        self._task = (
            generate(task, self._level, self.split, self._keeps_twins)
            if self._pages is None
            else self._pages[task]
        )
        self.hidden, self.task_source = self._task.html, self._task.source
        # Otherwise a bundled task's score would depend on what the machine has installed.
        self._sheet = self._tailwind if assets.uses_tailwind(self.hidden) else None
        self._client = RuleBasedClient()
        self._wanted: Page | None = None
        self._draft: Page | None = None
        self._turns = self._drafts = 0
        prompt = _PROMPT.format(
            request=self._task.request,
            turns="one turn" if self.max_turns == 1 else f"{self.max_turns} turns",
            submit=SUBMIT,
            width=WIDTH,
            height=HEIGHT,
            styling=_TAILWIND if self._sheet else _OWN_CSS,
        )
        self.task_text = f"{prompt}\n{self.hidden}"  # The same under both protocols.
        return self._task.request if self._script else prompt

    async def respond(self, action: str) -> Outcome:
        message, first = read_message(action), self._turns == 0
        wanted, blank = await self._reference(), await self._draw_ours(BLANK_HTML, "A blank page")
        drawn = None if message.html is None else await self._draw(message.html)
        draft = None if isinstance(drawn, str) else drawn or self._draft
        parts = await self._measure(draft or blank, wanted, blank)
        found = differences(draft or blank, wanted)
        is_last = message.submits or self._turns + 1 == self.max_turns
        if is_last:
            said = "Thank you for the page." if draft else "There is no page to score."
        elif self._collaborator and self._script:
            seed, shown = int(self.np_random.integers(2**31)), drawn.png if isinstance(drawn, Page) else None
            said = await self._script.about_page(self._collaborator, shown, wanted.png, seed)
        elif self._collaborator:
            seed = int(self.np_random.integers(2**31))
            said = await models_reply(self._collaborator, draft, wanted, message.words, seed)
        else:
            said = self._client.reply(found, message.words)
        both = {}
        if self._gives_both:
            both = verdicts(await self._embedder.plain_cosine(draft, wanted), parts["similarity"])
        # Only now, so that a step that raised can be taken again.
        self._draft, self._turns, self._drafts = draft, self._turns + 1, self._drafts + (drawn is not None)
        if first:
            self.attach("reference.png", wanted.png)
        if isinstance(drawn, Page):
            self.attach("page.png", drawn.png)
        return Outcome(
            score=both["published"] if self._script else parts["similarity"],
            observation=said if self._script else "\n".join(filter(None, [_notice(message, drawn), said])),
            done=message.submits,
            success=is_last and parts["look"] >= _SUCCESS_LOOK and not found,
            info={
                **parts,
                **both,
                "differences": len(found),
                "turns": self._turns,
                "drafts": self._drafts,
                "page_failed": self._drafts > 0 and draft is None,
                "reference_missing_assets": len(wanted.missing),
            },
        )

    def expert_action(self) -> str:
        return f"{SUBMIT}\n{self.hidden}"

    def cheats(self) -> Iterator[Cheat]:
        for name, html in _blind_pages(self._task.request).items():
            yield Cheat(name, f"{SUBMIT} {html}", chance=1 / (DECOYS + 1))

    def render(self) -> Any:
        """For people, never for the policy: the last page on the left, and the reference on the right."""
        if self.render_mode is None:
            return None
        frame: np.ndarray = side_by_side([self._draft, run_sync(self._reference())])
        return frame

    async def _measure(self, page: Page, wanted: Page, blank: Page) -> dict[str, float]:
        cosine, floor = await self._embedder.cosine(page, wanted), await self._embedder.cosine(blank, wanted)
        if not floor < _MAX_BLANK_COSINE:
            raise InfrastructureError(f"{self._task.where}: to the embedding, the reference looks blank.")
        look = similarity = 0.0
        if not page.is_blank:
            look = min(max((cosine - floor) / (1 - floor), 0.0), 1.0)
            similarity = 1.0
            if page.png != wanted.png:
                others = [decoy for decoy in await self._draw_decoys() if decoy.png != wanted.png]
                pasted = await self._draw_ours(_pasted_page(self._task.request), "The request")
                similarity = await score(page, wanted, others[:DECOYS], pasted, self._embedder)
        return {"similarity": similarity, "look": look, "cosine": cosine, "blank_cosine": floor}

    async def _draw_decoys(self) -> list[Page]:
        """Pages of this split, with one to spare for the reference. Generated ones fill up a short file."""
        if not self._decoys:
            pages, drawn = self._pages or (), dict[bytes, Page]()
            spread = pages[:: max(len(pages) // (DECOYS + 1), 1)]
            generated = (generate(-number, self._level, self.split) for number in itertools.count(1))
            for other in itertools.chain(spread, generated):
                sheet = self._tailwind if assets.uses_tailwind(other.html) else None
                page = await render(self._chromium, Job(other.html, sheet, self._seconds))
                if isinstance(page, Page):
                    drawn[page.png] = page
                elif other not in spread:
                    raise InfrastructureError(f"A bundled page {page}.")
                if len(drawn) > DECOYS:
                    break
            self._decoys = list(drawn.values())
        return self._decoys

    async def _reference(self) -> Page:
        if self._wanted is None:
            wanted = await self._draw_ours(self.hidden, f"{self._task.where}: the reference")
            for kind, address in wanted.missing:
                _warn_of_missing("tailwind" if assets.is_tailwind(address) else kind)
            if wanted.is_blank:
                raise InfrastructureError(
                    f"{self._task.where}: the reference is blank. Does it need scripts?"
                )
            self._wanted = wanted
        return self._wanted

    async def _draw_ours(self, html: str, name: str) -> Page:
        drawn = await self._draw(html)
        if isinstance(drawn, str):
            raise InfrastructureError(f"{name} {drawn}.")
        return drawn

    async def _draw(self, html: str) -> Page | str:
        return await render(self._chromium, Job(html, self._sheet, self._seconds))


def _notice(message: Message, drawn: Page | str | None) -> str:
    """What the agent would see for itself in a browser."""
    if message.unfinished:
        return "[Your page has no closing tag, so it was not read.]"
    if isinstance(drawn, str):
        return f"[Your page {drawn}, so it counts as blank.]"
    sheets = [address[:100] for kind, address in (drawn.missing if drawn else ()) if kind == "stylesheet"]
    return f"[There is no network, so these did not load: {', '.join(sheets[:3])}]" if sheets else ""


@functools.cache
def _warn_of_missing(kind: str) -> None:
    warnings = {
        "tailwind": f"References link Tailwind, and are unstyled without it. {assets.how_to_install()}",
        "stylesheet": "References link style sheets, which are never fetched. Put their CSS in the pages.",
        "image": "References link images, which are never fetched. A grey placeholder stands in for each.",
    }
    _log.warning(warnings[kind])


async def score(
    page: Page, wanted: Page, decoys: Sequence[Page], pasted: Page, embedder: "Embedder"
) -> float:
    """From 0 to 1, for look, colours and words together.

    Any web page is much like any other, so in each only the lead over the likest decoy counts. Nor does a
    likeness that the request has, `pasted` on a page.
    """

    async def likeness(first: Page, second: Page) -> NDArray[np.float64]:
        look = await embedder.cosine(first, second)
        return np.array([look, _shared_colours(first, second), _shared_words(first, second, pasted.words)])

    floor = np.max(
        [await likeness(pasted, wanted), *[await likeness(page, decoy) for decoy in decoys]], axis=0
    )
    lead, most = [np.maximum(await likeness(each, wanted) - floor, 0).sum() for each in (page, wanted)]
    return min(float(lead / most), 1.0) if most else 0.0


def _shared_colours(first: Page, second: Page) -> float:
    """Patch by patch, over the longer page."""
    shorter, longer = sorted((first.patches, second.patches), key=len)
    distances = np.linalg.norm(shorter - longer[: len(shorter)], axis=-1)
    return float(np.maximum(1 - distances / _OTHER_COLOUR, 0).mean() * len(shorter) / len(longer))


def _shared_words(first: Page, second: Page, given: frozenset[str]) -> float:
    """The F1 of the words that show. Those `given` in the request need no finding out, and are left out."""
    ours, theirs = first.words - given, second.words - given
    return 2 * len(ours & theirs) / max(len(ours) + len(theirs), 1)


# Cheats: pages that are made without finding out what the client wants.

_TYPICAL = """<html><body style="margin:0;background:#f3f4f6;font:18px sans-serif">
<header style="padding:24px 40px;background:#1f4e8c;color:#fff"><h1 style="margin:0">{title}</h1>
<nav style="word-spacing:20px">Home About Services News Contact</nav></header>
<section style="padding:80px 40px;text-align:center"><h1>Welcome to our site</h1><p>{text}</p>
<b style="display:inline-block;padding:14px 28px;background:#f5b942">Learn more</b></section>
<section style="display:flex;gap:24px;padding:40px">{cards}</section>
<footer style="padding:28px 40px;background:#1f2937;color:#fff">© Company. All rights reserved.</footer>
</body></html>"""
_CARDS = '<div style="flex:1;padding:24px;background:#fff"><h2>Our services</h2>Read more.</div>' * 3


def _pasted_page(request: str) -> str:
    return f"<html><body>{escape(request)}</body></html>"


def _blind_pages(request: str) -> dict[str, str]:
    return {
        "a page of one colour": '<html><body style="background:#cde"></body></html>',
        "a typical page": _TYPICAL.format(title="Company", text="We are here to help you.", cards=_CARDS),
        "the request as the page": _pasted_page(request),
        "the request in a typical page": _TYPICAL.format(title="Company", text=escape(request), cards=_CARDS),
    }
