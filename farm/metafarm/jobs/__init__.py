"""Jobs for the solvers, and the executors that run them without Ray.

A `Work` says what a job means: `rows.Rows` makes a dataset's rows, and `scenes.Scenes` solves any
other scene. An `Executor` decides where the jobs run: `in_process`, `local.Local` with helper
processes, or the Ray fleet. Every executor runs every kind of work.
"""

from metafarm.jobs.this_process import in_process
from metafarm.jobs.work import Executor, Results, Work

__all__ = ["Executor", "Results", "Work", "in_process"]
