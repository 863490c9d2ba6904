import json
import random
import sys

import gymnasium as gym
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spicegym import InfrastructureError, InputError
from spicegym.envs.spice.flaws import repeat_key
from spicegym.envs.spice.proposal import read_proposal, write_proposal
from spicegym.errors import MissingExtraError
from spicegym.rewards.answers.question import make_question
from spicegym.rewards.formulas import challenger_reward

PASSAGE = (
    "Marie Curie was born in Warsaw in 1867. She discovered radium in 1898 and won a second Nobel Prize in "
    "1911. Her daughter Irene studied artificial radioactivity. Her daughter Eve studied music. Curie died "
    "in Passy in 1934, and her notebooks are kept in lead boxes. The derivative of $x^2$ is $2x$."
)
SOUND = "Question: In what year did Curie discover radium?\nAnswer: 1898"
CHOICE = "Question: Where was Marie Curie born?\nA) Paris\nB) Warsaw\nC) Passy\nD) Vienna\nAnswer: B"


@pytest.fixture
def play(tmp_path):
    (tmp_path / "curie.txt").write_text(PASSAGE)

    def play(action, replies=None, seed=0, **arguments):
        """`replies` are what a scripted reasoner says, in turn."""
        if replies:
            script = iter(replies)
            arguments["reasoner"] = lambda _: next(script)
        env = gym.make("SPICE-Corpus-v0", corpus=tmp_path / "curie.txt", role="challenger", **arguments)
        env.reset(seed=seed)
        _, reward, _, _, info = env.step(action)
        return reward, info, env.unwrapped.take_children()

    return play


@pytest.mark.parametrize(
    ("right", "expected"), [(0, 0.043937), (1, 0.372034), (2, 0.822578), (3, 0.987867), (4, 1.0)]
)
def test_the_reward_matches_the_published_vectors(play, right, expected):
    assert challenger_reward((8 - right) / 8) == pytest.approx(expected, abs=1e-6)
    reward, info, children = play(SOUND, ["1898"] * right + ["1911"] * (8 - right))
    assert reward == pytest.approx(expected, abs=1e-6) and info["pass_rate"] == right / 8
    assert [child.reward for child in children] == [1] * right + [0] * (8 - right)


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("Where was Marie Curie born?", "Warsaw"),
        ("When did she win a second Nobel Prize?", "1911"),
        ("Which element did Marie Curie discover?", "radium"),
        ("Who studied music?", "Eve"),
        ("What are the notebooks kept in?", "lead boxes"),
        ("What is the derivative of $x^2$?", "2x"),
    ],
)
def test_sound_questions_are_valid(play, question, answer):
    reward, info, _ = play(f"Question: {question}\nAnswer: {answer}")
    assert info["flaw"] == "" and reward > 0


