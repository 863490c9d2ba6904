"""These now live in `spicegym.llm.small_models`."""

from spicegym.llm.small_models import LANGUAGE_MODEL
from spicegym.llm.small_models import LanguageModel as LanguageModel
from spicegym.llm.small_models import spaced_words as spaced_words

DEFAULT = LANGUAGE_MODEL
