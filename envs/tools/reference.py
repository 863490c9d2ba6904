"""What a task's own solution does, how much of that an agent has done, and whether a verifier accepts it."""

import functools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from spicegym.containers import Result, ToolError
from spicegym.envs.tools.actions import Call
from spicegym.envs.tools.matching import typed_like
from spicegym.envs.tools.tasks import ToolTask, answering
from spicegym.envs.tools.world import Changes, Record, Workspace, World, failure_of
from spicegym.errors import InfrastructureError, InputError

PROGRESS_SHARE = 0.5
"""What all the progress is worth. Success earns the rest."""

_ABSENT = object()
_DEFINITION = re.compile(r"def (\w+)\(\s*(\w*)[^,)]*(?:,\s*(\w*))?")


@dataclass(frozen=True, eq=False)
class Reference:
    calls: tuple[Record, ...]
    work: tuple[Record, ...]
    """`calls` without the one that ends the episode."""
    plan: tuple[Call, ...]
    """The steps that succeeded. A step makes several `calls` if it has calls among its arguments."""
    ends: tuple[int, ...]
    """How many of `calls` are done after each step."""
    answer: Any
    changes: Changes
    milestones: tuple[Changes, ...]
    """The part of `changes` that each writing call made."""
    touched: frozenset[str]
    """Every path that was changed, even if it was changed back."""
    writes: tuple[int, ...]
    """Which steps changed something."""

    def reached(self, changes: Changes) -> int:
        return sum(
            all(changes.get(path, _ABSENT) == value for path, value in milestone.items())
            for milestone in self.milestones
        )

    def allows(self, changes: Changes) -> bool:
        return changes.keys() <= self.touched

    def calls_done(self, log: Sequence[Record]) -> int:
        """Where to go on from. Reads are started again after a detour; writes are never made twice."""
        wanted, made = [record.call for record in self.calls], [record.call for record in log]
        if not self.touched:
            return next(n for n in range(len(wanted), -1, -1) if not n or made[-n:] == wanted[:n])
        for done, call in enumerate(wanted):
            if call not in made:
                return done
            made.remove(call)
        return len(wanted)


def replay(world: World, plan: Sequence[Call]) -> Reference:
    """A call that fails is skipped, as tau2 skips it."""
    workspace = Workspace(world)
    steps, ends, writes = [], [], []
    changes: Changes = {}
    for call in plan:
        try:
            workspace.make(call)
        except ToolError:
            continue
        steps.append(call)
        ends.append(len(workspace.log))
        before, changes = changes, workspace.changes
        paths = {**before, **changes}
        writes.append([p for p in paths if before.get(p, _ABSENT) != changes.get(p, _ABSENT)])
    return Reference(
        calls=tuple(workspace.log),
        work=tuple(record for record in workspace.log if record.name != world.last_tool),
        plan=tuple(steps),
        ends=tuple(ends),
        answer=workspace.answer,
        changes=changes,
        milestones=_milestones(writes, changes),
        touched=frozenset(path for paths in writes for path in paths),
        writes=tuple(index for index, paths in enumerate(writes) if paths),
    )


def _milestones(writes: Sequence[Sequence[str]], final: Changes) -> tuple[Changes, ...]:
    """A value that several calls change, such as a balance, is left out so that their order is free."""
    writers = Counter(path for paths in writes for path in paths)
    last_writer = {path: index for index, paths in enumerate(writes) for path in paths}
    found = []
    for index, paths in enumerate(writes):
        lasting = [path for path in paths if path in final and last_writer[path] == index]
        if own := [path for path in lasting if writers[path] == 1] or lasting:
            found.append({path: final[path] for path in own})
    return tuple(found)


@functools.lru_cache(maxsize=1024)
def reference_of(world: World, task: ToolTask, sandbox: str) -> Reference:
    plan = list(task.plan)
    if task.solution:
        with Workspace(world, sandbox) as workspace:
            result = workspace.run(task.solution)
        if result.status == "timeout":
            raise InfrastructureError(f"{task.where}: its solution ran out of time.")
        if result.status != "ok":
            raise InputError(f"{task.where}: its solution fails with these tools. {failure_of(result)}")
        plan = [record.call for record in workspace.log]
    if task.answer is not None:
        plan = [*(call for call in plan if call.name != world.last_tool), answering(task.answer)]
    reference = replay(world, plan)
    if task.answer is not None and reference.answer is None:  # Any answer would then pass.
        raise InputError(f"{task.where}: its answer cannot be submitted. Give a finite, shorter one.")
    if task.solution and reference.answer is None and not reference.changes and not task.verifier:
        raise InputError(
            f"{task.where}: its solution changes nothing and submits nothing. Call submit(value)."
        )
    return reference


def verify(task: ToolTask, reference: Reference, played: Workspace, sandbox: str) -> Result:
    """A verifier gets its own sandbox session and copy of the state. It passes the work by giving True."""
    variables = {"answer": typed_like(reference.answer, played.answer), "changes": played.changes}
    played.close()
    with Workspace(played.world, sandbox, played.state) as workspace:
        return workspace.run(_ending_in_a_verdict(task.verifier), variables)


@functools.lru_cache(maxsize=1024)
def check_verifier(world: World, task: ToolTask, reference: Reference, sandbox: str) -> None:
    """A file's task may never have met the filter, or may have been written for another state."""
    solved = Workspace(world)
    for record in reference.calls:
        solved.make(record.call)
    verdict = verify(task, reference, solved, sandbox)
    if verdict.status == "timeout":
        raise InfrastructureError(f"{task.where}: its verifier ran out of time.")
    if verdict.value is not True:
        cause = f"It gave {verdict.value!r:.80}." if verdict.status == "ok" else failure_of(verdict)
        raise InputError(f"{task.where}: the verifier rejects its solution. {cause}")
    if verify(task, reference, Workspace(world), sandbox).value is True:
        raise InputError(f"{task.where}: the verifier accepts doing nothing.")


def _ending_in_a_verdict(verifier: str) -> str:
    """A verifier that ends by defining a function has that function called."""
    outer = [line for line in verifier.splitlines() if line[:1].strip() and not line.startswith(("#", ")"))]
    if not (outer and (definition := _DEFINITION.match(outer[-1]))):
        return verifier
    name, *parameters = filter(None, definition.groups())
    arguments = ("changes" if parameter == "changes" else "answer" for parameter in parameters)
    return f"{verifier}\n{name}({', '.join(arguments)})"
