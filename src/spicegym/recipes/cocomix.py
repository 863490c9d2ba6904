"""CoCoMix (arXiv:2502.08524): pretrain a model that predicts a teacher's concepts and reads them back."""

import os
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator
from transformers import AutoConfig, LlamaConfig

from spicegym.agents.learners.learner import Metrics
from spicegym.agents.pretraining.cocomix import (
    FOLDER,
    Autoencoder,
    Pretrainer,
    TeacherLoss,
    concept_examples,
    concepts,
    distillation,
    load_autoencoder,
    teacher_states,
)
from spicegym.agents.pretraining.descent import Descent, cosine_rate
from spicegym.agents.pretraining.text import CONTEXT, Text, spread
from spicegym.corpus import Passage
from spicegym.envs.spice import sources
from spicegym.errors import InputError
from spicegym.factory import EnvFactory
from spicegym.intervals import Estimate, rate_of
from spicegym.llm.local import scratch
from spicegym.llm.local.concept_model import ConceptConfig
from spicegym.llm.local.loading import explaining_failure, open_module, open_tokenizer
from spicegym.llm.local.model import LocalModel
from spicegym.llm.local.scratch import bare_text_tokenizer
from spicegym.llm.settings import CPU_PASS_TOKENS
from spicegym.llm.specs import is_server
from spicegym.runs.config import anchored
from spicegym.runs.folder import RunFolder
from spicegym.seeds import derive_seed, text_key
from spicegym.training import premises
from spicegym.training.loop import Training
from spicegym.training.recipe import Recipe
from spicegym.training.recorded import FROM_SCRATCH, UNTRAINED
from spicegym.training.settings import (
    OF_PLAY,
    OF_VALIDATION,
    Config,
    TrainSettings,
)

TEACHER, UNTRAINED_TEACHER, CONCEPTS = "teacher_model", "untrained_teacher", "concepts.json"
_EXAMPLE_PASSAGES, _TOKENIZER_PASSAGES, _PREMISE_PASSAGES = 200, 20_000, 32
_Width = Annotated[int, Field(ge=scratch.HEAD_SIZE, multiple_of=scratch.HEAD_SIZE)]


class Settings(TrainSettings):
    method: Literal["cocomix", "next-token", "distillation", "shuffled"] = "cocomix"
    """cocomix, or a control: next-token, distillation, or shuffled concept labels."""
    steps: int = Field(300, ge=0)
    tasks_per_step: int = Field(8, ge=1)
    learning_rate: float = Field(1e-2, gt=0)
    layers: int = Field(3, ge=2)
    """The student's layers."""
    width: _Width = 64
    """The student's width, a multiple of 16."""
    concept_layer: int = Field(1, ge=1)
    """The student's layer after which concepts are predicted."""
    teacher_weight: float = Field(0.1, ge=0)
    """The weight of the loss on the teacher's concepts or probabilities."""
    labels: int = Field(4, ge=1)
    """Concepts to predict at each position."""
    attribution: Literal["signed", "absolute"] = "signed"
    """signed picks concepts that most raise the loss, as the authors' code does; absolute goes by size."""
    teacher: str = FROM_SCRATCH
    """A Hugging Face name or folder, whose tokenizer the student takes."""
    teacher_steps: int = Field(300, ge=1)
    """Steps that train a teacher from scratch."""
    teacher_layers: int = Field(4, ge=2)
    """The layers of a teacher from scratch."""
    teacher_width: _Width = 96
    """The width of a teacher from scratch."""
    vocabulary: int = Field(1024, ge=257)
    """The vocabulary size of a teacher from scratch."""
    autoencoder: Annotated[str | None, BeforeValidator(anchored)] = None
    """A cocomix run, or a safetensors file of encoder.weight, decoder.weight, latent_bias and pre_bias."""
    autoencoder_steps: int = Field(150, ge=1)
    """Steps that fit a new sparse autoencoder."""
    autoencoder_rate: float = Field(3e-3, gt=0)
    """The autoencoder's learning rate."""
    autoencoder_layer: int | None = Field(None, ge=1)
    """The teacher's layer that the autoencoder reads. By default, the middle one."""
    concepts: int = Field(1024, ge=1)
    """The autoencoder's latents."""
    active_concepts: int = Field(16, ge=1)
    """How many concepts are active at a position."""
    eval_episodes: int = Field(200, ge=0)
    checkpoint_every: int = Field(100, ge=1)
    share_prefixes: bool = False
    precision: Literal["auto", "bf16", "fp32"] = "fp32"  # At the default sizes, bf16 is slower on a CPU.

    @property
    def has_concepts(self) -> bool:
        return self.method in ("cocomix", "shuffled")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.lora_rank or self.sampler != "local":
            raise InputError("cocomix trains whole models and samples nothing: drop lora_rank and sampler.")
        self.refuse_unused([*OF_PLAY, *OF_VALIDATION], "cocomix reads passages, and plays no episode.")
        if self.teacher == "expert" or is_server(self.teacher):
            raise InputError("cocomix reads inside its teacher, so that is a Hugging Face name or a folder.")
        if self.concept_layer >= self.layers:
            raise InputError(f"concept_layer must be under layers, which is {self.layers}.")
        if self.active_concepts > self.concepts:
            raise InputError(f"active_concepts cannot be more than concepts, which is {self.concepts}.")
        if self.autoencoder and self.teacher == FROM_SCRATCH:
            raise InputError("An autoencoder belongs to one teacher. Name that with the setting teacher.")
        return self


