"""Ansys Lumerical FDTD, through Ansys's Python package."""

from metafarm.solvers.fdtd.lumerical.adapter import LumericalSolver

__all__ = ["LumericalSolver"]
