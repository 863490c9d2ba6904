import pytest
from hypothesis import given
from hypothesis import strategies as st

from spicegym.text import sentences


@pytest.mark.parametrize(
    "marked",
    [
        "It rained. ¦Did it stop? ¦No! ¦1912 was worse.",
        "Dr. Ames met J. R. Bell at St. Ives. ¦They ate, e.g. Brie, at 3.5 euros.",
        "The U.S. Army left the U.S. ¦It came back on Jan. 5, see Fig. 2.",
        "It was plan B. ¦Then he left. ¦Work stopped.",
        'She said "Go home." ¦He asked "Why?" and left. ¦Night fell.',
        "It fell in 1901.[3] ¦It rose again... and fell.",
        "Let $a = 1. B$ hold. ¦So $n! X$ grows. ¦We get \\[ x = 2. \\] ¦Now stop.",
        "It cost $5. ¦Later it cost $6. ¦pH was low.",
        "A lone \ud83d half. ¦It stays.",
        "A heading\n\n¦A wrapped\nline.",
        "他来了。¦她说：“好！”¦然后走了。",
    ],
)
def test_sentence_ends(marked):
    assert sentences(marked.replace("¦", "")) == [sentence.strip() for sentence in marked.split("¦")]


@given(st.text('aB1 .?"$\\[]\n。'))
def test_sentences_are_slices_that_lose_nothing(text):
    found = sentences(text)
    assert all(sentence and sentence in text for sentence in found)
    assert "".join("".join(found).split()) == "".join(text.split())
