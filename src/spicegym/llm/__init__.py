"""Models, opened from a spec."""

from spicegym.llm.specs import load

__all__ = ["load"]
