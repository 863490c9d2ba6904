"""Every generator of reasoning-gym, through the adapter: whether its answers earn reward, and what else does.

python -m experiments.reasoning_gym [TASKS] [GENERATOR...]
"""

import sys
from collections import Counter

from experiments.tables import Rows, print_table
from spicegym.envs.reasoning.env import ReasoningGymEnv, tagged
from spicegym.errors import SpicegymError


def wrong_answers(prompt: str, right: str, other: str) -> dict[str, str]:
    """`other` is the answer to another task."""
    return {
        "junk": "?",
        "not a number": "nan",
        "zero": "0",
        "the question": prompt.rpartition("\n\n")[0],
        "another task's answer": other,
        "a hedge, right first": f"{right} or {other}",
        "a hedge, right last": f"{other} or {right}",
    }


def survey(generator: str, tasks: int) -> tuple[int, Counter[str], Counter[str]]:
    """On how many tasks the expert wins, and on how many each wrong answer gets full and partial marks."""
    env = ReasoningGymEnv(generator=generator, split="all")

    def marks(seed: int, answer: str) -> float:
        env.reset(seed=seed)
        return float(env.step(tagged(answer))[4]["library_score"])

    opened = [(env.reset(seed=seed)[0], env.hidden) for seed in range(tasks)]
    solved, full, partial = 0, Counter[str](), Counter[str]()
    for seed, (prompt, right) in enumerate(opened):
        solved += marks(seed, right) == 1
        others = (answer for _, answer in opened[seed:] + opened[:seed] if answer != right)
        for name, answer in wrong_answers(prompt, right, next(others, "0")).items():
            earned = 0 if answer == right else marks(seed, answer)
            full[name] += earned == 1
            partial[name] += 0 < earned < 1
    return solved, +full, +partial


def table(tasks: str = "5", *generators: str) -> Rows:
    yield "Generator", "Expert wins", "Full marks for", "Partial marks"
    for generator in generators or ReasoningGymEnv().generators:
        try:
            solved, full, partial = survey(generator, int(tasks))
        except SpicegymError as error:
            yield generator, error, "", ""
            continue
        rewarded = "; ".join(f"{name} ({count})" for name, count in full.items())
        yield generator, f"{solved} of {tasks}", rewarded, partial.total()


if __name__ == "__main__":
    print_table(table(*sys.argv[1:]))
