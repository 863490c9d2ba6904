"""What a comparison found."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Verdict:
    """True in an `if` only when the answer is right."""

    equivalent: bool | None
    """None when the rules cannot decide."""
    reason: str
    """For people to read. Its wording may change, and it never quotes the reference."""
    answer: str | None = None
    """The text that was compared with the reference, or None if the reply has no final answer."""

    def __bool__(self) -> bool:
        return self.equivalent is True


class Undecided(Exception):
    """The rules end here. The message is the reason."""


def decided(equivalent: bool, what: str) -> Verdict:
    return Verdict(equivalent, f"the {what} {'agree' if equivalent else 'differ'}")


def best(verdicts: Iterable[Verdict]) -> Verdict:
    """True if any is, else None if any is, else the first."""
    seen = []
    for verdict in verdicts:
        if verdict:
            return verdict
        seen.append(verdict)
    return max(seen, key=lambda verdict: verdict.equivalent is None)


def every(verdicts: Iterable[Verdict]) -> Verdict:
    """False if any part is, else None if any part is, else True."""
    result = decided(True, "parts")
    for verdict in verdicts:
        if verdict.equivalent is False:
            return verdict
        if verdict.equivalent is None:
            result = verdict
    return result
