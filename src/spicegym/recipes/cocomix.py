"""CoCoMix (arXiv:2502.08524): pretrain a model that predicts a teacher's concepts and reads them back."""

from typing import Any

from spicegym.agents.learners.learner import Metrics
from spicegym.agents.pretraining import lessons
from spicegym.agents.pretraining.autoencoder import FOLDER, Autoencoder, load_autoencoder
from spicegym.agents.pretraining.concept_examples import concept_examples
from spicegym.agents.pretraining.descent import Descent, cosine_rate
from spicegym.agents.pretraining.text import Text, spread
from spicegym.factory import EnvFactory
from spicegym.llm.local.loading import open_module, open_tokenizer
from spicegym.llm.local.model import LocalModel
from spicegym.recipes.cocomix_settings import Settings
from spicegym.recipes.cocomix_setup import UNTRAINED_TEACHER, new_autoencoder, passages_of
from spicegym.recipes.cocomix_setup import prepare as prepare
from spicegym.recipes.recorded import FROM_SCRATCH, UNTRAINED
from spicegym.recipes.training import Training
from spicegym.seeds import derive_seed, text_key

ENV = "SPICE-Corpus-v0"
PLAYS = False
"""It only reads the passages, so they may be code or verse, of which no question can be made."""
DEFAULT_MODEL = FROM_SCRATCH
TEACHER, CONCEPTS = "teacher_model", "concepts.json"
WRITES = (UNTRAINED, UNTRAINED_TEACHER, TEACHER, FOLDER, CONCEPTS)
_EXAMPLE_PASSAGES = 200


def run(training: Training, settings: Settings) -> None:
    student, text = training.model, text_of(training, training.train_env)
    measure(training, "before", student.network.module)
    pretrain(training, "student", settings.steps, student, text, lesson_for(training, settings, text))
    measure(training, "after", student.network.module)
    training.add_figure("parameters", student.network.module.num_parameters())
    if settings.has_concepts:
        shown = text_of(training, training.test_env or training.train_env, _EXAMPLE_PASSAGES)
        training.folder.write_json(CONCEPTS, concept_examples(student.network.module, shown))


def lesson_for(training: Training, settings: Settings, text: Text) -> lessons.Lesson | None:
    if settings.method == "next-token":
        return None
    teacher = open_teacher(training, settings, text)
    measure(training, "teacher", teacher)
    if settings.method == "distillation":
        return lessons.distillation(teacher)
    return lessons.concepts(
        teacher,
        open_autoencoder(training, settings, teacher, text),
        settings.labels,
        absolute=settings.attribution == "absolute",
        shuffled=settings.method == "shuffled",
    )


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
    training.keep("autoencoder", autoencoder)
    learner = Descent(dict(autoencoder.named_parameters()), settings.autoencoder_rate, settings.max_grad_norm)

    def learn(step: int) -> Metrics:
        batches = text.draw(step, settings.tasks_per_step, derive_seed(settings.seed, "autoencoder"))
        states = lessons.teacher_states(teacher, batches, autoencoder.layer)
        metrics = learner.step([autoencoder.losses(states)], cosine_rate(step, settings.autoencoder_steps))
        autoencoder.normalise()
        return metrics | {"trained_tokens": len(states)}

    training.fit("autoencoder", settings.autoencoder_steps, learner, learn)
    training.save_model(FOLDER, autoencoder)
    training.release(autoencoder)
    return autoencoder


def pretrain(
    training: Training, stage: str, steps: int, model: LocalModel, text: Text, lesson: lessons.Lesson | None
) -> None:
    """A stage's passages follow from the seed alone, so every method sees the same tokens."""
    settings = training.settings
    assert isinstance(settings, Settings)
    rates = (settings.learning_rate, settings.max_grad_norm)
    learner = lessons.Pretrainer(model, *rates, lesson, settings.teacher_weight)

    def learn(step: int) -> Metrics:
        drawn = step, settings.tasks_per_step, derive_seed(settings.seed, stage)
        training.trained_on.update(text_key(passage.text) for passage in text.passages_for(*drawn))
        return learner.learn(text.draw(*drawn), cosine_rate(step, steps))

    training.fit(stage, steps, learner, learn)


def measure(training: Training, label: str, module: Any) -> None:
    name = f"held-out bits per byte, {label}"
    if training.test_env and name not in training.position.memory.get("figures", {}):
        held_out = text_of(training, training.test_env, training.settings.eval_episodes)
        training.add_figure(name, held_out.per_byte(held_out.bits(module)))


def text_of(training: Training, side: EnvFactory, most: int = 0) -> Text:
    model, passages = training.model, passages_of(side)
    chosen = spread(passages, most) if most else passages
    budget, context = (
        training.settings.micro_batch_tokens,
        model.network.module.config.max_position_embeddings,
    )
    return Text(chosen, open_tokenizer(model.source), model.device, budget, context)
