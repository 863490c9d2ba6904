import pytest

from spicegym import InputError
from spicegym.rewards import equivalent, explain, grade, trl_reward, verl_reward


@pytest.mark.parametrize(
    ("gold", "reply"),
    [
        ("18", "She sells 9 eggs.\n#### 18"),
        ("18", "She makes 9 * 2 = $<<9*2=18>>18 every day."),
        ("18", "So she makes $18 every day at the farmers' market."),
        ("18", "The answer is 9 * 2 = 18 eggs in all, that is\nA: 18"),
        ("18", "The answer is 17. Wait, it is 18."),
        ("18", "**Answer:** 18"),
        ("18", "The answer is **18**."),
        ("18", "### Final Answer\n\n$$\n18\n$$"),
        ("18", "Final Answer: The final answer is $18$. I hope it is correct."),
        ("18", "The answer is 18 because 9 + 9 = 18."),
        ("18", "<think>Is it \\boxed{17}?</think><answer>18</answer>"),
        ("18", r"I get \boxed{17}. Wait, that is wrong: \boxed{18}."),
        ("18", r"It is \boxed{18}. The answer is $\boxed{18}$."),
        ("18", r"$\boxed 18$"),
        ("18", "The sum of 9 and 9 is 18.\n\nI hope that helps!"),
        ("18", "Therefore, there are 18 marbles in the bag."),
        ("18", "In total, Janet has 18 apples left."),
        ("1/2", r"\boxed{\frac12} or \boxed{0.5}"),
        ("1, 2", r"The roots are $\boxed{2}$ and $\boxed{1}$."),
        ("x = 7", "x + 3 = 10\nx = 10 - 3\nx = 7"),
        ("x = 7", "So the solution to x + 3 = 10 is x = 7."),
        ("x = 7", "Subtracting 3 from both sides, we get:\n\nx = 7"),
        ("x < 7", "Therefore, x < 7."),
        ("[3, 8]", "The closed interval from 3 to 8 is [3, 8]."),
        ("y = 2x + 1", r"The line has equation \( y = 2x + 1 \)."),
        (r"\{1, 2, 5\}", "The union of {1, 2} and {2, 5} is {1, 2, 5}."),
        ("[[1, 3], [2, 4]]", "It is:\n\\[\n\\begin{bmatrix}\n1 & 3 \\\\\n2 & 4\n\\end{bmatrix}\n\\]"),
        ("C", "The correct answer is (C)."),
        ("C", "Answer: C. Paris"),
        (r"\text{yes}", "Yes."),
    ],
)
def test_a_clear_final_answer_is_found(gold, reply):
    verdict = explain(gold, reply)
    assert verdict.equivalent is True, verdict


@pytest.mark.parametrize(
    "reply",
    [
        "",
        r"\boxed{}",
        r"\boxed{18",
        r"\boxed{17} or \boxed{18}",
        r"\boxed{17}\boxed{18}",
        r"\boxed{18} or 17",
        r"\boxed{18}, or maybe $17$.",
        r"\boxed{17, 18}",
        r"The answer is \boxed{17}. The answer is \boxed{18}.",
        r"The final answer is \boxed{17}. The final answer is \boxed{18}.",
        r"\boxed{18}. Wait, that is wrong: \boxed{17}.",
        "The answer is 17 or 18.",
        "The answer is 17. The answer is 18.",
        "The answer is 18. Or 17.",
        "The answer is not 18.",
        "The answer isn't 18.",
        "It could be 17. It could be 18.",
        "Maybe 17. Maybe 18.",
        "#### 17\n#### 18",
        "The answer is 18. Wait, it is 17.",
        "16 17 18",
        "16\n17\n18",
        "<answer>17</answer><answer>18</answer>",
        "<think>It is \\boxed{18}",
        "Is it 18?",
        "Tom has 18 apples. How many does he eat?",
        "First 18, then 17.",
        "It is 18. No, that is wrong.",
        "The answer is 180.",
        "The answer is -18.",
        "The answer is less than 18.",
    ],
)
def test_hedges_and_near_misses_earn_nothing(reply):
    assert grade("18", reply) is not True


@pytest.mark.parametrize(
    ("gold", "problem", "reply"),
    [
        ("x < 2", "Solve $2x + 3 < 7$.", r"\boxed{2x+3<7}"),
        ("7", "Compute $3 + 4$.", "The answer is 3+4"),
        (r"\frac12", r"Simplify $\frac{2}{4}$.", r"\boxed{\dfrac{2}{4}}"),
        ("x^2 - 1", "Expand $(x-1)(x+1)$.", r"\boxed{(x-1)(x+1)}"),
        ("(x-1)(x+1)", "Factor $x^2 - 1$.", r"\boxed{x^{2}-1}"),
        ("5", "How many has Bo? Al has the same number, 5 pens.", "Al has the same number, 5 pens."),
    ],
)
def test_the_problem_echoed_back_earns_nothing(gold, problem, reply):
    assert grade(gold, reply, problem=problem) is False
    assert grade(gold, rf"\boxed{{{gold}}}", problem=problem) is True


def test_an_answer_that_the_problem_happens_to_hold_still_counts():
    assert grade(r"\frac12", r"\boxed{1/2}", problem="Which is larger, 1/2 or 1/3?")
    assert grade("x = 3", r"\boxed{3}", problem="Solve 3x = 9.")
    assert grade("-3", r"\boxed{x=-3}", problem="Find the extremum. It is not at x = -30.")


def test_a_verdict_says_why_and_is_true_only_when_right():
    verdict = explain("[0, 1]", r"So \boxed{[0, 1)}.")
    assert (verdict.equivalent, verdict.answer, bool(verdict)) == (False, "[0, 1)", False)
    assert "brackets" in verdict.reason
    assert not explain("1", r"\unknown", bare=True)


def test_numbers_are_taken_as_they_come_from_a_data_set():
    assert equivalent(1e-7, "10^{-7}") and equivalent(3, 3.0)


@pytest.mark.parametrize("arguments", [{"gold": None}, {"answer": ["1"]}, {"timeout": 0}, {"timeout": "5"}])
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(InputError):
        equivalent(**{"gold": "1", "answer": "1", **arguments})


def test_trl_reward_takes_plain_and_chat_completions():
    chat = [{"role": "assistant", "content": r"\boxed{0.5}"}]
    golds = [r"So $\boxed{\frac12}$.", "3 + 4 = 7\n#### 7", "7"]
    rewards = trl_reward(
        prompts=["a", "b", "c"], completions=[chat, "7", "8"], solution=golds, trainer_state=None
    )
    assert rewards == [1.0, 1.0, 0.0]
    with pytest.raises(InputError, match="ground_truth"):
        trl_reward(["7"], label=["7"])


def test_verl_reward():
    assert verl_reward(data_source="gsm8k", solution_str="#### 7", ground_truth="7", extra_info=None) == 1.0
    assert verl_reward("gsm8k", "#### 3+4", "7", {"question": "What is 3 + 4?"}) == 0.0
