import pytest
from hypothesis import given
from hypothesis import strategies as st

from spicegym.corpus.cutting import cut
from spicegym.corpus.paragraphs import text_paragraphs
from spicegym.text import tidy


def paragraph(*lengths):
    return " ".join("Word " * (length - 1) + "end." for length in lengths)


def lengths(paragraphs, limit=120):
    return [len(passage.split()) for passage in cut(paragraphs, limit)]


def test_full_paragraphs_stand_alone_and_short_ones_join():
    assert lengths(map(paragraph, [40, 45, 25, 30, 120])) == [40, 45, 55, 120]
    assert lengths(map(paragraph, [5, 50, 60, 5])) == [55, 65]


def test_a_long_paragraph_is_cut_evenly_at_sentence_ends():
    assert lengths([paragraph(*[10] * 14)]) == [70, 70]
    assert sorted(lengths([paragraph(*[10] * 25)])) == [80, 80, 90]
    assert lengths([paragraph(100, 30, 20)]) == [100, 50]


@pytest.mark.parametrize(
    ("text", "longest"), [("x" * 9000, 1440), ("word " * 999 + "x", 600), ("山" * 999, 240)]
)
def test_text_without_spaces_or_stops_is_bounded(text, longest):
    assert longest / 2 < max(map(len, cut([text], 120))) <= longest


def test_a_formula_is_not_cut():
    passages = list(cut(["see $a + b, c + d$ " * 9 + "now"], 10))
    assert all(passage.count("$") % 2 == 0 for passage in passages)


PIECES = st.sampled_from(["Go. ", "on ", "and, ", "山川。", "$a b$ ", "x" * 40, "Dr. "])


@given(st.lists(st.lists(PIECES, min_size=1, max_size=60).map("".join).map(tidy)), st.integers(1, 50))
def test_passages_fit_and_lose_nothing(paragraphs, limit):
    passages = list(cut(paragraphs, limit))
    assert all(0 < len(passage.split()) <= limit for passage in passages)
    assert "".join("".join(passages).split()) == "".join("".join(paragraphs).split())


def test_wrapped_lines_join_but_headings_and_list_items_do_not():
    text = (
        "Harbours\n========\n\n## Trade\nEarly years\nThe town was founded on the northern bank by\n"
        "Ada Marsh, who built the first well-\nknown quay and later moved with her sons to New\nYork.\n"
        "- Salt came in.\n- Wool went out.\n"
    )
    assert list(text_paragraphs(text)) == [
        "Early years",
        "The town was founded on the northern bank by Ada Marsh, who built the first well-known quay and "
        "later moved with her sons to New York.",
        "- Salt came in.",
        "- Wool went out.",
    ]


def test_a_huge_paragraph_is_still_cut_at_sentence_ends():
    passages = list(cut(text_paragraphs(paragraph(*[13] * 4000)), 120))
    assert all(passage.endswith("end.") for passage in passages)
    assert sum(passage.count("end.") for passage in passages) == 4000
