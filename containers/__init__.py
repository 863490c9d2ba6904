"""The sandbox in which model-written code runs."""

from spicegym.containers.sandbox import Sandbox
from spicegym.containers.session import Result, Session, ToolError

__all__ = ["Result", "Sandbox", "Session", "ToolError"]
