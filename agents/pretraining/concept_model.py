"""These now live in `spicegym.llm.local.concept_model`."""

from spicegym.llm.local.concept_model import ConceptConfig as ConceptConfig
from spicegym.llm.local.concept_model import ConceptModel as ConceptModel
