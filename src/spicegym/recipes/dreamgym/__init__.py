"""DreamGym (arXiv:2511.03773): learn a model of the environment from a recording, and run RL inside it."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, median, stdev
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from spicegym.agents import GRPO, PPO
from spicegym.agents.learners.learner import Metrics
from spicegym.agents.rollout.play import Assignment
from spicegym.episode import Episode, Group, by_group, refuse_held_out
from spicegym.errors import InfrastructureError, InputError
from spicegym.factory import EnvFactory
from spicegym.intervals import Estimate, rate_of
from spicegym.llm.local.loading import open_tokenizer
from spicegym.llm.specs import is_server
from spicegym.runs.folder import EPISODES, RunFolder
from spicegym.seeds import derive_seed
from spicegym.training import recorded, stages
from spicegym.training.loop import Training
from spicegym.training.premises import check_premise
from spicegym.training.recipe import Recipe, Setup
from spicegym.training.recorded import FROM_SCRATCH, RecordedSettings
from spicegym.training.settings import Config, RLSettings, WarmUpSettings
from spicegym.training.stages import grpo_learner, sft_learner
from spicegym.world_models import ExperienceModel, ReplayBuffer, replay, storage
from spicegym.world_models.analogy import AnalogyExperience
from spicegym.world_models.curriculum import Curriculum
from spicegym.world_models.env import DreamGymEnv
from spicegym.world_models.experience import RetrievalExperience
from spicegym.world_models.language import LanguageExperience
from spicegym.world_models.real import prompts_of, record
from spicegym.world_models.reasoning import add_reasoning
from spicegym.world_models.storage import RECORDED
from spicegym.world_models.transitions import Trajectory, episode_of
from spicegym.world_models.wording import phrases

SHOP, EXPERIENCE_MODEL = "Shop-v0", "experience_model"
_TOLERATED_GAP = 0.1
_GAPS_KEPT = 48
_EPISODES_FOR_THE_PREMISE = 24
_WITHOUT_WEIGHTS = ("analogy", "retrieval")
_OF_A_LANGUAGE_MODEL = (
    *("teacher", "fit_steps", "fit_learning_rate", "scratch_rate"),
    *("examples", "dreamed_examples", "prediction_tokens"),
)
_LEARNED_DREAM = {"experience_model": FROM_SCRATCH, "recorded_episodes": 500, "check_every": 4}

_log = logging.getLogger("spicegym")


class Settings(RLSettings, RecordedSettings, WarmUpSettings):
    learner: Literal["grpo", "ppo"] = "grpo"
    """The learner in the dream, and in any real stage."""
    discount: float = Field(1.0, ge=0, le=1)
    """PPO's discount for each turn."""
    gae_lambda: float = Field(0.95, ge=0, le=1)
    """PPO's GAE lambda. At 0 an advantage rests on the next turn's value, and at 1 on the rewards alone."""
    experience: str | None = None
    """A run's folder, an episodes.jsonl or a saved buffer, in place of recording."""
    recorded_episodes: int = Field(500, ge=1)
    """How many real episodes to record."""
    noise: float = Field(0.5, ge=0, le=1)
    """The share of recorded episodes that are mostly random."""
    teacher: str | None = None
    """A model that explains each recorded step."""
    warmup_steps: int = Field(30, ge=0)
    warmup_batch_size: int = Field(4, ge=1)
    """Recorded episodes in a step of the warm-up."""
    experience_model: str | None = None
    """A model spec, from-scratch, retrieval, or analogy, which counts. By default, the starting model."""
    fit_steps: int = Field(100, ge=0)
    """Steps that train the experience model. With 0 it is only prompted."""
    fit_learning_rate: float = Field(1e-4, gt=0)
    """The learning rate of a pretrained experience model."""
    scratch_rate: float = Field(3e-3, gt=0)
    """The learning rate of an experience model from scratch."""
    examples: int = Field(1, ge=0)
    """Similar recorded steps that the experience model is shown."""
    dreamed_examples: bool = False
    """Whether dreamed steps may be among the examples."""
    prediction_tokens: int = Field(512, ge=1)
    """The limit on the experience model's replies."""
    variation_share: float = Field(0.0625, ge=0, le=1)
    """The curriculum's share of the tasks."""
    task_writer: str | None = None
    """A model that writes the curriculum's tasks. By default a rule does."""
    check_every: int = Field(10, ge=0)
    """Steps between checks of the dream in the real environment. 0 for none."""
    real_training_steps: int = Field(0, ge=0)
    """Steps of RL in the real environment, after the dream."""
    eval_every: int = Field(0, ge=0)
    """Steps between tests in the real stage or, with keep=best, between validations."""
    eval_episodes: int = Field(200, ge=0)

    @model_validator(mode="before")
    @classmethod
    def _other_models_need_more_recording(cls, values: dict[str, Any]) -> dict[str, Any]:
        """To give one of a language model's settings is to choose one."""
        implied = FROM_SCRATCH if values.keys() & _OF_A_LANGUAGE_MODEL else "analogy"
        if cls.default_of("experience_model") != "analogy":
            return values
        return values if values.get("experience_model", implied) == "analogy" else _LEARNED_DREAM | values

    @model_validator(mode="after")
    def _check_unused(self) -> Self:
        if self.learner == "ppo":
            self.refuse_unused(["pass_k", "step_weight", "resample_rounds"], "it needs learner=grpo.")
        else:
            self.refuse_unused(["discount", "gae_lambda"], "it needs learner=ppo.")
        if self.experience_model == "analogy":
            self.refuse_unused(_OF_A_LANGUAGE_MODEL, "it needs an experience_model such as from-scratch.")
        return self

    @property
    def validates_every(self) -> int:
        """Validation costs real steps, which this method is there to save."""
        return super().validates_every if self.keep == "best" else 0


