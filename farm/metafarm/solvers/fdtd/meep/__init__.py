"""MEEP, in a child process under its own Python."""

from metafarm.solvers.fdtd.meep.adapter import MeepSolver

__all__ = ["MeepSolver"]
