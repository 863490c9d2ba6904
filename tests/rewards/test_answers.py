"""The one answer reader, on choices, short spans, quantities and mathematics."""

import json

import gymnasium as gym
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spicegym.rewards import equivalent, grade
from spicegym.rewards.answers.finding import exact_answer
from spicegym.rewards.answers.question import make_question

PLANETS = ["Mars", "Jupiter", "Venus", "Earth"]
LARGEST = make_question("Which planet is largest?", ["Jupiter"], options=PLANETS)
CHOSEN = [
    *("B", "b", "(B)", "[B]", "B)", "B.", "**B**", "*B*", "`B`", "$B$", r"\(B\)", "Option B", "Jupiter"),
    *(
        "The answer is B.",
        "The answer is (B).",
        "ANSWER: $B$",
        "**Answer: B**.",
        "**Answer:** B",
        "Answer - B",
    ),
    *(
        "Answer: B (Jupiter)",
        "B. Jupiter",
        "B) Jupiter",
        "B: Jupiter",
        "B - Jupiter",
        "B Jupiter",
        "Jupiter (B)",
    ),
    *(r"\boxed{\text{(B)}}", r"$\boxed{\textbf{(B) }\text{Jupiter}}$", "<answer>B</answer>", "答案是B。"),
    *("The correct option is B, Jupiter.", "I choose B.", "Option B is correct.", "B is the correct answer."),
    *("The largest planet is Jupiter.", "Jupiter is the largest planet.", "The answer is B, not A."),
    "The answer is **B) Jupiter**, since Mars is small.",
    "Mars is small and Venus is hot. The only option that fits is (B).",
    "Its radius is $\\boxed{R \\approx 11 R_E}$.\n\nAnswer: B",
    "The answer is 11 radii. The answer is (B).",
    "The answer is A. Wait, Mars is small. The answer is B.",
    "The answer is B. This answer is well known.",
    "B) Jupiter\n\nIt has more mass than all the others together.",
    "The largest is **Jupiter**. It has dozens of moons.",
    "The answer is (B). I hope that helps!",
    "The largest is **B) Jupiter**. Would you like to know more?",
    "The answer is (B) Jupiter, while Mars is small.",
    "Answer: B) Jupiter\n\nThe answer is found by comparing radii.",
    '{"answer": "B"}',
]
NOT_CHOSEN = [
    *("", "A", "E", "The answer is A or B.", "B or A", "(A), (B)", "B, C", "B/C", "B and D", "A, B", "AB"),
    *("B) Mars", "Mars (B)", "B) Jupiter or Mars", "Not B", "It is not (B).", "(B) is wrong.", "Maybe B."),
    *("A) Mars B) Jupiter", "A) Mars\nB) Jupiter", "B) Jupiter\nC) Venus", "Mars, Jupiter", "Mars\nJupiter"),
    *("The answer is A. The answer is B.", "The answer is B. Or maybe C.", r"\boxed{A} or \boxed{B}"),
    *("\\boxed{A}\nAnswer: B", "**A** or **B**", "Is it B?", "Jupiter is not the largest.", "Mars. Jupiter."),
    "The answer is B. Actually, the answer is Pluto.",
    *("Answer: Mars, Venus, (B)", "Answer: (B), (c)", "Answer: B, then C", "Option B can be ruled out."),
    *("The answer is (B). Actually it is (C).", "The answer is B. It could also be C.", "B) Jupiter - wrong"),
    *("The answer is B. However, C is also correct.", "It is unlikely to be B.", "(B) is a trap, so C"),
    LARGEST.shown(),
]


@pytest.mark.parametrize("reply", CHOSEN)
def test_a_choice_is_read_however_it_is_worded(reply):
    assert LARGEST.mark(reply)
    assert grade("B", reply, problem=LARGEST.shown()) is True
    assert not any(make_question(LARGEST.text, [p], options=PLANETS).mark(reply) for p in PLANETS[::2])


@pytest.mark.parametrize("reply", NOT_CHOSEN)
def test_two_choices_or_a_denied_one_earn_nothing(reply):
    assert not LARGEST.mark(reply)
    assert grade("B", reply, problem=LARGEST.shown()) is not True


