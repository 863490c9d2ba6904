"""These now live in `spicegym.llm.small_models`."""

from spicegym.llm.small_models import Scorer as Scorer
from spicegym.llm.small_models import ScorerSource as ScorerSource
from spicegym.llm.small_models import load_scorer as load_scorer
