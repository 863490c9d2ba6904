"""These now live in `spicegym.llm.local.small_models`."""

from spicegym.llm.local.small_models import ToxicityClassifier as ToxicityClassifier
