"""Running a Code-as-Task's verifier, away from the agent whose work it judges."""

import functools
import re

from spicegym.containers import Result
from spicegym.envs.tools.matching import typed_like
from spicegym.envs.tools.reference import Reference
from spicegym.envs.tools.tasks import ToolTask
from spicegym.envs.tools.workspace import Workspace, failure_of
from spicegym.envs.tools.world import World
from spicegym.errors import InfrastructureError, InputError

_DEFINITION = re.compile(r"def (\w+)\(\s*(\w*)[^,)]*(?:,\s*(\w*))?")


def verify(task: ToolTask, reference: Reference, played: Workspace, sandbox: str) -> Result:
    """The verifier gets a sandbox session and a copy of the state to itself. It passes by giving True."""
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
