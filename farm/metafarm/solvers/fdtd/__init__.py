"""The time-domain (FDTD) solvers, and the code that they share."""
