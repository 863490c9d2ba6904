import json
import random
import re

import gymnasium as gym
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spicegym import InputError
from spicegym.corpus import Passage
from spicegym.envs.spice import writer
from spicegym.envs.spice.gaps import write_gap
from spicegym.rewards.answers.finding import exact_answer
from spicegym.text import mentions


def write_question(passage, rng, is_narrative=True):
    return next(writer.questions(passage, rng, is_narrative), None)


@pytest.fixture
def answer(tmp_path):
    def answer(gold, reply, **columns):
        path = tmp_path / "tasks.jsonl"
        path.write_text(json.dumps({"question": "What?", "answer": gold, "context": "Some text.", **columns}))
        env = gym.make("SPICE-Corpus-v0", tasks=path)
        env.reset(seed=0)
        assert env.step(env.unwrapped.expert_action())[1] == 1
        env.reset(seed=0)
        return env.step(reply)[1]

    return answer


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (r"\boxed{1} then \boxed{\frac{1}{2}}.", r"\frac{1}{2}"),
        (r"\boxed{\text{New York}}", "New York"),
        ("Answer: one\nOn reflection...\n**Final answer:**\ntwo\nBecause.", "two"),
        ("<think>Answer: no</think> Paris ", "Paris"),
    ],
)
def test_the_final_answer_is_the_last_box_else_the_marked_line_else_everything(reply, expected):
    assert exact_answer(reply) == expected


@pytest.mark.parametrize(
    ("gold", "right", "wrong"),
    [
        (
            "the Eiffel Tower",
            ["eiffel tower.", "Answer: The Eiffel Tower"],
            ["Tower", "Eiffel Tower or Louvre"],
        ),
        (5, ["5.0", "(5)", "**5**.", r"\boxed{\frac{10}{2}}"], ["25", "-5", "5 or 6", "", ".5", "5/2"]),
        ("3.5", ["3.50"], ["35"]),
        ("3.5 million", ["3.5 Million."], ["35 million", "-3.5 million"]),
        ("1,200", ["1200"], ["1.200", "120"]),
        (0, ["0"], [""]),
        ("A", ["a"], ["", "the"]),
        (["Ada", "Ada Lovelace"], ["ada lovelace", "Ada"], ["Lovelace"]),
        ("x^2 - 1", [r"\boxed{(x-1)(x+1)}"], ["x^2 + 1"]),
    ],
)
def test_answers_match_by_type(answer, gold, right, wrong):
    assert [answer(gold, reply) for reply in right + wrong] == [1] * len(right) + [0] * len(wrong)


@pytest.mark.parametrize("gold", ["B", "green", 1])
@pytest.mark.parametrize("options", [["red", "green", "blue"], "red|green|blue"])
def test_a_choice_matches_by_letter_or_text_but_not_by_hedging(answer, gold, options):
    replies = ["B", "(b)", "B) green", "Green.", "A", "B) red", "A or B", "B, C", ""]
    assert [answer(gold, reply, choices=options) for reply in replies] == [1] * 4 + [0] * 5


def test_bad_ready_made_questions_name_their_line(answer):
    with pytest.raises(InputError, match=r"line 1: the answer 'pink' is not"):
        answer("pink", "", options=["red", "green"])


def test_a_reply_that_only_mentions_the_answer_is_counted_but_not_paid():
    env = gym.make("SPICE-Corpus-v0")
    env.reset(seed=0)
    _, reward, _, _, info = env.step(f"It may be {env.unwrapped.hidden}, or not.")
    assert (reward, info["contains_answer"]) == (0, 1)


def test_rule_written_questions_vary_and_never_hold_their_answer():
    env, openings = gym.make("SPICE-Corpus-v0", split="all").unwrapped, set()
    for task in range(env.num_tasks):
        question = env.reset(seed=task, options={"task": task})[0].split("Question: ")[-1].split("\n")[0]
        assert question.endswith("?") and not mentions(question, exact_answer(env.expert_action()))
        openings.add(question.split()[0])
    assert env.num_tasks >= 400 and openings >= {"Who", "What", "When", "Where", "Why", "Which", "How"}


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        (
            "In 1898, Marie Curie discovered radium.",
            {("When did Marie Curie discover radium?", "1898"), ("What did Marie Curie discover?", "radium")},
        ),
        (
            "The bridge was designed by Isambard Brunel in 1831.",
            {
                ("Who was the bridge designed by?", "Isambard Brunel"),
                ("In what year was the bridge designed by Isambard Brunel?", "1831"),
            },
        ),
        ("A standard piano has 88 keys.", {("How many keys does a standard piano have?", "88")}),
        ("The port closed because of silt.", {("Why did the port close?", "silt")}),
    ],
)
def test_the_rule_based_challenger_writes_grammatical_questions(sentence, expected):
    written = (write_question(sentence, random.Random(seed)) for seed in range(60))
    assert {(question.text, question.answer) for question in written} >= expected