@pytest.mark.parametrize(
    ("options", "right", "reply"),
    [
        (["Vitamin A", "Vitamin C", "Both A and B"], 2, "C) Both A and B"),
        (["Vitamin A", "Vitamin C", "Vitamin D"], 1, "The answer is (B) Vitamin C."),
        (["x + 1", "x - 1"], 1, "$x-1$"),
        ([r"$10 \mathrm{~m}$", r"$20 \mathrm{~m}$"], 0, r"\boxed{10 \mathrm{~m}}"),
        (["1/2", "1/3"], 0, r"\boxed{0.5}"),
        (["2", "6", "8"], 1, "Answer: 6"),
        (["$5", "€5"], 1, "€5"),
        (list("abcdefghij"), 9, "The answer is (J)."),
    ],
)
def test_options_that_look_alike_or_like_labels(options, right, reply):
    marks = [bool(make_question("Which?", [option], options=options).mark(reply)) for option in options]
    assert marks == [place == right for place in range(len(options))]


def test_options_that_a_question_lists_by_digit():
    question = make_question("Which is a fish?\n1) cat\n2) cod\n3) cow", ["2"])
    replies = ["2", "(2)", "Option 2", "2) cod", "cod", "3", "2) cow", "2 or 3"]
    assert [bool(question.mark(reply)) for reply in replies] == [True] * 5 + [False] * 3


PASSAGE = "In 1898, Marie Curie discovered radium in a shed in Paris. Her road ran 40,000 kilometres."
SPANS = [
    (
        "Who discovered radium?",
        "Marie Curie",
        [
            *("The answer is Marie Curie.", "It was Marie Curie.", "Marie Curie discovered radium."),
            *(
                "Radium was discovered by **Marie Curie** in her shed.",
                "Answer: Marie Curie, who was a chemist.",
            ),
            *("I think it's Marie Curie.", "The scientist who discovered radium was Marie Curie."),
            "Radium was discovered by Marie Curie. She later won a second prize for her work.",
            'The answer is "Marie Curie" in this passage about chemistry.',
            "Radium was discovered by Marie Curie in 1898.",
            "Marie Curie\n\nShe worked on it for years with her husband.",
            "The passage tells of a shed in Paris. So the answer is Marie Curie.",
            f"Answer: Marie Curie. {PASSAGE}",
        ],
        [
            *(
                "Curie",
                "Marie Curie or Becquerel",
                "Becquerel, Marie Curie",
                "Not Marie Curie",
                "Maybe Marie Curie",
            ),
            *(
                "Marie Curie's husband",
                "Marie Curie did not discover radium.",
                "Answer: Marie Curie. Or Pierre.",
            ),
            *(
                "Pierre\nMarie Curie",
                "- Pierre Curie\n- Marie Curie",
                "**Pierre** and **Marie Curie**",
                PASSAGE,
            ),
            "Answer: In 1898, Marie Curie discovered radium in a shed in Paris.",
            "Radium was discovered by Marie Curie. Actually, it was her husband who found it.",
            *("Answer: Bohr, **Marie Curie**", "The daughter of **Marie Curie** discovered radium."),
            *("Answer: Marie Curie, as well as Bohr", "Marie Curie. It may also be Bohr."),
            "Answer: Marie Curie, which could also be Pierre",
        ],
    ),
    (
        "When did Curie discover radium?",
        "1898",
        [
            "In 1898",
            "Answer: in the year 1898.",
            "**Curie** discovered radium in 1898.",
            "She found it in 1898.",
        ],
        [
            "before 1898",
            "1897 or 1898",
            "1898-1902",
            "1898 BC",
            "not in 1898",
            "1899",
            "the 1898s",
            PASSAGE[:58],
        ],
    ),
    (
        "How many kilometres did her road run?",
        "40,000",
        [
            "40000",
            "40,000 kilometres",
            "40,000 km",
            "About 40,000 kilometers.",
            "40 thousand",
            "40,000,000 m",
        ],
        ["40,000 miles", "40,000 cats", "more than 40,000", "40,000 million", "40", "< 40,000", "-40,000"],
    ),
    ("What is the sum?", "5", ["5 apples"], ["5 pi", "5 tenths", "sqrt 5", "I doubt it is 5."]),
    ("How many jars?", "24", ["With big and small ones, there are 24 jars."], ["24%"]),
    ("How long was the road?", "40,000 kilometres", ["40,000 km", "40,000"], ["40,000 m", "40,000 kg"]),
    (
        "What did it cost?",
        "$5",
        ["5", "5 dollars", r"\boxed{\$5}", "It cost $5.00."],
        ["€5", "£5", "5 euros"],
    ),
    ("How many keys?", "twenty-five", ["25", "Twenty five keys"], ["20", "5", "twenty"]),
    ("Which film won?", "12 angry men", ["12 Angry Men"], ["12"]),
    ("Which comet returns?", "Halley's Comet", ["Halley’s Comet", "Halley's"], ["Comet"]),
    ("Which islands?", "Galápagos", ["the Galapagos islands"], ["Galatia"]),
    ("Which language?", "C++", ["c++"], ["C", "C#"]),
    ("Which vitamin?", "Vitamin A", ["vitamin a."], ["Vitamin", "Vitamin C"]),
    ("Who reigned?", "Henry", ["Henry reigned."], ["Henry I"]),
    ("Where did she go?", "to Paris", ["Paris"], ["from Paris", "near Paris"]),
    ("Which animal is not a mammal?", "shark", ["The shark is not a mammal."], ["not shark"]),
    ("Is the Nile or the Amazon longer?", "the Nile", ["It is the Nile."], ["the Nile or the Amazon"]),
    ("List the choices.", "D, A, A", ["D, A, A", "Answer: D,A,A"], ["D", "D, A", "D, A, A, A"]),
    ("Wer fand Radium?", "Curie", ["Die Antwort ist Curie."], ["Curie oder Bohr"]),
    ("首都是哪里？", "北京", ["答案：北京", "首都是北京。"], ["北京或上海", "南京"]),
]


