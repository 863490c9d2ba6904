"""The one training loop. A step collects episodes, updates the weights, logs, and now and then saves.

`Training` is what a recipe is given. `Loop` is the part of it that needs no environment.
"""

import contextlib
import functools
import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from torch import Tensor

from spicegym.agents.learners.advantages import rewards_differ
from spicegym.agents.learners.grpo import GRPO
from spicegym.agents.learners.learner import Learner, Metrics
from spicegym.agents.rollout.runner import Runner
from spicegym.benchmarks.evaluation.plan import TASK_FILES, Plan, without_trained_tasks
from spicegym.benchmarks.evaluation.playing import draw, play_tasks
from spicegym.benchmarks.evaluation.summary import labels_of, summarise
from spicegym.benchmarks.report import write_report
from spicegym.envs.composed.judged import TRUE_REWARD
from spicegym.episode import Episode, Group, grouped_by, keys_of, mean_parts, scored, warn_if_cut_off
from spicegym.errors import ContextOverflowError, InputError, SpicegymError
from spicegym.factory import EnvFactory
from spicegym.llm.local.model import LocalModel
from spicegym.llm.local.world import World
from spicegym.llm.settings import ModelSettings, TrainableSettings
from spicegym.llm.specs import ModelSource, load
from spicegym.model import Model
from spicegym.progress import progress
from spicegym.runs.codec import SavedEpisode, read_records, validated
from spicegym.runs.folder import EVALUATIONS, INITIAL_MODEL, METRICS, PROGRESS, RunFolder
from spicegym.seeds import derive_seed
from spicegym.settings import OF_AGENT
from spicegym.training import checkpoint
from spicegym.training.ahead import playing_ahead
from spicegym.training.checkpoint import Optimising, Trainee
from spicegym.training.settings import Config
from spicegym.training.splits import Splits, ValidationTasks, check_unchanged, unseen_split
from spicegym.training.state import UNSEEN, RunState
from spicegym.training.validation import validating

Collect = Callable[[int], Sequence[Group]]
"""From a step's number to its groups, which must be the same whether or not the run was resumed."""
Describe = Callable[[Sequence[Episode]], Metrics]
Schedule = Callable[[int, int], float]
"""From a step and the number of steps to a share of the peak learning rate."""
SCHEDULES: dict[str, Schedule] = {
    "constant": lambda step, steps: 1.0,
    "linear": lambda step, steps: 1 - step / steps,
    "cosine": lambda step, steps: (1 + math.cos(math.pi * step / steps)) / 2,
}
_SECONDS_BETWEEN_REPORTS = 60
_IDLE_STEPS_BEFORE_WARNING = 5
_STEPS_BETWEEN_ROUNDS = 1_000_003  # A resampling round takes the tasks of a step that no run reaches.
_SHARED_WITH_SECOND_MODELS = (
    *("precision", "device", "learner_gpus", "seed", "share_prefixes", "gradient_checkpointing"),
    *("lora_rank", "lora_modules", "memory_gb", "offload"),
)
_log = logging.getLogger("spicegym")


