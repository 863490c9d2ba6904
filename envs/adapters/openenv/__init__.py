"""Any environment by the OpenEnv protocol."""

from spicegym.envs.adapters.openenv.server import serve

__all__ = ["serve"]
