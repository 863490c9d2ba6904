import json
from pathlib import Path

import pytest

from spicegym.rewards import equivalent, explain, grade
from spicegym.rewards.math.answers import compare_answers

LINES = (Path(__file__).parent / "pairs.txt").read_text(encoding="utf-8").splitlines()
ALLOWED = {"=": [True], "!": [False], "?": [False, None]}


@pytest.mark.parametrize("line", [line for line in LINES if "  ~  " in line])
def test_pair(line):
    verdict = explain(*line[2:].split("  ~  "), bare=True)
    assert verdict.equivalent in ALLOWED[line[0]], verdict.reason


def rows(folder, name):
    return [json.loads(line) for line in (folder / "math" / f"{name}.jsonl").read_text().split("\n") if line]


@pytest.mark.parametrize(
    ("name", "least_right", "most_false_yes"),
    [("objects", 0.97, 1), ("hardverify", 0.85, 2), ("replies", 0.99, 1), ("traps", 1, 0)],
)
def test_public_pairs(public_data, name, least_right, most_false_yes):
    pairs = rows(public_data, f"pairs_{name}")
    said = [(grade if p["form"] == "reply" else equivalent)(p["gold"], p["answer"]) is True for p in pairs]
    results = list(zip(said, (pair["equivalent"] for pair in pairs), strict=True))
    assert sum(verdict == label for verdict, label in results) >= least_right * len(pairs)
    assert results.count((True, False)) <= most_false_yes


def test_published_solutions_grade_as_right(public_data):
    math = rows(public_data, "math500_200")
    assert sum(grade(row["answer"], row["solution"]) is True for row in math) >= 0.98 * len(math)
    assert all(grade(row["answer"], row["answer"]) for row in rows(public_data, "gsm8k_test_200"))


def test_every_published_answer_is_parsed_and_equals_itself(public_data):
    golds = [row["answer"] for row in rows(public_data, "math500_200")]
    golds += [row["answer"].split("#### ")[1] for row in rows(public_data, "gsm8k_test_200")]
    # The name keeps the two texts from matching before they are parsed.
    assert [gold for gold in golds if not compare_answers(gold, f"Result: {gold}")] == []


def test_a_scan_for_roots_survives_infinite_values():
    well = r"V(x) = \begin{cases} 0 & |x| < a \\ \infty & \text{otherwise} \end{cases}"
    assert not compare_answers(well, r"9 -\mp y^2 \ge x^2")
