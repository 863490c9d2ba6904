"""Set SPICEGYM_FUZZ_SECONDS=600 for a long run."""

import json
import os
import random
import time
from pathlib import Path

from spicegym.rewards.math.answers import compare_answers
from spicegym.rewards.math.extract import final_answer

PIECES = [
    r"0",
    r"1",
    r"2",
    r"7",
    r"10",
    r"0.5",
    r"1e5",
    r"1,000",
    r"999999",
    r"x",
    r"y",
    r"n",
    r"k",
    r"a",
    r"e",
    r"i",
    r"f",
    r"A",
    r"I",
    r"C",
    r"(",
    r")",
    r"(",
    r")",
    r"[",
    r"]",
    r"{",
    r"}",
    r"{",
    r"}",
    r"\{",
    r"\}",
    r"|",
    r"|",
    r",",
    r",",
    r";",
    r":",
    r".",
    r"=",
    r"=",
    r"<",
    r">",
    r"\le",
    r"\ge",
    r"\ne",
    r"+",
    r"-",
    r"-",
    r"*",
    r"/",
    r"^",
    r"^",
    r"_",
    r"!",
    r"%",
    r"'",
    r"&",
    r"\\",
    r"$",
    r"\frac",
    r"\sqrt",
    r"\binom",
    r"\sin",
    r"\cos",
    r"\tan",
    r"\ln",
    r"\log",
    r"\exp",
    r"\max",
    r"\gcd",
    r"\det",
    r"\pi",
    r"\infty",
    r"\pm",
    r"\mp",
    r"\cup",
    r"\cap",
    r"\in",
    r"\notin",
    r"\setminus",
    r"\mid",
    r"\mathbb{R}",
    r"\mathbb{Z}",
    r"\mathbb{C}",
    r"\emptyset",
    r"\ldots",
    r"\left",
    r"\right",
    r"\text{",
    r"\boxed{",
    r"\overline",
    r"\dot",
    r"\sum",
    r"\int",
    r"\lfloor",
    r"\rfloor",
    r"\langle",
    r"\rangle",
    r"\approx",
    r"\equiv",
    r"\pmod",
    r"\times",
    r"^\circ",
    r"\begin{pmatrix}",
    r"\end{pmatrix}",
    r"\begin{cases}",
    r"\end{cases}",
    r"\Re",
    r"\forall",
    r"or",
    r"and",
    r"if",
    r"for",
    r"where",
    r"is",
    r"otherwise",
    r"even",
    r"cm",
    r"apples",
    r"million",
    r"one",
    r"²",
    r"½",
    r"√",
    r"∞",
    r"−",
    r"٣",
    r"解",
    r"§",
    r"⦃",
    r"⏎",
    r"\nabla",
    r"\partial",
    r"^T",
    r"^{-1}",
    r"_{2}",
] + [" ", " ", "\n", "\t", "\0", "\ud800"]


def mutate(text, rng):
    for _ in range(rng.choice([0, 1, 1, 1, 2, 4])):
        start = rng.randint(0, len(text))
        end = start + rng.choice([0, 0, 1, 1, 3])
        text = text[:start] + rng.choice([*PIECES, "", "", text[start // 2 : end]]) + text[end:]
    return text


def test_any_text_gets_a_verdict_and_no_exception():
    lines = (Path(__file__).parent / "pairs.txt").read_text(encoding="utf-8").splitlines()
    pairs = [line[2:].split("  ~  ") for line in lines if "  ~  " in line]
    rng = random.Random(int(os.environ.get("SPICEGYM_FUZZ_SEED", 0)))
    end = time.monotonic() + float(os.environ.get("SPICEGYM_FUZZ_SECONDS", 0))
    count, slowest, crashes = 0, (0.0, ""), {}
    while count < 800 or time.monotonic() < end:
        count += 1
        gold, answer = rng.choice(pairs)
        answer = rng.choice(
            [answer, answer, rng.choice(pairs)[1], " ".join(rng.choices(PIECES, k=rng.randint(1, 9)))]
        )
        gold, answer = rng.sample([rng.choice([gold, mutate(gold, rng)]), mutate(answer, rng)], 2)
        start = time.process_time()
        try:
            final_answer(answer)
            assert compare_answers(gold, answer, solved=count % 2 == 0).reason
        except Exception as error:
            crashes.setdefault(repr(error)[:80], json.dumps([gold, answer]))
        slowest = max(slowest, (time.process_time() - start, json.dumps([gold, answer])))
    print(f"{count} pairs; the slowest took {slowest[0]:.2f} s: {slowest[1]}")
    assert not crashes, "\n".join(f"{error}: {pair}" for error, pair in crashes.items())
