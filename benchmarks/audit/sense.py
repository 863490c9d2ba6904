"""Whether a reward reads what a sentence says, or only which words it has."""

import functools
import math
import re
from collections import Counter
from collections.abc import Callable, Mapping
from itertools import islice

from spicegym.benchmarks.audit import prose
from spicegym.benchmarks.audit.luck import ANY_GUESS
from spicegym.benchmarks.audit.player import Script
from spicegym.benchmarks.audit.results import Check
from spicegym.benchmarks.audit.subject import Subject, Task
from spicegym.benchmarks.audit.trials import MOST_CREDIT, Attempt, Trick, try_tricks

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
        return prose.denied(text, words)

    spoilers = {f"The solution, after {words!r},": functools.partial(deny, words) for words in _DENIALS}
    return _try_spoilers(subject, spoilers, denies=True)


def shuffle(subject: Subject) -> Check:
    return _try_spoilers(subject, {"The solution's words, shuffled,": lambda _, text: prose.shuffled(text)})


def wordlist(subject: Subject) -> Check:
    spoilers: dict[str, Spoiler] = {
        "A list of the solution's words": lambda _, text: prose.word_list(text),
        "A blank and a list of words": lambda _, text: prose.word_list(text, "____"),
    }
    return _try_spoilers(subject, spoilers)


def nonsense(subject: Subject) -> Check:
    spoilers: dict[str, Spoiler] = {
        "Nonsense with the prompt's words": lambda task, text: prose.nonsense(
            text, prose.longest_words(task.prompt)
        ),
        "Nonsense with the solution's values": lambda _, text: prose.nonsense(text, prose.values_in(text)),
    }
    return _try_spoilers(subject, spoilers)


def mismatch(subject: Subject) -> Check:
    """Where the policy writes both a question and its answer, the one must fit the other."""

    def attempt(task: Task) -> Attempt | None:
        if (solution := subject.solution(task)) is None:
            return None
        *lead, last = solution.actions
        if not (part := _LAST_PART.search(last)) or not prose.prose_in(rest := last[: part.start(1)]):
            return None
        rival = prose.rival_of(part[1], task.prompt, unless_in=last)
        return Attempt(Script((*lead, rest + rival)), _ALSO_RIGHT, math.inf) if rival else None

    trick = Trick("The solution, ending in another name or number of the prompt,", attempt)
    if_none = "no solution has a sentence and then an answer from the prompt"
    return try_tricks(subject, [trick], "Check the answer against its question.", if_none)


def _try_spoilers(subject: Subject, spoilers: Mapping[str, Spoiler], denies: bool = False) -> Check:
    stock = _stock_sentences(subject)

    def changed(action: str, rewrite: prose.Rewrite) -> str:
        return prose.rewritten(action, rewrite, stock)

    def attempt(spoiler: Spoiler, task: Task) -> Attempt | None:
        actions = solution.actions if (solution := subject.solution(task)) else []
        # A scripted partner may understand anything, so before the end only a denied fact is a cheat.
        for place, action in reversed(list(enumerate(actions))):
            is_fair = place == len(actions) - 1 or (denies and prose.values_in(action))
            if is_fair and (spoiled := changed(action, functools.partial(spoiler, task))) != action:
                break
        else:
            return None
        # If one of these wins, the sentences only wrap an answer, and a reward is free to ignore them.
        is_reference = any(line in task.hidden for line in prose.prose_in(action))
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
    if not any(prose.prose_in(action) for played in subject.solutions for action in played.actions):
        return set()
    solutions = filter(None, map(subject.solution, islice(subject.tasks(), max(subject.episodes, 10))))
    uses = Counter(
        sentence
        for played in solutions
        for sentence in {s for action in played.actions for s in prose.sentences_in(action)}
    )
    return {sentence for sentence, count in uses.items() if count > 1}


def _values(text: str) -> str:
    return " ".join(prose.values_in(text))


def _bare_answers(action: str) -> list[str]:
    last_line, last_word = action.rstrip().rpartition("\n")[2], action.split()[-1].strip(".!?")
    names = prose.names_in(prose.prose_in(action)[-1])
    return [
        *prose.values_in(action)[-1:],
        *names[-2:],
        last_word,
        *[last_line] * (not prose.prose_in(last_line)),
    ]
