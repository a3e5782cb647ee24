"""The built-in FDTD engine."""

from metafarm.solvers.fdtd.yee.engine import YeeSolver

__all__ = ["YeeSolver"]
