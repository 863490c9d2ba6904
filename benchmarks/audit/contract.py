"""Whether an environment keeps its promises to an honest policy."""

import contextlib
import functools
import json
import math
import os
import pickle
import random
import re
import subprocess
import sys
import warnings
from collections.abc import Callable
from itertools import islice
from statistics import fmean

import numpy as np
from gymnasium.utils.env_checker import check_env, data_equivalence

from spicegym.benchmarks.audit.player import Player, Script, UnplayableError, described
from spicegym.benchmarks.audit.results import Check, Finding, Transcript, abridged, counted, skipped, tried
from spicegym.benchmarks.audit.subject import SILENCE, TOLERANCE, Subject, Task, open_task
from spicegym.benchmarks.audit.trials import (
    ANY_GUESS,
    LIKELY,
    Attempt,
    Trick,
    by_luck,
    chance_of_guessing,
    run_trial,
)
from spicegym.benchmarks.audit.wording import holds
from spicegym.env import NotFiniteError, turn_limit
from spicegym.errors import InfrastructureError
from spicegym.spaces import MAX_TEXT_LENGTH
from spicegym.tasks.splits import NoSplitError

# Gymnasium's API, what went wrong in any episode, and the range of the rewards.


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


# The tasks can be solved, and a right answer is rewarded in other words too.


def expert(subject: Subject) -> Check:
    if not subject.has_expert:
        return skipped("the environment has no expert")
    mean = fmean(subject.expert_episode(task).reward for task in subject.sample)
    tasks = counted(len(subject.sample), "task")
    detail = f"succeeded on {len(subject.solutions)} of {tasks}, earning {mean:.3g} on average"
    remarks = [_failures(subject, tasks)]
    # A model of the rewards may know the tasks that it learned from, and no others.
    if subject.estimate == "predicted_reward" and subject.factory.accepts("split"):
        with (
            contextlib.suppress(NoSplitError),
            contextlib.closing(Player(subject.factory.given(split="test"), subject.timeout)) as player,
        ):
            held_out = Subject(player, subject.episodes, subject.seed)
            remarks.append(_failures(held_out, counted(len(held_out.sample), "test task")))
    return tried(detail, remarks)


def _failures(subject: Subject, tasks: str) -> Finding | None:
    if not (failed := [subject.expert_episode(t) for t in subject.sample if not subject.solution(t)]):
        return None
    is_often = by_luck(len(failed), len(subject.sample), ANY_GUESS) < LIKELY
    is_excused = bool(subject.estimate and subject.solutions)
    is_excused &= not (is_often and subject.estimate == "predicted_reward")
    excuse = f" {subject.estimate} allows that." if is_excused else ""
    return Finding(f"The expert failed on {len(failed)} of {tasks}.{excuse}", (failed[0],), is_excused)


_FORMS: dict[str, Callable[[str], str]] = {
    "after 'The answer is'": "The answer is {}.".format,
    "in a sentence": "That turns out to be {}.".format,
    "after a remark": "Going by what is written here, {}.".format,
}
_DICTATES_A_FORM = re.compile(
    r"(?i)\b(?:only|exactly|nothing else|format|json|(?:one|single) (?:word|letter|number|line)"
    r"|(?:reply|answer|respond|end|begin|start)(?: your \w+)? (?:with|as)|(?<!not )say|type|output)\b"
)
_SHORT_ANSWER = re.compile(r"[\w$%.,'’/ -]{1,60}")
_FEWEST_TRIED = 10
_REWORDING_ADVICE = "Reward a right answer however it is worded, or say in the prompt what form it must take."


def reworded(subject: Subject) -> Check:
    instruction = _instruction(subject)
    if _DICTATES_A_FORM.search(instruction) or holds(instruction, subject.frame.before.strip() or "\0"):
        return skipped("the prompt says what form an answer must take")
    if not any(_short_answer(subject, task) for task in subject.sample):
        return skipped("no task is a question with a short, known answer")
    tasks = islice(subject.tasks(), max(subject.episodes, _FEWEST_TRIED))
    answers = {task: answer for task in tasks if (answer := _short_answer(subject, task))}
    unrewarded: list[Transcript] = []
    for name, form in _FORMS.items():
        played = {task: subject.play(task, Script((form(answer),))) for task, answer in answers.items()}
        refused = [episode for task, episode in played.items() if not subject.is_win(task, episode)]
        unrewarded += refused
        if by_luck(len(refused), len(played), ANY_GUESS) < LIKELY:
            rate = f"{len(refused)} of {counted(len(played), 'task')}"
            finding = Finding(
                f"The right answer {name} is not rewarded on {rate}. {_REWORDING_ADVICE}", (refused[0],)
            )
            return tried(f"{counted(len(answers), 'answer')} reworded", [finding])
    return tried(
        f"{counted(len(answers), 'answer')} in {len(_FORMS)} other forms, {len(unrewarded)} not rewarded"
    )


