"""The grader's entry points."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from numbers import Real
from string import ascii_uppercase
from typing import Any

from spicegym.dialects.reading import opens_a_thought, read_text
from spicegym.errors import InputError
from spicegym.rewards.answers.choices import chosen_in, label_of, listed_choice
from spicegym.rewards.answers.finding import Answer, find_answer, reference_answer
from spicegym.rewards.answers.spans import states, unwrapped
from spicegym.rewards.math.pool import POOL
from spicegym.rewards.math.verdict import Verdict, decided

TIMEOUT = 5.0
MAX_ANSWER_LENGTH = 4000
_MAX_PROBLEM_LENGTH = 20_000
_WORDS = re.compile(r"(?=.*[aeiouy][^\W\d_]{2}|.*[^\W\d_][aeiouy][^\W\d_])(?:[^\W\d_]|[ ,.'’]){3,200}")
_HAS_VARIABLES = re.compile(r"^\W*[a-z]\W*$|[A-Z]\)? ?(?:[-+*/^=_]|\(\w[-+*/^)])")
_PLAIN_NUMBER = re.compile(
    r"(-?)(?:((?:0|[1-9][0-9]*|[1-9][0-9]{0,2}(?:,[0-9]{3})+)(?:\.[0-9]{1,5})?)"
    r"|\\[dt]?frac\{([0-9]+)\}\{([1-9][0-9]*)\})"
)


def equivalent(gold: str | float, answer: str | float, *, timeout: float = TIMEOUT) -> bool | None:
    """Whether `answer` is the same mathematical object as `gold`, or None if the rules cannot decide."""
    return explain(gold, answer, bare=True, timeout=timeout).equivalent


def grade(gold: str | float, reply: str, *, problem: str = "", timeout: float = TIMEOUT) -> bool | None:
    """`equivalent` for the final answer of a whole reply. `gold` may be a worked solution.

    With `problem`, its options are known, and an answer copied from it is False.
    """
    return explain(gold, reply, problem=problem, timeout=timeout).equivalent


def explain(
    gold: str | float, reply: str | float, *, bare: bool = False, problem: str = "", timeout: float = TIMEOUT
) -> Verdict:
    """`grade`'s verdict as `.equivalent`, with its `.reason` and `.answer`. With `bare`, `equivalent`'s."""
    if isinstance(timeout, bool) or not isinstance(timeout, int | float) or not 0 < timeout <= 86_400:
        raise InputError(f"timeout must be a number of seconds above 0 and up to a day, not {timeout!r}.")
    return assess(
        _text("gold", gold), _text("the answer", reply), _text("problem", problem), timeout, bare=bare
    )


def assess(
    gold: str, reply: str, problem: str, timeout: float = TIMEOUT, *, bare: bool = False, solved: bool = False
) -> Verdict:
    """With `solved`, an answer that leaves work undone is False even if it is equivalent."""
    gold = reference_answer(gold)
    if not bare and (verdict := _as_choice_or_words(gold, reply, problem)) is not None:
        return verdict
    found = Answer((reply.strip(),), reply) if bare else find_answer(reply, maths=True)
    answer = _all_equations(reply, gold, found) or (found.text if found else "")
    if not answer:
        return Verdict(False, "there is no final answer")
    if not bare and answer != gold and _repeats(reply, problem):
        return Verdict(False, "the reply repeats the problem", answer)
    if not gold:
        verdict = Verdict(None, "the reference is empty")
    elif max(len(gold), len(answer)) > MAX_ANSWER_LENGTH:
        verdict = Verdict(None, f"an answer of more than {MAX_ANSWER_LENGTH:,} characters is not read")
    elif gold.strip("$ ") == answer.strip("$ ") != "":
        verdict = decided(True, "texts")
    elif (equal := _same_plain_number(gold, answer, solved or bool(problem))) is not None:
        verdict = decided(equal, "numbers")
    else:
        request = {"gold": gold, "answer": answer, "problem": problem[:_MAX_PROBLEM_LENGTH], "solved": solved}
        verdict = POOL.compare(request, timeout)
    return Verdict(verdict.equivalent, verdict.reason, answer)


def _as_choice_or_words(gold: str, reply: str, problem: str) -> Verdict | None:
    """None leaves it to the rules of mathematics."""
    label = label_of(gold) or ""
    if not (label.isalpha() or _WORDS.fullmatch(unwrapped(gold))) or not (answer := find_answer(reply)):
        return None
    if _repeats(reply, problem):
        return None
    if listed := listed_choice(problem, gold):
        labels, options, right = listed
        if (chosen := chosen_in(answer, options, problem, labels)) is not None:
            return Verdict(options[chosen] == options[right], "it names an option", answer.text)
        return Verdict(None, "it names no one option", answer.text) if label else None
    if not label:
        is_right = all(states(unwrapped(text), unwrapped(gold), problem) for text in answer.candidates)
        return Verdict(True, "the words agree", answer.text) if is_right else None
    # With no options in sight, a lower-case letter or one in a formula is a variable.
    if _HAS_VARIABLES.search(answer.candidates[-1]):
        return None
    chosen = chosen_in(answer, [""] * len(ascii_uppercase))
    if chosen is None and not re.match(r"\(?[A-Z](?:[).]|$)", unwrapped(answer.candidates[0])):
        return None
    return Verdict(chosen == ascii_uppercase.index(label), "the letters are compared", answer.text)


def _all_equations(reply: str, gold: str, found: Answer | None) -> str:
    """Those of a reply's lines or of its closing sentence, where the reference has as many."""
    if gold.count("=") < 2 or found is None or found.is_marked or len(reply) > MAX_ANSWER_LENGTH:
        return ""
    lines = [line.strip() for line in reply.splitlines() if line.strip()]
    if len(lines) == gold.count("=") and all("=" in line for line in lines):
        return ", ".join(lines)
    return found.sentence if found.sentence.count("=") == gold.count("=") > found.text.count("=") else ""


