"""Graders, rubrics and reward formulas, usable without an environment."""

from spicegym.rewards.math.grader import equivalent, explain, grade, trl_reward, verl_reward
from spicegym.rewards.rubric import Criterion, Rubric

__all__ = ["Criterion", "Rubric", "equivalent", "explain", "grade", "trl_reward", "verl_reward"]
