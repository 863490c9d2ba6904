"""ToolUse-Calc-v0: calculations with tools, in the four families of M3ToolEval."""

from spicegym.envs.tools.calc.env import CalcEnv

__all__ = ["CalcEnv"]
