"""The reference says what the code does, and the written manual stays short."""

import ast
import re
from pathlib import Path

import gymnasium as gym
import pytest
from every_id import EVERY_ID

from docs import generate
from spicegym.factory import EnvFactory
from spicegym.settings import Settings

ROOT = Path(__file__).parent.parent
HEADINGS = ["Observation", "Action", "Reward", "End of an episode", "Info", "Arguments", "Example episode"]
pytestmark = pytest.mark.xdist_group("reference")  # So that the pages are generated once.


@pytest.fixture(scope="module")
def pages():
    return generate.pages()


def page_of(env_id):
    return ROOT / "docs/environments" / f"{env_id.lower().removesuffix('-v0')}.md"


def test_the_committed_pages_are_those_of_the_code(pages):
    stale = [path.name for path, text in pages.items() if path.read_text("utf-8") != text]
    assert not stale, "Run: make docs"


def test_every_argument_setting_option_and_public_name_is_described(pages):
    lacking = []
    for path, text in pages.items():
        for section in re.split(r"(?m)^#+ ", text):
            lines = (line for line in section.splitlines() if generate.MISSING in line)
            lacking += [f"{path.name}, {section.splitlines()[0]}: {line}" for line in lines]
    assert not lacking, "\n".join(lacking)


def test_the_page_of_settings_has_every_setting(pages):
    def descendants(kind):
        return [each for child in kind.__subclasses__() for each in (child, *descendants(child))]

    ours = [kind for kind in descendants(Settings) if kind.__module__.startswith("spicegym.")]
    # A user's recipe with other defaults is a class that spicegym made.
    names = {name for kind in ours if not kind._replaced_defaults for name in kind.model_fields}
    assert names <= set(re.findall(r"(?m)^\| `(\w+)` \|", pages[ROOT / "docs/reference/settings.md"]))


@pytest.mark.parametrize("env_id", EVERY_ID)
def test_an_environments_page_has_the_usual_headings_and_every_argument(pages, env_id):
    text = pages[page_of(env_id)]
    assert re.findall(r"(?m)^## (.*)", text) in (HEADINGS, [*HEADINGS, "Limits"])
    table = text.partition("## Arguments")[2].partition("<!-- End")[0]
    shown = dict(re.findall(r"(?m)^\| `(\w+)` \| .*? \| (.*?) \|", table))
    # Its base's `inners` is not the user's to give.
    assert shown.keys() == EnvFactory(env_id, EVERY_ID[env_id])._parameters.keys() - {"inners"}
    defaults = {name: ast.literal_eval(cell.strip("`")) for name, cell in shown.items() if cell != "required"}
    with (
        gym.make(env_id, **EVERY_ID[env_id]) as usual,
        gym.make(env_id, **defaults | EVERY_ID[env_id]) as told,
    ):
        for name in ("max_turns", "split", "num_tasks"):
            assert getattr(told.unwrapped, name) == getattr(usual.unwrapped, name)


def test_the_written_docs_have_at_most_25000_words():
    paths = [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]
    written = {str(path.relative_to(ROOT)): generate.BLOCK.sub("", path.read_text("utf-8")) for path in paths}
    words = {name: len(text.split()) for name, text in written.items()}
    assert sum(words.values()) <= 25_000, words
