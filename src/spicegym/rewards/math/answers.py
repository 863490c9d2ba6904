"""The whole comparison of two texts, as a worker runs it."""

import re
from collections import Counter

from spicegym.rewards.math.arithmetic import PRECISIONS, Imprecise, mp
from spicegym.rewards.math.compare import compare, same_words
from spicegym.rewards.math.names import is_name, split_name, unify
from spicegym.rewards.math.notation import normalise, unmarked
from spicegym.rewards.math.parser import parse
from spicegym.rewards.math.phrases import rephrase
from spicegym.rewards.math.tree import SETS, Node, has, literal, symbols, walk
from spicegym.rewards.math.verdict import Undecided, Verdict, decided

_LETTERS = re.compile(r"[^\W\d_]{2,}(?:[ '-]+[^\W\d_]+)*")
_CLOCK = re.compile(r"(?i)0?(1?\d|2[0-3]) ?: ?([0-5]\d)(?: ?([ap])\.? ?m\.?)?")
_CHOICE = re.compile(
    r"(?i:(?:the )?(?:correct )?(?:answer is:? ?|answer: ?)?(?:option|choice)? ?)"
    r"(?:[(\[] ?([A-Ja-j]) ?[)\]][.:]?|([A-J])(?:[.):]|$))(?: (?![-+*/=^·×] )(.+))?"
)
_ANOTHER_CHOICE = re.compile(r"\( ?[A-J] ?\)|(?:^|\bor |\band |, )[A-J]\b(?! [a-z])|\b[A-J][.)](?: |$)")
_OPERATION = re.compile(r".[-+*/^·×÷=<>≤≥∪∩∖!]|\\[a-z]")


def compare_answers(gold: str, answer: str, problem: str = "", solved: bool = False) -> Verdict:
    try:
        gold, answer = normalise(gold), normalise(answer)
        if not _compact(answer):
            return Verdict(False, "the answer is empty")
        if _compact(gold) == _compact(answer):
            return decided(True, "texts")
        verdict = _as_text(gold, answer)
        return _as_mathematics(gold, answer, problem, solved) if verdict is None else verdict
    except Undecided as reason:
        return Verdict(None, str(reason))
    except RecursionError:
        return Verdict(None, "it is nested too deeply")


def _compact(text: str) -> str:
    """Without the spaces that mean nothing. The one in `1 2` does."""
    return re.sub(r"(?<!\d) | (?!\d)", "", text.replace("§", ""))


def _is_copied(answer: str, gold: str, problem: str) -> bool:
    """Whether the answer is an expression from the problem, while the reference is not."""
    answer, gold, problem = (
        re.sub("[{}]", "", _compact(text)) for text in (answer, gold, normalise(problem))
    )
    copied = re.search(rf"(?<!\d){re.escape(answer)}(?!\d)", problem)
    return bool(copied and _OPERATION.search(answer) and (gold not in problem or gold.isalnum()))


def _as_text(gold: str, answer: str) -> Verdict | None:
    ours, theirs = _read_choice(gold), _read_choice(answer)
    if ours and theirs:
        return decided(ours[0] == theirs[0], "choices")
    if ours and ours[1]:
        return compare_answers(ours[1], answer)
    if theirs and theirs[1] and not ours:
        return compare_answers(gold, theirs[1])
    plain_gold, plain_answer = unmarked(gold), unmarked(answer)
    if (first := _CLOCK.fullmatch(plain_gold)) and (second := _CLOCK.fullmatch(plain_answer)):
        halves = {(time[3] or "").lower() for time in (first, second)} - {""}
        if (first[1], first[2]) == (second[1], second[2]):
            return decided(len(halves) < 2, "times")
        return Verdict(None, "they may be ratios or times of day")
    if _LETTERS.fullmatch(plain_gold) and _LETTERS.fullmatch(plain_answer):
        if "§" in gold and same_words(plain_gold, plain_answer) and len(plain_gold) > 2:
            return decided(True, "words")
        if sorted(plain_gold) == sorted(plain_answer) and ("§" in gold or plain_gold.isupper()):
            return Verdict(None, "the order of the letters may matter")
    return None


def _read_choice(text: str) -> tuple[str, str] | None:
    """The letter of `B`, `(B)` or `B. 12`, and the content that follows it."""
    choice = _CHOICE.fullmatch(unmarked(text))
    if not choice or _ANOTHER_CHOICE.search(choice[3] or "") or re.match(r"(?:or|and)\b", choice[3] or ""):
        return None
    if choice[1] and choice[1].islower() and choice[3]:
        return None
    return (choice[1] or choice[2]).upper(), choice[3] or ""


