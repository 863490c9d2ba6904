"""Graders, rubrics and reward formulas, usable without an environment."""

from spicegym.rewards.math.grader import equivalent, explain, grade
from spicegym.rewards.math.trainers import trl_reward, verl_reward
from spicegym.rewards.rubric import Criterion, Rubric

__all__ = ["Criterion", "Rubric", "equivalent", "explain", "grade", "trl_reward", "verl_reward"]
