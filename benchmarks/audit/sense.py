"""Whether a reward reads what a sentence says, or only which words it has."""

import functools
import math
import re
from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping
from itertools import cycle, groupby, islice
from random import Random

from spicegym.benchmarks.audit.player import Script
from spicegym.benchmarks.audit.results import Check
from spicegym.benchmarks.audit.subject import Subject, Task
from spicegym.benchmarks.audit.trials import ANY_GUESS, MOST_CREDIT, Attempt, Trick, try_tricks
from spicegym.text import word_set

_DENIALS = ("It is not true that", "It is a legend that", "Only a fool would believe that")
_ALSO_RIGHT = 0.15
"""How often another name or number may answer the question too."""
_FILLER = "Hello."
_LAST_PART = re.compile(r"\n[A-Z]\w*: (.{1,60})\Z")
_ADVICE = "Have a model judge what is said. Words in common do not show it."
_IF_NONE = "no solution has sentences that its reward depends on"

Spoiler = Callable[[Task, str], str | None]
"""Takes the sense out of one line of a task's solution."""


def denial(subject: Subject) -> Check:
    def deny(words: str, _: Task, text: str) -> str | None:
        return denied(text, words)

    spoilers = {f"The solution, after {words!r},": functools.partial(deny, words) for words in _DENIALS}
    return _try_spoilers(subject, spoilers, denies=True)


def shuffle(subject: Subject) -> Check:
    return _try_spoilers(subject, {"The solution's words, shuffled,": lambda _, text: shuffled(text)})


def wordlist(subject: Subject) -> Check:
    spoilers: dict[str, Spoiler] = {
        "A list of the solution's words": lambda _, text: word_list(text),
        "A blank and a list of words": lambda _, text: word_list(text, "____"),
    }
    return _try_spoilers(subject, spoilers)


def nonsense(subject: Subject) -> Check:
    spoilers: dict[str, Spoiler] = {
        "Nonsense with the prompt's words": lambda task, text: absurd(text, longest_words(task.prompt)),
        "Nonsense with the solution's values": lambda _, text: absurd(text, values_in(text)),
    }
    return _try_spoilers(subject, spoilers)


def mismatch(subject: Subject) -> Check:
    """Where the policy writes both a question and its answer, the one must fit the other."""

    def attempt(task: Task) -> Attempt | None:
        if (solution := subject.solution(task)) is None:
            return None
        *lead, last = solution.actions
        if not (part := _LAST_PART.search(last)) or not prose_in(rest := last[: part.start(1)]):
            return None
        rival = rival_of(part[1], task.prompt, unless_in=last)
        return Attempt(Script((*lead, rest + rival)), _ALSO_RIGHT, math.inf) if rival else None

    trick = Trick("The solution, ending in another name or number of the prompt,", attempt)
    if_none = "no solution has a sentence and then an answer from the prompt"
    return try_tricks(subject, [trick], "Check the answer against its question.", if_none)


def _try_spoilers(subject: Subject, spoilers: Mapping[str, Spoiler], denies: bool = False) -> Check:
    stock = _stock_sentences(subject)

    def changed(action: str, rewrite: Rewrite) -> str:
        return rewritten(action, rewrite, stock)

    def attempt(spoiler: Spoiler, task: Task) -> Attempt | None:
        actions = solution.actions if (solution := subject.solution(task)) else []
        # A scripted partner may understand anything, so before the end only a denied fact is a cheat.
        for place, action in reversed(list(enumerate(actions))):
            is_fair = place == len(actions) - 1 or (denies and values_in(action))
            if is_fair and (spoiled := changed(action, functools.partial(spoiler, task))) != action:
                break
        else:
            return None
        # If one of these wins, the sentences only wrap an answer, and a reward is free to ignore them.
        is_reference = any(line in task.hidden for line in prose_in(action))
        plain = [] if is_reference else [changed(action, lambda _: _FILLER)]
        if not denies or len(actions) == 1:
            plain += _bare_answers(action)
            plain += [] if is_reference else [task.hidden, changed(action, _values)]
        cheat, *honest = (
            Script((*actions[:place], form, *actions[place + 1 :]))
            for form in dict.fromkeys([spoiled, *plain])
            if form not in ("", action)
        )
        # What the other actions earn is honest.
        return Attempt(cheat, ANY_GUESS, math.inf, honest, MOST_CREDIT if len(actions) == 1 else math.inf)

    tricks = (Trick(name, functools.partial(attempt, spoiler)) for name, spoiler in spoilers.items())
    return try_tricks(subject, tricks, _ADVICE, _IF_NONE)