def run(training: Training, settings: Settings) -> None:
    student, text = training.model, text_of(training, training.train_env)
    measure(training, "before", student.network.module)
    pretrain(training, "student", settings.steps, student, text, teacher_loss_for(training, settings, text))
    measure(training, "after", student.network.module)
    training.add_result("parameters", student.network.module.num_parameters())
    if settings.has_concepts:
        shown = text_of(training, training.test_env or training.train_env, _EXAMPLE_PASSAGES)
        training.folder.write_json(CONCEPTS, concept_examples(student.network.module, shown))


def teacher_loss_for(training: Training, settings: Settings, text: Text) -> TeacherLoss | None:
    if settings.method == "next-token":
        return None
    teacher = open_teacher(training, settings, text)
    measure(training, "teacher", teacher)
    premises.check_premise(
        training,
        "student",
        "the share of passages that the teacher predicts better than token counts do",
        lambda: _teacher_wins(training, teacher),
        above=0.5,
        advice="Raise teacher_steps, or name a teacher that knows this kind of text.",
    )
    if settings.method == "distillation":
        return distillation(teacher)
    return concepts(
        teacher,
        open_autoencoder(training, settings, teacher, text),
        settings.labels,
        absolute=settings.attribution == "absolute",
        shuffled=settings.method == "shuffled",
    )


def _teacher_wins(training: Training, teacher: Any) -> Estimate:
    """Any student soon learns the counts. The untrained one is no bar, as even a random teacher beats it."""
    text = text_of(training, training.train_env, _PREMISE_PASSAGES)
    counted = text.bits_by_frequency(teacher.config.get_text_config().vocab_size)
    return rate_of([own < bar for (own, _), bar in zip(text.bits(teacher), counted, strict=True)])


def open_teacher(training: Training, settings: Settings, text: Text) -> Any:
    source = settings.teacher
    if source == FROM_SCRATCH:
        source = str(training.folder.path / TEACHER)
        if not training.is_past("teacher"):
            model = training.second_model("teacher", training.folder.path / UNTRAINED_TEACHER)
            pretrain(training, "teacher", settings.teacher_steps, model, text, None)
            training.save_model(TEACHER, model)
            training.release(model)
    return open_module(source, training.model.precision).to(training.model.device).requires_grad_(False)


def open_autoencoder(training: Training, settings: Settings, teacher: Any, text: Text) -> Autoencoder:
    autoencoder = new_autoencoder(settings, teacher.config.get_text_config()).to(teacher.device)
    if settings.autoencoder:
        return autoencoder
    if training.is_past("autoencoder"):
        saved = load_autoencoder(training.folder.path / FOLDER, autoencoder.active, autoencoder.layer)
        return saved.to(teacher.device)
    training.add_model("autoencoder", autoencoder)
    learner = Descent(dict(autoencoder.named_parameters()), settings.autoencoder_rate, settings.max_grad_norm)

    def learn(step: int) -> Metrics:
        batches = text.draw(step, settings.tasks_per_step, derive_seed(settings.seed, "autoencoder"))
        states = teacher_states(teacher, batches, autoencoder.layer)
        metrics = learner.step([autoencoder.losses(states)], cosine_rate(step, settings.autoencoder_steps))
        autoencoder.normalise()
        return metrics | {"trained_tokens": len(states)}

    training.fit("autoencoder", settings.autoencoder_steps, learner, learn)
    training.save_model(FOLDER, autoencoder)
    training.release(autoencoder)
    return autoencoder


def pretrain(
    training: Training,
    stage: str,
    steps: int,
    model: LocalModel,
    text: Text,
    teacher_loss: TeacherLoss | None,
) -> None:
    """A stage's passages follow from the seed alone, so every method sees the same tokens."""
    settings = training.settings
    assert isinstance(settings, Settings)
    rates = (settings.learning_rate, settings.max_grad_norm)
    learner = Pretrainer(model, *rates, teacher_loss, settings.teacher_weight)

    def learn(step: int) -> Metrics:
        drawn = step, settings.tasks_per_step, derive_seed(settings.seed, stage)
        training.trained_on.update(text_key(passage.text) for passage in text.passages_for(*drawn))
        share = (
            training.lr_share(step, steps, cosine_rate) if stage == "student" else cosine_rate(step, steps)
        )
        return learner.learn(text.draw(*drawn), share) | {"learning_rate": share * settings.learning_rate}

    training.fit(stage, steps, learner, learn)


def measure(training: Training, label: str, module: Any) -> None:
    name = f"held-out bits per byte, {label}"
    if training.test_env and name not in training.position.memory.get("figures", {}):
        held_out = text_of(training, training.test_env, training.settings.eval_episodes)
        training.add_result(name, held_out.per_byte(held_out.bits(module)))


