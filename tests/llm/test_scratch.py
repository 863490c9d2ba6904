import functools

from hypothesis import given
from hypothesis import strategies as st

from spicegym.llm import load
from spicegym.llm.local import scratch
from spicegym.llm.local.scratch import episode_tokenizer
from support import same_tensors, weights_of

TEXTS = ["a red mug\nSay (what) you want.", "[red] mug\nSay (what) you want.", "a lone \ud800"]


@functools.cache
def tokenizer():
    return episode_tokenizer(TEXTS, ["\nNext: "])


@given(st.lists(st.text() | st.sampled_from(["red", " ", "\nNext: ", "Say (what) you want."])).map("".join))
def test_any_text_is_spelt_exactly(text):
    assert tokenizer().decode(tokenizer().encode(text)) == text


def test_a_word_is_one_token_wherever_it_stands_and_so_is_a_recurring_line():
    (red,) = tokenizer().encode("red")
    assert red in tokenizer().encode("a red mug") and red in tokenizer().encode("[red]")
    assert len(tokenizer().encode("Say (what) you want.\nNext: ")) == 2


def test_a_seed_fixes_the_model_and_it_shares_prefixes(tmp_path):
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        scratch.build(episode_tokenizer(TEXTS), tmp_path / name, layers=1, width=32, seed=seed)
    a, b, c = (weights_of(tmp_path / name) for name in "abc")
    assert same_tensors(a, b) and not same_tensors(a, c)
    assert (tmp_path / "a/tokenizer.json").read_text() == (tmp_path / "b/tokenizer.json").read_text()
    assert load(tmp_path / "a").network.shares_prefixes
