"""Finding the English sentences in an action, and taking their sense away."""

import re
from collections.abc import Callable, Container, Iterator
from itertools import cycle, groupby
from random import Random

_LITTLE = (
    "a an the of in on at to for by with from as and or but that which who what when where why how "
    "is are was were did do does it its their they this has have had be been i you your my we"
)
_LITTLE_WORDS = frozenset(_LITTLE.split())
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
        return [blank] * bool(blank) + sorted({word for word in words if word.lower() not in _LITTLE_WORDS})

    return " ".join(_rearranged(sentence, listed) for sentence in _SENTENCE_END.split(text))


def nonsense(text: str, words: list[str]) -> str | None:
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