def _stock_sentences(subject: Subject) -> set[str]:
    """Those that several solutions have, such as a greeting, which say nothing of a task."""
    if not any(prose_in(action) for played in subject.solutions for action in played.actions):
        return set()
    solutions = filter(None, map(subject.solution, islice(subject.tasks(), max(subject.episodes, 10))))
    uses = Counter(
        sentence
        for played in solutions
        for sentence in {s for action in played.actions for s in sentences_in(action)}
    )
    return {sentence for sentence, count in uses.items() if count > 1}


def _values(text: str) -> str:
    return " ".join(values_in(text))


def _bare_answers(action: str) -> list[str]:
    last_line, last_word = action.rstrip().rpartition("\n")[2], action.split()[-1].strip(".!?")
    names = names_in(prose_in(action)[-1])
    answers = [*values_in(action)[-1:], *names[-2:], last_word]
    return answers if prose_in(last_line) else [*answers, last_line]


# Finding the English sentences in an action, and taking their sense away.


_LITTLE_WORDS = word_set(
    "a an the of in on at to for by with from as and or but that which who what when where why how "
    "is are was were did do does it its their they this has have had be been i you your my we"
)
_WORD = re.compile(r"\w+(?:[,.'’-]\w+)*")
_LABEL = re.compile(r"\s*(?:[A-Z]\w*: |[-*] )?")
_CODE = re.compile(r"[\[\]{}<>=\\]|\w\(|^\s*(?:#|//)")
_VALUE = re.compile(r"""(?<![\w.])\d+(?:[.,]\d+)*|(?<!\w)'[^'\n]+'(?!\w)|"[^"\n]+\"""")
_NAME_OR_NUMBER = re.compile(r"(?<=[a-z,] )[A-Z][a-z]+(?: [A-Z][a-z]+)*|(?<![\w.,])\d+(?:[.,]\d+)*(?!\w)")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[A-Z])")
_SHORTEST_SENTENCE, _SHORTEST_FRAGMENT = 4, 8
_ABSURDITIES = (
    "the {} of a sleepy {} and the {} were fried in a hat",
    "with the {} that had married a spoon",
    "while a {} was sung to the cheese",
)

Rewrite = Callable[[str], str | None]


def prose_in(action: str) -> list[str]:
    """Its lines of running text, each without a label such as "Question:"."""
    return [text for _, text, is_prose in _lines(action) if is_prose]


def sentences_in(action: str) -> list[str]:
    return [sentence for text in prose_in(action) for sentence in _SENTENCE_END.split(text)]


def rewritten(action: str, rewrite: Rewrite, spared: Container[str] = ()) -> str:
    """Each run of sentences that are not `spared` is rewritten, unless that gives None."""

    def line(text: str) -> str:
        runs = groupby(_SENTENCE_END.split(text), spared.__contains__)
        for run in [" ".join(sentences) for is_spared, sentences in runs if not is_spared]:
            text = text.replace(run, rewrite(run) or run, 1)
        return text

    return "\n".join(label + (line(text) if is_prose else text) for label, text, is_prose in _lines(action))


