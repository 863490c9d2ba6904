"""Make a training script reach its target loss sooner."""

from spicegym.envs.speedrun.env import SpeedrunEnv

__all__ = ["SpeedrunEnv"]
