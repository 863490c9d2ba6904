"""Episodes that one stage plays and later ones learn from. Their file keeps token ids and hidden text."""

import itertools
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random
from typing import Any

from spicegym.agents.learners.learner import Learner
from spicegym.episodes import Episode, Group, Turn, scored
from spicegym.errors import InputError
from spicegym.llm.local.prefix_tree import Ids, shared_length
from spicegym.model import Tokens
from spicegym.recipes.collecting import Collect
from spicegym.recipes.training import Training
from spicegym.seeds import derive_seed

FORMAT = 1
_PLAIN_FIELDS = ("group", "role", "task", "seed", "last_observation", "truncated", "info", "hidden", "tools")


def gather(
    training: Training, stage: str, file: str, steps: int, collect: Collect, *, logged: bool = True
) -> list[Group]:
    """A stage that learns nothing, and keeps what it plays in `file`. `logged` adds it to episodes.jsonl."""
    path, world = training.folder.path / file, training.model.world
    sizes = training.position.memory.setdefault("file_sizes", {})

    def cut_to_checkpoint() -> None:
        size = path.stat().st_size if path.exists() else 0
        if size < sizes.get(file, 0):
            raise InputError(f"{path} has lost part of its episodes. Put it back, or start a new run.")
        if size:
            os.truncate(path, sizes.get(file, 0))

    def append(groups: Sequence[Group]) -> int:
        training.folder.append(file, [_packed(kept) for group in groups if (kept := scored(group))])
        return path.stat().st_size

    def collect_and_keep(step: int) -> Sequence[Group]:
        groups = collect(step)
        sizes[file] = world.on_leader(lambda: append(groups))
        return groups

    world.on_leader(cut_to_checkpoint)
    training.stage(stage, steps, None, collect_and_keep, logged=logged)
    return read_groups(training, path) if file in sizes else []


def read_groups(training: Training, path: Path) -> list[Group]:
    """A file that `gather` wrote, as if the run's model had just played it."""

    def read() -> list[Group]:
        groups = []
        try:
            with path.open("rb") as lines:
                for line in filter(bytes.strip, lines):
                    groups.append(_unpacked(json.loads(line), training, path))
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        except InputError:
            raise
        except (ValueError, LookupError, TypeError, OverflowError) as error:
            raise InputError(f"{path}, line {len(groups) + 1} is damaged ({error!r}).") from error
        return groups

    return training.model.world.on_leader(read)


def learn_from(
    training: Training,
    stage: str,
    steps: int,
    learner: Learner,
    groups: Sequence[Group],
    keep: Callable[[Episode], bool] = lambda episode: True,
    *,
    size: int,
    anneal: bool = False,
) -> None:
    """A stage that takes `size` of `groups` a step, in a new order each time round.

    With `anneal` the rate falls evenly, so that the last few groups do not decide the result.
    """
    size, (rates,) = min(size, len(groups)), learner.optimizer.param_groups
    peak = rates["lr"]

    def replay(step: int) -> list[Group]:
        rates["lr"] = peak * (1 - anneal * step / steps)
        epoch, place = divmod(step * size, len(groups))
        seeds = (derive_seed(training.settings.seed, stage, later) for later in (epoch, epoch + 1))
        order = itertools.chain.from_iterable(Random(seed).sample(groups, len(groups)) for seed in seeds)
        return list(itertools.islice(order, place, place + size))

    training.stage(
        stage, steps, learner, replay, keep=keep, describe=lambda _: {"sampled_tokens": 0}, logged=False
    )


def _packed(group: Group) -> dict[str, Any]:
    """A prompt is kept as the number of ids that it shares with the turn before it, and the rest."""
    episodes = []
    before: Ids = ()
    for episode in group:
        turns = []
        for turn in episode.turns:
            turns.append({key: getattr(turn, key) for key in ("observation", "action", "reward", "cut_off")})
            if tokens := turn.tokens:
                shared = shared_length(before, tokens.prompt)
                turns[-1]["ids"] = {"shared": shared, "prompt": tokens.prompt[shared:], "reply": tokens.reply}
                before = tokens.prompt + tokens.reply
        episodes.append({key: getattr(episode, key) for key in _PLAIN_FIELDS} | {"turns": turns})
    return {"format": FORMAT, "episodes": episodes}


def _unpacked(line: dict[str, Any], training: Training, path: Path) -> Group:
    if (found := line["format"]) != FORMAT:
        raise InputError(f"{path} has format {found!r}; this spicegym reads format {FORMAT}. Upgrade it.")
    model, sampling = training.model, training.settings.sampling()
    group = []
    before: Ids = ()
    for record in line["episodes"]:
        group.append(Episode(**{key: record[key] for key in _PLAIN_FIELDS}, sampling=sampling))
        for entry in record["turns"]:
            turn = Turn(entry["observation"], entry["action"], float(entry["reward"]), entry["cut_off"])
            group[-1].turns.append(turn)
            if ids := entry.get("ids"):
                prompt, reply = (*before[: ids["shared"]], *ids["prompt"]), tuple(ids["reply"])
                turn.tokens = Tokens(prompt, reply, (), 1.0, model.version, model.identity)
                before = prompt + reply
    return group
