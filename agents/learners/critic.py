"""SWEET-RL's critic (arXiv:2503.15478): a language model that reads the hidden text, and rates each turn."""

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from torch import Tensor

from spicegym.agents.learners.dpo import DPO
from spicegym.agents.learners.pairs import Pairing
from spicegym.agents.learners.turns import encoded, requests_of
from spicegym.episode import Episode, Group, clusters_of
from spicegym.errors import ContextOverflowError, InputError, check_format
from spicegym.intervals import interval
from spicegym.llm.local.model import LocalModel
from spicegym.llm.local.scoring import score_all
from spicegym.llm.settings import ModelSettings, TrainableSettings
from spicegym.model import Model, Reply, Request, Tokens

FORMAT = 1
WEIGHTS, DESCRIPTION = "critic", "critic.json"
_PREFACE = "The reference, which the assistant cannot see:\n{hidden}\n\n"
_TOKENS_A_PASS = 2048


class Critic:
    """The critic that a `sweet-rl` run trained. `settings` are a model's, such as `precision`."""

    def __init__(self, run: str | os.PathLike[str], **settings: Any) -> None:
        folder = Path(run).expanduser()
        folder = (
            folder.parent if (folder.parent / DESCRIPTION).is_file() and folder.name == WEIGHTS else folder
        )
        reference, self._sees_hidden = _read_description(folder)
        placed = TrainableSettings.parse(ModelSettings.parse(settings).model_dump())
        self._model = LocalModel(str(folder / WEIGHTS), placed)
        self._reference = self._model.frozen(reference)

    def score(self, episodes: Sequence[Episode]) -> list[list[float]]:
        """The advantage of each turn of each episode."""
        self._check_hidden([episode.hidden for episode in episodes])
        turns = [_episode_tokens(self._model, episode, self._sees_hidden) for episode in episodes]
        advantages = iter(self._advantages([tokens for own in turns for tokens in own]))
        return [[next(advantages) for _ in own] for own in turns]

    def score_replies(self, replies: Sequence[tuple[Request, Reply]]) -> list[float]:
        """The advantage of each reply to its request, which carries the hidden text."""
        self._check_hidden([request.hidden for request, _ in replies])
        return self._advantages(
            [_reply_tokens(self._model, request, reply, self._sees_hidden) for request, reply in replies]
        )

    def _check_hidden(self, texts: Sequence[str]) -> None:
        if self._sees_hidden and texts and not any(texts):
            raise InputError("This critic was trained to read hidden text, and this environment has none.")

    def _advantages(self, samples: Sequence[Tokens | None]) -> list[float]:
        """Equal replies are scored once, so that rounding cannot tell them apart."""
        distinct = [sample for sample in dict.fromkeys(samples) if sample]
        own, frozen = (score_all(m.network, distinct, _TOKENS_A_PASS) for m in (self._model, self._reference))
        values = {s: turn_advantage(*both).item() for s, *both in zip(distinct, own, frozen, strict=True)}
        return [values[sample] if sample else 0.0 for sample in samples]


class CriticLearner(DPO):
    """DPO in which a turn counts by its mean log-ratio, and the hidden text comes before the dialogue."""

    def __init__(self, model: Model, *, sees_hidden: bool = True, **options: Any) -> None:
        super().__init__(model, **options)
        self._sees_hidden = sees_hidden

    def _tokens(self, episode: Episode) -> list[Tokens]:
        return list(filter(None, _episode_tokens(self.model, episode, self._sees_hidden)))

    def _turn_value(self, logprobs: Tensor, reference_logprobs: Tensor) -> Tensor:
        return turn_advantage(logprobs, reference_logprobs)


def _episode_tokens(model: LocalModel, episode: Episode, sees_hidden: bool) -> list[Tokens | None]:
    return [
        _reply_tokens(model, replace(request, hidden=episode.hidden), t.reply, sees_hidden)
        for t, request in zip(episode.turns, requests_of(episode, model.sampling), strict=True)
    ]


def _reply_tokens(model: LocalModel, request: Request, reply: Reply, sees_hidden: bool) -> Tokens | None:
    """None for a turn past the critic's context, of which it has no opinion."""
    first, *later = request.messages
    if sees_hidden and request.hidden:
        first = {**first, "content": _PREFACE.format(hidden=request.hidden) + first["content"]}
    # The policy's limit leaves no room for the hidden text.
    shown = replace(request, messages=[first, *later], sampling=replace(request.sampling, max_context=None))
    try:
        return encoded(model, shown, reply)
    except ContextOverflowError:
        return None


def description(run: Path, reference: str, sees_hidden: bool) -> dict[str, Any]:
    """What critic.json holds. A reference inside the run is named from there, so that the run can move."""
    name = Path(reference).name if Path(reference).parent == run else reference
    return {"format": FORMAT, "reference": name, "sees_hidden": sees_hidden}


def _read_description(run: Path) -> tuple[str, bool]:
    path = run / DESCRIPTION
    try:
        saved = json.loads(path.read_bytes())
        check_format(path, saved["format"], FORMAT)
        reference, sees_hidden = str(saved["reference"]), bool(saved["sees_hidden"])
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{run} holds no critic. Give the folder of a sweet-rl run.") from None
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error!r}). Was it copied only in part?") from error
    return str(run / reference) if (run / reference).is_dir() else reference, sees_hidden


def turn_advantage(logprobs: Tensor, reference_logprobs: Tensor) -> Tensor:
    """SWEET-RL's. With a sum in place of the mean, the critic would favour short replies."""
    return (logprobs - reference_logprobs).mean()


def order_of_pairs(critic: Critic, groups: Sequence[Group], pairs: Pairing) -> dict[str, Any] | None:
    """How often the chosen episode has the higher sum of advantages. A tie counts half."""
    marks, tasks, winners = [], [], []
    for task, group in enumerate(groups):
        if not (own_pairs := pairs(group)):
            continue
        total = {id(episode): sum(own) for episode, own in zip(group, critic.score(group), strict=True)}
        for chosen, rejected in own_pairs:
            gap = total[id(chosen)] - total[id(rejected)]
            marks.append(float(gap > 0) if gap else 0.5)
            tasks.append(task)
            winners.append(chosen)
    if not marks:
        return None
    return {
        "in_order": fmean(marks),
        "ci95": interval(marks, clusters_of(winners)),
        "pairs": len(marks),
        "tasks": len(set(tasks)),
    }