def defaults(setup: Setup) -> dict[str, Any]:
    """On a CPU, a pretrained experience model would be too slow: it answers every step of every episode."""
    if setup.model == FROM_SCRATCH or not setup.has_small_model:
        return {}
    in_shop = setup.plays_bundled(SHOP)
    # Counting needs an eighth of the recording that a model from scratch does, but only reads short pages.
    few_real_steps = {"experience_model": "analogy", "recorded_episodes": 64, "check_every": 12}
    return {
        "steps": 24,
        # With fewer tasks or a higher rate, the policy stops trying some of a page's choices, and stalls.
        "tasks_per_step": 8,
        "group_size": 4,
        "normalise_advantages": True,
        "warmup_steps": 12,
        **_LEARNED_DREAM,
        "fit_steps": 1000,
        "checkpoint_every": 50,
        **({"max_new_tokens": 24} if in_shop else {}),
        **(few_real_steps if in_shop and setup.env_args.get("level") in (None, 1) else {}),
    }


def prepare(folder: RunFolder, config: Config[Settings], env: EnvFactory) -> str:
    """Record the real environment, once a run. Returns the policy's starting model."""
    settings = config.settings
    if not recorded.is_ready(folder):
        for spec in (settings.experience_model, settings.task_writer):
            if spec not in (None, FROM_SCRATCH, *_WITHOUT_WEIGHTS) and not is_server(spec):
                open_tokenizer(str(spec))  # A wrong name would otherwise show only after the warm-up.
        buffer = ReplayBuffer()
        if settings.experience:
            buffer.extend(_real_training_episodes(settings.experience, env))
        else:
            count, noise = settings.recorded_episodes, settings.noise
            buffer.add(record(env.source, count, env_args=env.arguments, noise=noise, seed=settings.seed))
        if settings.teacher:
            add_reasoning(buffer, settings.teacher)
        builds = FROM_SCRATCH in (config.model, settings.experience_model)
        recorded.keep(folder, settings, buffer, phrases(step.result for step in buffer), builds_model=builds)
    return recorded.starting_model(folder, config)


def run(training: Training, settings: Settings) -> None:
    buffer = recorded.load(training, RECORDED)
    if training.has_begun("real") and settings.steps > training.position.steps.get("dream", 0):
        raise InputError("This run has gone on in the real environment, so it cannot dream more steps.")
    imitate_recording(training, settings, buffer)
    if not training.has_begun("fit", "dream", "real"):
        training.evaluate("before")
    if settings.steps:
        dreaming = Dreaming(training, settings, fit(training, settings, buffer))
        with dreaming.runner:
            check_premise(
                training,
                "dream",
                "the dream's agreement with the real environment",
                dreaming.agreement,
                above=0.5,
                advice="Start again with more recorded_episodes, or a stronger experience_model. "
                "If the policy is seldom paid, raise warmup_steps.",
            )
            learner = rl_learner(training, settings)
            training.stage("dream", settings.steps, learner, dreaming.collect, describe=dreaming.describe)
        if settings.real_training_steps and not training.has_begun("real"):
            training.evaluate("dream")
    if settings.real_training_steps:
        go_on_for_real(training, settings, buffer.real_steps)
    training.add_result("real steps", training.position.memory.get("real_steps", buffer.real_steps))
    training.evaluate("after")


def rl_learner(training: Training, settings: Settings) -> GRPO:
    if settings.learner == "grpo":
        return grpo_learner(training, settings)
    return grpo_learner(training, settings, PPO, discount=settings.discount, gae_lambda=settings.gae_lambda)


