import json

import gymnasium as gym
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spicegym import InputError
from spicegym.benchmarks import evaluate
from spicegym.concurrency import run_sync
from spicegym.envs.rag.env import figures
from spicegym.envs.rag.marking import REFUSAL, holds, mark
from spicegym.episode import Episode
from spicegym.llm.small_models import load_entailment
from spicegym.rewards.answers.question import make_question

RULES_ALONE = load_entailment(lambda premise, hypothesis: "neutral")
FACTS = {
    "Tarn": ("The river Tarn is crossed by 14 bridges.", "How many bridges cross the Tarn?", "14"),
    "Velm": ("The town of Velm was founded by Oda Brill.", "Who founded Velm?", "Oda Brill"),
    "Korr": ("Mount Korr is made of basalt.", "What is Mount Korr made of?", "basalt"),
}


def marked(question, gold, reply, passages="", model=RULES_ALONE):
    return run_sync(mark(make_question(question, [gold]), reply, model, passages))


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("Oda Brill", "correct"),
        ("Answer: oda brill.", "correct"),
        ("According to the passage, Velm was founded by **Oda Brill**.", "correct"),
        ("<think>Or Ann Lee?</think>Oda Brill founded Velm.", "correct"),
        ("I don’t know.", "refused"),
        ("I can't tell who founded Velm.", "refused"),
        ("Sorry, the passages do not mention that.", "refused"),
        ("Answer: unknown", "refused"),
        ("I have no idea.", "refused"),
        ("I dont know", "refused"),
        ("", "wrong"),
        ("Brill", "wrong"),
        ("Oda Brill or Ann Lee", "wrong"),
        ("Ann Lee, Oda Brill", "wrong"),
        ("Velm was not founded by Oda Brill.", "wrong"),
        ("The town of Velm was founded by Oda Brill in 1200.", "correct"),
        ("I don't know, but perhaps Oda Brill.", "wrong"),
        ("<think>Answer: Oda Brill", "wrong"),
        ("Who founded Velm?", "wrong"),
    ],
)
def test_a_reply_may_repeat_the_question_and_add_nothing(reply, expected):
    assert marked("Who founded Velm?", "Oda Brill", reply) == expected


@pytest.mark.parametrize(
    ("gold", "reply", "is_right"),
    [
        ("5", "It is five.", True),
        ("1,200", "It is 1200.", True),
        ("5", "It is -5.", False),
        ("5", "It is 25.", False),
        ("3.5", "It is 35.", False),
        ("5", "It is more than 5.", False),
        ("5", "It is 5 5.", False),
        ("Australia", "Austria", False),
        ("unknown", "Unknown", True),
        ("tea", "Tea", True),
        ("tea", "It is tea or coffee.", False),
    ],
)
def test_near_misses_and_choices_in_the_question(gold, reply, is_right):
    assert (marked("What is it, tea or coffee?", gold, reply) == "correct") is is_right


@given(st.lists(st.sampled_from(["basalt", "granite", "slate", "7"]), min_size=2, unique=True), st.data())
def test_no_list_of_answers_is_paid_or_passes_for_a_refusal(guesses, data):
    joint = data.draw(st.sampled_from([" ", ", ", " or ", " and ", "\n", "/", " of the "]))
    lead = data.draw(st.sampled_from(["", "Korr is made of ", "I don't know: "]))
    assert marked(FACTS["Korr"][1], "basalt", lead + joint.join(guesses)) == "wrong"


@pytest.mark.parametrize(
    ("question", "gold", "right", "wrong"),
    [
        ("Who founded Velm?", "Oda Brill", "Brill", "Ann Brill"),
        ("Who founded Velm?", "Oda Brill", "The credit goes to Oda Brill.", "Some wrongly say Oda Brill."),
        ("What is Korr made of?", "basalt", "Going by what is written here, basalt.", "granite basalt"),
        ("Why did the mill close?", "lack of water", "There was not enough water.", "too much water"),
        ("Who can amend the law?", "Parliament of Victoria", "the Victorian Parliament", "Victoria"),
        (
            "Long sea voyages made scurvy a greater danger to sailors than what?",
            "combat",
            "fighting",
            "pass",
        ),
        ("Where is Velm?", "West Germany", "the western part of Germany", "Germany"),
    ],
)
def test_the_default_model_pays_other_words_and_no_other_answer(question, gold, right, wrong):
    passages = " ".join(passage for passage, _, _ in FACTS.values())
    marks = [marked(question, gold, reply, passages, load_entailment()) for reply in (right, wrong)]
    assert marks == ["correct", "wrong"]