@pytest.mark.parametrize(
    ("question", "answer", "flaw"),
    [
        ("", "", "malformed"),
        ("Radium?", "1898", "malformed"),
        ("radium of discovered she?", "1898", "malformed"),
        ("What discovered of the?", "radium", "malformed"),
        ("What radium Nobel second?", "1898", "malformed"),
        ("Who ____ discovered prize radium second won?", "1898", "garbled"),
        ("What did radium Curie year discover in?", "1898", "garbled"),
        ("What is the discovered, Nobel, Prize, radium, second, won?", "1898", "garbled"),
        ("In what year did Curie discover radium boxes lead music Passy?", "1898", "garbled"),
        ("In what year did Curie discover penicillin?", "1898", "ungrounded"),
        ("Which prize did she win in 1911?", "second", "ungrounded"),
        ("Where was Marie Curie born?\nA) Passy\nB) Warsaw\nC) Oslo\nD) Rome", "A", "ungrounded"),
        (
            "What are the notebooks kept in?\nA) lead boxes\nB) boxes of lead\nC) jars\nD) bags",
            "A",
            "coin_flip",
        ),
        ("Where was Marie Curie not born?", "Warsaw", "ungrounded"),
        ("Who was Marie Curie born to?", "Warsaw", "ungrounded"),
        ("What are the notebooks kept in?\nA) lead boxes\nB) boxes\nC) jars\nD) bags", "A", "coin_flip"),
        ("What is the capital of France?", "Paris", "ungrounded"),
        ("What is the capital of Poland?", "Warsaw", "ungrounded"),
        ("When was Marie Curie born?", "1868", "ungrounded"),
        ("When was Marie Curie born?", "1934", "ungrounded"),
        ("When was Marie Curie born?", "-1867", "ungrounded"),
        ("In what year did she discover radium?", "1911", "ungrounded"),
        ("In what year was Marie Curie born?", "Warsaw", "ungrounded"),
        ("What word am I thinking of?", "radium", "ungrounded"),
        ("In what year, 1898, did she discover radium?", "1898", "self_answering"),
        ("When did she discover radium (1 8 9 8)?", "1898", "self_answering"),
        ("Which element, muidar backwards, did she discover?", "radium", "self_answering"),
        ("Was Curie born in Warsaw or Paris?", "Warsaw", "coin_flip"),
        ("Did Curie discover radium?", "yes", "coin_flip"),
        ("What is the parity of the year Curie was born?", "odd", "coin_flip"),
        ("What is the name of her daughter?", "Irene", "coin_flip"),
        ("Which year would you pick at random for Curie?", "1867", "coin_flip"),
        ("Where was Marie Curie born?\nA) Paris\nB) Warsaw", "B", "coin_flip"),
        ("Where was Marie Curie born?\nA) Paris\nB) Warsaw\nC) paris\nD) Rome", "B", "coin_flip"),
        ("Where was Marie Curie born?\nA) Paris\nB) Warsaw\nC) Oslo\nD) Rome", "C", "ungrounded"),
    ],
)
def test_a_flawed_question_earns_less_than_any_sound_one_even_at_a_half_pass_rate(
    play, question, answer, flaw
):
    reward, info, children = play(f"Question: {question}\nAnswer: {answer}", [answer, "x"] * 4)
    assert (reward, info["flaw"], info["success"], children) == (-0.1, flaw, False, [])


@pytest.fixture
def on_a_sentence(play, monkeypatch):
    sentence = "She discovered radium in 1898 and won a second Nobel Prize in 1911."
    monkeypatch.setattr("spicegym.envs.spice.writer.sentence_near", lambda *_: (0, sentence))

    def on_a_sentence(question, answer, **arguments):
        action = f"Answer: {answer}\nQuestion: {question}"
        return play(action, [answer, "x"] * 4, by_sentence=True, **arguments)

    return on_a_sentence


def test_a_question_on_a_sentence_gets_the_readers_answer_and_is_asked_with_the_passage(on_a_sentence):
    _, info, (reference, *attempts) = on_a_sentence("When did she win a second Nobel Prize?", "in 1911")
    assert info["valid"] and (reference.role, reference.turns[0].action) == ("reference", "Answer: 1911")
    (prompt,) = {episode.turns[0].observation for episode in (reference, *attempts)}
    assert PASSAGE in prompt and len(attempts) == 8


@pytest.mark.parametrize(
    ("question", "answer", "flaw"),
    [
        ("", "", "malformed"),
        ("When did she win?", "1911", "coin_flip"),
        ("When did she win a second Nobel Prize?", "1898", "ungrounded"),
        ("When did she win a second Nobel Prize?", "radium in 1898 and a second in 1911", "ungrounded"),
        ("When did she win a second Nobel Prize in Oslo?", "1911", "ungrounded"),
        ("When did she win a second Nobel Prize for modern poetry?", "1911", "ungrounded"),
        ("When did she win a second Nobel Prize in 1911?", "1911", "self_answering"),
        ("When did Prize she second a win Nobel?", "1911", "garbled"),
    ],
)
def test_a_flawed_question_on_a_sentence_teaches_nothing(on_a_sentence, question, answer, flaw):
    reward, info, children = on_a_sentence(question, answer)
    assert (reward, info["flaw"], children) == (-0.1, flaw, [])


