"""Reading labels, answers and verdicts as models write them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spicegym.agents.curation import replies
from spicegym.agents.curation.work import Rejected
from spicegym.model import Reply


@pytest.mark.parametrize(
    "text",
    [
        "Question: What is 2 + 2?\nAnswer: 4",
        "Sure!\r\n\r\n**New question:** What is 2 + 2?\r\n**Final Answer**: 4\r\n",
        "<think>Answer: 5</think>1. Question: What is 2 + 2? Answer: 4",
        "### Question:\nWhat is 2 + 2?\n\n### Answer:\n4\nQuestion: And 3 + 3?\nAnswer: 6",
    ],
)
def test_labels_are_read_as_models_write_them(text):
    assert replies.fields(Reply(text), "question", "answer") == {"question": "What is 2 + 2?", "answer": "4"}


@given(
    st.lists(st.sampled_from(["Question:", "answer", "\n", "\\boxed{", "}", "**", " ", "yes"]) | st.text())
)
def test_any_reply_is_read_or_rejects_its_record(parts):
    reply = Reply("".join(parts))
    assert replies.verdict(reply) in (True, False, None) and replies.stated_answer(reply) != ""
    try:
        assert replies.fields(reply, "question", optional=("answer",))["question"].strip()
    except Rejected as rejection:
        assert rejection.stage == "malformed"


def test_a_solution_that_was_cut_off_or_states_no_answer_casts_no_vote():
    assert replies.stated_answer(Reply(r"So it is \boxed{12}.")) == "12"
    assert replies.stated_answer(Reply(r"So it is \boxed{12}, or", cut_off=True)) is None
    assert replies.stated_answer(Reply("First we take 12 from 30")) is None


@pytest.mark.parametrize(
    "text", ["I don't know.", "No idea", "Sorry, I can't answer this.", r"\boxed{\text{I am not sure}}"]
)
def test_a_refusal_casts_no_vote_and_so_is_never_a_label(text):
    assert replies.stated_answer(Reply(text)) is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("**Yes**, no errors.", True),
        ("Verdict: no", False),
        ("No doubt it holds.\nYes", True),
        ("Yes or no.", None),
        ("yes/no", None),
    ],
)
def test_an_echo_of_the_choice_is_no_verdict(text, expected):
    assert replies.verdict(Reply(text)) is expected
