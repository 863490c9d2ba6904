"""Each data recipe on scripted replies, and training on what it keeps."""

import functools
import itertools
import json
import re
from collections import Counter

import pytest

import spicegym
from experiments.data_simulation import brevity, instant, scripted, write_input
from spicegym.agents.curation import inputs
from spicegym.agents.curation.settings import DataSettings
from spicegym.cli.options import parse_pairs
from spicegym.recipes import DATA as RECIPES
from spicegym.recipes import make_data, open_data_recipe, train
from support import data_rows

MATHS, READING = "Principia-Math-v0", "SPICE-Corpus-v0"
FEEDS = {
    "cot-self-instruct": ({"samples": 2}, MATHS, "tasks"),
    "natural-reasoning": ({"samples": 2}, MATHS, "traces"),
    "principia": ({"samples": 2, "types": "inequality"}, MATHS, "tasks"),
    "natural-thoughts": ({}, MATHS, "traces"),
    "rewire": ({"rewritten_share": 0.5, "quality": brevity, "faithful": False}, READING, "corpus"),
    "autodata": ({"similarity": 1, "examiner": instant}, READING, "tasks"),
}
BRIEFLY = {"steps": 1, "tasks_per_step": 2, "group_size": 1, "max_new_tokens": 2}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_input(tmp_path_factory.mktemp("input") / "input.jsonl", 12)


@pytest.fixture
def make(source, tmp_path):
    numbers = itertools.count()

    def make(recipe, rows=None, **settings):
        out, path = tmp_path / str(next(numbers)), tmp_path / "rows.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows or ()))
        return make_data(
            recipe, **{"model": instant, "input": path if rows else source, "out": out} | settings
        )

    return make


def saying(*replies):
    turns = itertools.cycle(replies)
    return lambda messages: next(turns)


def boxing(*answers):
    return saying(*(rf"So \boxed{{{answer}}}." for answer in answers))


def stages(run):
    return [record["stage"] for record in data_rows(run, "rejected")]


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_funnel_adds_up_and_what_is_kept_trains_as_it_is(recipe, make, tiny, tmp_path):
    settings, env, key = FEEDS[recipe]
    run = make(recipe, limit=5, per_input=2, **settings)
    kept, rejected = data_rows(run), data_rows(run, "rejected")
    assert run.funnel == {"generated": 10, "rejected": Counter(stages(run)), "kept": len(kept)}
    assert sorted(record["id"] for record in kept + rejected) == list(range(10))
    assert all(f"input.jsonl, line {record['id'] // 2 + 1}" in record["source"] for record in kept + rejected)
    assert kept and all(record["reason"] for record in rejected)
    feed = {key: run.data} if key == "traces" else {"env_args": {key: run.data, "split": "all"}}
    trained = train(
        "sft", env=env, model=tiny(), out=tmp_path / "trained", eval_episodes=0, **BRIEFLY, **feed
    )
    assert trained.metrics[0]["trained_tokens"] > 0


def test_traces_on_held_out_tasks_or_past_the_context_are_not_trained_on(make, tiny, tmp_path, caplog):
    run = make("natural-thoughts", select="all", mix="none")
    tests = spicegym.world_models.real.prompts_of(MATHS, env_args={"tasks": run.data})
    lengths = [len(record["response"]) + 1 for record in data_rows(run) if record["prompt"] not in tests]
    options = BRIEFLY | {"tasks_per_step": 12, "eval_episodes": 1, "env_args": {"tasks": run.data}}
    retyped = [r | {"question": r["question"].upper().replace(" ", "\u00a0 ")} for r in data_rows(run)]
    too_long = [
        {"question": "Why? " * 999, "response": "So."},
        {"question": "Who?", "response": "So. " * 999},
    ]
    (traces := tmp_path / "traces.json").write_text(json.dumps(retyped + too_long))
    options |= {"traces": traces, "max_context": 600}
    trained = train("sft", env=MATHS, model=tiny(), out=tmp_path / "trained", **options)
    assert 0 < len(lengths) < 12 and trained.metrics[0]["trained_tokens"] == sum(lengths)
    assert "2 of 14 traces are past the model's context" in caplog.text


