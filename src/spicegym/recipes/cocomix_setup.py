"""The untrained models that the cocomix recipe starts from."""

import os
from collections.abc import Sequence
from typing import Any

from transformers import AutoConfig, LlamaConfig

from spicegym.agents.pretraining.autoencoder import Autoencoder, load_autoencoder
from spicegym.agents.pretraining.concept_model import ConceptConfig
from spicegym.agents.pretraining.text import CONTEXT, spread
from spicegym.corpus import Passage
from spicegym.envs.spice import sources
from spicegym.errors import InputError
from spicegym.factory import EnvFactory
from spicegym.llm.local import scratch
from spicegym.llm.local.loading import explaining_failure, open_tokenizer
from spicegym.llm.local.vocabularies import bare_text_tokenizer
from spicegym.recipes.cocomix_settings import Settings
from spicegym.recipes.config import Config
from spicegym.recipes.recorded import FROM_SCRATCH, UNTRAINED
from spicegym.runs.folder import RunFolder
from spicegym.seeds import derive_seed

UNTRAINED_TEACHER = "untrained_teacher"
_TOKENIZER_PASSAGES = 20_000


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


def prepare(folder: RunFolder, config: Config, env: EnvFactory, resuming: bool) -> str:
    """Write the untrained models, the student last. They share the teacher's tokenizer."""
    settings = config.settings
    assert isinstance(settings, Settings)
    if config.model != FROM_SCRATCH:
        raise InputError(f"cocomix trains a new model. To learn from this one, set teacher={config.model}")
    if strays := env.arguments.keys() - {"corpus", "columns", "passage_words", "split"}:
        raise InputError(f"cocomix reads only text, so it takes no {min(strays)}. Give it --arg corpus=PATH.")
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise InputError("cocomix trains in one process. Start it without accelerate or torchrun.")
    if resuming and (folder.path / UNTRAINED).exists():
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
