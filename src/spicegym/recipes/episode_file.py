"""A file of groups of episodes, with their token ids and hidden text."""

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from spicegym.episode import Episode, Group, scored
from spicegym.errors import InputError, check_format
from spicegym.llm.local.prefix_tree import Ids, shared_length
from spicegym.model import Tokens
from spicegym.recipes.training import Training
from spicegym.runs.codec import SavedTurn

FORMAT = 1
_PLAIN_FIELDS = ("group", "role", "task", "seed", "last_observation", "truncated", "info", "hidden", "tools")
_OPTIONAL_FIELDS = ("tool_manual", "split", "source", "task_key")


class EpisodeFile:
    """It holds exactly what the checkpoint knows of."""

    def __init__(self, training: Training, name: str) -> None:
        self._training, self._name, self._path = training, name, training.folder.path / name
        self._sizes = training.position.memory.setdefault("file_sizes", {})
        training.model.world.on_leader(self._cut_to_checkpoint)

    def append(self, groups: Sequence[Group]) -> Sequence[Group]:
        def write() -> int:
            self._training.folder.append(self._name, [_packed(kept) for g in groups if (kept := scored(g))])
            return self._path.stat().st_size

        self._sizes[self._name] = self._training.model.world.on_leader(write)
        return groups

    def read(self, as_sampled: bool = False) -> list[Group]:
        return read_groups(self._training, self._path, as_sampled) if self._name in self._sizes else []

    def _cut_to_checkpoint(self) -> None:
        size, known = self._path.stat().st_size if self._path.exists() else 0, self._sizes.get(self._name, 0)
        if size < known:
            raise InputError(f"{self._path} has lost part of its episodes. Put it back, or start a new run.")
        if size:
            os.truncate(self._path, known)


def read_groups(training: Training, path: Path, as_sampled: bool = False) -> list[Group]:
    """A file that `gather` wrote, as if the run's model had just played it, or else with its own numbers."""

    def read() -> list[Group]:
        groups = []
        try:
            with path.open("rb") as lines:
                for line in filter(bytes.strip, lines):
                    groups.append(_unpacked(json.loads(line), training, path, as_sampled))
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        except InputError:
            raise
        except (ValueError, LookupError, TypeError, OverflowError) as error:
            raise InputError(f"{path}, line {len(groups) + 1} is damaged ({error!r}).") from error
        return groups

    return training.model.world.on_leader(read)


def _packed(group: Group) -> dict[str, Any]:
    """A prompt is kept as the number of ids that it shares with the turn before it, and the rest."""
    episodes = []
    before: Ids = ()
    for episode in group:
        turns = []
        for turn in episode.turns:
            turns.append(turn.record())
            if tokens := turn.tokens:
                shared = shared_length(before, tokens.prompt)
                turns[-1]["ids"] = {"shared": shared, "prompt": tokens.prompt[shared:], "reply": tokens.reply}
                turns[-1]["drawn"] = {
                    key: getattr(tokens, key) for key in ("logprobs", "temperature", "version")
                }
                before = tokens.prompt + tokens.reply
        episodes.append({key: getattr(episode, key) for key in _PLAIN_FIELDS} | {"turns": turns})
        episodes[-1] |= {key: value for key in _OPTIONAL_FIELDS if (value := getattr(episode, key))}
    return {"format": FORMAT, "episodes": episodes}


def _unpacked(line: dict[str, Any], training: Training, path: Path, as_sampled: bool) -> Group:
    check_format(path, line["format"], FORMAT)
    model, sampling = training.model, training.settings.sampling()
    group = []
    before: Ids = ()
    for record in line["episodes"]:
        keys = (*_PLAIN_FIELDS, *record.keys() & _OPTIONAL_FIELDS)
        group.append(Episode(**{key: record[key] for key in keys}, sampling=sampling))
        for entry in record["turns"]:
            tokens = None
            if ids := entry.get("ids"):
                prompt, reply = (*before[: ids["shared"]], *ids["prompt"]), tuple(ids["reply"])
                tokens = Tokens(prompt, reply, (), 1.0, model.version, model.identity)
                if as_sampled:
                    tokens = replace(
                        tokens, **entry["drawn"] | {"logprobs": tuple(entry["drawn"]["logprobs"])}
                    )
                before = prompt + reply
            group[-1].turns.append(replace(SavedTurn.model_validate(entry).as_turn(), tokens=tokens))
    return group
