"""These now live in `spicegym.llm.small_models`."""

from spicegym.llm.small_models import NO_ANSWER as NO_ANSWER
from spicegym.llm.small_models import ReadingModel as ReadingModel
