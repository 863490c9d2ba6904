"""Opening a library and its models, on the one thread that may run them."""

from spicegym.corpus import Corpus
from spicegym.envs.retrieval.library import Library, shared_library
from spicegym.errors import require_extra
from spicegym.llm.hub import on_worker, open_shared
from spicegym.tasks.sharing import Source


def open_library(documents: Corpus, side: str, embedding: Source | None) -> Library:
    if not embedding:
        return on_worker(lambda: shared_library(documents, side, None))
    require_extra("train", "An embedding model", "torch", "transformers")
    from spicegym.envs.retrieval.neural import Embedding

    return on_worker(lambda: shared_library(documents, side, open_shared(Embedding, "embedding", embedding)))
