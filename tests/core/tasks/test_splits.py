import pytest
from hypothesis import given
from hypothesis import strategies as st

from spicegym.errors import InputError
from spicegym.tasks import NoSplitError, pick_split


@given(
    st.lists(st.tuples(st.integers(0, 9).map(str), st.integers())).filter(lambda items: len(dict(items)) > 1)
)
def test_the_sides_share_no_key_and_neither_is_empty(items):
    train, test = (pick_split(items, side, key=lambda item: item[0]) for side in ("train", "test"))
    assert train and test
    assert train == [item for item in items if item[0] not in dict(test)]
    assert pick_split(items[::-1], "test", key=lambda item: item[0]) == test[::-1]


def test_a_fifth_is_test_and_adding_keys_moves_none():
    test = pick_split(range(5000), "test")
    assert 900 < len(test) < 1100
    assert pick_split(range(100), "test") == [number for number in test if number < 100]


def test_the_rule_never_changes():
    assert pick_split(range(30), "test") == [3, 4, 6, 9, 21, 28]


def test_one_key_cannot_be_split():
    assert pick_split("aa", "all") == ["a", "a"]
    with pytest.raises(NoSplitError, match='split="all", or add documents'):
        pick_split("aa", "train")


def test_a_misspelt_split_names_the_nearest():
    with pytest.raises(InputError, match="Did you mean 'train'"):
        pick_split("ab", "trian")
