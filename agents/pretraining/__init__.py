"""Methods that act before and after post-training. Each loads only when it is used."""

from typing import TYPE_CHECKING

from spicegym.errors import on_first_use

if TYPE_CHECKING:
    from spicegym.agents.pretraining.cocomix import ConceptModel
    from spicegym.agents.pretraining.routed_classifier import RoutedClassifier
    from spicegym.agents.pretraining.routed_model import RoutedModel

__all__ = ["ConceptModel", "RoutedClassifier", "RoutedModel"]

_NEEDS_TORCH = {
    "ConceptModel": "cocomix",
    "RoutedClassifier": "routed_classifier",
    "RoutedModel": "routed_model",
}
if not TYPE_CHECKING:  # A type checker would take any misspelt name for one of these.
    __getattr__ = on_first_use(__name__, _NEEDS_TORCH)
