"""Worlds that are learned from recorded episodes, after DreamGym (arXiv:2511.03773)."""

from spicegym.world_models.buffer import ReplayBuffer
from spicegym.world_models.curriculum import Curriculum
from spicegym.world_models.env import DreamGymEnv
from spicegym.world_models.experience import ExperienceModel, MalformedPredictionError, RetrievalExperience
from spicegym.world_models.fidelity import measure
from spicegym.world_models.language import LanguageExperience
from spicegym.world_models.real import prompts_of, record, replay
from spicegym.world_models.reasoning import add_reasoning
from spicegym.world_models.transitions import Result, Situation, Transition

__all__ = [
    "Curriculum",
    "DreamGymEnv",
    "ExperienceModel",
    "LanguageExperience",
    "MalformedPredictionError",
    "ReplayBuffer",
    "Result",
    "RetrievalExperience",
    "Situation",
    "Transition",
    "add_reasoning",
    "measure",
    "prompts_of",
    "record",
    "replay",
]