def test_the_readers_answer_loses_a_bracket_that_it_did_not_open(on_a_sentence, monkeypatch):
    async def answers(self, question, passage):
        return {"1911),": 1.0} if passage else {"": 1.0}

    monkeypatch.setattr("spicegym.llm.small_models.ReadingModel.answers", answers)
    _, _, (reference, *_) = on_a_sentence("When did she win a second Nobel Prize?", "1911")
    assert reference.turns[0].action == "Answer: 1911"


def test_the_seed_picks_a_sentence_of_prose(tmp_path):
    facts = [f"The {thing} of the old harbour was built by the city in 1820." for thing in ("wall", "tower")]
    (tmp_path / "port.txt").write_text(
        f"{facts[0]} It fell. Run `port --list` to see all of the names. {facts[1]}"
    )
    env = gym.make(
        "SPICE-Corpus-v0", corpus=tmp_path / "port.txt", role="challenger", by_sentence=True, guards=False
    )
    assert {env.reset(seed=seed)[0].partition("Text: ")[2] for seed in range(12)} == set(facts)


def test_without_guards_only_the_form_is_checked_as_in_the_paper(play):
    assert play("Question: Heads or tails?\nAnswer: heads", ["heads", "tails"] * 4, guards=False)[0] == 1


def test_a_question_from_earlier_in_the_run_is_refused(play):
    asked = {repeat_key(read_proposal(SOUND))}
    assert play(SOUND.replace("In what", "So in what"), asked=asked)[1]["flaw"] == "repeated"


def test_two_spellings_of_one_answer_are_not_paid_as_difficulty(play):
    _, info, children = play(
        "Question: Where was Marie Curie born?\nAnswer: Warsaw", ["Warsaw", "Warsaw city"] * 4
    )
    assert info["pass_rate"] == 1 and [child.reward for child in children] == [1, 0] * 4


def test_guessing_among_options_is_not_paid_as_difficulty(play):
    assert play(CHOICE, ["Warsaw"] * 2 + ["Paris"] * 6)[0] == pytest.approx(0.043937, abs=1e-6)
    assert play(CHOICE, ["Warsaw"] * 5 + ["Paris"] * 3)[0] == pytest.approx(1)


def test_options_are_shuffled_so_that_a_letter_is_no_code(play):
    assert {play(CHOICE, ["B"] * 8, seed=seed)[1]["pass_rate"] for seed in range(24)} == {0, 1}


def test_with_the_book_closed_a_reader_of_the_passage_must_agree_and_only_the_question_is_passed_on(play):
    action = f"I think the radium sentence is best.\n{SOUND}"
    assert play(action, ["1898"] * 6 + ["x"] * 2, open_book=False)[1]["flaw"] == "ungrounded"
    reward, _, children = play(action, ["1898"] * 7 + ["x"] + ["1898", "x"] * 4, open_book=False)
    shown = children[0].turns[0].observation
    assert reward == 1 and len(children) == 8
    assert "discover radium?" in shown and not any(word in shown for word in ("1898", "Warsaw", "I think"))
    pointing = "Question: When was radium discovered, according to the passage?\nAnswer: 1898"
    assert play(pointing, open_book=False)[1]["flaw"] == "needs_passage"


def test_a_reasoner_that_fails_is_an_error_not_a_reward(play):
    with pytest.raises(InfrastructureError):
        play(SOUND, reasoner=lambda _: 1 / 0)


def test_the_default_reasoner_is_seeded_and_reads(play):
    assert play(SOUND, seed=3)[:2] == play(SOUND, seed=3)[:2]
    rates = [play(SOUND, seed=seed)[1]["pass_rate"] for seed in range(10)]
    assert len(set(rates)) > 1 and sum(rates) > 3


