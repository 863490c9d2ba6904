"""experiments/self_play.py, on a made-up file and a tiny model."""

import json

import pytest

from experiments import self_play
from experiments.self_play import PARTS, Passage, SelfPlay, main, marks, natural_passages, read_part
from spicegym.llm.small_models import ReadingModel
from spicegym.rewards.answers.question import make_question
from support import same_tensors, weights_of

PASSAGE = "Ada built the mill in 1840. Bob sold it."


@pytest.fixture
def squad(tmp_path):
    question = {"question": "Who built the mill?", "answers": [{"text": "Ada"}]}
    paragraphs = [{"context": PASSAGE, "qas": [question]}]
    articles = [{"title": title, "paragraphs": paragraphs} for title in "fedcba"]
    (tmp_path / "squad.json").write_text(json.dumps({"data": articles}))
    return tmp_path / "squad.json"


def test_the_parts_share_no_article_and_never_change(squad):
    parts = ["".join(passage.article for passage in read_part(squad, part)) for part in PARTS]
    assert parts == ["ec", "ba", "fd"]


def test_the_corpus_is_the_training_articles_text_alone(squad, tmp_path):
    main([str(squad), "corpus", "--out", str(tmp_path)])
    assert json.loads((tmp_path / "corpus.json").read_text()) == [{"title": t, "text": PASSAGE} for t in "fd"]


def test_each_natural_answer_is_quoted_from_its_passage():
    passages = natural_passages()
    assert len({passage.text for passage in passages}) == 160
    assert [q for p in passages for q in p.questions if q.answer not in p.text] == []


def test_marks_are_squads_and_take_the_best_of_several_answers():
    question = make_question("What was built?", ["the old mill", "a stone mill by the river"])
    said = ["Answer: An old mill.", "Answer: mill", "Answer: Ada built the old mill", ""]
    found = marks([Passage("mills", PASSAGE, (question,) * 4)], said)
    assert found["F1"] == pytest.approx([1, 2 / 3, 2 / 3, 0])
    assert found["Exact"] == [1, 0, 0, 0] and found["Holds the answer"] == [1, 0, 1, 0]


@pytest.mark.parametrize(
    ("keep", "answers"),
    [
        ("grounded", ["Ada", "Ada"]),
        ("self", ["Ada"]),
        ("reader", ["Ada"]),
        ("refined", ["Ada", "Bob", "1840"]),
    ],
)
def test_each_design_keeps_what_it_says(monkeypatch, keep, answers):
    truth = {"Who built the mill?": "Ada", "Who sold the mill?": "Bob", "When was it built?": "1840"}
    proposed = zip(["Ada", "Ada", "1999"], truth, strict=True)
    proposals = [f"Answer: {answer}\nQuestion: {question}" for answer, question in proposed]

    def replies(model, prompts, *drawing):
        if drawing:
            return [*proposals, *proposals, "Who?", ""]
        return [f"Answer: {truth[prompt.rpartition('Question: ')[2]]}" for prompt in prompts]

    async def read(self, question, passage):
        return {truth[question]: 0.9, "": 0.1}

    monkeypatch.setattr(self_play, "replies", replies)
    monkeypatch.setattr(ReadingModel, "answers", read)
    play = SelfPlay(None, keep, False, 1.0, 0)
    (passage,) = play([Passage("mills", PASSAGE)])
    assert [question.answer for question in passage.questions] == answers
    assert len(play.log) == 8


def test_a_question_on_one_sentence_must_point_to_it_and_is_trained_with_the_whole_passage(monkeypatch):
    mill, bridge = "Ada built the old mill beside the river.", "Bob sold the stone bridge to the town."
    proposals = {
        self_play.challenger_prompt(mill): "Answer: Ada\nQuestion: Who built the mill?",
        self_play.challenger_prompt(bridge): "Answer: Bob\nQuestion: Who sold it?",
    }
    monkeypatch.setattr(self_play, "replies", lambda model, prompts, *_: [proposals[p] for p in prompts])
    whole = f"{mill} Too short. {bridge}"
    played = SelfPlay(None, "grounded", True, 1.0, 0)([Passage("mills", whole)])
    assert played == [Passage("mills", whole, (make_question("Who built the mill?", ["Ada"]),))]


def test_arms_build_on_each_other_and_are_compared(squad, tiny, tmp_path, capsys):
    people, play = tmp_path / "people", tmp_path / "play"
    main([str(squad), "people", "--model", str(tiny()), "--steps", "1", "--out", str(people)])
    main([str(squad), "play", "--model", str(people / "model"), "--steps", "1", "--out", str(play)])
    assert not same_tensors(weights_of(people / "model"), weights_of(tiny()))
    # A random model proposes nothing sound, and people's questions must not stand in.
    assert same_tensors(weights_of(play / "model"), weights_of(people / "model"))
    capsys.readouterr()
    main([str(squad), "compare", "--out", str(people), str(play)])
    assert capsys.readouterr().out.splitlines()[-1].count("+0.0%") == 3
    with pytest.raises(SystemExit):
        main([str(squad), "measure", "--out", str(people)])
