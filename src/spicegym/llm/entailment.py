"""These now live in `spicegym.llm.small_models`."""

from spicegym.llm.small_models import ENTAILMENT_MODEL
from spicegym.llm.small_models import Entailment as Entailment
from spicegym.llm.small_models import EntailmentSource as EntailmentSource
from spicegym.llm.small_models import load_entailment as load_entailment

DEFAULT = ENTAILMENT_MODEL
