"""The three things that GRPOTrainer asks for: a data set, a rollout function and a reward function."""

import functools
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, Self

import numpy as np

from spicegym.agents.rollout.play import Assignment
from spicegym.agents.rollout.runner import Runner
from spicegym.agents.trl.policy import TrainerPolicy
from spicegym.arguments import check_whole
from spicegym.episode import Episode, keys_of, refuse_held_out, scored
from spicegym.errors import InputError, require_extra
from spicegym.factory import EnvSource
from spicegym.runs.held_out import read_trained_on, write_trained_on

_ENDLESS_ROWS = 1000
_MOST_ROWS = 100_000
_ROW = re.compile(r"(?:task (\d+), )?seed (\d+)")
_NAMES_IN_TRL = {
    "max_new_tokens": "max_completion_length",
    "temperature": "temperature",
    "top_p": "top_p",
    "chat_template_kwargs": "chat_template_kwargs",
}


class Rollouts:
    """Plays `env` for a GRPOTrainer. `settings` are those of every run, except what GRPOConfig sets."""

    def __init__(self, env: EnvSource, *, env_args: Mapping[str, Any] | None = None, **settings: Any) -> None:
        require_extra("trl", "Training under TRL", "trl", "datasets", "torch")
        for ours, theirs in _NAMES_IN_TRL.items():
            if ours in settings:
                raise InputError(f"TRL sets {ours}. Pass {theirs} to GRPOConfig.")
        self._policy = TrainerPolicy()
        self._runner = Runner(env, self._policy, env_args=env_args, **settings)
        self._noted: set[int] = set()

    def dataset(self, rows: int | None = None) -> Any:
        """A row names a task and a seed, which its group shares. By default there is one for each task."""
        import datasets

        tasks = self._runner.num_tasks
        count = check_whole(
            "rows", min(tasks or _ENDLESS_ROWS, _MOST_ROWS) if rows is None else rows, least=1
        )
        # The rollout function sees no other column.
        prompts = [f"seed {self._runner.seed_for(row)}" for row in range(count)]
        if tasks:
            # Drawn, since a file's first tasks may all come from its first document.
            generator = np.random.default_rng(self._runner.seed_for("tasks"))
            drawn = generator.choice(tasks, min(count, tasks), replace=False)
            prompts = [f"task {task}, {seed}" for task, seed in zip(itertools.cycle(drawn), prompts)]
        return datasets.Dataset.from_dict({"prompt": prompts})

    def __call__(self, prompts: Sequence[object], trainer: Any) -> dict[str, Any]:
        """One episode for each prompt. They come already repeated, once for each member of a group."""
        self._policy.follow(trainer)
        episodes = self._runner.play([_assignment(prompt, member) for member, prompt in enumerate(prompts)])
        if trainer.model.training:  # TRL evaluates through this function too.
            self._admit(episodes, trainer)
        rows = [_sequence(episode, trainer.eos_token_ids) for episode in episodes]
        columns: dict[str, Any] = {key: [row[key] for row in rows] for key in rows[0]}
        # Only vLLM reports log-probabilities.
        return columns | {"episodes": episodes} | ({} if trainer.use_vllm else {"logprobs": None})

    @staticmethod
    def reward(
        episodes: list[Episode], log_metric: Callable[[str, float], None], **_: Any
    ) -> list[float | None]:
        """Each episode's total. One that failed gets None, which TRL leaves out of its group's baseline."""
        played = scored(episodes)
        log_metric("episodes/errors", 1 - len(played) / len(episodes))
        log_metric("episodes/success", fmean(episode.success for episode in played))
        log_metric("episodes/turns", fmean(len(episode.turns) for episode in played))
        log_metric("episodes/cut_off", fmean(episode.cut_off for episode in played))
        return [episode.reward if episode.error is None else None for episode in episodes]

    def _admit(self, episodes: Sequence[Episode], trainer: Any) -> None:
        """Note their tasks where the trainer saves its model, after any that the model came with."""
        refuse_held_out((episode.split for episode in episodes), "These episodes", allow_all=True)
        keys = keys_of(episodes) | (set() if self._noted else read_trained_on(trainer.model.name_or_path))
        (folder := Path(trainer.args.output_dir)).mkdir(parents=True, exist_ok=True)
        write_trained_on(folder, keys - self._noted, append=True)
        if not self._noted:
            model = trainer.model
            model.save_pretrained = functools.partial(_save_with_tasks, model.save_pretrained, folder)
        self._noted |= keys

    def close(self) -> None:
        """Close the environments."""
        self._runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _save_with_tasks(
    save: Callable[..., None], output: Path, save_directory: str, *arguments: Any, **options: Any
) -> None:
    """The record follows the model into whichever folder it is saved."""
    save(save_directory, *arguments, **options)
    if Path(save_directory).resolve() != output.resolve():
        write_trained_on(Path(save_directory), read_trained_on(output))


def _assignment(prompt: object, member: int) -> Assignment:
    found = _ROW.fullmatch(prompt) if isinstance(prompt, str) else None
    if found is None:
        raise InputError(f"The prompt {prompt!r:.60} names no episode. Use rollouts.dataset() as the data.")
    return Assignment(found[0], int(found[1]) if found[1] else None, int(found[2]), member)


def _sequence(episode: Episode, eos_ids: Sequence[int]) -> dict[str, Sequence[float]]:
    """The first prompt, then all that followed up to the end of the last reply. Only replies are trained."""
    eos = eos_ids[0]
    if episode.error is not None:
        return {"prompt_ids": [eos], "completion_ids": [eos], "env_mask": [0], "logprobs": [0.0]}
    turns = [turn.tokens for turn in episode.turns if turn.tokens]
    whole, start = turns[-1].prompt + turns[-1].reply, len(turns[0].prompt)
    # After a stop string, TRL would take a finished reply for a truncated one, and may drop the episode.
    if not episode.turns[-1].cut_off and whole[-1] not in eos_ids:
        whole += (eos,)
    mask, logprobs = [0] * len(whole), [0.0] * len(whole)
    for turn in turns:
        place = len(turn.prompt)
        mask[place : place + len(turn.reply)] = [1] * len(turn.reply)
        logprobs[place : place + len(turn.logprobs)] = turn.logprobs
    return {
        "prompt_ids": list(whole[:start]),
        "completion_ids": list(whole[start:]),
        "env_mask": mask[start:],
        "logprobs": logprobs[start:],
    }
