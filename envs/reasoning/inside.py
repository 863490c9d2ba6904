"""Runs in the sandbox. Each job is a fork of one process that has imported the library, and changes nothing in it."""

import ast
import builtins
import functools
import json
import os
import pickle
import random
import re
import signal
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import reasoning_gym
from sympy.parsing import sympy_parser

# Generators that have many right answers keep one under such a name.
_EXAMPLE_KEYS = ("possible_answer", "example_answer", "example_correct_answer")
_MATHEMATICS = re.compile(
    r"(?:\d*\.\d+|\d+\.?(?![A-Za-z])|\d+|(?:[A-Za-z]|a?(?:sin|cos|tan|cot|sec|csc)h?|exp|log|ln|sqrt|pi|Abs|abs)\b"
    r"|[-+*/^(),\s])*+",
    re.ASCII,
)


def names() -> list[str]:
    return sorted(set(reasoning_gym.factory.DATASETS) - {"composite"})


def refusal(name: str, config: str) -> str:
    """Why the generator cannot be made with this configuration, if it cannot."""
    try:
        _generator(name, config)
    except Exception as error:
        known = set(reasoning_gym.factory.DATASETS[name][1].__dataclass_fields__) - {"seed", "size"}
        return (
            f"{str(error).rstrip('.') or type(error).__name__}. Its settings are: {', '.join(sorted(known))}."
        )
    return ""


def generate(name: str, config: str, index: int, seconds: float) -> tuple[bool, Any]:
    generator = _generator(name, config)

    def job() -> list[str]:
        # A few generators draw from the global ones.
        random.seed(index)
        np.random.seed(index)
        entry = generator[index]
        examples = [entry["answer"], *map(entry["metadata"].get, _EXAMPLE_KEYS)]
        answer = next((example for example in examples if example is not None), "")
        text = json.dumps(answer) if isinstance(answer, dict) else str(answer)
        return [entry["question"], text, pickle.dumps(entry).hex()]

    return _in_a_fork(job, seconds)


def score(name: str, config: str, entry: str, answer: str, seconds: float) -> tuple[bool, Any]:
    generator = _generator(name, config)

    def job() -> float:
        _never_run(answer)
        return float(generator.score_answer(answer, pickle.loads(bytes.fromhex(entry))))

    return _in_a_fork(job, seconds)


@functools.cache
def _generator(name: str, config: str) -> Any:
    return reasoning_gym.create_dataset(name, **json.loads(config), seed=1)


def _never_run(answer: str) -> None:
    """Some scorers evaluate the answer, which could then set its own score, or have sympy do the task."""
    evaluate, translate = builtins.eval, sympy_parser.stringify_expr

    def literal_only(source: Any, *names: Any) -> Any:
        if not names and isinstance(source, str) and source.strip() in answer:
            return ast.literal_eval(source.strip())
        caller = sys._getframe(1)
        return evaluate(source, *(names or (caller.f_globals, caller.f_locals)))

    def mathematics_only(source: str, *rest: Any, **keywords: Any) -> Any:
        if source.strip() in answer and not _MATHEMATICS.fullmatch(source):
            raise ValueError("The answer is code.")
        return translate(source, *rest, **keywords)

    vars(builtins)["eval"], sympy_parser.stringify_expr = literal_only, mathematics_only


def _in_a_fork(job: Callable[[], Any], seconds: float) -> tuple[bool, Any]:
    """Whether the job finished, and its result or why it did not."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            signal.setitimer(signal.ITIMER_PROF, seconds)  # It kills, even inside a huge power.
            sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: PTH123, SIM115
            try:
                result = [True, job()]
            except Exception as error:
                result = [False, f"{type(error).__name__}: {error}"[:200]]
            with open(writing, "w") as pipe:
                json.dump(result, pipe)
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        written = pipe.read()
    os.waitpid(child, 0)
    finished, value = json.loads(written) if written.endswith("]") else (False, "it ran out of time")
    return finished, value
