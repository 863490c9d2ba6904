"""Set SPICEGYM_FUZZ_SECONDS=600 for a long run."""

import json
import os
import random
import time
from pathlib import Path

from spicegym.rewards.answers.finding import final_answer
from spicegym.rewards.math.answers import compare_answers

NOTATION = r"""
0 1 2 7 10 0.5 1e5 1,000 999999 x y n k a e i f A I C ( ) ( ) [ ] { } { } \{ \} | | , , ; : . = = < > \le
\ge \ne + - - * / ^ ^ _ ! % ' & \\ $ \frac \sqrt \binom \sin \cos \tan \ln \log \exp \max \gcd \det \pi
\infty \pm \mp \cup \cap \in \notin \setminus \mid \mathbb{R} \mathbb{Z} \mathbb{C} \emptyset \ldots \left
\right \text{ \boxed{ \overline \dot \sum \int \lfloor \rfloor \langle \rangle \approx \equiv \pmod \times
^\circ \begin{pmatrix} \end{pmatrix} \begin{cases} \end{cases} \Re \forall or and if for where is
otherwise even cm apples million one ² ½ √ ∞ − ٣ 解 § ⦃ ⏎ \nabla \partial ^T ^{-1} _{2}
"""
PIECES = [*NOTATION.split(), " ", " ", "\n", "\t", "\0", "\ud800"]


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
            final_answer(answer, maths=True)
            assert compare_answers(gold, answer, solved=count % 2 == 0).reason
        except Exception as error:
            crashes.setdefault(repr(error)[:80], json.dumps([gold, answer]))
        slowest = max(slowest, (time.process_time() - start, json.dumps([gold, answer])))
    print(f"{count} pairs; the slowest took {slowest[0]:.2f} s: {slowest[1]}")
    assert not crashes, "\n".join(f"{error}: {pair}" for error, pair in crashes.items())