def _same_plain_number(gold: str, answer: str, form_matters: bool) -> bool | None:
    """Most answers are numerals or simple fractions, which need no worker."""
    matches = [match for text in (gold, answer) if (match := _PLAIN_NUMBER.fullmatch(text.strip("$ ")))]
    if len(matches) < 2 or (form_matters and matches[1][3]) or sum("," in match[0] for match in matches) > 1:
        return None
    if any(match[3] for match in matches) and "." in gold + answer:
        return None  # The decimal may be a rounding.
    ours, theirs = (Fraction(m[1] + (m[2].replace(",", "") if m[2] else f"{m[3]}/{m[4]}")) for m in matches)
    return ours == theirs


def _repeats(reply: str, problem: str) -> bool:
    """Whether the reply is a stretch of the problem, longer than an answer that the problem might name."""
    words = reply.split() if len(reply) <= 2 * len(problem) else []
    return len(words) > 4 and " ".join(words) in " ".join(problem.split())


def _text(name: str, value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, Real | Decimal):
        return format(Decimal(str(value)), "f") if isinstance(value, float) else str(value)
    raise InputError(f"{name} must be a string or a number, not {type(value).__name__}.")


Text = str | Sequence[Mapping[str, Any]]
_GOLD_COLUMNS = ("answer", "ground_truth", "solution")


def trl_reward(
    completions: Sequence[Text], prompts: Sequence[Text] | None = None, **columns: Any
) -> list[float]:
    """For `GRPOTrainer(reward_funcs=trl_reward)`. The data set has `answer`, `ground_truth` or `solution`.

    An undecided answer earns 0.
    """
    golds = next((columns[name] for name in _GOLD_COLUMNS if name in columns), None)
    if golds is None:
        raise InputError(f"trl_reward needs a data set column named one of: {', '.join(_GOLD_COLUMNS)}.")
    return [
        float(grade(gold, _answer(completion, prompt), problem=_last(prompt, "user")) is True)
        for gold, completion, prompt in zip(golds, completions, prompts or [""] * len(golds), strict=True)
    ]


def verl_reward(
    data_source: str,
    solution_str: str,
    ground_truth: str,
    extra_info: Mapping[str, Any] | None = None,
    **_: Any,
) -> float:
    """1 or 0, for verl: import it as `compute_score` in the file that `custom_reward_function` names."""
    return float(
        grade(ground_truth, read_text(solution_str).text, problem=(extra_info or {}).get("question") or "")
        is True
    )


def _answer(completion: Text, prompt: Text) -> str:
    """A prompt that is text has been through its template, which may have opened a thought."""
    opened = isinstance(prompt, str) and opens_a_thought(prompt)
    return read_text(_last(completion, "assistant"), opened=opened).text


def _last(text: Text, role: str) -> str:
    if isinstance(text, str):
        return text
    content = next((message.get("content") for message in reversed(text) if message.get("role") == role), "")
    if isinstance(content, list):
        return "".join(part.get("text") or "" for part in content)
    return content or ""