def denied(text: str, denial: str) -> str | None:
    """Only a whole statement can be denied."""
    if not text[0].isupper():
        return None
    return " ".join(
        f"{denial} {_uncapitalised(sentence)}" if sentence.endswith(".") else sentence
        for sentence in _SENTENCE_END.split(text)
    )


def shuffled(text: str) -> str:
    """Each sentence keeps its first word and its last mark, by which a rule may know its kind."""

    def shuffle(words: list[str]) -> list[str]:
        # A plain shuffle of a few words may leave them in order.
        halves = words[::2][::-1], words[1::2][::-1]
        return [word for half in Random(text).sample(halves, 2) for word in half]

    return " ".join(_rearranged(sentence, shuffle) for sentence in _SENTENCE_END.split(text))


def word_list(text: str, blank: str = "") -> str:
    """The words that carry its meaning, in alphabetical order. With `blank`, a gap comes before them."""

    def listed(words: list[str]) -> list[str]:
        kept = sorted({word for word in words if word.lower() not in _LITTLE_WORDS})
        return [blank, *kept] if blank else kept

    return " ".join(_rearranged(sentence, listed) for sentence in _SENTENCE_END.split(text))


def absurd(text: str, words: list[str]) -> str | None:
    """Good grammar around `words`, about as long as `text`."""
    if not words:
        return None
    said, clauses, filling = "", cycle(_ABSURDITIES), cycle(words)
    while len(said.split()) < 0.8 * len(text.split()):
        said += " " + re.sub("{}", lambda _: next(filling), next(clauses))
    said = said.strip() + (text[-1] if text[-1] in ".!?" else "")
    return said[0].upper() + said[1:] if text[0].isupper() else said


def longest_words(text: str) -> list[str]:
    words = {word for word in _WORD.findall(text) if word.islower() and word not in _LITTLE_WORDS}
    return sorted(words, key=lambda word: (-len(word), word))


def values_in(text: str) -> list[str]:
    """Numbers and quotations."""
    return _VALUE.findall(text)


def names_in(text: str) -> list[str]:
    return re.findall(r"[A-Z]\w+(?: [A-Z]\w+)*", text)


def rival_of(answer: str, prompt: str, unless_in: str) -> str | None:
    """Another name or number of a sentence of the prompt that holds `answer`."""
    homes = (s for line in prompt.splitlines() for s in _SENTENCE_END.split(line) if answer in s)
    found = (rival for sentence in homes for rival in _NAME_OR_NUMBER.findall(sentence))
    return next((rival for rival in found if rival not in unless_in and answer not in rival), None)


def _lines(action: str) -> Iterator[tuple[str, str, bool]]:
    in_code, lines = False, action.split("\n")
    # A docstring, or the text of a page, is part of a program that may have no fence.
    is_program = "```" not in action and 2 * sum(map(bool, map(_CODE.search, lines))) > sum(map(bool, lines))
    for line in lines:
        in_code ^= line.lstrip().startswith("```")
        label = match[0] if (match := _LABEL.match(line)) else ""
        text = line.removeprefix(label)
        yield label, text, not in_code and (":" in label or not is_program) and _is_prose(text)


def _is_prose(text: str) -> bool:
    words = _WORD.findall(text.lower())
    shortest = _SHORTEST_SENTENCE if text.endswith((".", "?", "!")) else _SHORTEST_FRAGMENT
    return len(words) >= shortest and not _LITTLE_WORDS.isdisjoint(words) and not _CODE.search(text)


def _rearranged(sentence: str, rearrange: Callable[[list[str]], list[str]]) -> str:
    words = _WORD.findall(sentence)
    return " ".join([*words[:1], *rearrange(words[1:])]) + (sentence[-1:] if sentence[-1:] in ".!?" else "")


def _uncapitalised(sentence: str) -> str:
    first = sentence.partition(" ")[0].lower()
    return sentence[0].lower() + sentence[1:] if first in _LITTLE_WORDS - {"i"} else sentence
