"""Principia-Math-v0: problems whose answer is a mathematical object."""

from spicegym.envs.principia.env import PrincipiaMathEnv

__all__ = ["PrincipiaMathEnv"]
