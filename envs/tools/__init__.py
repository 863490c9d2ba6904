"""Environments in which an agent acts by calling tools."""

from spicegym.containers import ToolError
from spicegym.envs.tools.env import ToolEnv
from spicegym.envs.tools.toolbox import State

__all__ = ["State", "ToolEnv", "ToolError"]
