"""Makes a lens's library of cells from a study, a dataset or a model. Only a model loads torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from metafarm.common.arrays import Integers, Real
from metafarm.common.storage import Folder
from metafarm.dataset import Dataset, open_dataset
from metafarm.dataset.remote import is_url
from metafarm.dataset.schema import METADATA, Header, digest
from metafarm.devices.lattice import Lattice
from metafarm.devices.library import Library, jones_matrices, sweep_points
from metafarm.devices.matching import LEVEL_PHASES
from metafarm.errors import InputError
from metafarm.formats.model import MODEL
from metafarm.run.checks import check, place_for
from metafarm.run.simulate import choose_solver, simulate
from metafarm.solvers.settings import Accuracy
from metafarm.study import Study, built_in_studies, load_study
from metafarm.study.loading import at_wavelengths
from metafarm.study.sampling import sample
from metafarm.study.scaling import scaled_laterally

if TYPE_CHECKING:
    from metafarm_training.models.inverse import Inverse
    from metafarm_training.models.surrogate import Surrogate

PREDICTED_CELLS = 4096  # that a model is asked about


@dataclass(frozen=True)
class Simulator:
    """Where and how cells are simulated. The rows are kept in `folder`, and reused."""

    folder: Folder
    solver: str
    accuracy: Accuracy
    address: str | None


@dataclass(frozen=True)
class Cells:
    """A study of one cell, with the dataset or the model that already knows its cells, if any.

    Attributes:
        files: The folder in which the study's material files lie.
    """

    study: Study
    dataset: Dataset | None = None
    model: Surrogate | None = None
    files: Path = Path()

    @staticmethod
    def open(source: Any) -> Cells:
        """Open a study, a dataset, a model or a campaign's model, by its place or as an object."""
        if isinstance(source, Study | Mapping):
            return Cells(load_study(source))
        if isinstance(source, str | PathLike | Folder):
            if is_url(source) or (folder := Folder.at(source)).has(METADATA):
                source = open_dataset(source)
            elif not (folder.has(MODEL) or (folder / "model").has(MODEL)):
                return Cells._study_file(source)
        if isinstance(source, Dataset):
            return Cells(source.study, dataset=source)
        from metafarm_training.models.loading import load_surrogate

        model = load_surrogate(source)
        return Cells(model.study, model=model)

    @staticmethod
    def _study_file(source: Any) -> Cells:
        if not (str(source) in built_in_studies() or Path(str(source)).is_file()):
            raise InputError(
                f"{source} is not a study file, a built-in study, a dataset, a model or a campaign "
                "that has trained one."
            )
        return Cells(load_study(source), files=Path(source).parent)

    @property
    def is_known(self) -> bool:
        """Whether the library can be made without simulating."""
        return bool(self.dataset or self.model)

    def scaled(self, scale: float, simulator: Simulator) -> Cells:
        """Stretch the cell in its plane. A model is trained anew, on as many rows as before."""
        study, model, address = scaled_laterally(self.study, scale), self.model, simulator.address
        if not model:
            return Cells(study, files=self.files)
        from metafarm_training.fitting.train import train

        name, accuracy = model.header.solver.name, model.header.solver.settings.accuracy
        spec, period = choose_solver(study, name, accuracy, address), Lattice.of(study).period
        wanted = simulator.folder / f"period-{period:g}" / "dataset"
        dataset = place_for(wanted, Header(study, spec, spec.kind.revision))
        rows = model.provenance["rows"]
        simulate(study, dataset, samples=rows, solver=name, accuracy=accuracy, address=address)
        place = "model".join(dataset.uri.rsplit("dataset", 1))
        return Cells.open(train(dataset, place, recipe=model.recipe, address=address))

    def _lit(self, band: Sequence[float], *, both: bool) -> Study:
        """Return the study at these wavelengths, with `t` for x light and perhaps `both` lights."""
        study, light = self.study, self.study.spec.light.model_dump() | {"orders": ()}
        light |= {"polarizations": ("x", "y")} if both else {}
        if set(band) <= set(study.light.wavelengths):  # no material need be looked up again
            light |= {"wavelengths": list(band), "frequencies_ghz": None}
            return study.varied(light=light, outputs=None, resonances=None)
        return at_wavelengths(
            study.varied(light=light, outputs=None, resonances=None), list(band), self.files
        )

    def library(
        self, band: Sequence[float], simulator: Simulator, samples: int | None, *, both: bool
    ) -> Library:
        """Return the library. A study is swept at `band`, for x light and perhaps `both` lights."""
        if self.dataset:
            return Library.from_dataset(self.dataset)
        if self.model:
            space = self.study.space
            points = sample(space, samples or PREDICTED_CELLS).clip(*self.model.bounds)
            return self._predicted(points[space.feasible(points)])
        study = self._lit(band, both=both)
        spec = choose_solver(study, simulator.solver, simulator.accuracy, simulator.address)
        points = sweep_points(study, samples)
        return Library.simulated(study, points, simulator.folder, spec, simulator.address)

    def _predicted(self, points: Real) -> Library:
        assert self.model
        t = jones_matrices(self.study, self.study.split(self.model.evaluate(points)[0]))
        return Library(self.study, points, t, predicted=True)

    def simulated(
        self, points: Real, band: Sequence[float], simulator: Simulator, *, both: bool
    ) -> Library:
        """Simulate some cells at other wavelengths. All of them must converge."""
        study, address = self._lit(band, both=both), simulator.address
        spec = choose_solver(study, simulator.solver, simulator.accuracy, address)
        label = f"sweep-{digest(repr(list(band)).encode())[:6]}"
        outputs = check(study, points, simulator.folder, spec, address, label).trusted()
        return Library(study, points, jones_matrices(study, outputs))

    def inverse_models(self, places: Sequence[Any], band: Sequence[float]) -> dict[float, Inverse]:
        """Load inverse models, and return the one that takes the phases at each wavelength."""
        if not places:
            return {}
        if not self.model:
            raise InputError(
                "--inverse goes with a model of the same study, not a study or dataset."
            )
        from metafarm_training.models.loading import load_inverse

        models, found = [load_inverse(place) for place in places], {}
        for wavelength in band:
            wanted = (("t_xx", "t_yy"), [self.study.sample_at(wavelength, wavelength=True)])
            own = [m for m in models if (m.response.phases, m.response.samples(m.study)) == wanted]
            if not own:
                raise InputError(
                    f"No --inverse model takes the phases of t_xx and t_yy at {wavelength:g}."
                )
            own[0].require_study(self.study)
            found[wavelength] = own[0]
        return found

    def with_proposals(
        self, library: Library, inverses: Mapping[float, Inverse], *, crossed: bool
    ) -> tuple[Library, dict[float, Integers]]:
        """Add the cell that an inverse model proposes for each phase level, and say where they are.

        Args:
            crossed: Ask for half-wave plates, and not for the same phase along x and y.
        """
        phases = np.column_stack([LEVEL_PHASES, LEVEL_PHASES + np.pi * crossed])[..., None]
        rows = {}
        for wavelength, inverse in inverses.items():
            added = self._predicted(inverse.propose(phases))
            rows[wavelength] = len(library.points) + np.arange(len(phases))
            points, t = np.vstack([library.points, added.points]), np.vstack([library.t, added.t])
            library = replace(library, points=points, t=t)
        return library, rows
