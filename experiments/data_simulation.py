"""Made-up input for every data recipe, and a script that answers their prompts. It is no model."""

import itertools
import json
import re
from collections.abc import Callable
from pathlib import Path
from random import Random

from spicegym.model import Message, Model, Reply, Request

_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
_VOCABULARY = ["".join(parts) for parts in itertools.product(_SYLLABLES, _SYLLABLES, _SYLLABLES[:6])]
# Zipf's law, so that texts share their common words as real ones do.
_FREQUENCIES = list(itertools.accumulate(1 / rank for rank in range(1, len(_VOCABULARY) + 1)))
_SUM = re.compile(r"(\d+) plus (\d+)")
_HARBOUR = re.compile(r"In (\d+) the council of (\w+ \w+) built")


def write_input(path: Path, rows: int) -> Path:
    """Each row serves as a seed task, a document and a topic."""
    rng = Random(0)
    with path.open("w", encoding="utf-8") as file:
        for number in range(rows):
            question, answer = _sum(rng)
            place = " ".join(rng.sample(_VOCABULARY, 2)).title()
            text = f"In {rng.randint(1000, 1999)} the council of {place} built a harbour. {_words(rng, 40)}"
            row = {"question": question, "answer": answer, "text": text, "topic": f"topic {number}"}
            file.write(json.dumps(row) + "\n")
    return path


def scripted(messages: list[Message]) -> str:
    """Mostly a sound reply, and now and then a wrong one. It depends on the prompt alone."""
    prompt = messages[-1]["content"]
    reply = next(reply for cue, reply in _REPLIES.items() if cue in prompt)
    return reply(messages[0]["content"] if "Try another angle" in prompt else prompt, Random(prompt))


class _Instant(Model):
    name = "simulated"

    async def reply(self, request: Request) -> Reply:
        return Reply(scripted(request.chat()))


instant = _Instant()
"""`scripted`, without the thread that a plain function is called on."""


def brevity(prompt: str, text: str) -> float:
    """As `quality`, since no model finds sense in these words."""
    return -len(text)


def follows(premise: str, hypothesis: str) -> bool:
    """As `entailment`."""
    return True


def _words(rng: Random, count: int) -> str:
    return " ".join(rng.choices(_VOCABULARY, cum_weights=_FREQUENCIES, k=count))


def _sum(rng: Random) -> tuple[str, int]:
    first, second = rng.randint(10, 9999), rng.randint(10, 9999)
    return f"Given {_words(rng, 24)}, what is {first} plus {second}?", first + second


def _task(prompt: str, rng: Random) -> str:
    question, answer = _sum(rng)
    return f"Plan: Another sum.\nQuestion: {question}\nAnswer: {answer + (rng.random() < 0.2)}"


def _total(prompt: str) -> int:
    return sum(map(int, _SUM.findall(prompt)[-1]))


def _solution(prompt: str, rng: Random) -> str:
    return rf"Adding the two gives \boxed{{{'x < ' * ('stay below' in prompt)}{_total(prompt)}}}."


def _challenge(prompt: str, rng: Random) -> str:
    year, place = _HARBOUR.findall(prompt)[0]
    return f"Question: In what year did the council of {place} build a harbour?\nAnswer: {year}"


def _rewrite(prompt: str, rng: Random) -> str:
    opening, _, rest = prompt.removeprefix("Draft: ").partition("\n")[0].partition(". ")
    names = ", ".join(rest.title().split()[: rng.randint(15, 40)])
    return f"Plan: Tidy it.\nRewrite: {opening}. It was used by {names}."


def _tags(prompt: str, rng: Random) -> str:
    named = rng.sample(["planning", "calculating", "checking", "deducing", "exploring"], rng.randint(1, 5))
    return f"Subject: {rng.choice(['algebra', 'algebra', 'geometry'])}\nStrategies: {', '.join(named)}"


_REPLIES: dict[str, Callable[[str, Random], str]] = {
    "grammatical question": lambda prompt, _: "VERDICT: YES",
    "Write a new task": _task,
    "write a new one like them": _task,
    "hard exam question": _task,
    "Put your final answer": _solution,
    "the answer only": lambda prompt, rng: str(_total(prompt) + (rng.random() < 0.4)),
    "Rate the document": lambda _, rng: (
        f"Completeness: 2\nDepth: {rng.randint(0, 2)}\nCorrectness: 1\nReasoning: 3"
    ),
    "Score the reply": lambda _, rng: f"<score>{rng.randint(0, 10)}</score>",
    "Say yes or no": lambda _, rng: "Yes" if rng.random() < 0.9 else "No",
    "Name one specific skill": lambda _, rng: f"Skill: {_words(rng, 4)}",
    "Write one problem": lambda _, rng: f"Problem: {_sum(rng)[0]} Which x stay below it?",
    "only tests recall": lambda prompt, _: prompt.rpartition("\n")[2],
    '"Strategies:"': _tags,
    "Draft: ": _rewrite,
    "Write one question that this passage answers": _challenge,
    "Try another angle": _challenge,
    "Give a short answer": lambda prompt, _: next(iter(_HARBOUR.findall(prompt)), ["Nobody knows."])[0],
    "": lambda _, rng: _words(rng, rng.randint(5, 30)),
}