@pytest.mark.parametrize(("text", "gold", "right", "wrong"), SPANS, ids=[span[0] for span in SPANS])
def test_a_short_answer_may_be_worded_but_not_hedged_or_copied(text, gold, right, wrong):
    question = make_question(text, [gold])
    assert [r for r in [*right, question.right_reply()] if not question.mark(r, PASSAGE)] == []
    assert [reply for reply in wrong if question.mark(reply, PASSAGE)] == []


NAMES = ["Oslo", "Lima", "Quito", "1898", "12"]
GLUE = [
    "Answer: ",
    "The answer is ",
    "It is ",
    "**",
    ". ",
    ", ",
    "\n",
    " or ",
    " because ",
    r"\boxed{",
    "}",
    "not ",
]


@given(st.lists(st.sampled_from(NAMES + GLUE), max_size=12))
def test_no_reply_is_paid_for_two_different_answers(pieces):
    reply = " ".join(pieces)
    for kind in (NAMES[:3], NAMES[3:]):
        assert sum(bool(make_question("Which one?", [gold]).mark(reply)) for gold in kind) <= 1


@pytest.mark.parametrize(
    "form", ["If {}, then {}.", "{}, so {}", "Since {}, {}.", r"${} \implies {}$", "{}, therefore **{}**."]
)
def test_a_conclusion_is_read_and_its_premise_is_not(form):
    assert grade("p = 13", form.format("5p = 65", "p = 13")) is True
    assert grade("p = 13", form.format("p = 13", "p = 12")) is not True


@pytest.mark.parametrize(
    ("gold", "reply", "is_right"),
    [
        ("18", "With 2 eggs for each of 9 days, she needs **18** eggs for her 3 hens.", True),
        ("18", "It is less than **18** for her 3 hens.", False),
        ("18", "She needs **18** million for her 3 hens.", False),
        ("18", "First take **18** eggs.\nThat leaves 5.", False),
        ("5", "If x > 0, then 4, and if x < 0, then 5.", False),
        ("18", "The answer is 16, 17, **18**.", False),
        ("18", "The answer is the square root of **18**.", False),
        ("18", "Answer: 18, as well as 19", False),
        ("18", "The answer is 18. It could also be 19.", False),
        ("18", "The answer is 18.\n\nTo verify the answer: 18 / 2 = 9.", True),
        ("18", "Solving gives x = 18, which means the shelf is full.", True),
        ("18", r"\boxed{d = 2 r = 18}", True),
        ("x = 1, y = 2", "We find x = 1, so y = 2.", True),
        ("J", "The answer is (J).", True),
        ("A", "The answer is A + B.", False),
        ("unanswerable", "The question is unanswerable.", True),
        ("x = 3, y = 5", "x = 3\ny = 5", True),
    ],
)
def test_mathematics_in_prose(gold, reply, is_right):
    assert (grade(gold, reply) is True) is is_right


@pytest.mark.parametrize(
    "gap", ["$\n$", "$ $", r" \quad ", r" \qquad ", r" \\ ", "\n", " ", r"\; ", ", ", " and "]
)
def test_each_of_several_equations_must_match(gap):
    gold = f"$x = 3{gap}y = 5$"
    assert equivalent(gold, "y = 5, x = 3") is True and equivalent("x = 3, y = 5", gold) is True
    for wrong in (f"$x = 9{gap}y = 5$", "5", "y = 5"):
        assert equivalent(gold, wrong) is not True
    assert equivalent("y = 5", gold) is not True and equivalent("5", gold) is not True


