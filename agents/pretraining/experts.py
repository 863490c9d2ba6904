"""These now live in `spicegym.llm.local.experts`."""

from spicegym.llm.local.experts import ExpertPool as ExpertPool
from spicegym.llm.local.experts import Method as Method
