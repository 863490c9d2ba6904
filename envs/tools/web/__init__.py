"""ToolUse-Web-v0: finding facts on a made-up company's site, as in M3ToolEval."""

from spicegym.envs.tools.web.env import WebEnv

__all__ = ["WebEnv"]
