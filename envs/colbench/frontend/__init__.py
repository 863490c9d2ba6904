"""ColBench-Frontend-v0: build the web page that a collaborator has in mind."""

from spicegym.envs.colbench.frontend.env import ColBenchFrontendEnv

__all__ = ["ColBenchFrontendEnv"]