def text_of(training: Training, env: EnvFactory, most: int = 0) -> Text:
    model, passages = training.model, passages_of(env)
    chosen = spread(passages, most) if most else passages
    budget, context = (
        training.settings.micro_batch_tokens or CPU_PASS_TOKENS,
        model.network.module.config.max_position_embeddings,
    )
    return Text(chosen, open_tokenizer(model.source), model.device, budget, context)


def passages_of(env: EnvFactory) -> Sequence[Passage]:
    given = env.arguments
    corpus, columns, words = given.get("corpus"), given.get("columns"), given.get("passage_words", 120)
    return sources.passages(corpus, columns, given["split"], words)


def new_autoencoder(settings: Settings, teacher: Any) -> Autoencoder:
    """An untrained one for a teacher with this config, or the one that the settings name."""
    width, layers = teacher.hidden_size, teacher.num_hidden_layers
    active, layer = settings.active_concepts, settings.autoencoder_layer or layers // 2
    if settings.autoencoder:
        autoencoder = load_autoencoder(settings.autoencoder, active, layer)
    else:
        autoencoder = Autoencoder(
            width, settings.concepts, active, layer, derive_seed(settings.seed, "codes")
        )
    if settings.autoencoder_layer not in (None, autoencoder.layer):
        raise InputError(f"That autoencoder was fitted to layer {autoencoder.layer}. Drop autoencoder_layer.")
    if autoencoder.width != width or not 0 < autoencoder.layer < layers:
        raise InputError(
            f"The autoencoder reads {autoencoder.width} numbers after layer {autoencoder.layer}. "
            f"The teacher has {width}, after any of its layers 1 to {layers - 1}."
        )
    if settings.labels > autoencoder.active:
        raise InputError(f"labels cannot be more than the {autoencoder.active} concepts that are active.")
    return autoencoder


def prepare(folder: RunFolder, config: Config[Settings], env: EnvFactory) -> str:
    """Write the untrained models, the student last. They share the teacher's tokenizer."""
    settings = config.settings
    if config.model != FROM_SCRATCH:
        raise InputError(f"cocomix trains a new model. To learn from this one, set teacher={config.model}")
    if strays := env.arguments.keys() - {"corpus", "columns", "passage_words", "split"}:
        raise InputError(f"cocomix reads only text, so it takes no {min(strays)}. Give it --arg corpus=PATH.")
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise InputError("cocomix trains in one process. Start it without accelerate or torchrun.")
    if (folder.path / UNTRAINED).exists():
        return str(folder.path / UNTRAINED)
    if settings.teacher == FROM_SCRATCH:
        texts = (passage.text for passage in spread(passages_of(env), _TOKENIZER_PASSAGES))
        tokenizer = bare_text_tokenizer(texts, settings.vocabulary)
        teacher: Any = LlamaConfig(**_shape(tokenizer, settings.teacher_layers, settings.teacher_width))
    else:
        tokenizer = open_tokenizer(settings.teacher)
        with explaining_failure(settings.teacher):
            teacher = AutoConfig.from_pretrained(settings.teacher, trust_remote_code=False).get_text_config()
        if tokenizer.eos_token_id is None or isinstance(teacher, ConceptConfig):
            raise InputError(f"{settings.teacher} cannot teach. Name a plain model that has an eos_token.")
    context = min(CONTEXT, getattr(teacher, "max_position_embeddings", CONTEXT))
    shape = _shape(tokenizer, settings.layers, settings.width)
    shape |= {"vocab_size": teacher.vocab_size, "max_position_embeddings": context}
    if settings.has_concepts:
        autoencoder = new_autoencoder(settings, teacher)
        shape |= {"concepts": autoencoder.concepts, "active_concepts": autoencoder.active}
        shape |= {"concept_layer": settings.concept_layer}
    if settings.teacher == FROM_SCRATCH and settings.method != "next-token":
        with folder.replacing(UNTRAINED_TEACHER) as draft:
            scratch.save_untrained(draft, teacher, tokenizer, derive_seed(settings.seed, "teacher"))
    with folder.replacing(UNTRAINED) as draft:
        student = ConceptConfig(**shape) if settings.has_concepts else LlamaConfig(**shape)
        scratch.save_untrained(draft, student, tokenizer, settings.seed)
    return str(folder.path / UNTRAINED)


def _shape(tokenizer: Any, layers: int, width: int) -> dict[str, Any]:
    return scratch.shape(tokenizer, layers, width) | {
        "intermediate_size": 3 * width,
        "initializer_range": 0.8 / width**0.5,  # The usual 0.02, at a width of 1,600.
        "max_position_embeddings": CONTEXT,
        "bos_token_id": tokenizer.eos_token_id,
    }


recipe = Recipe(
    run,
    Settings,
    only_env=True,
    model=FROM_SCRATCH,
    writes=(UNTRAINED, UNTRAINED_TEACHER, TEACHER, FOLDER, CONCEPTS),
    prepare=prepare,
    plays=False,  # The passages may be code or verse, of which no question can be made.
)