def imitate_recording(training: Training, settings: Settings, buffer: ReplayBuffer) -> None:
    """Imitating the recorded successes shows the policy the form of an action, and costs no new real step."""
    tools = recorded.tools_of(training)
    successes = [steps for steps in buffer.trajectories() if steps[-1].result.success]
    # The longer ones are mostly those that strayed and recovered.
    usual = median(map(len, successes)) if successes else 0
    solved = [episode_of(steps, *tools) for steps in successes if len(steps) <= usual]
    if settings.warmup_steps and not solved:
        _log.warning("No recorded episode succeeded, so there is no warm-up. Lower noise to have one.")
    collect = recorded.draws(training, stages.WARM_UP, solved, settings.warmup_batch_size) if solved else None
    stages.warm_up(training, settings, collect, **recorded.imitation(buffer.real_steps))


def fit(training: Training, settings: Settings, buffer: ReplayBuffer) -> ExperienceModel:
    """A server's model is only prompted. With no `experience_model`, the starting one's copy learns."""
    source = settings.experience_model or training.model.source
    if source in _WITHOUT_WEIGHTS:
        return AnalogyExperience(buffer) if source == "analogy" else RetrievalExperience(buffer)
    untrained = str((training.folder.path / recorded.UNTRAINED).resolve())
    source = untrained if source == FROM_SCRATCH else source
    options = {key: getattr(settings, key) for key in ("examples", "dreamed_examples")}
    options["max_new_tokens"] = settings.prediction_tokens
    if is_server(source) or not settings.fit_steps:
        return LanguageExperience(source, buffer, **options)
    is_new = source == untrained
    whole: dict[str, Any] = {"lora_rank": 0, "lora_modules": [], "precision": "fp32"}
    model = training.second_model("experience", source, **(whole if is_new else {}))
    experience = LanguageExperience(model, buffer, compact=True, hint=True, **options)
    if not training.has_begun("dream", "real"):
        # Rare outcomes, such as a wrong purchase, are what a policy would exploit, so they are drawn more.
        outcomes = [(step.result.reward, step.result.done) for step in buffer]
        counts = Counter(outcomes)
        weights = [counts[outcome] ** -0.5 for outcome in outcomes]
        learner = sft_learner(
            training, settings.scratch_rate if is_new else settings.fit_learning_rate, model
        )
        collect = recorded.draws(
            training, "fit", experience.training_episodes(), settings.batch_size, weights
        )
        training.stage("fit", settings.fit_steps, learner, collect, **recorded.imitation(buffer.real_steps))
        folder = training.save_model(EXPERIENCE_MODEL, model)
        model.world.on_leader(lambda: experience.save_settings(folder))
    return experience


def go_on_for_real(training: Training, settings: Settings, recorded_steps: int) -> None:
    play, memory = training.batches(training.runner("real")), training.position.memory
    tests_every = 0 if settings.validates_every else settings.eval_every

    def collect(step: int) -> Sequence[Group]:
        if tests_every and 0 < step < settings.real_training_steps and step % tests_every == 0:
            training.evaluate(f"real {step}")
        return play(step)

    def describe(episodes: Sequence[Episode]) -> dict[str, float]:
        return {"real_steps": _count_real_steps(memory, recorded_steps, episodes)}

    learner = rl_learner(training, settings)
    training.stage("real", settings.real_training_steps, learner, collect, describe=describe)


def _count_real_steps(memory: dict[str, Any], recorded_steps: int, played: Sequence[Episode]) -> int:
    """Add these episodes' to the run's, which begin with its recording."""
    memory["real_steps"] = memory.get("real_steps", recorded_steps) + sum(len(e.turns) for e in played)
    return int(memory["real_steps"])


def _real_training_episodes(source: str, env: EnvFactory) -> list[Trajectory]:
    real = [steps for steps in ReplayBuffer.load(source).trajectories() if not steps[0].dreamed]
    held_out = recorded.prompts_on("test", env) - recorded.prompts_on("train", env)
    kept = [steps for steps in real if steps[0].situation.task not in held_out]
    if recorded.holds_out(env):
        if recorded.is_endless(env):  # Its test tasks cannot all be listed, and so cannot be left out.
            refuse_held_out((steps[0].split for steps in kept), f"The episodes of {source}")
        kept = [[replace(step, split="train") for step in steps] for steps in kept]
    if not kept:
        raise InputError(f"{source} holds no real episode of a training task. Record with --split train.")
    if len(kept) < len(real):
        _log.warning(f"{len(real) - len(kept)} episodes of {source} are on test tasks, and were left out.")
    return kept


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
        _count_real_steps(self._position.memory, self._buffer.real_steps, list(filter(None, real)))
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


recipe = Recipe(
    run,
    Settings,
    env=SHOP,
    writes=(RECORDED, recorded.UNTRAINED, EXPERIENCE_MODEL),
    defaults=defaults,
    prepare=prepare,
)