class Loop(RunState):
    """Running a recipe again on the same folder skips whatever its checkpoint already holds."""

    def __init__(self, folder: RunFolder, model: Trainee, config: Config[Any], world: World) -> None:
        super().__init__(folder, model, config, world)
        self._callbacks = self.settings.open_callbacks()
        self._stages_run: set[str] = set()
        self._next_report = 0.0

    def fit(self, name: str, steps: int, learner: Optimising, learn: Callable[[int], Metrics]) -> None:
        """A stage without episodes. `learn(step)` updates the weights, by nothing but them and `step`."""
        unplayed = {"mean_reward": math.nan, "sampled_tokens": 0}
        self._loop(name, steps, learner, lambda step: (unplayed | learn(step), ()))

    def _loop(
        self,
        name: str,
        steps: int,
        learner: Optimising | None,
        take_step: Callable[[int], tuple[Metrics, Sequence[Episode]]],
        validate: Callable[[], Metrics] = dict,
    ) -> None:
        """`take_step(step)` gives its metrics and the episodes to log."""
        done = self._steps_done_of(name, steps)
        if done < steps:
            earlier = self.steps_done - done
            if done and learner:
                learner.load_optimizer_state(checkpoint.load_part(self.folder, "optimizer"))
            self.world.on_leader(self._cut_evaluations)
            self.report_progress()
            with progress(name, steps, done) as advance:
                for step in range(done, steps):
                    started = time.perf_counter()
                    metrics, episodes = take_step(step)
                    self.position.steps[name] = step + 1
                    seconds = time.perf_counter() - started
                    line = {"step": earlier + step + 1, "stage": name, "seconds": seconds}
                    line |= metrics | validate()
                    self._record(line, episodes)
                    if step + 1 == steps or (step + 1) % self.settings.checkpoint_every == 0:
                        self._save(learner)
                    self.report_progress()
                    self._call_back(line, episodes, learner)
                    advance(_progress_note(metrics, learns=learner is not None))
        if learner:
            learner.free_memory()

    def lr_share(self, step: int, steps: int, usual: Schedule = SCHEDULES["constant"]) -> float:
        """The share of the peak learning rate. The recipe's `usual` schedule holds unless one was set."""
        rising, chosen = self.settings.lr_warmup_steps, self.settings.lr_schedule
        if step < rising:
            return (step + 1) / rising
        return (SCHEDULES[chosen] if chosen else usual)(step - rising, steps - rising)

    def never_trained_on(self, episodes: Sequence[Episode]) -> list[Episode]:
        """Those that a held-out result may count."""
        allowed = self.settings.allow_trained_tasks
        return without_trained_tasks(episodes, frozenset() if allowed else self.trained_on)

    def _steps_done_of(self, stage: str, steps: int) -> int:
        done = self.position.steps.get(stage, 0)
        if stage in self._stages_run:
            raise InputError(f"The recipe has two stages named {stage!r}. Give each a name of its own.")
        if done > steps:
            raise InputError(
                f"This run has already done {done} steps of {stage}; it cannot go back to {steps}."
            )
        if done < steps and self.is_past(stage):
            raise InputError(
                f"This run has gone on from {stage}, which cannot grow from {done} steps to {steps}."
            )
        self._stages_run.add(stage)
        return done

    def _record(self, line: Mapping[str, Any], episodes: Sequence[Episode]) -> None:
        def write() -> None:
            self.folder.append_episodes(episodes, {"step": line["step"], "stage": line["stage"]})
            self.folder.append(METRICS, [line])
            if self._trackers.services:
                self._trackers.log_step(line)

        self.world.on_leader(write)
        self._unsaved = True

    def report_progress(self, now: bool = False) -> None:
        """Write the report, about once a minute, but never for more than a fiftieth of the run's time."""
        started = time.monotonic()
        if self.world.is_leader and (now or started >= self._next_report):
            with contextlib.suppress(Exception):  # The run goes on, and its last report says what is wrong.
                self.folder.write_json(PROGRESS, self.summary())
                write_report(self.folder.path)
            self._next_report = started + max(_SECONDS_BETWEEN_REPORTS, 50 * (time.monotonic() - started))

    def _call_back(
        self, line: Mapping[str, Any], episodes: Sequence[Episode], learner: Optimising | None
    ) -> None:
        offered = {"episodes": episodes, "training": self}
        try:
            for callback, wanted in self._callbacks if self.world.is_leader else ():
                callback(dict(line), **{name: offered[name] for name in wanted})
        except Exception:
            if self._unsaved and self.world.size == 1:  # Other processes would have to take part.
                self._save(learner)
            raise


