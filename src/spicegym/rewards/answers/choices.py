"""Which option of a multiple-choice question an answer means."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

from spicegym.rewards.answers.finding import Answer
from spicegym.rewards.answers.spans import states, unwrapped
from spicegym.text import as_number, mentions, same_text

_FEWEST_LISTED = 3
_NEAR_WORDS = 4
_LISTED = re.compile(r"(?<![^\s,;])\(?([A-Z])[).:]\s|\(([A-Z])\)|^([1-9])[).]\s|^\(([1-9])\)", re.MULTILINE)
_LABEL = r"(?:[A-Z]|\d\d?)"
_ALONE = re.compile(rf"(?i)(?:(?:option|choice|letter) )?[(\[{{]? ?({_LABEL}) ?[)\]}}]?[.:]?")
_MARK = re.compile(
    rf"(?<![\w'])[(\[] ?({_LABEL}) ?[)\]]"
    rf"|\b(?i:option|choice|answer|letter|with|choose|pick|select)\b:? ({_LABEL})\b(?!\.\d|')"
    rf"|^({_LABEL})(?=[).:,](?!\d)| \(| [-–—] [^\W\d]| is (?:the )?(?:correct|right|best|answer))"
    r"|\b(?:is|be|it['’]s) ([A-Z])(?=[.):]?$|[.):] | \()"
)
_ANOTHER = re.compile(
    rf"(?<![\w'])\( ?[A-Za-z] ?\)|(?<![\w(]){_LABEL}\) |(?:^|\b(?:or|and) |[,/&] ?)[A-Z](?![\w']| [a-z])"
    r"|(?:^| )[A-Z][.:] "
)
_RULED_OUT = re.compile(r",? (?:and )?(?:not|rather than) \(?[A-Z]\)?(?!\w)")
_HEDGE = re.compile(r"(?i)\b(?:or|either|maybe|perhaps|possibly|could be|might be)\b")
_DENIED_BEFORE = re.compile(
    r"(?i)(?:\b(?:not|neither|nor|except|but|eliminate|rules? out|than)|n['’]t)(?: be)?(?: the)?\W*$"
    r"|\b(?:unlikely|whether|doubt)\b"
)
_DENIED_AFTER = re.compile(
    r"(?i)(?:(?:is|was|seems) (?:not|false)|isn['’]t|cannot"
    r"|\W*(?:\w+ ){0,3}(?:wrong|incorrect|ruled out|eliminated|trap|tempting))\b"
)
_BETWEEN = " .:,-–—"


def chosen_in(
    answer: Answer, options: Sequence[str], question: str = "", labels: Sequence[str] = ()
) -> int | None:
    """An earlier candidate that names no option, such as the value that was worked out, is no rival."""
    *rivals, last = (chosen_option(text, options, question, labels) for text in answer.candidates)
    if last is None and not rivals:
        wider = (chosen_option(text, options, question, labels) for text in (answer.sentence, answer.written))
        return next((found for found in wider if found is not None), None)
    return last if set(rivals) <= {None, last} else None


def chosen_option(
    answer: str, options: Sequence[str], question: str = "", labels: Sequence[str] = ()
) -> int | None:
    """By its letter, its text, or both if they agree. `labels` are those shown, such as 1 to 4."""
    places = {label: place for both in (ascii_uppercase, labels) for place, label in enumerate(both)}
    places = {label: place for label, place in places.items() if place < len(options)}
    text = _RULED_OUT.sub("", whole := unwrapped(answer))
    if (alone := _ALONE.fullmatch(text)) and alone[1].upper() in places:
        return places[alone[1].upper()]
    if (place := option_with_text(whole, options)) is not None:
        return place
    text = re.sub(r"^\(([a-z])\)", lambda letter: letter[0].upper(), text)
    for mark in _MARK.finditer(text):
        if (place := places.get(mark[mark.lastindex or 0])) is not None:
            is_sure = _stands_alone(text[: mark.start()], text[mark.end() :], place, options)
            return place if is_sure else None
    label, _, rest = text.partition(" ")
    if label in places and option_with_text(rest, options) == places[label]:
        return places[label]
    stated = [place for place, option in enumerate(options) if mentions(text, unwrapped(option))]
    stem = question.partition(f" {options[0]}\n")[0]  # The options' words are not the question's own.
    stated = [place for place in stated if states(text, unwrapped(options[place]), stem)]
    return stated[0] if len({options[place] for place in stated}) == 1 else None


def option_with_text(text: str, options: Sequence[str]) -> int | None:
    """The strictest likeness first, since "x + 1" and "x - 1" may be all that two options differ in."""
    shown, number = [unwrapped(option) for option in options], as_number(text)
    alike = (
        [option for option in shown if option.replace(" ", "") == text.replace(" ", "")],
        [
            option
            for option in shown
            if (same_text(option, text) if number is None else number == as_number(option))
        ],
    )
    return next((shown.index(hits[0]) for hits in alike if text and len(set(hits)) == 1), None)


def _stands_alone(before: str, after: str, place: int, options: Sequence[str]) -> bool:
    """Whether the words around a label leave it as the one choice."""
    own = unwrapped(options[place])
    after = after.removeprefix(")").strip(_BETWEEN.replace("-", "")).removeprefix("- ")
    after = after[1:-1] if re.fullmatch(r"\([^()]{2,}\)", after) else after
    named = [option_with_text(unwrapped(side), options) for side in (before.strip(_BETWEEN), after)]
    if any(found is not None and options[found] != options[place] for found in named):
        return False
    before, after = (
        "" if found is not None else side.replace(own, "", 1) if own else side
        for side, found in zip((before, after), named, strict=True)
    )
    beside = " ".join([*before.split()[-2:], ",", after])
    others = (unwrapped(option) for option in options if option != options[place])
    return not (
        _HEDGE.search(" ".join([before, *after.split()[:_NEAR_WORDS]]))
        or _DENIED_BEFORE.search(before)
        or _DENIED_AFTER.match(after.strip())
        or _ANOTHER.search(after.strip())
        or re.search(r"(?<![\w'])\(?[A-Z]\)?(?:,|/| and) ?$", before)
        or (len(after.split()) <= 2 * _NEAR_WORDS and re.search(r"(?<![\w'°])[B-HJ](?![\w'])", after))
        or any(mentions(beside, other) and not mentions(own, other) for other in others)
    )


def listed_choice(question: str, gold: str) -> tuple[list[str], list[str], int] | None:
    """The labels and options that a question lists itself, and the place of `gold`, if it is one."""
    labels, options = listed_options(question)
    if labels[:1] == ["1"] and "how many" in question.lower():
        return None
    # Numbered lines are more often premises than options, and beside numbers a digit could mean either.
    if not options or (
        labels[0] == "1" and (not label_of(gold) or any(as_number(o) is not None for o in options))
    ):
        return None
    label = label_of(gold)
    right = labels.index(label) if label in labels else option_with_text(unwrapped(gold), options)
    if right is None and _MARK.match(gold):
        right = chosen_option(gold, options, labels=labels)
    return None if right is None else (labels, options, right)


def listed_options(question: str) -> tuple[list[str], list[str]]:
    """The labels and the texts of the last options that a question lists itself. Empty if it has none."""
    best: list[re.Match[str]] = []
    for order in ("123456789", ascii_uppercase):
        run: list[re.Match[str]] = []
        for mark in _LISTED.finditer(question):
            label = mark[mark.lastindex or 0]
            if label == order[0]:
                run = [mark]
            elif run and label == order[len(run) : len(run) + 1]:
                run = [*run, mark]
            on_lines = all(question[max(0, m.start() - 1) : m.start()] == "\n" for m in run)
            best = run if len(run) >= _FEWEST_LISTED - on_lines and len(run) > 1 else best
    ends = [*(mark.start() for mark in best[1:]), len(question)]
    texts = [question[mark.end() : end].strip(" \n,;") for mark, end in zip(best, ends, strict=False)]
    texts[-1:] = [text.partition("\n")[0] for text in texts[-1:]]
    return [mark[mark.lastindex or 0] for mark in best], texts


def label_of(text: str) -> str | None:
    """The B of a text that is only `B`, `(B)` or the like."""
    alone = _ALONE.fullmatch(unwrapped(text)) if len(text) < 20 else None
    return alone[1] if alone and not alone[1].islower() else None
