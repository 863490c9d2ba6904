"""Why a task is not kept. They stand in the order in which they are checked."""

from enum import Enum


class Flaw(Enum):
    """Each value is what the challenger is told."""

    MALFORMED = (
        "A task needs a Task, a Solution, a Verifier and three different Failure cases. "
        "The Task has at most 2,000 characters."
    )
    REPEATED = "That task has been written before."
    SOLUTION_CRASHES = "The solution does not run to its end."
    VERIFIER_CRASHES = "The verifier does not run, or gives neither True nor False."
    SOLUTION_FAILS = "The verifier rejects the solution."
    NOTHING_PASSES = "The verifier accepts doing nothing."
    FAILURE_CRASHES = "A failure case crashes or calls no tool, and so tests nothing."
    FAILURE_PASSES = "The verifier accepts a failure case."
    MUTANT_PASSES = "The verifier accepts a solution with another answer, another argument or another write."
    NO_TOOLS = "The solution uses no tool."
    UNSTABLE = "The solution does something else when it is run again."
    GIVES_AWAY = "The instruction spells out a call, or holds the answer."
    UNDERSPECIFIED = "The solution uses a value that is not in the instruction, and that it did not look up."
    OFF_LEAD = (
        "The task is not about what the prompt's last line asks for, or uses other tools than it names."
    )
    HELD_OUT = "That is one of the environment's test tasks, in other words."
    MISMATCHED = "The instruction does not ask for what the solution does."
    GARBLED = "The instruction is not written in sentences."
    TOO_HARD = "The executor never solved it."
    TOO_EASY = "The executor solved it every time."

    @property
    def label(self) -> str:
        return self.name.lower()