class Training(Loop):
    """A run as its recipe sees it: a policy, an environment's splits, and stages of steps."""

    model: LocalModel
    """The policy."""

    def __init__(self, folder: RunFolder, model: LocalModel, config: Config[Any], splits: Splits) -> None:
        self.train_env, self.test_env = splits
        self.eval_episodes: int | None = config.settings.eval_episodes
        """None plays each test task once."""
        self._runners = contextlib.ExitStack()
        self._eval_args: dict[str, Any] = {}
        self._read_tests = functools.cache(lambda: self.world.on_leader(lambda: _tests_in(folder)))
        super().__init__(folder, model, config, model.world)
        validates = self.settings.validates_every
        self.validation = ValidationTasks(self.train_env, self.settings) if validates else None

    def stage(
        self,
        name: str,
        steps: int,
        learner: Learner | None,
        collect: Collect,
        *,
        select: Callable[[Episode], bool] = lambda episode: True,
        describe: Describe | None = None,
        schedule: Schedule = SCHEDULES["constant"],
        preparatory: bool = False,
        logged: bool = True,
        open_ended: bool = False,
    ) -> None:
        """Learn from the episodes of `collect(step)` that `select` accepts, or with no learner only play.

        `describe` adds to the metrics. The run's own learning-rate schedule and validation apply unless the
        stage is `preparatory` or trains another model. `logged` is whether the episodes go to
        episodes.jsonl. `open_ended` replies are meant to run into the token limit.
        """
        trains_policy = learner is not None and learner.model is self.model
        is_main, is_rl = trains_policy and not preparatory, isinstance(learner, GRPO)
        every = self.settings.validates_every if is_main and self.validation else 0
        rounds = getattr(self.settings, "resample_rounds", 0) if is_rl else 0
        play = functools.partial(self._play_step, collect, rounds)
        # Imitation never waits on the learner's own samples, so only RL plays ahead.
        ahead = self.settings.steps_ahead if is_rl and trains_policy else 0
        peak = learner.learning_rate if learner else 0.0
        left = steps - self.position.steps.get(name, 0)
        idle_steps, overflows, warned = 0, 0, open_ended or not logged

        def take_step(step: int) -> tuple[Metrics, Sequence[Episode]]:
            nonlocal idle_steps, overflows, warned
            try:
                (groups, spare), overflows = batches(step), 0
            except ContextOverflowError as error:
                # A few tasks that are too long must not stop the run for good.
                groups, spare, overflows = [], [], overflows + 1
                if overflows == min(left, _IDLE_STEPS_BEFORE_WARNING) and not self.model.version:
                    raise
                _log.warning(f"A step was skipped. {error}")
            except SpicegymError:
                if self._unsaved:
                    self._save(learner)
                raise
            episodes = [episode for group in groups + spare for episode in group]
            if learner or logged:  # A later stage may learn from a rewritten copy, which names no task.
                self.trained_on |= keys_of(episodes)
            described = describe(scored(episodes)) if describe and groups else {}
            metrics = measure(episodes) | {
                k: v.item() if isinstance(v, Tensor) else v for k, v in described.items()
            }
            if rounds:
                metrics["resampled_groups"] = len(spare)
            if learner:
                share = self.lr_share(step, steps, schedule) if is_main else schedule(step, steps)
                metrics["learning_rate"] = learner.learning_rate = peak * share
                metrics |= learner.step([list(filter(select, group)) for group in groups])
                idle_steps = 0 if metrics["trained_tokens"] else idle_steps + 1
            else:
                metrics |= {"loss": math.nan, "trained_tokens": 0}
            warned = warned or warn_if_cut_off(episodes, self.settings.max_new_tokens)
            if idle_steps == _IDLE_STEPS_BEFORE_WARNING:
                _log.warning(
                    f"{idle_steps} steps in a row had nothing to learn from. Are the tasks too hard?"
                )
            return metrics, episodes if logged else []

        with (
            playing_ahead(play, ahead, steps, every) as batches,
            validating(self, name, steps, every, self._validation_means) as validate,
        ):
            self._loop(name, steps, learner, take_step, validate)
        if learner:
            learner.learning_rate = peak  # Another stage may use it.

    def _play_step(self, collect: Collect, rounds: int, step: int) -> tuple[list[Group], list[Group]]:
        """The groups to learn from, and those that resampling left over, as in DAPO (arXiv:2503.14476)."""

        def play(number: int) -> list[Group]:
            groups = list(collect(number))
            if any(isinstance(group, Episode) for group in groups):
                raise InputError("collect must return a list of groups, each of which is a list of episodes.")
            withheld = self.validation
            return [group for group in groups if not any(map(withheld.holds, group))] if withheld else groups

        groups = play(step)
        size = len(groups)
        for extra in range(1, rounds + 1):
            if sum(map(rewards_differ, groups)) >= size:
                break
            groups += play(step + extra * _STEPS_BETWEEN_ROUNDS)
            groups.sort(key=rewards_differ, reverse=True)
        return groups[:size], groups[size:]

    def batches(
        self,
        runner: Runner,
        tasks: int | None = None,
        group_size: int | None = None,
        *,
        same_seed: bool = True,
    ) -> Collect:
        """For `stage`: each step plays a group on each of the next tasks, by default as the settings say."""
        tasks, group_size = tasks or self.settings.tasks_per_step, group_size or self.settings.group_size

        def collect(step: int) -> list[Group]:
            runner.groups_drawn = step * tasks
            return runner.collect(tasks, group_size, same_seed=same_seed)

        return collect

    def runner(self, purpose: str = "grpo", player: ModelSource | None = None, **env_args: Any) -> Runner:
        """A runner on the training split, by default of the policy. Each `purpose` has its own order."""
        return self._runners.enter_context(self.passing_runner(purpose, player, **env_args))

    def passing_runner(self, purpose: str, player: ModelSource | None = None, **env_args: Any) -> Runner:
        """A `runner` that the caller closes."""
        seed = derive_seed(self.settings.seed, purpose)
        runner = self.shared_runner(self.train_env, player or self.model, env_args, seed=seed)
        if self.validation and self.validation.out_of == runner.num_tasks:
            runner.skipped_tasks = self.validation.numbers
        return runner

    def shared_runner(
        self, env: EnvFactory, player: ModelSource, env_args: dict[str, Any], **changes: Any
    ) -> Runner:
        """A runner for all the learner's processes, with the run's settings but for `changes`."""
        settings = self.settings.for_runner(**changes) | ({} if self.world.is_leader else {"ray": None})
        if player is not self.model:  # An expert plays the environment itself.
            settings = {key: value for key, value in settings.items() if key not in OF_AGENT}
        runner = Runner(env.source, self.open(player), env_args=env.arguments | env_args, **settings)
        if self.world.size > 1:
            plays_elsewhere = self.model.sampler.is_remote or self.settings.ray
            runner.share_with(self.world, players=1 if plays_elsewhere else self.world.size)
        return runner

    def open(self, spec: ModelSource) -> Model:
        """A model that plays or judges and does not learn, on the run's device and with its time limits."""
        return load(spec, **self.settings.part(ModelSettings) | {"device": str(self.model.device)})

    def second_model(self, name: str, source: str | Path, **changes: Any) -> LocalModel:
        """Another model to train, such as a critic. Open it on every resume, or checkpoints will lose it."""
        shared = {key: getattr(self.settings, key) for key in _SHARED_WITH_SECOND_MODELS}
        model = LocalModel(str(source), TrainableSettings.parse(shared | changes), self.world)
        self.add_model(f"{name}-weights", model)
        return model

    @property
    def warmed_up(self) -> Path:
        """Where the model is saved after a warm-up."""
        return self.folder.path / INITIAL_MODEL

    def evaluate(self, label: str, player: ModelSource | None = None, /, **env_args: Any) -> None:
        """Measure the policy on the test split, and on any unseen split, once for each `label`."""
        # Validation plays in the same way, but must never be pointed at other tasks.
        if env_args.keys().isdisjoint(("split", *TASK_FILES)):
            self._eval_args = env_args
        if self.test_env is None or label in self.position.evaluations:
            return
        if episodes := self.never_trained_on(self.play_test(self.test_env, label, env_args, player)):
            self.add_evaluation(label, summarise(episodes))
            if env := unseen_split(self.test_env, env_args, self.settings):
                self._evaluate_unseen(env, label, env_args, player or self.model)

    def _evaluate_unseen(
        self, env: EnvFactory, label: str, env_args: dict[str, Any], player: ModelSource
    ) -> None:
        count, stage = self.settings.unseen_episodes or self.eval_episodes, f"unseen, {label}"
        try:
            with self.shared_runner(env, player, env_args, seed=0, temperature=0.0) as runner:
                played = play_tasks(runner, count, stage)
        except ContextOverflowError as error:  # A context that fits the run's own tasks is enough to go on.
            _log.warning(f"The unseen split is not measured. {error}")
            return
        if episodes := self.never_trained_on(self._logged(played, stage)):
            result = self.position.memory.setdefault(UNSEEN, {})[label] = summarise(episodes).as_dict()
            self._trackers.log_held_out(self.steps_done, result, UNSEEN)
            _log.info(f"success on unseen kinds of task, {label}: {result['success_rate']:.1%}")

    def play_test(
        self, env: EnvFactory, label: str, env_args: dict[str, Any], player: ModelSource | None = None
    ) -> list[Episode]:
        """Greedy play, on tasks that do not depend on the run's seed."""
        with self.shared_runner(env, player or self.model, env_args, seed=0, temperature=0.0) as runner:
            episodes = play_tasks(runner, self.eval_episodes, f"held-out, {label}")
        return self._logged(episodes, f"test, {label}")

    def play_plan(self, plan: Plan, label: str) -> list[Episode]:
        """The tasks and seeds that `eval` plays of a suite, at its temperature and limit on tokens."""
        own = plan.settings.model_dump(include={"seed", "temperature", "max_new_tokens"})
        with self.shared_runner(plan.factory, self.model, {}, **own) as runner:
            work = draw(runner, plan.episodes, plan.samples)
            with progress(label, len(work)) as advance:
                return self._logged(runner.play(work, advance), f"test, {label}")

    def tested(self, label: str) -> list[Episode]:
        """The episodes of a test, from the log, since a resumed run does not play its earlier tests again."""
        return self._read_tests().get(f"test, {label}", [])

    def _logged(self, episodes: list[Episode], stage: str) -> list[Episode]:
        self._read_tests.cache_clear()
        where = {"step": self.steps_done, "stage": stage}
        if self.world.is_leader:  # Not `on_leader`, as this may be the thread that plays ahead.
            self._cut_evaluations()
            self.folder.append_episodes(episodes, where, EVALUATIONS)
        return episodes

    def _validation_means(self) -> Metrics:
        tasks, env = self.validation, self.train_env
        assert tasks
        with self.shared_runner(env, self.model, self._eval_args, seed=0, temperature=0.0) as runner:
            episodes = scored(self._logged(runner.play(tasks.work), "validation"))
        seen = tasks.keys & self.trained_on  # The starting model may have met some of them.
        return _means([episode for episode in episodes if episode.task_key not in seen] or episodes)

    def hand_over(self) -> None:
        """Leave any server with the final weights."""
        self.model.sampler.hand_over(self.model.weights)

    def close(self) -> None:
        """Close the runners."""
        self._runners.close()

    def _check_inputs(self) -> None:
        envs = [env for env in (self.train_env, self.test_env) if env]
        counts = [env.count_tasks() for env in envs]
        if (before := self.position.memory.setdefault("task_counts", counts)) != counts:
            raise InputError(
                f"This run's train and test splits had {before} tasks, and now have {counts}. "
                "Put its files back as they were, or start a new run."
            )
        check_unchanged(envs, self.position.memory, self.folder.path, self.settings.step_timeout)


