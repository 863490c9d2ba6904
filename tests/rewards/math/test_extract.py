import pytest

from spicegym.rewards.answers.finding import last_boxed


@pytest.mark.parametrize(
    ("text", "contents"),
    [
        (r"\boxed{1} then \boxed{\frac{1}{2}}.", r"\frac{1}{2}"),
        (r"\boxed { \left\{ x \right. }", r"\left\{ x \right."),
        (r"\boxed{}", ""),
        (r"\boxed{1} then \boxed{2", None),
        ("no box", None),
    ],
)
def test_last_boxed(text, contents):
    assert last_boxed(text) == contents