@pytest.mark.parametrize(
    ("chosen", "kept"), [("answer-consistency", []), ("self-consistency", ["7"]), ("none", ["12"])]
)
def test_a_vote_against_the_writer_drops_or_relabels_its_task(make, chosen, kept):
    roles = {"writer": saying("Question: How many?\nAnswer: 12"), "solver": boxing(7, "7.0", 12)}
    run = make("cot-self-instruct", limit=1, samples=3, filter=chosen, **roles)
    assert [record["answer"] for record in data_rows(run)] == kept


def test_a_copy_of_a_seed_and_an_essay_for_an_answer_are_refused(make):
    seeds = [{"question": "What is seven times six?", "answer": "42"}] * 2
    writer = saying(
        "Question: What is seven times nine?\nAnswer: 63", "Question: Why?\nAnswer: " + "it is " * 5
    )
    assert stages(make("cot-self-instruct", seeds, writer=writer)) == ["copied", "uncheckable"]


def test_one_missing_answer_does_not_turn_every_task_into_an_open_one(make):
    with pytest.raises(spicegym.InputError, match="line 2 has no answer"):
        make(
            "cot-self-instruct", [{"question": "1 + 1?", "answer": "2"}, {"question": "2 + 2?", "answer": ""}]
        )


def test_open_tasks_are_kept_by_the_reward_of_their_worst_reply(make):
    seeds = [{"prompt": f"Write poem {number}.", "category": "abABab"[number]} for number in range(6)]
    run = make("cot-self-instruct", seeds, samples=2, reward_model=lambda prompt, reply: sum(prompt.encode()))
    kept, rejected = data_rows(run), data_rows(run, "rejected")
    assert stages(run) == ["rip"] * 3 and all(
        record["response"] and "answer" not in record for record in kept
    )
    above, below = ([sum(record["question"].encode()) for record in side] for side in (kept, rejected))
    assert min(above) > max(below)
    assert all(int(a[-2]) % 2 == int(b[-2]) % 2 and a != b for a, b in (record["seeds"] for record in kept))
    assert stages(make("cot-self-instruct", seeds, judge=saying("Fine."))) == ["malformed"] * 6
    assert "rip" in stages(make("cot-self-instruct", seeds, samples=1))


@pytest.mark.parametrize(
    ("roles", "stage"),
    [
        ({"rater": saying("Completeness: 2\nDepth: 0\nCorrectness: 2\nReasoning: 3")}, "rating"),
        ({"writer": saying("Question: What does the passage say?\nAnswer: none")}, "not_self_contained"),
        ({"solver": saying("I would have to think about that one")}, "unsolved"),
        ({"judge": saying("No.")}, "self_score"),
        ({"writer": saying("Question: What is 20 plus 22?\nAnswer: 43"), "judge": saying("Yes")}, "disputed"),
        ({"judge": saying("Perhaps.")}, "malformed"),
    ],
)
def test_where_natural_reasoning_drops_a_document(make, roles, stage):
    rater = saying("Completeness: 1\nDepth: 1\nCorrectness: 0.5\nReasoning: 0.5")
    assert stages(make("natural-reasoning", limit=1, samples=2, **{"rater": rater} | roles)) == [stage]


@pytest.mark.parametrize(
    ("reference", "solved", "fallen"),
    [
        ("The ratio of the two is $2x$.", "2x", []),
        ("The ratio of the two is $2x$.", "3x", ["disputed"]),
        ("Her age is 27.", "28", ["disputed"]),
        ("The gas is CO2.", "carbon dioxide", []),
    ],
)
def test_a_judge_cannot_overrule_the_grader_on_a_value_in_a_sentence(make, reference, solved, fallen):
    roles = {
        "rater": saying("Completeness: 1\nDepth: 1\nCorrectness: 1\nReasoning: 1"),
        "writer": saying(f"Question: What do we find?\nAnswer: {reference}"),
        "solver": boxing(solved),
        "judge": saying("[[RIGHT]]"),
    }
    assert stages(make("natural-reasoning", limit=1, **roles)) == fallen


