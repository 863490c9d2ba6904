"""Writing a new package that holds one environment."""

from spicegym.envs.scaffold.package import NewPackage, new_package

__all__ = ["NewPackage", "new_package"]