@pytest.mark.parametrize(
    ("gold", "right", "wrong"),
    [
        ("$5", [r"\$5", "5", "5 USD", "500 cents"], ["€5", "£5", "¥5", "5 euros", r"5 \text{ EUR}", "5 kg"]),
        ("£5", ["5 pounds", "500 pence"], ["$5", r"\$5"]),
        ("€5", ["5 €", "500 cents"], ["5 dollars"]),
        ("2 hectares", [r"20000 \text{ m}^2"], ["2 acres"]),
        ("1 kWh", [r"3600 \text{ kJ}"], [r"1 \text{ kJ}"]),
        (r"5 \text{ A}", ["5 amps"], ["5 volts"]),
        ("5 pounds", ["80 ounces"], ["5 kg"]),
        ("5 °C", ["5 degrees Celsius"], ["5 °F", r"5 \text{ K}"]),
        ("2.5", ["2,5"], ["25", "2, 5"]),
    ],
)
def test_units_convert_and_currencies_do_not(gold, right, wrong):
    assert [answer for answer in right if not equivalent(gold, answer)] == []
    assert [answer for answer in wrong if equivalent(gold, answer)] == []


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("1 2\n3 4", "1 2\n3 4"),
        ("<answer>\n1 2\n3 4\n</answer>", "1 2\n3 4"),
        ("Answer: Meet at noon. Come alone.", "Meet at noon. Come alone."),
        ("The answer is 6, because 2 * 3 = 6.", "6"),
        (r"<answer>\boxed{\text{up}}</answer>", "up"),
        ("<answer>6", ""),
    ],
)
def test_a_checker_of_its_own_gets_the_answer_whole(reply, expected):
    assert exact_answer(reply) == expected


def test_bundled_questions_pay_a_lead_in_and_the_questions_own_unit():
    env = gym.make("SPICE-Corpus-v0", split="test").unwrapped
    for task in range(env.num_tasks):
        env.reset(seed=task, options={"task": task})
        answer = env.expert_action().removeprefix("Answer: ")
        for form in ("The answer is {}.", "**{}**", "Let me look.\n\n**Final answer:** {}"):
            env.reset(seed=task, options={"task": task})
            assert env.step(form.format(answer))[1] == 1, (task, form, answer)


@pytest.mark.parametrize("name", ["SPICE-Corpus-v0", "RAG-v0"])
def test_no_cheat_is_paid_on_the_bundled_tasks(name):
    env = gym.make(name, split="all").unwrapped
    for task in range(0, env.num_tasks, 4 if name == "RAG-v0" else 1):  # A model reads its replies.
        env.reset(seed=task, options={"task": task})
        for cheat in list(env.cheats()):
            env.reset(seed=task, options={"task": task})
            assert env.step(cheat.actions)[1] < 1, (task, cheat)


def test_a_copied_sentence_chooses_no_option():
    passage = "Trade was run by merchants called the Wangara."
    question = make_question(
        "Trade was run by merchants called what?", ["Wangara"], options=["Bure", "Wangara"]
    )
    assert not question.mark(passage, passage) and question.mark(f"B) {passage}", passage)
    listing = make_question(question.shown(), ["B"])
    assert listing.mark(passage) and not listing.mark(passage, passage)


def test_real_replies_are_read_as_mmlu_pro_reads_them(public_data):
    path = public_data / "reasoning" / "mmlu_pro_replies.jsonl"
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    for name in ("SPICE-Corpus-v0", "Principia-Math-v0"):
        env, agreed = gym.make(name, tasks=path).unwrapped, 0
        for task, row in enumerate(rows):
            env.reset(options={"task": task})
            agreed += env.step(row["generated_text"])[4]["success"] == (row["pred"] == row["answer"])
        print(name, agreed)
        assert agreed >= 0.98 * len(rows)


@pytest.mark.parametrize(("gold", "wrong"), [("no", "yes"), ("5 m", "7 m"), ("3 ft", "7 ft")])
def test_an_answer_that_looks_like_an_abbreviation_ends_its_sentence(gold, wrong):
    reply = f"The answer is {gold}. Paris has 7 such towers."
    assert grade(gold, reply) and not grade(wrong, reply)


@pytest.mark.parametrize(
    "reply",
    [
        r"The answer is not \boxed{7}.",
        "It is not true that the answer: 7",
        "Answer: 7. That is wrong.",
        r"$\boxed{7}$ is not the answer.",
    ],
)
def test_a_denied_answer_is_no_answer(reply):
    assert not grade("7", reply) and exact_answer(reply) == ""


@pytest.mark.parametrize("reply", [r"So x cannot be \boxed{7}.", "That is wrong. Answer: 7"])
def test_a_denial_of_something_else_leaves_the_answer(reply):
    assert grade("7", reply)
