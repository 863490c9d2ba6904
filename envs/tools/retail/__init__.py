"""ToolUse-Retail-v0: serving a shop's customer, as in tau-bench."""

from spicegym.envs.tools.retail.env import RetailEnv

__all__ = ["RetailEnv"]
