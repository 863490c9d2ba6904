"""The grader as a reward function for other libraries' trainers. An undecided answer earns 0."""

from collections.abc import Mapping, Sequence
from typing import Any

from spicegym.dialects.reading import opens_a_thought, read_text
from spicegym.errors import InputError
from spicegym.rewards.math.grader import grade

Text = str | Sequence[Mapping[str, Any]]
_GOLD_COLUMNS = ("answer", "ground_truth", "solution")


def trl_reward(
    completions: Sequence[Text], prompts: Sequence[Text] | None = None, **columns: Any
) -> list[float]:
    """For `GRPOTrainer(reward_funcs=trl_reward)`. The data set has `answer`, `ground_truth` or `solution`."""
    golds = next((columns[name] for name in _GOLD_COLUMNS if name in columns), None)
    if golds is None:
        raise InputError(f"trl_reward needs a data set column named one of: {', '.join(_GOLD_COLUMNS)}.")
    return [
        float(grade(gold, _answer(completion, prompt), problem=_last(prompt, "user")) is True)
        for gold, completion, prompt in zip(golds, completions, prompts or [""] * len(golds), strict=True)
    ]


def verl_reward(
    data_source: str,
    solution_str: str,
    ground_truth: str,
    extra_info: Mapping[str, Any] | None = None,
    **_: Any,
) -> float:
    """For verl's `custom_reward_function`."""
    return float(
        grade(ground_truth, read_text(solution_str).text, problem=(extra_info or {}).get("question") or "")
        is True
    )


def _answer(completion: Text, prompt: Text) -> str:
    """A prompt that is text has been through its template, which may have opened a thought."""
    opened = isinstance(prompt, str) and opens_a_thought(prompt)
    return read_text(_last(completion, "assistant"), opened=opened).text


def _last(text: Text, role: str) -> str:
    if isinstance(text, str):
        return text
    content = next((message.get("content") for message in reversed(text) if message.get("role") == role), "")
    if isinstance(content, list):
        return "".join(part.get("text") or "" for part in content)
    return content or ""