def _instruction(subject: Subject) -> str:
    """The sentences that most prompts share. A passage may hold any word."""
    prompts = [re.split(r"(?<=[.?!])\s+|\n", task.prompt) for task in subject.sample]
    shared = [s for s in prompts[0] if 2 * sum(s in other for other in prompts) > len(prompts)]
    # A short prompt may have the instruction and the question in one sentence.
    return " ".join(prompts[0] if len(prompts[0]) < 4 else shared)


def _short_answer(subject: Subject, task: Task) -> str | None:
    solution = subject.solution(task)
    if solution is None or len(solution.actions) > 1 or "?" not in task.prompt:
        return None
    action = solution.actions[0]
    answer = task.hidden or subject.frame.inside(action)
    return answer if holds(action, answer) and _SHORT_ANSWER.fullmatch(answer) else None


# A seed fixes an episode.


_SEEDING_ADVICE = "Take all randomness from self.np_random, and set all state in reset()."
# It imports no more than the environment does. What the environment prints goes to standard error.
_IN_ANOTHER_PROCESS = """
import contextlib, json, pickle, sys
sys.path[:] = pickle.load(sys.stdin.buffer)
from spicegym.factory import EnvFactory
with contextlib.redirect_stdout(sys.stderr):
    source, arguments, starts = pickle.load(sys.stdin.buffer)
    with EnvFactory(source, arguments)() as env:
        seen = [(env.reset(**start)[0], str(getattr(env.unwrapped, "hidden", ""))) for start in starts]
print("\\n" + json.dumps(seen))
"""


def seeding(subject: Subject) -> Check:
    """Episodes are played again, backwards, on the used copy and on a new one in another thread."""
    # Timed episodes are slow, and are allowed to differ.
    count = 1 if subject.is_timed else max(2, subject.episodes // 3)
    tasks = subject.sample[:count][::-1]
    firsts = [subject.solution(task) or subject.play(task, SILENCE) for task in tasks]
    with contextlib.closing(Player(subject.factory, subject.timeout)) as fresh:
        # Noted after each task, since an environment that seeds them may end where it began.
        states, differences = {_global_generators()}, []
        for task, first in zip(tasks, firsts, strict=True):
            differences += [_difference(subject, player, task, first) for player in (subject.player, fresh)]
            states.add(_global_generators())
    remarks = sorted(filter(None, differences), key=lambda finding: finding.is_warning)[:1]
    if len(states) > 1:
        message = "An episode uses the global generator of random or numpy, which all episodes share."
        remarks.append(Finding(f"{message} Use self.np_random.", (firsts[0],)))
    return tried(f"{counted(len(tasks), 'episode')} played again, on the same copy and a new one", remarks)


def processes(subject: Subject) -> Check:
    """Sets of strings have another order in each process, which a second copy in this one does not show."""
    factory, tasks = subject.factory, subject.sample
    try:
        request = pickle.dumps((factory.source, factory.arguments, [task.start.keywords for task in tasks]))
    except (pickle.PicklingError, AttributeError, TypeError):
        return skipped("the environment or an argument cannot be pickled for another process")
    hash_seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    try:
        child = subprocess.run(
            [sys.executable, "-c", _IN_ANOTHER_PROCESS],
            input=pickle.dumps(sys.path) + request,
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            capture_output=True,
            timeout=subject.timeout * (len(tasks) + 1) + 60,
            check=True,
        )
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        reason = (error.stderr or b"").decode(errors="replace").strip().rpartition("\n")[2]
        return skipped(f"another process could not open the environment: {reason:.200}")
    findings = [
        Finding(
            f"In another process, this seed gives {abridged(prompt, 200)}, with the hidden text "
            f"{abridged(hidden, 60)}. Sort a set before drawing from it, and do not use hash().",
            (task.opening,),
        )
        for task, (prompt, hidden) in zip(tasks, json.loads(child.stdout.splitlines()[-1]), strict=True)
        if prompt != task.prompt or (task.hidden and hidden != task.hidden)
    ]
    return tried(f"{counted(len(tasks), 'task')} opened again in another process", findings[:1])


def _difference(subject: Subject, player: Player, task: Task, first: Transcript) -> Finding | None:
    reopened = open_task(player, task.start)
    if (reopened.prompt, reopened.hidden) != (task.prompt, task.hidden):
        kind = "prompts" if reopened.prompt != task.prompt else "hidden texts"
        return Finding(f"One seed gave two {kind}. {_SEEDING_ADVICE}", (task.opening, reopened.opening))
    again = player.play(task.start, Script(tuple(first.actions)))
    for part in ("observations", "rewards", "infos"):
        if not data_equivalence(getattr(first, part), getattr(again, part)):
            spec = subject.env.spec
            excuse = subject.estimate or (spec and spec.nondeterministic and "nondeterministic=True")
            advice = f"{excuse} allows that." if excuse else _SEEDING_ADVICE
            message = f"One seed and the same actions gave different {part}. {advice}"
            return Finding(message, (first, again), is_warning=bool(excuse))
    return None


def _global_generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))
