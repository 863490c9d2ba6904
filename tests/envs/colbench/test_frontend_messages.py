"""Reading an agent's message, and generating and reading tasks."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import spicegym
from spicegym.envs.colbench.frontend.blocks import TRADES
from spicegym.envs.colbench.frontend.message import as_document, read_message
from spicegym.envs.colbench.frontend.tasks import LEVELS, generate, read_pages
from spicegym.envs.colbench.markers import SUBMIT

PAGE = "<html><p>New</p></html>"
PIECES = [
    "<html>",
    "</html>",
    "<body>",
    "</body>",
    "```html",
    "```",
    "<think>",
    "</think>",
    "OUTPUT:",
    SUBMIT,
    "x",
]


@pytest.mark.parametrize(
    ("action", "html", "submits"),
    [
        (f"Like this?\n```html\n<!DOCTYPE html>\n{PAGE}\n```", PAGE, False),
        (f"<html>Old</html> {SUBMIT} {PAGE}", PAGE, True),
        (f"{PAGE} {SUBMIT}", PAGE, True),
        (f"Not {SUBMIT} <html>Old</html> yet. OUTPUT: {PAGE}", PAGE, False),
        (f"<think>{SUBMIT} <html>Old</html></think>{PAGE}", PAGE, False),
        ('<HTML lang="en">A</HTML >', '<HTML lang="en">A</HTML >', False),
        ("```html\n<style>b{}</style><body>A</body>```", "\n<style>b{}</style><body>A</body>", False),
        ("<html><link><body>A</body>", "<html><link><body>A</body>", False),
        ("Which colours?", None, False),
    ],
)
def test_the_page_is_found_as_models_write_it(action, html, submits):
    message = read_message(action)
    assert (message.html, message.submits, message.unfinished) == (html, submits, False)


def test_a_page_that_was_cut_off_is_not_read():
    message = read_message("Here: <html><body><h1>Wel")
    assert (message.html, message.words, message.unfinished) == (None, "Here:", True)


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_any_reference_can_be_submitted_whole(html):
    document = as_document(html)
    message = read_message(f"{SUBMIT}\n{document}")
    assert message.submits and message.html == document


@pytest.mark.parametrize("level", LEVELS)
def test_generated_pages_vary_need_no_asset_and_hold_whole_trades_out(level):
    train, test = ([generate(task, level, split) for task in range(300)] for split in ("train", "test"))
    assert len({task.html for task in train + test}) == 600
    assert not any(mark in task.html for task in train + test for mark in ("src=", "href=", "url("))
    seen = [{t.name for t in TRADES for task in side if t.slogan in task.html} for side in (train, test)]
    assert all(seen) and not seen[0] & seen[1]


def test_a_file_of_backend_tasks_is_named_as_such(tmp_path):
    file = tmp_path / "tasks.jsonl"
    file.write_text(json.dumps({"problem_description": "Add.", "ground_truth": "def f(a, b): return a < b"}))
    with pytest.raises(spicegym.InputError, match=r"line 1.*backend"):
        read_pages(file, None, "all")


def test_the_published_pages_are_read_unchanged(public_data):
    file = public_data / "colbench" / "frontend.jsonl"
    rows = [json.loads(line) for line in file.read_text().splitlines()]
    assert [page.html for page in read_pages(file, None, "all")] == [
        row["ground_truth"].strip() for row in rows
    ]