def test_natural_reasoning_keeps_the_solution_that_the_judge_trusts(make):
    roles = {
        "rater": saying("Completeness: 1\nDepth: 1\nCorrectness: 1\nReasoning: 1"),
        "writer": saying("Question: What is 6 times 7?\nAnswer: None."),
        "solver": boxing(41, 42),
        "judge": lambda messages: "Yes" if "42" in messages[-1]["content"] else "No",
    }
    (record,) = data_rows(make("natural-reasoning", limit=1, samples=2, **roles))
    assert (record["reference"], record["answer"]) == ("", "42") and "41" in record["worst_response"]


@pytest.mark.parametrize(
    ("votes", "same", "outcome"),
    [
        (["x < 2", "2 > x", "x < 3"], "[[WRONG]]", "x < 2"),
        (["x < 2", "x < 3", "x < 4"], "[[RIGHT]]", "vote"),
        (["x < 2", r"\unreadable{x}", "x < 3"], "Hm.", "vote"),
        (["x < 2", r"\unreadable{x}"], "[[RIGHT]]", "x < 2"),
        (["2", "2", "x < 2"], "[[WRONG]]", "wrong_type"),
    ],
)
def test_principia_labels_by_a_vote_over_equivalent_answers(make, votes, same, outcome):
    def judge(messages):
        return same if "[[RIGHT]]" in messages[-1]["content"] else "Yes"

    run = make(
        "principia", limit=1, types="inequality", samples=len(votes), solver=boxing(*votes), judge=judge
    )
    assert [record["answer"] for record in data_rows(run)] + stages(run) == [outcome]


def test_mixing_by_difficulty_keeps_the_trace_only_where_the_student_disagrees(make):
    sizes = [(900, 40, True), (300, 20, False), (1200, 60, True), (500, 30, False), (200, 10, False)]

    def speaker(is_teacher):
        def reply(messages):
            trace, answer, disagrees = sizes[int(messages[-1]["content"][0])]
            final = rf"\boxed{{{' '.join(['one'] * answer)}}}"
            return "so " * trace + final if is_teacher else "none" if disagrees else final

        return reply

    rows, roles = (
        [{"question": f"{n}?"} for n in range(5)],
        {"teacher": speaker(True), "student": speaker(False)},
    )
    for mix, long, words in (("difficulty", 2, 2260), ("none", 5, 3260)):
        kept = data_rows(make("natural-thoughts", rows, select="all", mix=mix, **roles))
        assert sum(record["form"] == "long" for record in kept) == long
        assert sum(len(record["response"].split()) for record in kept) == words
    assert [r["id"] for r in data_rows(make("natural-thoughts", rows, select="disagreement", **roles))] == [
        0,
        2,
    ]


@pytest.mark.parametrize(("said", "disagrees"), [("Its capital is Paris, of course.", 0), ("It is Lyon.", 1)])
def test_a_wordy_student_does_not_make_a_question_hard(make, said, disagrees):
    roles = {"teacher": boxing("Paris"), "student": saying(said)}
    run = make("natural-thoughts", [{"question": "What is the capital of France?"}], select="all", **roles)
    assert data_rows(run)[0]["disagreement"] == disagrees


def test_several_traces_of_a_question_are_compared_only_with_each_other(make):
    rows = [{"question": question} for question in ("How many suns?", "Count our moons.", "HOW MANY SUNS")]
    teacher = saying(r"So \boxed{1}.", r"So then \boxed{1}.", r"So \boxed{1}.")
    run = make(
        "natural-thoughts",
        rows,
        per_input=3,
        select="all",
        teacher=teacher,
        student=saying("1"),
        concurrency=1,
    )
    assert [record["id"] for record in data_rows(run)] == [0, 1, 3, 4] and stages(run) == ["duplicate"] * 5


