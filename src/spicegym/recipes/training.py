"""The training loop over episodes. A recipe is a sequence of its stages and evaluations."""

import contextlib
import itertools
import logging
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from spicegym.agents.learners.grpo import GRPO
from spicegym.agents.learners.learner import Learner, Metrics
from spicegym.agents.rollout.opening import have_changed, is_bundled, opened
from spicegym.agents.rollout.runner import Runner
from spicegym.benchmarks.evaluation import play_tasks, summarise
from spicegym.benchmarks.evaluation.plan import assignments
from spicegym.episode import Episode, Group, keys_of, scored, warn_if_cut_off
from spicegym.errors import ContextOverflowError, InputError, SpicegymError
from spicegym.factory import EnvFactory
from spicegym.llm.local.model import LocalModel
from spicegym.llm.settings import ModelSettings, TrainableSettings
from spicegym.llm.specs import ModelSource, load
from spicegym.model import Model
from spicegym.recipes.collecting import Ahead, Collect, SharedRunner
from spicegym.recipes.config import Config
from spicegym.recipes.loop import Loop
from spicegym.recipes.metrics import measure
from spicegym.runs.fingerprints import changed
from spicegym.runs.folder import INITIAL_MODEL, RunFolder
from spicegym.seeds import derive_seed

_log = logging.getLogger("spicegym")
_IDLE_STEPS_BEFORE_WARNING = 5
_TASKS_CHECKED, _ENDLESS_TASKS_CHECKED = 200, 16
_SHARED_WITH_SECOND_MODELS = (
    *("precision", "device", "learner_gpus", "seed", "share_prefixes", "gradient_checkpointing"),
    *("lora_rank", "lora_modules"),
)


