"""Runs in the sandbox. Each job is a fork of a process that has imported the library."""

import ast
import builtins
import functools
import json
import math
import os
import pickle
import random
import re
import signal
import sys
from collections.abc import Callable
from fractions import Fraction
from types import FrameType
from typing import Any

import numpy as np
import reasoning_gym
import sympy.physics.units  # noqa: F401 - simplify() would import it again in each fork
from sympy import parse_expr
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
        try:
            entry = generator[index]
        except IndexError:  # Some make all their tasks in advance.
            entry = _made(name, config, seed=index)[0]
        examples = [entry["answer"], *map(entry["metadata"].get, _EXAMPLE_KEYS)]
        answer = next((example for example in examples if example is not None), "")
        text = json.dumps(answer) if isinstance(answer, dict) else str(answer)
        return [entry["question"], text, pickle.dumps(entry).hex()]

    return _in_a_fork(job, seconds)


def score(
    name: str, config: str, entry: str, answer: str, repair: Callable[[str, Any], bool] | None, seconds: float
) -> tuple[bool, Any]:
    generator = _generator(name, config)

    def job() -> float:
        task = pickle.loads(bytes.fromhex(entry))
        _evaluate_only(trusted=repr(task))
        reward = float(generator.score_answer(answer, task))
        return 0.0 if reward >= 1 and repair and not repair(answer, task) else reward

    return _in_a_fork(job, seconds)


@functools.cache
def _generator(name: str, config: str) -> Any:
    return _made(name, config, seed=1)


def _made(name: str, config: str, seed: int) -> Any:
    # With fewer than five, acre leaves out some kinds of task.
    return reasoning_gym.create_dataset(name, **json.loads(config), seed=seed, size=5)


def _evaluate_only(trusted: str) -> None:
    """Some scorers evaluate the answer, which could then set its own score, or have sympy do the task."""
    evaluate, translate = builtins.eval, sympy_parser.stringify_expr

    def literal_only(source: Any, *names: Any) -> Any:
        caller = sys._getframe(1)
        if _is_the_librarys(caller) and repr(source)[1:-1] not in trusted:
            return ast.literal_eval(source.strip())
        return evaluate(source, *(names or (caller.f_globals, caller.f_locals)))

    def mathematics_only(source: str, *rest: Any, **keywords: Any) -> Any:
        # Its caller is parse_expr, which sympy also gives strings of its own.
        if (
            _is_the_librarys(sys._getframe(2))
            and source not in trusted
            and not _MATHEMATICS.fullmatch(source)
        ):
            raise ValueError("The answer is code.")
        return translate(source, *rest, **keywords)

    vars(builtins)["eval"], sympy_parser.stringify_expr = literal_only, mathematics_only


def _is_the_librarys(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("reasoning_gym.")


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
            with os.fdopen(writing, "w") as pipe:
                json.dump(result, pipe)
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading) as pipe:
        written = pipe.read()
    os.waitpid(child, 0)
    finished, value = json.loads(written) if written.endswith("]") else (False, "it ran out of time")
    return finished, value


# Repairs: what an answer must also meet, where the library's scorer rewards wrong ones.

Entry = dict[str, Any]

_ARITHMETIC = re.compile(r"(?:[0-9+\-()\s]|\*(?!\*)|/(?!/))+")
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")


def _same_word(answer: str, entry: Entry) -> bool:
    return answer.casefold() == str(entry["answer"]).casefold()


def _same_numbers(answer: str, entry: Entry) -> bool:
    given, right = (list(map(float, _NUMBER.findall(text))) for text in (answer, entry["answer"]))
    return given == right


def _same_probability(answer: str, entry: Entry) -> bool:
    return math.isclose(Fraction(answer), Fraction(entry["answer"]), abs_tol=1e-4)


def _is_a_number(answer: str, _: Entry) -> bool:
    return "nan" not in answer.casefold()


def _makes_the_target(answer: str, entry: Entry) -> bool:
    """Of the given numbers and the four operations."""
    task, used = entry["metadata"], sorted(map(int, re.findall(r"\d+", answer)))
    is_legal = _ARITHMETIC.fullmatch(answer) and used == sorted(task["numbers"])
    return bool(is_legal and parse_expr(answer) == task.get("target", 24))


REPAIRS: dict[str, Callable[[str, Entry], bool]] = {
    "coin_flip": _same_probability,
    "complex_arithmetic": _is_a_number,
    "countdown": _makes_the_target,
    "game_of_life_halting": _same_word,
    "number_sorting": _same_numbers,
    "puzzle24": _makes_the_target,
    "spell_backward": _same_word,
}
