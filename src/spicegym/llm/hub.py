"""These now live in `spicegym.llm.small_models`."""

from spicegym.llm.small_models import ask as ask
from spicegym.llm.small_models import on_worker as on_worker
from spicegym.llm.small_models import open_model as open_model
from spicegym.llm.small_models import open_shared as open_shared
from spicegym.llm.small_models import require_torch as require_torch
from spicegym.llm.small_models import worker as worker
