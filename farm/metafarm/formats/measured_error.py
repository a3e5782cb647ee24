"""A dataset's `_error.json`: how far a few of its rows are from a second, separate solution.

It is a file of its own, so the rows, their ids and `_dataset.json` are the same with or without it.
"""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np

from metafarm.common.storage import Folder
from metafarm.formats.versions import Format

ERROR = "_error.json"
Reference = Literal["another method", "a finer run", "a coarser run"]


@dataclass(frozen=True)
class CheckedRow:
    """One row that was solved again.

    Attributes:
        id: The row's id.
        wavelengths: Those at which it was solved again, in the study's unit.
        differences: At each of them, the largest difference in any power or complex amplitude.
        mse: The mean square difference over all columns, as a model's MSE is defined.
    """

    id: str
    wavelengths: list[float]
    differences: list[float]
    mse: float


@dataclass(frozen=True)
class MeasuredError:
    """How far some of a dataset's rows, chosen at random, are from a second solution.

    The differences include the second solution's own error. Powers are shares of the incident
    power, and amplitudes are relative to the incident one.

    Attributes:
        solver: The solver of the second solution.
        accuracy: Its accuracy.
        reference: `another method` is independent of the dataset's own solver. `a finer run` of
            the same method cannot show an error that both runs share. `a coarser run` is used
            where there is no finer one, and overstates the error.
        rows: The rows that were compared. There are none if the error has not been measured.
        unsettled: The ids of rows whose second solution failed or did not converge.
        cpu_seconds: What all the checks of this dataset have cost.
        budget: The share of the rows' CPU time that the latest finished check was allowed.
        note: Why the error has not been measured, if it has not.
    """

    solver: str = ""
    accuracy: str = ""
    reference: Reference | None = None
    rows: list[CheckedRow] = field(default_factory=list)
    unsettled: list[str] = field(default_factory=list)
    cpu_seconds: float = 0.0
    budget: float = 0.0
    note: str = ""

    @staticmethod
    def load(folder: Folder) -> MeasuredError | None:
        """Read a dataset's measured error, or return None if it was never checked."""
        return ERROR_FORMAT.read(folder) if folder.has(ERROR) else None

    def save(self, folder: Folder) -> None:
        """Write the file, with the `summary` in it for other programs to read."""
        folder.write_json(ERROR, ERROR_FORMAT.stamp({"summary": self.summary()} | asdict(self)))

    def summary(self) -> dict[str, Any] | None:
        """Return the figures, or None if the error has not been measured.

        They are the `median` and the `largest` of the rows' `differences`, and the mean `mse`.
        `samples` counts the wavelengths that were compared, in all the rows together.
        """
        if not self.rows:
            return None
        differences = np.concatenate([row.differences for row in self.rows])
        return {
            "median": float(np.median(differences)),
            "largest": float(differences.max()),
            "mse": float(np.mean([row.mse for row in self.rows])),
            "rows": len(self.rows),
            "samples": len(differences),
            "against": f"{self.solver} at {self.accuracy} accuracy ({self.reference})",
        }

    def describe(self) -> str:
        """Say in one phrase what was measured, or why nothing was."""
        if not (found := self.summary()):
            return f"not measured yet, because {self.note or 'the check was interrupted'}"
        rows, samples = (
            f"{count} {noun}" + "s" * (count > 1)
            for noun, count in (("row", found["rows"]), ("sample", found["samples"]))
        )
        left_out = f", which failed on {len(self.unsettled)} more" * bool(self.unsettled)
        return (
            f"median {found['median']:.2g} and largest {found['largest']:.2g} in {samples} of "
            f"{rows}, against {found['against']}{left_out}"
        )


ERROR_FORMAT = Format(ERROR, MeasuredError)
