"""The dream stage's episodes: real tasks and the curriculum's, with spot checks in the real environment."""

import logging
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import TYPE_CHECKING

from spicegym.agents.learners.learner import Metrics
from spicegym.agents.rollout.pool import Assignment
from spicegym.episode import Episode, Group, by_group
from spicegym.errors import InfrastructureError
from spicegym.factory import EnvFactory
from spicegym.recipes import recorded
from spicegym.recipes.training import Training
from spicegym.runs.folder import EPISODES
from spicegym.seeds import derive_seed
from spicegym.world_models import ExperienceModel, replay, storage
from spicegym.world_models.curriculum import Curriculum
from spicegym.world_models.env import DreamGymEnv

if TYPE_CHECKING:
    from spicegym.recipes.dreamgym import Settings

_log = logging.getLogger("spicegym")
_TOLERATED_GAP = 0.1
_GAPS_KEPT = 48


class Dreaming:
    """What it must remember is in the run's checkpoint, so a resumed run draws the same tasks."""

    def __init__(self, training: Training, settings: "Settings", experience: ExperienceModel) -> None:
        self._settings, self._env, self._buffer = settings, training.train_env, experience.buffer
        self._position = training.position
        env, share = self._env, settings.variation_share
        if share and recorded.holds_out(env) and recorded.is_endless(env):
            _log.warning(
                f"{env.name} has endless tasks, so the curriculum adds none: one might be a test task."
            )
            share = 0
        self._curriculum = Curriculum(
            self._buffer,
            held_out=recorded.prompts_on("test", env) if share else (),
            writer=settings.task_writer,
            share=share,
            seed=settings.seed,
        )
        if state := self._position.memory.get("curriculum"):
            self._curriculum.restore(state)
        if settings.dreamed_examples and self._position.steps.get("dream"):
            played, _ = storage.read(training.folder.path / EPISODES)
            self._buffer.extend([steps for steps in played if steps[0].dreamed])
        arguments = {"env": env.source, "env_args": env.arguments, "curriculum": self._curriculum}
        self.runner = training.shared_runner(
            EnvFactory(DreamGymEnv),
            training.model,
            arguments | {"model": experience},
            seed=derive_seed(settings.seed, "dream"),
            ray=None,  # The experience model and the buffer live in this process.
        )

    def collect(self, step: int) -> list[Group]:
        settings, count = self._settings, self.runner.num_tasks
        numbers = range(step * settings.tasks_per_step, (step + 1) * settings.tasks_per_step)
        seeds = [self.runner.seed_for(number) for number in numbers]
        tasks: list[int | None] = [*self._curriculum.draw(len(numbers), numbers.start)]
        tasks += [seed % count if count else None for seed in seeds[len(tasks) :]]
        episodes = self.runner.play(
            [
                Assignment(str(number), task, seed, member)
                for number, task, seed in zip(numbers, tasks, seeds, strict=True)
                for member in range(settings.group_size)
            ]
        )
        groups = by_group(episodes)
        self._curriculum.observe(groups)
        self._position.memory["curriculum"] = self._curriculum.state()
        if settings.dreamed_examples:
            self._buffer.add(episodes)
        return groups

    def describe(self, episodes: Sequence[Episode]) -> Metrics:
        metrics: Metrics = {"real_steps": self._position.memory.get("real_steps", self._buffer.real_steps)}
        step, every = self._position.steps.get("dream", 0) + 1, self._settings.check_every
        is_due = every and (step % every == 0 or step == self._settings.steps)
        return metrics | (self._check(episodes) if is_due else {})

    def _check(self, episodes: Sequence[Episode]) -> Metrics:
        """Repeat one episode of each group in the real environment. Nothing is learned from that."""
        dreamed = list({episode.group: episode for episode in episodes}.values())
        try:
            real = replay(self._env.source, dreamed, env_args=self._env.arguments)
        except InfrastructureError as error:
            _log.warning(f"A check in the real environment was skipped. {error}")
            return {}
        pairs = [(dream, truth) for dream, truth in zip(dreamed, real, strict=True) if truth]
        if not pairs:
            return {}
        gaps = [*self._position.memory.get("gaps", []), *(d.reward - truth.reward for d, truth in pairs)]
        self._position.memory["gaps"] = gaps = gaps[-_GAPS_KEPT:]
        figures = {
            "dreamed_reward": fmean(dream.reward for dream, _ in pairs),
            "real_reward": fmean(truth.reward for _, truth in pairs),
            "checked_steps": sum(len(truth.turns) for _, truth in pairs),
        }
        _log.info(
            "the same actions earn {dreamed_reward:.2f} dreamed and {real_reward:.2f} real".format(**figures)
        )
        if have_parted(gaps):
            raise InfrastructureError(
                f"The dream pays {fmean(gaps):.2f} more than the real environment for the same actions: the "
                "policy is exploiting the experience model. Start again with more recorded_episodes or "
                "fit_steps, or a stronger experience_model."
            )
        return figures


def have_parted(gaps: Sequence[float]) -> bool:
    """Whether dreamed rewards exceed real ones by more than a little, and by more than chance."""
    return len(gaps) > 1 and fmean(gaps) > max(_TOLERATED_GAP, 2 * stdev(gaps) / len(gaps) ** 0.5)
