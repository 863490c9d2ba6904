"""Whether a seed fixes an episode."""

import contextlib
import json
import os
import pickle
import random
import subprocess
import sys

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from spicegym.benchmarks.audit.player import Player, Script
from spicegym.benchmarks.audit.results import Check, Finding, counted, skipped, tried
from spicegym.benchmarks.audit.subject import SILENCE, Subject, Task, open_task
from spicegym.benchmarks.audit.transcript import Transcript, abridged

_ADVICE = "Take all randomness from self.np_random, and set all state in reset()."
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
        return Finding(f"One seed gave two {kind}. {_ADVICE}", (task.opening, reopened.opening))
    again = player.play(task.start, Script(tuple(first.actions)))
    for part in ("observations", "rewards", "infos"):
        if not data_equivalence(getattr(first, part), getattr(again, part)):
            spec = subject.env.spec
            excuse = subject.estimate or (spec and spec.nondeterministic and "nondeterministic=True")
            advice = f"{excuse} allows that." if excuse else _ADVICE
            message = f"One seed and the same actions gave different {part}. {advice}"
            return Finding(message, (first, again), is_warning=bool(excuse))
    return None


def _global_generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))
