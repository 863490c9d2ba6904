"""The filter. The solution, each failure case and each verdict run from a fresh state, in the sandbox."""

import functools
import itertools
import os
import threading

from spicegym.envs.tools.challenge.flaws import Flaw
from spicegym.envs.tools.challenge.mutants import wrong_answers, wrong_writes
from spicegym.envs.tools.challenge.wording import flaw_of_wording, scores_the_answer
from spicegym.envs.tools.reference import Reference, replay
from spicegym.envs.tools.tasks import ToolTask
from spicegym.envs.tools.verifier import verify
from spicegym.envs.tools.workspace import Workspace
from spicegym.envs.tools.world import World

# A batch of proposals arrives at once. Vetting all together would start a box for each, and starve them.
_turns = functools.cache(lambda process: threading.Semaphore(2 * (os.cpu_count() or 1)))


def vet(world: World, task: ToolTask, sandbox: str) -> Reference | Flaw:
    """What the solution does if the task is sound, or else its first flaw."""
    with _turns(os.getpid()):
        return _vet(world, task, sandbox)


def _vet(world: World, task: ToolTask, sandbox: str) -> Reference | Flaw:
    def play(code: str) -> Workspace | None:
        with Workspace(world, sandbox) as workspace:
            return workspace if workspace.run(code).status == "ok" else None

    def passes(workspace: Workspace) -> bool:
        return verify(task, reference, workspace, sandbox).value is True

    if (solved := play(task.solution)) is None:
        return Flaw.SOLUTION_CRASHES
    reference = replay(world, [record.call for record in solved.log])
    verdict = verify(task, reference, solved, sandbox).value
    if verdict is not True:
        return Flaw.SOLUTION_FAILS if verdict is False else Flaw.VERIFIER_CRASHES
    if passes(Workspace(world)):
        return Flaw.NOTHING_PASSES
    failures = [workspace for workspace in map(play, task.failures) if workspace and workspace.log]
    if len(failures) < len(task.failures):
        return Flaw.FAILURE_CRASHES
    if any(map(passes, failures)):
        return Flaw.FAILURE_PASSES
    answers = wrong_answers(world, reference) if scores_the_answer(task, reference) else ()
    if any(passes(workspace) for _, workspace in itertools.chain(answers, wrong_writes(world, reference))):
        return Flaw.MUTANT_PASSES
    if not uses_tools(world, reference):
        return Flaw.NO_TOOLS
    if (again := play(task.solution)) is None or again.log != solved.log or not passes(again):
        return Flaw.UNSTABLE
    return flaw_of_wording(world, task, reference) or reference


def uses_tools(world: World, reference: Reference) -> bool:
    has_effect = bool(reference.changes) or reference.answer is not None
    return has_effect and any(record.name != world.last_tool for record in reference.calls)
