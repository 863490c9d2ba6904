"""Worlds that are learned from recorded episodes, after DreamGym (arXiv:2511.03773)."""

from spicegym.world_models.buffer import ReplayBuffer
from spicegym.world_models.experience import ExperienceModel, measure
from spicegym.world_models.real import replay
from spicegym.world_models.transitions import Result, Situation

__all__ = ["ExperienceModel", "ReplayBuffer", "Result", "Situation", "measure", "replay"]