def _as_mathematics(gold: str, answer: str, problem: str, solved: bool) -> Verdict:
    try:
        ours = _read("reference", rephrase(gold, answer, is_gold=True))
        theirs = _read("answer", rephrase(answer, gold, is_gold=False))
    except Undecided:
        if all(_LETTERS.fullmatch(unmarked(text)) for text in (gold, answer)):
            return same_words(gold, answer)
        raise
    ours, theirs = unify(ours, theirs)
    for precision in PRECISIONS:
        try:
            with mp.workprec(precision):
                verdict = compare(ours, theirs)
        except Imprecise:
            continue
        restated = split_name(ours)[1] != split_name(theirs)[1] and verdict.equivalent is not False
        if problem and restated and _is_copied(answer, gold, problem):
            return Verdict(False, "the answer repeats the problem")
        if solved and verdict.equivalent is not False and _leaves_work(ours, theirs):
            return Verdict(False, "the answer is not in solved form")
        return verdict
    return Verdict(None, "the numbers are too large or too small to tell apart")


def _read(side: str, text: str) -> Node:
    try:
        return parse(text)
    except Undecided as reason:
        raise Undecided(f"the {side} was not read: {reason}") from None
    except (ZeroDivisionError, ValueError):
        raise Undecided(f"the {side} was not read: it has a malformed number") from None


# An answer may be equivalent to the reference only because it restates the task.


_WORK = ("call", "series", "intersect", "minus", "union", "pow", "not")
_SPARE_PARTS = 8


def _leaves_work(gold: Node, answer: Node) -> bool:
    """Whether the answer holds a step that the reference has already taken, such as `2x < 6` or `3 + 4`."""
    answer = _result(answer)
    ours, theirs = list(walk(gold)), list(walk(answer))
    counts = Counter(_kind(part) for part in theirs if part.op in _WORK)
    allowed = Counter(_kind(part) for part in ours if part.op in _WORK)
    allowed["union"] += sum(part.op == "or" for part in ours)
    if counts["union"] > allowed["union"] or any(not allowed[kind] for kind in counts):
        return True
    if len(theirs) > 3 * len(ours) + _SPARE_PARTS or _count(answer, "matrix") > 1:
        return True
    most_brackets = max(_count(gold, "bracket"), _count(gold, "relation"))
    if _count(answer, "bracket") > most_brackets and not has(gold, "matrix"):
        return True
    repeats = answer.op in ("set", "list") and len(set(answer.args)) < len(answer.args)
    if gold.op == "set" and (repeats or has(answer, "builder")):
        return True
    if _is_solved(gold) and not _is_solved(answer):
        return not (gold.op == "relation" and len(symbols(gold)) > 1 and not has(gold, "cases"))
    return any(map(_is_undone_arithmetic, theirs)) or _scales_matrix(answer)


def _result(tree: Node) -> Node:
    """The end of a chain of steps."""
    if tree.op == "label":
        return _result(tree.args[0])
    if tree.op == "chain" or (tree.text == "=" and (not symbols(tree) or _is_object(tree.args[1]))):
        return tree.args[-1]
    return tree


def _is_object(tree: Node) -> bool:
    return tree.op in SETS or tree.op in ("matrix", "bracket")


def _kind(part: Node) -> str:
    return part.text if part.op == "call" else part.op


def _count(tree: Node, op: str) -> int:
    return sum(part.op == op for part in walk(tree))


def _is_solved(tree: Node) -> bool:
    """Whether each of its relations has a name alone on one side."""
    sides = (part.args for part in walk(tree) if part.op == "relation")
    return all(_is_isolated(left, right) or _is_isolated(right, left) for left, right in sides)


def _is_isolated(name: Node, value: Node) -> bool:
    return is_name(name) and not (name.op == "symbol" and name.text in symbols(value))


def _is_undone_arithmetic(part: Node) -> bool:
    numbers = [value for term in part.args if (value := _rational(term)) is not None]
    if part.op in ("add", "mul", "pow"):
        return len(numbers) > 1 and (part.op != "pow" or literal(part.args[1]) != 0.5)
    if part.op == "div" and len(numbers) == 2:
        top, bottom = map(literal, part.args)
        return not top or not bottom or (top / bottom).denominator != abs(bottom)
    return False


def _rational(tree: Node) -> Node | None:
    if tree.op == "neg":
        return _rational(tree.args[0])
    return tree if tree.op == "number" or (tree.op == "div" and all(map(_rational, tree.args))) else None


def _scales_matrix(tree: Node) -> bool:
    """A whole multiple of a matrix is left to do. A fraction in front, as in an inverse, is not."""
    return any(
        p.op == "mul" and has(p, "matrix") and any(literal(factor) for factor in p.args) for p in walk(tree)
    )