@pytest.mark.parametrize(
    "text",
    [
        "The Danube | 2,850 kilometres | flows into the Black Sea.",
        "The function open_file() was added by Ada Lovelace in 1843.",
        "The engine was described by Menabrea et al. in Geneva, pp. 3-9.",
        "The Bridge Was Designed by Isambard Brunel",
        "Section 3 was written by Ada Lovelace in 1843.",
        "You can install the engine of Charles Babbage in 3 steps.",
    ],
)
def test_no_question_comes_from_a_table_code_a_reference_or_a_heading(text):
    assert write_question(text, random.Random(0)) is None


WORDS = "The Ada of in by was , . ( ) $ 12 1900 May built cats and because 漢字 ' ;"


@given(st.lists(st.sampled_from(WORDS.split())))
def test_no_passage_makes_the_writer_raise_or_invent_an_answer(words):
    passage = " ".join(words)
    written = [write_question(passage, random.Random(0), kind) for kind in (True, False)]
    for question in filter(None, [*written, write_gap(passage, random.Random(0))]):
        assert question.answer.lower() in passage.lower()


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        (
            "The prune command removes stale branches from the local repository (if any).",
            ("Which command removes stale branches from the local repository?", "prune"),
        ),
        (
            "A semaphore is a counter that limits access to a shared resource.",
            ("What is a counter that limits access to a shared resource?", "semaphore"),
        ),
        (
            "A graph without directed cycles is called a forest.",
            ("What is a graph without directed cycles called?", "forest"),
        ),
        ("The default cache size is 64 megabytes.", ("What is the default cache size?", "64 megabytes")),
        ("It removes stale branches from the local repository.", None),
        ("The result is a list of stale branches in the local repository.", None),
        ("The prune command removes these branches from the local repository.", None),
        ("The prune command maps x to the largest value of y in a column.", None),
        ("Remove stale branches from the local repository.", None),
    ],
)
def test_a_manual_is_asked_only_about_statements_that_stand_alone(sentence, expected):
    passages = [Passage("You can see how with `tool --help`.", "manual"), Passage(sentence, "manual")]
    question = write_question(sentence, random.Random(0), writer.reads_as_narrative(passages, 1))
    assert (question and (question.text, question.answer)) == expected


def test_a_corpus_is_refused_only_if_no_rule_can_ask_about_it(tmp_path):
    (tmp_path / "a.txt").write_text("Pianos\n\nA standard piano has 88 keys.")
    assert "Question: " in gym.make("SPICE-Corpus-v0", corpus=tmp_path / "a.txt").reset(seed=0)[0]
    (tmp_path / "b.txt").write_text("keys | 88")
    with pytest.raises(InputError, match=r"challenger=.*tasks="):
        gym.make("SPICE-Corpus-v0", corpus=tmp_path / "b.txt").reset(seed=0)


@pytest.mark.parametrize(
    "text",
    [
        "长城是中国古代的军事防御工程，全长两万多公里。明朝修建长城用了两百多年。",
        "Самая длинная река Европы Волга впадает в Каспийское море. Летом Волга несёт суда на юг.",
        "Jedes Paket nennt seine Abhängigkeiten. Deshalb prüft das Programm vorher, ob ein Paket noch fehlt.",
    ],
)
def test_other_languages_get_a_gap_that_its_neighbours_do_not_give_away(tmp_path, text):
    (tmp_path / "a.txt").write_text(text, encoding="utf-8")
    env = gym.make("SPICE-Corpus-v0", corpus=tmp_path).unwrapped
    for seed in range(5):
        passage, _, question = env.reset(seed=seed)[0].partition("Question: ")
        before, after = re.search(r"(\S\s?)____(\s?\S)", question).groups()
        assert "____" in passage and env.hidden in passage and env.hidden not in question
        assert before + env.hidden + after not in passage
        assert env.step(env.expert_action())[1] == 1


def test_a_model_can_be_the_challenger_and_its_flawed_questions_give_way_to_the_rule(tmp_path):
    (tmp_path / "a.txt").write_text("Marie Curie discovered radium in 1898.")

    def author(reply):
        env = gym.make("SPICE-Corpus-v0", corpus=tmp_path, challenger=lambda _: reply, open_book=False)
        prompt, _ = env.reset(seed=0)
        return env.step("")[4]["author"], "Which element" in prompt

    assert author("Question: Which element did Curie discover?\nAnswer: radium") == ("model", True)
    assert author("Question: Which element did Curie discover?\nAnswer: gold") == ("rule", False)


def test_no_source_document_is_on_both_sides():
    train, test = (
        {p.document for p in gym.make("SPICE-Corpus-v0", split=s).unwrapped._tasks} for s in ("train", "test")
    )
    assert len(test) >= 15 and not train & test


def test_public_corpora_and_questions_play(public_data):
    corpus = public_data / "corpus"
    for arguments in (
        {"tasks": corpus / "xquad_en.json"},
        {"corpus": corpus / "xquad_en.json"},
        {"corpus": corpus / "calculus_made_easy"},
        {"corpus": corpus / "calculus_made_easy", "role": "challenger", "guards": False},
    ):
        env = gym.make("SPICE-Corpus-v0", **arguments).unwrapped
        for task in range(env.num_tasks):
            env.reset(seed=task, options={"task": task})
            assert env.step(env.expert_action())[4]["success"], (arguments, task)
