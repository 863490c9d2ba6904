"""Graders and reward formulas, usable without an environment."""

from spicegym.rewards.math.grader import equivalent, explain, grade
from spicegym.rewards.math.trainers import trl_reward, verl_reward

__all__ = ["equivalent", "explain", "grade", "trl_reward", "verl_reward"]
