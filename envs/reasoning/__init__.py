"""The generators of the reasoning-gym library, as environments."""

from spicegym.envs.reasoning.env import ReasoningGymEnv

__all__ = ["ReasoningGymEnv"]
