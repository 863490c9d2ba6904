import pytest
from hypothesis import given
from hypothesis import strategies as st

from spicegym.envs.tools import ToolError
from spicegym.envs.tools.actions import read_action
from spicegym.envs.tools.calc.tools import evaluate
from spicegym.envs.tools.challenge.proposal import read_proposal
from spicegym.envs.tools.matching import holds, same_answer, tokens
from spicegym.envs.tools.toolbox import tool_of
from spicegym.envs.tools.world import submit


@pytest.mark.parametrize(
    ("gold", "right", "wrong"),
    [
        (5, ["5", 5.0, "$5.00", 5.0000001], [-5, 25, "5 or 6", [5], None, "", 5.01, True]),
        (12.345, [12.35, "12.34", 12.345], [12.3, 12.36]),
        (0.001, ["1e-3"], [0, 0.002]),
        (746342064230, ["746,342,064,230"], [746342064231]),
        ("dog", ["Dog.", "'dog'"], ["dogs", "dog cat", "", None]),
        ([1, "a"], ["[1, 'A']", [1.0, "a"]], [["a", 1], [1], "1"]),
        ("[1, 2]", [[1, 2], "[1,2]"], [[2, 1], 1]),
        ("Zoe\u0308", ["zo\u00eb"], ["Zoe"]),
        ({"A": 2}, ['{"A": 2.0}'], [{"A": 2, "C": 0}, {}]),
    ],
)
def test_answers(gold, right, wrong):
    assert [answer for answer in right if not same_answer(gold, answer)] == []
    assert [answer for answer in wrong if same_answer(gold, answer)] == []


@pytest.mark.parametrize(
    ("fact", "told", "untold"),
    [
        ("10", "There are 10.", "Item 4107812777, card_10, #W10 and $10.50"),
        ("IL", "Chicago, IL 60621", "I will do it"),
        ("180.1", "$180.10", "$1,180.10 or 180.15"),
        ("8276.23", "$8,276.23 in all", "8276 and 23"),
        ("cafe\u0301", "A caf\u00e9.", "A cafe."),
        ("64GB", "64 GB", "164GB"),
        ("20 hours", "a 20-hour battery", "20 days and 3 hours"),
    ],
)
def test_a_fact_is_whole_tokens(fact, told, untold):
    assert holds(tokens(told), fact) and not holds(tokens(untold), fact)


EXPRESSIONS = st.recursive(
    st.integers(0, 999).map(str) | st.integers(0, 9999).map(lambda n: str(n / 100)),
    lambda inner: (
        st.builds("{} {} {}".format, inner, st.sampled_from("+-*"), inner)
        | st.builds("-({})".format, inner)
        | st.builds("({}) / {}".format, inner, st.integers(1, 9))
    ),
    max_leaves=5,
)


@given(EXPRESSIONS)
def test_the_calculator_agrees_with_python(expression):
    assert evaluate(expression) == pytest.approx(eval(expression), abs=1e-6)


@pytest.mark.parametrize(
    "bad", ["9**9**9", "1/0", "", "abs(1)", "1e9", "(" * 400, "9" * 400, "1+" * 300 + "1"]
)
def test_the_calculator_refuses(bad):
    with pytest.raises(ToolError):
        evaluate(bad)


PIECES = [
    "```",
    "python",
    "\n",
    "{",
    "}",
    "[",
    "]",
    '"name"',
    ":",
    '"f"',
    ",",
    "f(",
    "<tool_call>",
    "null",
    "1",
]
PIECES += ["Task:", "Solution:", "Verifier:", "Failure:", "`", '"instruction"', "Action:", "Answer:", " "]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=30).map("".join))
def test_any_text_is_read_as_something(text):
    assert read_action(text, {"f": tool_of(submit)}).kind in (
        "code",
        "calls",
        "answer",
        "message",
        "unreadable",
    )
    assert (task := read_proposal(text)) is None or len(task.failures) >= 3
