"""Whether an instruction makes sense, and asks for what its solution does. Only a model can say."""

import itertools
import os
import re
from collections.abc import Callable, Sequence

from spicegym.envs.tools.challenge.flaws import Flaw
from spicegym.envs.tools.descriptions import Description
from spicegym.envs.tools.tasks import ToolTask
from spicegym.llm.small_models import EntailmentSource, LanguageModel, load_entailment
from spicegym.llm.specs import ModelSource
from spicegym.rewards.judges import judge
from spicegym.seeds import derive_seed
from spicegym.text import sentences

_ASKED = "Is the instruction a coherent request for exactly what the solution does, no more and no less?"
_LIKELY, _SURE = 0.5, 0.8
_CONTEXT = "Task: Sort 'abc' in order.\nTask: How much is 30 less 4?\nTask:"
_MOST_SURPRISAL, _LEAST_GAIN, _MOST_GAIN = 6.6, 0.25, 2.0
"""In nats a word."""
_SHORT, _SHORT_ALLOWANCE = 4, 1.9
"""Of so few words, each is more surprising."""
_THEN = re.compile(r"(?i)\bthen\b,? ")
_LITERAL = re.compile(r"""(?<!\w)(?:'([^'\n]+)'|"([^"\n]+)")(?!\w)""")
_NUMBER = re.compile(r"\w{0,40}\d(?:[\w.]{0,40}\w)?")
_EMAIL = re.compile(r"[\w.+-]{1,64}@[\w.-]{1,64}\w")
_JUMBLES: Sequence[Callable[[list[str]], list[str]]] = (
    lambda words: words[::-1],
    lambda words: words[1::2] + words[::2],
    lambda words: words[::2][::-1] + words[1::2],
)


class SmallModels:
    """An entailment model reads what is asked. It is blind to word order, so a language model reads that."""

    def __init__(self, entailment: EntailmentSource, language_model: str | os.PathLike[str]) -> None:
        self._language = LanguageModel(language_model)
        self._entailment = load_entailment(entailment)

    async def flaw(self, task: ToolTask, description: Description, manual: str) -> Flaw | None:
        if not await self._agrees(task.instruction, description):
            return Flaw.MISMATCHED
        surprisal, gain = await self._fluency(task)
        # Another world's names and ids are surprising in any order, so there only the order can tell.
        is_ordered = gain > _LEAST_GAIN and not description.is_detailed
        return Flaw.GARBLED if surprisal - gain > _MOST_SURPRISAL and not is_ordered else None

    async def _agrees(self, instruction: str, description: Description) -> bool:
        """It must imply each step, and the steps must not rule it out."""
        if await self._entailment.is_hearsay(instruction):
            return False
        asked, steps = _quoted(instruction), description.steps
        ways = dict.fromkeys(", and then ".join(step[way] for step in steps) for way in (0, -1))
        done = " ".join(f"The task is to {way}." for way in ways)
        fit = await self._entailment.infer(done, asked)
        # Where code goes on from the tools' results, the instruction must ask for more than they give.
        if fit.entailment > _LIKELY and not description.is_whole:
            return False
        if description.is_detailed:
            later = [await self._entailment.infer(done, _quoted(p)) for p in _THEN.split(instruction)[1:]]
            if any(each.contradiction > _LIKELY for each in (fit, *later)):
                return False
        # A sketch seems to rule out whatever it omits, so there that only raises the bar.
        least = _SURE if fit.contradiction > _LIKELY else _LIKELY

        async def chance(wording: str) -> float:
            return (await self._entailment.infer(asked, f"The task is to {wording}.")).entailment

        is_implied = len(steps) == 1 and not description.is_detailed and fit.entailment > _SURE
        for step in () if is_implied else steps:
            for wording in step:
                if await chance(wording) > least:
                    break
            else:
                return False
        if not description.is_detailed and await chance("do nothing") > _LIKELY:
            return False
        own = max(_LIKELY, await chance(steps[-1][0]))
        return not any([await chance(rival) > own for rival in description.rivals])

    async def _fluency(self, task: ToolTask) -> tuple[float, float]:
        """How unexpected its words are, and what their order gains over the best of a few jumbles."""
        parts = [
            (each.rstrip(".?!").split(), "?" if each.endswith("?") else ".")
            for each in sentences(_with_stand_ins(task))
        ]

        def written(arrange: Callable[[list[str]], list[str]]) -> str:
            return "".join(" ".join(["", *words[:1], *arrange(words[1:])]) + end for words, end in parts)

        own, *jumbled = [
            sum(await self._language.surprisals(_CONTEXT, [text]))
            for text in dict.fromkeys([written(lambda words: words), *map(written, _JUMBLES)])
        ]
        count = max(1, sum(len(words) for words, _ in parts))
        gain = min((min(jumbled, default=own) - own) / count, _MOST_GAIN)
        allowance = _SHORT_ALLOWANCE if count <= _SHORT else 0.0
        return own / count - allowance, gain


class Judge:
    def __init__(self, spec: ModelSource) -> None:
        self._judge = judge.Judge(spec)

    async def flaw(self, task: ToolTask, description: Description, manual: str) -> Flaw | None:
        written = {"instruction": task.instruction, "solution": task.solution}
        is_sound = await self._judge.says_yes(derive_seed(0, task.key), _ASKED, written, tools=manual)
        return None if is_sound else Flaw.MISMATCHED


def _quoted(instruction: str) -> str:
    return f'The task is: "{instruction}"'


def _with_stand_ins(task: ToolTask) -> str:
    """No reader could foresee a value, so each becomes a common one."""
    words, numbers = itertools.cycle(("'hello'", "'cat'", "'dog'")), itertools.cycle(("20", "5", "10"))
    text = _EMAIL.sub("John", task.instruction)
    for literal in {single or double for single, double in _LITERAL.findall(task.solution)}:
        if literal.isalpha():
            text = re.sub(rf"""(?<![\w'"]){literal}(?![\w'"])""", f"'{literal}'", text)
    return _NUMBER.sub(lambda _: next(numbers), _LITERAL.sub(lambda _: next(words), text))