class Training(Loop):
    model: LocalModel

    def __init__(
        self,
        folder: RunFolder,
        model: LocalModel,
        config: Config,
        train_env: EnvFactory,
        test_env: EnvFactory | None,
    ) -> None:
        self.train_env, self.test_env = train_env, test_env
        self.eval_episodes: int | None = config.settings.eval_episodes
        """None plays each held-out task once."""
        self._runners = contextlib.ExitStack()
        super().__init__(folder, model, config, model.world)

    @property
    def warmed_up(self) -> Path:
        """Where the model is saved after a warm-up."""
        return self.folder.path / INITIAL_MODEL

    def second_model(self, name: str, source: str | Path, **changes: Any) -> LocalModel:
        """Another model to train, such as a critic. Open it on every resume, or checkpoints will lose it."""
        shared = {key: getattr(self.settings, key) for key in _SHARED_WITH_SECOND_MODELS}
        model = LocalModel(str(source), TrainableSettings.parse(shared | changes), self.model.world)
        self.keep(f"{name}-weights", model)
        return model

    def open(self, spec: ModelSource) -> Model:
        """A model that plays or judges and does not learn, on the run's device and with its time limits."""
        return load(spec, **self.settings.part(ModelSettings) | {"device": str(self.model.device)})

    def runner(self, purpose: str, player: ModelSource | None = None, **env_args: Any) -> Runner:
        """A runner on the training side. Each `purpose` draws its own order of tasks."""
        seed = derive_seed(self.settings.seed, purpose)
        return self._runners.enter_context(
            self.shared_runner(self.train_env, player or self.model, env_args, seed=seed)
        )

    def shared_runner(
        self, env: EnvFactory, player: ModelSource, env_args: dict[str, Any], **changes: Any
    ) -> Runner:
        """A runner for all the learner's processes, with the run's settings but for `changes`."""
        world, settings = self.model.world, self.settings.for_runner(**changes)
        players = 1 if self.model.sampler.is_remote or self.settings.ray else world.size
        return SharedRunner(
            world, players, env.source, self.open(player), env_args=env.arguments | env_args, **settings
        )

    def collect(self, runner: Runner, step: int, tasks: int, group_size: int, **options: bool) -> list[Group]:
        """The episodes of a stage's step, which are the same whether or not the run was resumed."""
        runner.groups_drawn = step * tasks
        return runner.collect(tasks, group_size, **options)

    def stage(
        self,
        name: str,
        steps: int,
        learner: Learner | None,
        collect: Collect,
        *,
        keep: Callable[[Episode], bool] = lambda episode: True,
        describe: Callable[[Sequence[Episode]], Metrics] = lambda episodes: {},
        logged: bool = True,
        open_ended: bool = False,
    ) -> None:
        """Learn from the episodes of `collect(step)` that `keep` accepts, or with no learner only play them.

        `describe` adds to the metrics. `logged` is whether the episodes go to episodes.jsonl.
        `open_ended` replies are meant to run into the token limit.
        """
        left = steps - self.position.steps.get(name, 0)
        idle_steps, overflows, warned = 0, 0, open_ended
        # Imitation never waits on the learner's own samples, so only RL plays ahead.
        plays_ahead = isinstance(learner, GRPO) and learner.model is self.model
        ahead = Ahead(collect, self.settings.steps_ahead * plays_ahead, steps)

        def take_step(step: int) -> tuple[Metrics, Sequence[Episode]]:
            nonlocal idle_steps, overflows, warned
            try:
                groups, overflows = ahead(step), 0
            except ContextOverflowError as error:
                # A few tasks that are too long must not stop the run for good.
                groups, overflows = [], overflows + 1
                if overflows == min(left, _IDLE_STEPS_BEFORE_WARNING) and not self.model.version:
                    raise
                _log.warning(f"A step was skipped. {error}")
            except SpicegymError:
                if self._unsaved:
                    self._save(learner)
                raise
            episodes = list(itertools.chain.from_iterable(groups))
            if learner or logged:  # A later stage may learn from a rewritten copy, which names no task.
                self.trained_on |= keys_of(episodes)
            metrics = measure(episodes) | (describe(scored(episodes)) if groups else {})
            kept = [list(filter(keep, group)) for group in groups]
            metrics |= learner.step(kept) if learner else {"loss": math.nan, "trained_tokens": 0}
            warned = warned or not logged or warn_if_cut_off(episodes, self.settings.max_new_tokens)
            idle_steps = 0 if metrics["trained_tokens"] or not learner else idle_steps + 1
            if idle_steps == _IDLE_STEPS_BEFORE_WARNING:
                _log.warning(
                    f"{idle_steps} steps in a row had nothing to learn from. Are the tasks too hard?"
                )
            return metrics, episodes if logged else []

        with contextlib.closing(ahead):
            self._loop(name, steps, learner, take_step)

    def evaluate(self, label: str, player: ModelSource | None = None, /, **env_args: Any) -> None:
        if self.test_env is None or label in self.position.evaluations:
            return
        if episodes := self.unseen(self.play_held_out(self.test_env, label, env_args, player)):
            self.add_evaluation(label, summarise(episodes))

    def play_held_out(
        self, env: EnvFactory, label: str, env_args: dict[str, Any], player: ModelSource | None = None
    ) -> list[Episode]:
        """Greedy play, on tasks that do not depend on the run's seed."""
        with self.shared_runner(env, player or self.model, env_args, seed=0, temperature=0.0) as runner:
            return play_tasks(runner, self.eval_episodes, f"held-out, {label}")

    def hand_over(self) -> None:
        self.model.sampler.hand_over(self.model.weights)

    def close(self) -> None:
        self._runners.close()

    def _check_inputs(self) -> None:
        counts = [side.count_tasks() for side in (self.train_env, self.test_env) if side]
        if (before := self.position.memory.setdefault("task_counts", counts)) != counts:
            raise InputError(
                f"This run's train and test sides had {before} tasks, and now have {counts}. "
                "Put its files back as they were, or start a new run."
            )
        self._check_own_tasks([side for side in (self.train_env, self.test_env) if side])

    def _check_own_tasks(self, sides: Sequence[EnvFactory]) -> None:
        """A user's environment may hold its tasks anywhere, so some are opened."""
        noted, timeout = self.position.memory.setdefault("task_keys", {}), self.settings.step_timeout
        for number, side in enumerate(sides):
            if is_bundled(side):
                continue
            count = side.count_tasks()
            work = assignments(count, 0, min(count or _ENDLESS_TASKS_CHECKED, _TASKS_CHECKED), samples=1)
            places = [(each.task, each.seed) for each in work]
            if (keys := noted.get(str(number))) is None:
                noted[str(number)] = [episode.task_key for episode in opened(side, places, timeout)]
            elif have_changed(side, {p: key for p, key in zip(places, keys, strict=True) if key}, timeout):
                raise changed(f"A task of {side.name}", self.folder.path)