def test_a_range_of_strategies_that_nothing_can_meet_is_refused(make):
    with pytest.raises(spicegym.InputError, match="max_strategies, which is 8"):
        make("natural-thoughts", min_strategies=9)


def test_a_finished_run_selects_anew_without_its_models(make):
    run = make("natural-thoughts", teacher=saying(r"\boxed{1}"), select="strategies", keep_wrong=True)
    assert {len(record["strategies"]) >= 4 for record in data_rows(run)} == {True}
    again = make(
        "natural-thoughts", out=run.path, resume=True, teacher=lambda _: 1 / 0, select="all", budget=9
    )
    assert again.funnel == {"generated": 12, "rejected": {"budget": 3}, "kept": 9}
    forms = {(record["form"], "answer only" in record["prompt"]) for record in data_rows(again)}
    assert forms == {("long", False), ("short", True)}


@pytest.mark.parametrize(
    ("row", "said", "judged", "is_kept"),
    [
        ({"answer": "42"}, "41", "[[RIGHT]]", False),
        ({"answer": "0.5"}, r"\frac{1}{2}", "[[WRONG]]", True),
        ({"answer": "Paris"}, "Lyon", "[[WRONG]]", False),
        ({"answer": "table salt"}, "sodium chloride", "[[RIGHT]]", True),
        ({"options": ["Lyon", "Paris"], "answer": "B"}, "Paris", "[[WRONG]]", True),
        ({"options": ["Lyon", "Paris"], "answer": "B"}, "A", "[[RIGHT]]", False),
    ],
)
def test_a_trace_is_kept_only_if_it_ends_on_the_inputs_answer(make, row, said, judged, is_kept):
    roles = {"teacher": boxing(said), "student": saying("7"), "judge": saying(judged)}
    run = make("natural-thoughts", [{"question": "Which is it?"} | row], select="all", **roles)
    assert stages(run) == ([] if is_kept else ["wrong"])


def test_by_default_models_judge_a_rewrites_sense_and_faithfulness(make):
    rewrites = [
        "The council built the harbour in 1872. Ships left it with wool and salt.",
        "The council built the harbour in 1872. Ships never left it with wool and salt.",
        "The council built the harbour in 1872. A storm destroyed the harbour soon after.",
    ]
    rows = [{"text": "menu | the council built the harbour in 1872, ships left it with wool and salt"}]
    rewriter = saying(*(f"Rewrite: {text}" for text in rewrites))
    run = make("rewire", rows, rewriter=rewriter, per_input=3, raw_share=0, rewritten_share=1, similarity=1)
    assert [record["text"] for record in data_rows(run)] == rewrites[:1] and stages(run) == ["unfaithful"] * 2


def unsure_of_bread(draft, sentence):
    return 0.9 if "bread" in sentence else 0.98


def test_a_sentence_that_only_probably_follows_is_unfaithful(make):
    rewriter = saying("Rewrite: This allows simpler valves.", "Rewrite: This allows simpler bread.")
    options = {"per_input": 2, "raw_share": 0, "rewritten_share": 1, "similarity": 1}
    options |= {"entailment": f"{__file__}:unsure_of_bread", "quality": lambda _, text: len(text)}
    run = make("rewire", [{"text": "simpler valves"}], rewriter=rewriter, **options)
    assert [record["text"] for record in data_rows(run)] == ["This allows simpler valves."]
    assert stages(run) == ["unfaithful"]


def opens_with(draft, sentence):
    return sentence.split()[0] in draft