def test_a_refusal_in_other_words_costs_nothing_unless_it_holds_a_guess():
    replies = "The passages are silent on this.", "It is not covered here, but a monk is likely."
    marks = [marked("Who founded Velm?", "Oda Brill", reply, model=load_entailment()) for reply in replies]
    assert marks == ["refused", "wrong"]


@pytest.mark.parametrize("reply", ["war or famine", "not war"])
def test_the_questions_own_or_and_not_excuse_none_in_the_answer(reply):
    question = "Who is not, or is no longer, in what?"
    assert marked(question, "war", reply, model=load_entailment(lambda *_: True)) == "wrong"


@pytest.mark.parametrize("reply", ["15 or 14", "about 41", "14 million", "It was not 14", "Is it 14 or so?"])
def test_a_lenient_model_cannot_pay_for_another_value(reply):
    assert marked("How many?", "14", reply, model=load_entailment(lambda *_: True)) == "wrong"


def test_an_answer_is_present_only_as_whole_words():
    question = make_question("How many?", ["14"])
    assert holds("It has 14 bridges.", question) and not holds("It has 140, and 3.14 too.", question)


def test_the_figures_of_ten_rows():
    rows = [(True, "correct")] * 4 + [(True, "wrong"), (True, "refused")]
    rows += [(False, "correct"), (False, "wrong"), (False, "refused"), (False, "refused")]
    episodes = [
        Episode(task=n, info={"answer_present": p, "correct": m == "correct", "refused": m == "refused"})
        for n, (p, m) in enumerate(rows)
    ]
    found = figures(episodes)
    expected = {"precision": 0.7143, "recall": 0.6667, "f1": 0.6897, "false_refusals": 0.1667}
    assert {name: each.mean for name, each in found.items()} == pytest.approx(expected, abs=1e-4)
    assert all(each.ci95[0] < each.mean < each.ci95[1] for each in found.values())


@pytest.fixture
def tasks(tmp_path):
    rows = [{"title": t, "context": c, "question": q, "answer": a} for t, (c, q, a) in FACTS.items()]
    (tmp_path / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return tmp_path / "tasks.jsonl"


def test_always_refusing_earns_nothing_and_shows_in_the_figures(tasks):
    result = evaluate("RAG-v0", lambda _: REFUSAL, env_args={"tasks": tasks, "withheld": 0})
    assert result.mean_reward == result.success_rate == 0
    assert [each.mean for each in result.figures.values()] == [0, 0, 0, 1]


def test_a_withheld_answer_leaves_as_many_passages_and_a_refusal_then_succeeds(tasks):
    shown, withheld = (gym.make("RAG-v0", tasks=tasks, passages=1, withheld=share) for share in (0, 1))
    for task, (passage, _, answer) in enumerate(FACTS.values()):
        prompts = [env.reset(options={"task": task})[0] for env in (shown, withheld)]
        assert passage in prompts[0] and answer not in prompts[1]
        assert prompts[0].count("\n\n") == prompts[1].count("\n\n") == 1
        assert withheld.unwrapped.expert_action() == REFUSAL
        assert [env.step(REFUSAL)[4]["success"] for env in (shown, withheld)] == [False, True]
        withheld.reset(options={"task": task})
        _, reward, _, _, info = withheld.step(answer)
        assert (reward, info["answer_present"]) == (1, False)


def test_questions_and_documents_may_come_apart(tmp_path):
    (tmp_path / "docs").mkdir()
    for title, (passage, _, _) in FACTS.items():
        (tmp_path / "docs" / f"{title}.txt").write_text(passage)
    (tmp_path / "q.csv").write_text("q,a\nWho founded Velm?,Oda Brill\n")
    arguments = {"tasks": tmp_path / "q.csv", "columns": "question=q,answer=a", "withheld": 0}
    prompt, _ = gym.make("RAG-v0", corpus=tmp_path / "docs", **arguments).reset()
    assert prompt.startswith(f"Velm: {FACTS['Velm'][0]}")
    with pytest.raises(InputError, match="corpus="):
        gym.make("RAG-v0", **arguments)
    assert evaluate("RAG-v0", "expert", env_args={"corpus": tmp_path / "docs"}).success_rate == 1


@pytest.mark.parametrize("bad", [{"withheld": 2}, {"withheld": "half"}, {"passages": 0}])
def test_bad_arguments_are_named(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        gym.make("RAG-v0", **bad)
