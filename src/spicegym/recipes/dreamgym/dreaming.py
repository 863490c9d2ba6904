"""Playing in the dream, and checking that it pays as the real environment does."""

import logging
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

from spicegym.agents.learners.learner import Metrics
from spicegym.agents.rollout.play import Assignment
from spicegym.episode import Episode, Group, by_group
from spicegym.errors import InfrastructureError
from spicegym.factory import EnvFactory
from spicegym.intervals import Estimate, rate_of
from spicegym.recipes.dreamgym.settings import Settings
from spicegym.runs.folder import EPISODES
from spicegym.seeds import derive_seed
from spicegym.training import recorded
from spicegym.training.loop import Training
from spicegym.world_models import ExperienceModel, replay, storage
from spicegym.world_models.analogy import AnalogyExperience
from spicegym.world_models.curriculum import Curriculum
from spicegym.world_models.env import DreamGymEnv
from spicegym.world_models.real import prompts_of

_TOLERATED_GAP = 0.1
_GAPS_KEPT = 48
_EPISODES_FOR_THE_PREMISE = 24

_log = logging.getLogger("spicegym")


class Dreaming:
    """The dream's episodes, of real tasks and the curriculum's, with spot checks in the real environment.

    What it must remember is in the run's checkpoint, so a resumed run draws the same tasks.
    """

    def __init__(self, training: Training, settings: Settings, experience: ExperienceModel) -> None:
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
        self._tasks: Sequence[int] = range(self.runner.num_tasks or 0)
        if isinstance(experience, AnalogyExperience) and self._tasks:
            # It cannot invent the pages of a task that is unlike any that it was shown.
            prompts, known = prompts_of(env.source, env_args=env.arguments), self._buffer.regularities.tasks
            self._tasks = [task for task in self._tasks if prompts[task] in known] or self._tasks

    def agreement(self) -> Estimate:
        """On the policy's own episodes, since those are where it could exploit the dream."""
        seeds = [self.runner.seed_for("premise", number) for number in range(_EPISODES_FOR_THE_PREMISE)]
        work = [Assignment(f"premise-{seed}", self._task_for(seed), seed) for seed in seeds]
        return agreement(self._beside_real(self.runner.play(work)))

    def collect(self, step: int) -> list[Group]:
        settings = self._settings
        numbers = range(step * settings.tasks_per_step, (step + 1) * settings.tasks_per_step)
        seeds = [self.runner.seed_for(number) for number in numbers]
        tasks: list[int | None] = [*self._curriculum.draw(len(numbers), numbers.start)]
        tasks += map(self._task_for, seeds[len(tasks) :])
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
        step, every = self._position.steps.get("dream", 0) + 1, self._settings.check_every
        is_due = every and (step % every == 0 or step == self._settings.steps)
        checked = self._check(episodes) if is_due else {}
        return {"real_steps": self._position.memory.get("real_steps", self._buffer.real_steps)} | checked

    def _task_for(self, seed: int) -> int | None:
        return self._tasks[seed % len(self._tasks)] if self._tasks else None

    def _beside_real(self, dreamed: Sequence[Episode]) -> list[tuple[Episode, Episode]]:
        """Each, with what its actions really do. Nothing is learned from that, but its steps are counted."""
        real = replay(self._env.source, dreamed, env_args=self._env.arguments)
        count_real_steps(self._position.memory, self._buffer.real_steps, list(filter(None, real)))
        return [(dream, truth) for dream, truth in zip(dreamed, real, strict=True) if truth]

    def _check(self, episodes: Sequence[Episode]) -> Metrics:
        """Repeat one episode of each group in the real environment."""
        try:
            pairs = self._beside_real(list({episode.group: episode for episode in episodes}.values()))
        except InfrastructureError as error:
            _log.warning(f"A check in the real environment was skipped. {error}")
            return {}
        if not pairs:
            return {}
        gaps = [*self._position.memory.get("gaps", []), *(d.reward - truth.reward for d, truth in pairs)]
        self._position.memory["gaps"] = gaps = gaps[-_GAPS_KEPT:]
        metrics = {
            "dreamed_reward": fmean(dream.reward for dream, _ in pairs),
            "real_reward": fmean(truth.reward for _, truth in pairs),
            "checked_steps": sum(len(truth.turns) for _, truth in pairs),
        }
        _log.info(
            "the same actions earn {dreamed_reward:.2f} dreamed and {real_reward:.2f} real".format(**metrics)
        )
        if have_parted(gaps):
            raise InfrastructureError(
                f"The dream pays {fmean(gaps):.2f} more than the real environment for the same actions: the "
                "policy is exploiting the experience model. Start again with more recorded_episodes or "
                "fit_steps, or a stronger experience_model."
            )
        return metrics


def agreement(pairs: Sequence[tuple[Episode, Episode]]) -> Estimate:
    """The share of dreamed episodes that are rightly called a success or not, and are not overpaid.

    Only those count that the dream pays or that really succeed, or a dream that pays nothing would agree.
    """
    at_stake = [(dream, truth) for dream, truth in pairs if dream.reward > 0 or truth.success]
    marks = [d.success == t.success and d.reward - t.reward <= _TOLERATED_GAP for d, t in at_stake]
    return rate_of(marks)


def have_parted(gaps: Sequence[float]) -> bool:
    """Whether dreamed rewards exceed real ones by more than a little, and by more than chance."""
    return len(gaps) > 1 and fmean(gaps) > max(_TOLERATED_GAP, 2 * stdev(gaps) / len(gaps) ** 0.5)


def count_real_steps(memory: dict[str, Any], recorded_steps: int, played: Sequence[Episode]) -> int:
    """Add these episodes' to the run's, which begin with its recording."""
    memory["real_steps"] = memory.get("real_steps", recorded_steps) + sum(len(e.turns) for e in played)
    return int(memory["real_steps"])