def _tests_in(folder: RunFolder) -> dict[str, list[Episode]]:
    stages: dict[str, list[Episode]] = {}
    for line, where in read_records(folder.path / EVALUATIONS):
        if line["stage"].startswith("test"):
            stages.setdefault(line["stage"], []).append(validated(SavedEpisode, line, where).as_episode())
    return stages


def measure(episodes: Sequence[Episode]) -> Metrics:
    """What a step's episodes add to its line of metrics.jsonl."""
    kept = scored(list(episodes))
    # Each role has rewards of its own scale, so the means are for the role that the runner played.
    own = [episode for episode in kept if episode.role == kept[0].role]
    metrics = _means(own)
    for env, part in grouped_by(own, "environment").items():
        metrics |= {f"{name}/{env}": value for name, value in _means(part).items()}
    labels = labels_of(own) if grouped_by(own, "figures_from") else ()
    metrics |= {f"reward/{name}": value for name, value in mean_parts(own, labels).items()}
    if replies := [tokens for episode in kept for tokens in episode.samples]:
        metrics["reply_tokens"] = fmean(len(tokens.reply) for tokens in replies)
    # The mean surprise of sampled tokens estimates the entropy without bias, and needs no further pass.
    if logprobs := [logprob for tokens in replies if tokens.temperature for logprob in tokens.logprobs]:
        metrics["entropy"] = -fmean(logprobs)
    return metrics | {
        "episodes": len(episodes),
        "errors": len(episodes) - len(kept),
        "cut_off": sum(episode.cut_off for episode in kept),
        "sampled_tokens": sum(episode.sampled_tokens for episode in episodes),
    }


def _means(episodes: Sequence[Episode]) -> Metrics:
    true_rewards = [episode.info[TRUE_REWARD] for episode in episodes if TRUE_REWARD in episode.info]
    return {
        "mean_reward": fmean([episode.reward for episode in episodes] or [math.nan]),
        "success_rate": fmean([episode.success for episode in episodes] or [math.nan]),
        **({TRUE_REWARD: fmean(true_rewards)} if true_rewards else {}),
    }


def _progress_note(metrics: Metrics, learns: bool) -> str:
    reward = [f"reward {metrics['mean_reward']:.3f}"] if "episodes" in metrics else []
    return ", ".join([*reward, f"loss {metrics['loss']:.3g}"] if learns else reward)