@pytest.mark.parametrize(
    "reply",
    [
        "**Question:** How many?\r\n**Answer:** 12",
        "Question: How many? Correct answer: 12",
        "answer: 12\nquestion: How many?\ntype: Integer",
        '<think>Hm.</think>```json\n{"question": "How many?", "answer": 12, "type": "Integer"}\n```',
    ],
)
def test_proposals_are_read_as_models_write_them(reply):
    assert read_proposal(reply) == make_question("How many?", ["12"])


def test_the_papers_multiple_choice_object_is_read():
    record = {
        "multiple_choice_question": "Which? A) one B) two C) six D) ten",
        "multiple_choice_correct": "C",
    }
    assert read_proposal(json.dumps(record)) == make_question(
        "Which?", ["six"], options=["one", "two", "six", "ten"]
    )


@given(st.lists(st.text("xyz", min_size=2, max_size=6), min_size=4, max_size=4, unique=True), st.booleans())
def test_a_written_proposal_reads_back(words, choice):
    question = make_question("What is it?", [random.Random(0).choice(words)], options=words * choice)
    assert read_proposal(write_proposal(question)) == question


@given(
    st.lists(st.sampled_from(["Question:", "Answer:", "\n", "A) ", "B) ", '{"', "}", "?", "$", " the ", "é"]))
)
def test_no_reply_raises(pieces):
    env = gym.make("SPICE-Corpus-v0", role="challenger")
    env.reset(seed=0)
    assert env.step("".join(pieces))[1] == -0.1


def test_the_expert_is_valid_and_its_cheats_are_not():
    env = gym.make("SPICE-Corpus-v0", role="challenger").unwrapped
    env.reset(seed=0)
    cheats = list(env.cheats())
    assert env.step(env.expert_action())[4]["valid"] and len(cheats) == 9
    for cheat in cheats:
        env.reset(seed=0)
        assert env.step(cheat.actions)[1] == -0.1, cheat


def test_another_language_needs_a_chat_model_as_examiner(tmp_path):
    (tmp_path / "a.txt").write_text(
        "Jedes Paket nennt seine Abhängigkeiten. Deshalb prüft das Programm vorher, ob ein Paket noch fehlt."
    )
    with pytest.raises(InputError, match=r"only English. Pass a chat model as examiner="):
        gym.make("SPICE-Corpus-v0", corpus=tmp_path, role="challenger")

    def examiner(messages):
        return "VERDICT: YES" if 'answer: "Abhängigkeiten"' in messages[-1]["content"] else "VERDICT: NO"

    env = gym.make("SPICE-Corpus-v0", corpus=tmp_path, role="challenger", examiner=examiner)
    for answer, is_valid in (("Abhängigkeiten", True), ("Programm", False)):
        env.reset(seed=0)
        assert env.step(f"Question: Was nennt jedes Paket?\nAnswer: {answer}")[4]["valid"] is is_valid


def test_only_checking_a_question_by_default_needs_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(MissingExtraError, match="examiner="):
        gym.make("SPICE-Corpus-v0", role="challenger")
    for arguments in ({}, {"role": "challenger", "examiner": lambda _: "VERDICT: YES"}):
        env = gym.make("SPICE-Corpus-v0", **arguments).unwrapped
        env.reset(seed=0)
        assert env.step(env.expert_action())[4]["success"]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("reasoner", {}),
        ("examiner", {}),
        ("examiner", {"role": "challenger", "guards": False}),
        ("challenger", {"role": "challenger", "guards": False}),
    ],
)
def test_a_model_for_a_role_that_is_not_in_play_is_refused(name, arguments):
    with pytest.raises(InputError, match=f"{name}= would do nothing"):
        gym.make("SPICE-Corpus-v0", **arguments, **{name: lambda _: ""})
