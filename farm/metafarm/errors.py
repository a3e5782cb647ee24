"""Errors that a user can act on. The command line prints them without a traceback."""


class MetafarmError(Exception):
    """The base of metafarm's errors. The message names the cause and the remedy."""


class StudyError(MetafarmError):
    """A study file, or a point of it, does not describe a structure that can be simulated."""


class InputError(MetafarmError):
    """A table, an image or an argument cannot be used."""


class DatasetError(MetafarmError):
    """A dataset, model or campaign folder is missing, damaged, busy or of another study."""


class ForeignFile(DatasetError):
    """A file has the name of one of metafarm's, but something else wrote it."""


class SetupError(MetafarmError):
    """A solver or a cluster is not available, so no job can run."""


class SolverError(MetafarmError):
    """One structure could not be solved."""


class FieldsDiverged(SolverError):
    """A run's fields grew without bound."""


class LicenceBusy(MetafarmError):
    """Every licence is in use. The job waits, and this does not count as a failed attempt."""


class SolverCrash(SolverError):
    """The solver's process died. The job is tried again, as a crash may not repeat."""
