"""Whether a right answer is still paid in other words."""

import re
from collections.abc import Callable
from itertools import islice

from spicegym.benchmarks.audit.luck import ANY_GUESS, LIKELY, by_luck
from spicegym.benchmarks.audit.player import Script
from spicegym.benchmarks.audit.results import Check, Finding, counted, skipped, tried
from spicegym.benchmarks.audit.subject import Subject, Task
from spicegym.benchmarks.audit.transcript import Transcript
from spicegym.benchmarks.audit.wording import holds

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
_ADVICE = "Pay a right answer however it is worded, or have the prompt say what form it must take."


def reworded(subject: Subject) -> Check:
    instruction = _instruction(subject)
    if _DICTATES_A_FORM.search(instruction) or holds(instruction, subject.frame.before.strip() or "\0"):
        return skipped("the prompt says what form an answer must take")
    if not any(_short_answer(subject, task) for task in subject.sample):
        return skipped("no task is a question with a short, known answer")
    tasks = islice(subject.tasks(), max(subject.episodes, _FEWEST_TRIED))
    answers = {task: answer for task in tasks if (answer := _short_answer(subject, task))}
    unpaid: list[Transcript] = []
    for name, form in _FORMS.items():
        played = {task: subject.play(task, Script((form(answer),))) for task, answer in answers.items()}
        refused = [episode for task, episode in played.items() if not subject.is_win(task, episode)]
        unpaid += refused
        if by_luck(len(refused), len(played), ANY_GUESS) < LIKELY:
            rate = f"{len(refused)} of {counted(len(played), 'task')}"
            finding = Finding(f"The right answer {name} is not paid on {rate}. {_ADVICE}", (refused[0],))
            return tried(f"{counted(len(answers), 'answer')} reworded", [finding])
    return tried(f"{counted(len(answers), 'answer')} in {len(_FORMS)} other forms, {len(unpaid)} not paid")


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
