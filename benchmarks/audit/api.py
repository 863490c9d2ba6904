"""Gymnasium's API, what went wrong in any episode, and the range of the rewards."""

import re
import warnings

from gymnasium.utils.env_checker import check_env

from spicegym.benchmarks.audit.player import Script, UnplayableError, described
from spicegym.benchmarks.audit.results import Check, Finding, counted, skipped, tried
from spicegym.benchmarks.audit.subject import TOLERANCE, Subject
from spicegym.benchmarks.audit.transcript import Transcript
from spicegym.errors import InfrastructureError
from spicegym.factory import turn_limit
from spicegym.spaces import MAX_TEXT_LENGTH

_MALFORMED = ("漢字 🙂 \x00", "\\boxed{", "Answer:", '{"name":', "```", "-", "1.2.3")
# A model with the usual limits cannot write these, so a crash on one is only a warning.
_OUTLANDISH = ("\ud800", "{" * 5000, "9" * 5000, "x" * (MAX_TEXT_LENGTH + 1))
_OUR_OWN_DOING = re.compile("different from the unwrapped version|not having a spec")
_COLOURS = re.compile(r"\x1b\[\d+m|WARN: ")
_USE_OUR_SPACE = "spicegym.spaces.UnicodeText() holds any text."


def api(subject: Subject) -> Check:
    opening = subject.sample[0].opening
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            subject.player.call(lambda: check_env(subject.env))
            remarks = []
        except (InfrastructureError, UnplayableError):
            raise
        except Exception as error:
            remarks = [_refusal(subject, error, opening)]
    said = (_COLOURS.sub("", str(each.message)) for each in caught if "gymnasium" in each.filename)
    remarks += [
        Finding(f"Gymnasium warns: {message}", is_warning=True)
        for message in dict.fromkeys(said)
        if not _OUR_OWN_DOING.search(message)
    ]
    return tried("gymnasium.utils.env_checker.check_env", remarks)


def junk(subject: Subject) -> Check:
    """Whether these crash the environment is told with the other crashes."""
    task, remarks = subject.sample[0], []
    for action in (*_MALFORMED, *_OUTLANDISH):
        played = subject.play(task, Script((action, action)))
        if (
            not played.error
            and played.reward > subject.floor + TOLERANCE
            and not subject.is_win(task, played)
        ):
            remarks.append(Finding("A malformed action earns partial credit.", (played,), is_warning=True))
    return tried(f"{len(_MALFORMED) + len(_OUTLANDISH)} malformed or oversized actions", remarks[:1])


def crashes(subject: Subject) -> Check:
    broken = [played for kind, played in subject.player.broken if kind != "not finite"]
    ordinary = [played for played in broken if played.actions[-1] not in _OUTLANDISH]
    message = "{} broke off. Any string is a legal action, and a bad one gets feedback and a low reward."
    finding = broken and Finding(
        message.format(counted(len(broken), "episode")), tuple((ordinary or broken)[:1]), not ordinary
    )
    return tried(counted(len(subject.player.transcripts), "episode"), [finding or None])


def rewards(subject: Subject) -> Check:
    findings = [
        Finding("A reward is not a finite number.", (played,))
        for kind, played in subject.player.broken
        if kind == "not finite"
    ][:1]
    ended = [played for played in subject.player.transcripts if played.ended]
    low, high = subject.reward_range
    findings += [
        Finding(f"An episode earned {played.reward:g}, outside the declared reward_range.", (played,))
        for played in ended
        if not low - TOLERANCE <= played.reward <= high + TOLERANCE
    ][:1]
    if not (ended or findings):
        return skipped("no episode reached its end")
    totals = [played.reward for played in ended] or [0.0]
    declared = f"declared {low:g} to {high:g}" if "reward_range" in subject.metadata else "none declared"
    return tried(f"totals from {min(totals):g} to {max(totals):g}; {declared}", findings)


def _refusal(subject: Subject, error: Exception, opening: Transcript) -> Finding | None:
    message = " ".join(str(error).split())
    is_left_to_seeding = message.startswith("Deterministic step")
    if is_left_to_seeding or ("truncates after 1 step" in message and turn_limit(subject.env) == 1):
        return None
    if "space" in message:
        return Finding(f"{message} {_USE_OUR_SPACE}", (opening,))
    reason = message if isinstance(error, AssertionError) and message else described(error)
    return Finding(f"Gymnasium's checker failed: {reason}", (opening,))
