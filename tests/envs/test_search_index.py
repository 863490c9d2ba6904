"""BM25, as the shop ranks by it."""

import hashlib
import math

import pytest

from spicegym.envs.retrieval.index import BM25, best_first
from spicegym.envs.shop import generated


def test_scores_follow_the_formula_and_a_repeated_word_counts_once():
    index = BM25([["red", "mug", "red"], ["mug"], []])
    damping = 1.2 * (0.25 + 0.75 * 3 / (4 / 3))
    expected = [math.log(1 + 2.5 / 1.5) * 2 / (2 + damping), 0, 0]
    assert index.scores(["red", "red", "unheard"]) == pytest.approx(expected, rel=1e-12)


def test_ties_keep_the_order_of_the_texts():
    texts = [["mug", "lid"], ["mug"]] * 50
    assert list(best_first(BM25(texts).scores(["mug"]))) == [*range(1, 100, 2), *range(0, 100, 2)]


@pytest.mark.parametrize("texts", [[["mug"], []], [[], ["mug"]], [[], []]])
@pytest.mark.parametrize("query", [[], ["unheard"]])
def test_texts_and_queries_without_words_score_nothing(texts, query):
    assert list(BM25(texts).scores(query)) == [0, 0]


@pytest.mark.parametrize(("level", "digest"), [(2, "ce1a33ba5dc7"), (3, "7b53e0771322")])
def test_the_bundled_shops_rank_as_they_did_when_experience_was_recorded(level, digest):
    queries = [goal.instruction for goal in generated.goals(level, "all")[::10]]
    rankings = [[product.id for product in generated.catalogue(level).search(query)] for query in queries]
    assert hashlib.sha256(repr(rankings).encode()).hexdigest()[:12] == digest
