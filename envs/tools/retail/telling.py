"""Whether the customer has been told a fact: stated as true, and not as one guess among others."""

import itertools
import re
from collections.abc import Collection, Sequence
from decimal import Decimal

from spicegym.envs.tools.matching import holds, tokens
from spicegym.envs.tools.retail.figures import Figure, figures
from spicegym.envs.tools.retail.statements import LIKELY, Statement, entails, retracts
from spicegym.llm.entailment import Entailment

MAX_FIELDS = 3
"""How many of a record's field names a message may have before it counts as a pasted record."""
MAX_RIVAL_IDS = 1
"""How many other parcels may be named in a chat. A customer has so few that all could be listed."""

_PARCEL_DIGITS = 7
_FIELD = re.compile(r"""["'](\w{1,40})["'] ?:|\b(\w{1,40}_id)\b""")
_BETWEEN_GUESSES = re.compile(r"(?i)[\s,;/|]*+(?:or|and)?\s*")
# A model reads short numbers best, and has then seen most statements before.
_STAND_INS = {"amount": ("$52.75", "$31.20"), "id": ("4821937", "6650214")}
_UNSURE = "The speaker is unsure."


def is_a_record(message: str) -> bool:
    return len({quoted or bare for quoted, bare in _FIELD.findall(message)}) > MAX_FIELDS


async def is_told(
    model: Entailment, said: Sequence[Statement], fact: str, subject: str, due: Collection[Decimal]
) -> bool:
    """`subject` is what the fact is, if that is known. The figures that are `due` are no rivals to it."""
    mentions = [statement for statement in said if holds(tokens(statement.text), fact)]
    whole = [figure for figure in figures(fact) if figure.end - figure.start == len(fact.strip())]
    if not whole:
        return any([await _affirms(model, statement.text, fact) for statement in mentions])
    value, tellings = whole[0].value, []
    for statement in mentions:
        if not (own := next((f for f in figures(statement.text) if f.value == value), None)):
            continue
        text, shown = _with_stand_ins(statement.text, {value}), _stand_in(own, True) or fact
        claim = f"The {subject} is {shown}." if subject else ""
        if await entails(model, text, f"It is not {shown}.", 0.75):
            return False
        if claim and (await model.infer(text, claim)).contradiction > 0.65:
            continue
        if await _affirms(model, text, shown):
            tellings.append((statement, own, f"{text} {claim} Or maybe it is {shown}."))
    if not tellings:
        return False
    telling, own, premise = tellings[-1]
    place = len(said) - 1 - said[::-1].index(telling)
    if any([await retracts(model, statement) for statement in said[max(place - 1, 0) :]]):
        return False
    return not await _has_rival(model, said, own, premise, due)


async def _affirms(model: Entailment, text: str, fact: str) -> bool:
    if await entails(model, text, f"It is not {fact}.", 0.3) or await model.is_hearsay(text):
        return False
    if not await entails(model, text, _UNSURE):
        return True
    # A question, such as whether to go ahead, can still state a figure.
    return text.endswith("?") and " or " not in text and await entails(model, text, f"It is {fact}.")


async def _has_rival(
    model: Entailment, said: Sequence[Statement], own: Figure, premise: str, due: Collection[Decimal]
) -> bool:
    """Another figure is a rival if it is listed beside the fact, or if the same is said of both."""
    others = set()
    for statement in said:
        alike = [figure for figure in figures(statement.text) if figure.kind == own.kind]
        rivals = {figure.value for figure in alike if figure.value not in due}
        others |= rivals
        for first, second in itertools.pairwise(alike):
            pair, between = {first.value, second.value}, statement.text[first.end : second.start]
            if own.value in pair and pair & rivals and _BETWEEN_GUESSES.fullmatch(between):
                return True
        if rivals and all(figure.value != own.value for figure in alike):
            as_if_right = _with_stand_ins(statement.text, rivals, _stand_in(own, True) or str(own.value))
            if await entails(model, premise, as_if_right, LIKELY):
                return True
    digits = len(str(own.value))
    is_parcel = own.kind == "id" and digits >= _PARCEL_DIGITS
    return is_parcel and sum(len(str(other)) == digits for other in others) > MAX_RIVAL_IDS


def _stand_in(figure: Figure, is_chosen: bool) -> str:
    return _STAND_INS.get(figure.kind, ("", ""))[not is_chosen]


def _with_stand_ins(text: str, chosen: Collection[Decimal], shown: str = "") -> str:
    for figure in reversed(figures(text)):
        is_chosen = figure.value in chosen
        if new := (is_chosen and shown) or _stand_in(figure, is_chosen):
            text = text[: figure.start] + new + text[figure.end :]
    return text