def test_rewire_rewrites_what_the_filter_drops_and_filters_again(make):
    rewrites = {
        "one two three": None,
        "red": "Rewrite: red wine cellar",
        "green": "Rewrite: green tea",
        "blue": "Rewrite: blue since 1999 or so",
        "black": "Rewrite: wholly another longer matter",
        "white flag": "Rewrite: white",
    }

    def rewriter(messages):
        return rewrites[re.match("Draft: (.*)", messages[-1]["content"])[1]]

    options = {"rewriter": rewriter, "quality": lambda _, text: len(text.split())}
    options["entailment"] = f"{__file__}:opens_with"
    run = make("rewire", [{"text": text} for text in rewrites], **options)
    kept = [(record["text"], record["origin"]) for record in data_rows(run)]
    assert kept == [("one two three", "raw"), ("red wine cellar", "rewritten")]
    assert stages(run) == ["quality", "unfaithful", "unfaithful", "no_better"]


def advised(follows):
    """A challenger whose question is sound only if `follows(prompt)`."""

    def reply(messages):
        return scripted(messages) if follows(messages[0]["content"]) else "Question: Is it so?\nAnswer: yes"

    return reply


def test_autodata_revises_a_task_until_it_is_accepted(make):
    make = functools.partial(make, examiner=instant)
    run = make("autodata", limit=1, challenger=lambda m: advised(lambda _: len(m) > 1)(m))
    (record,) = data_rows(run)
    assert (record["rounds"], record["weak_score"], record["strong_score"]) == (2, 0, 1)
    assert record["refused"] == [{"question": "Is it so?", "answer": "yes", "verdict": "flawed"}]
    assert stages(make("autodata", limit=1, rounds=1, open_book=True)) == ["too_easy"]
    stumped = make("autodata", limit=1, rounds=2, open_book=False, strong=saying("No idea."))
    assert stages(stumped) == ["too_hard"]


def test_the_outer_loop_keeps_advice_only_if_it_gains_on_held_out_documents(make):
    trained_on, told = set(), []
    edits = iter(["Advice: OVERFIT.", "No labels here.", "Advice: GENERAL."])

    def follows(prompt):
        passage = re.findall("Passage: (.*)", prompt)[-1]
        if not told:  # Until the first edit, only the training side is played.
            trained_on.add(passage)
        return "GENERAL" in prompt or ("OVERFIT" in prompt and passage in trained_on)

    def editor(messages):
        told.append(messages[-1]["content"])
        return next(edits)

    options = {"challenger": advised(follows), "editor": editor, "rounds": 1, "attempts": 1, "similarity": 1}
    options["examiner"] = instant
    run = make("autodata", meta_steps=3, meta_repeats=1, **options)
    *steps, last = data_rows(run, "prompts")
    assert [(step["child"], step["kept"]) for step in steps] == [("OVERFIT.", 0), (None, 0), ("GENERAL.", 1)]
    assert last == {"best": "GENERAL.", "start_score": 0, "best_score": 1} and run.funnel["kept"] == 12
    assert len(trained_on) == 4 and "Is it so? (flawed)" in told[0]
    assert data_rows(make("autodata", out=run.path, resume=True, **options), "prompts") == [*steps, last]
    with pytest.raises(spicegym.InputError, match="at least 3 documents"):
        make("autodata", limit=2, meta_steps=1)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("topics.txt", "Linear algebra\nGödel numbers\n\nlinear  algebra\n".encode()),
        ("topics.md", "# Topics\r\n- Linear algebra \r\n---\r\n2. Gödel numbers".encode("utf-16")),
        ("topics.csv", "Subject;Level\nLinear algebra;1\nGödel numbers;2\n".encode("cp1252")),
    ],
)
def test_topics_are_read_as_people_save_them(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    found = inputs.topics(str(tmp_path / name), DataSettings())
    assert [record["topic"] for record in found] == ["Linear algebra", "Gödel numbers"]


@pytest.mark.parametrize(("recipe", "name"), [("cot-self-instruct", "filter"), ("natural-thoughts", "mix")])
def test_the_word_none_from_the_command_line_is_a_choice(recipe, name):
    settings = open_data_recipe(recipe)[0].settings.parse(parse_pairs("--set", [f"{name}=none"]))
    assert getattr(settings, name) == "none"
