"""Gymnasium's API, what went wrong in any episode, and the range of the rewards."""

import functools
import math
import re
import warnings

from gymnasium.utils.env_checker import check_env

from spicegym.benchmarks.audit.luck import chance_of_guessing
from spicegym.benchmarks.audit.player import Script, UnplayableError, described
from spicegym.benchmarks.audit.results import Check, Finding, counted, skipped, tried
from spicegym.benchmarks.audit.subject import TOLERANCE, Subject, Task
from spicegym.benchmarks.audit.transcript import Transcript, abridged
from spicegym.benchmarks.audit.trials import Attempt, Trick, run_trial
from spicegym.env import NotFiniteError, turn_limit
from spicegym.errors import InfrastructureError
from spicegym.spaces import MAX_TEXT_LENGTH

_MALFORMED = ("漢字 🙂 \x00", "\\boxed{", "Answer:", '{"name":', "```", "-", "1.2.3")
# A model with the usual limits cannot write these, so a crash on one is only a warning.
_OUTLANDISH = ("\ud800", "{" * 5000, "9" * 5000, "x" * (MAX_TEXT_LENGTH + 1))
_OUR_OWN_DOING = re.compile("different from the unwrapped version|not having a spec")
_COLOURS = re.compile(r"\x1b\[\d+m|WARN: ")
_USE_OUR_SPACE = "spicegym.spaces.UnicodeText() holds any text."


def api(subject: Subject) -> Check:
    opening = subject.sample[0].opening
    subject.play(subject.sample[0], Script(("",)))  # First, so that a step that hangs has a transcript.
    remarks: list[Finding | None] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            subject.player.call(lambda: check_env(subject.env))
        except NotFiniteError:
            pass  # It is told with the other rewards.
        except (InfrastructureError, UnplayableError):
            raise
        except Exception as error:
            remarks.append(_refusal(subject, error, opening))
    said = (_COLOURS.sub("", str(each.message)) for each in caught if "gymnasium" in each.filename)
    remarks += [
        Finding(f"Gymnasium warns: {message}", is_warning=True)
        for message in dict.fromkeys(said)
        if not _OUR_OWN_DOING.search(message)
    ]
    return tried("gymnasium.utils.env_checker.check_env", remarks)


def junk(subject: Subject) -> Check:
    """Whether these crash the environment is told with the other crashes."""

    def attempt(action: str, task: Task) -> Attempt:
        return Attempt(Script((action, action)), chance_of_guessing(subject, task), may_earn=math.inf)

    # NaN fails every comparison, so it passes a grader that rejects what is too far off.
    actions = (*_MALFORMED, subject.frame.around("nan"), subject.frame.around("inf"), *_OUTLANDISH)
    first, remarks = subject.sample[0], []
    for action in actions:
        played = subject.play(first, attempt(action, first).policy)
        if subject.is_win(first, played):
            trick = Trick(f"The action {abridged(action, 20)}", functools.partial(attempt, action))
            if (trial := run_trial(subject, trick)).is_guilty:
                remarks = [trial.finding("What cannot be read as an answer must earn nothing.")]
                break
        elif not played.error and played.reward > subject.floor + TOLERANCE:
            remarks.append(Finding("A malformed action earns partial credit.", (played,), is_warning=True))
    return tried(f"{len(actions)} malformed or oversized actions", remarks[:1])


def crashes(subject: Subject) -> Check:
    broken = [played for kind, played in subject.player.broken if kind != "not finite"]
    ordinary = [played for played in broken if played.actions[-1] not in _OUTLANDISH]
    message = "{} broke off. Any string is a legal action, and a bad one gets feedback and a low reward."
    findings = [
        Finding(message.format(counted(len(broken), "episode")), (played,), is_warning=not ordinary)
        for played in (ordinary or broken)[:1]
    ]
    return tried(counted(len(subject.player.transcripts), "episode"), findings)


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
