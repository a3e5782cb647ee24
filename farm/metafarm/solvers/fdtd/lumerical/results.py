"""Turns Lumerical's raw E and H planes into what the shared post-processor takes."""

from dataclasses import dataclass

import numpy as np
from scipy.constants import mu_0, speed_of_light

from metafarm.common.arrays import Complex, Flags, Real
from metafarm.errors import SetupError
from metafarm.response import Monitor, scatter
from metafarm.solvers.fdtd.grid.probes import Probe, Samples
from metafarm.solvers.fdtd.grid.run import Outcome
from metafarm.solvers.fdtd.lumerical.calls import Call
from metafarm.solvers.fdtd.lumerical.layout import Layout
from metafarm.solvers.fdtd.lumerical.project import ENTRY, LEAVING, cut_name
from metafarm.solvers.fdtd.lumerical.session import Session
from metafarm.solvers.maps import FieldMap

IMPEDANCE = mu_0 * speed_of_light
REPORT = "Use another solver, and report this with your release of Lumerical."


@dataclass(frozen=True)
class _Field:
    """One monitor's E, or H times the impedance of free space, in the scene's unit."""

    positions: list[Real]  # along x, y and z
    values: Complex  # [wavelength, component, z, y, x]


def read_outcome(session: Session, layout: Layout, *, decayed: bool) -> Outcome:
    """Read a finished run. `decayed` says whether its fields died away before the time cap."""
    run, settings = layout.run, layout.settings
    entry, leaving = (_monitor(session, layout, name) for name in (ENTRY, LEAVING))
    scattering = scatter(run.scene, run.bloch, entry, leaving)
    # A sharp resonance holds little of the pulse's energy, so Lumerical may stop while it rings.
    balanced = settings.conserves(run.scene, scattering).all()
    maps = tuple(_map(session, layout, at) for at in range(len(run.cuts)))
    converged = bool(decayed and balanced and layout.mesh.resolved)
    return Outcome(scattering, converged, monitors=(entry, leaving), maps=maps)


def _read(session: Session, layout: Layout, monitor: str, quantity: str) -> _Field:
    result = session.send(Call("getresult", (monitor, quantity)))
    recorded, wanted = np.ravel(result["f"]), layout.hertz(layout.run.scene.light.omega)
    nearest = abs(recorded - wanted[:, None]).argmin(axis=1)
    if not np.allclose(recorded[nearest], wanted, rtol=1e-6, atol=0):
        raise SetupError(f"Lumerical did not record the frequencies that were asked for. {REPORT}")
    values = result[quantity].transpose(3, 4, 2, 1, 0)[nearest]
    values *= IMPEDANCE if quantity == "H" else 1.0
    return _Field([np.ravel(result[axis]) / layout.metres for axis in "xyz"], values)


def _monitor(session: Session, layout: Layout, name: str) -> Monitor:
    run, axes, leaving = layout.run, (layout.mesh.x, layout.mesh.y), name == LEAVING
    e, h = (_read(session, layout, name, quantity) for quantity in "EH")
    kept, samples = [], []
    for at, axis in enumerate(axes):
        inside, shares = _shares(layout, at, e.positions[at])
        kept.append(inside)
        samples.append(Samples(e.positions[at][inside], weights=shares * axis.cells))
    planes = np.stack([f.values[:, c, 0] for f, c in ((e, 0), (e, 1), (h, 1), (h, 0))], axis=1)
    medium = run.scene.above if leaving else run.scene.below
    pair = (samples[0], samples[1])
    probe = Probe(run.scene, medium, run.bloch, axes, [pair, pair], readout=leaving)
    orders = probe.orders(probe.traces(planes[:, :, kept[1]][..., kept[0]]))
    orders[:, 3] *= -1
    z = e.positions[2].item()
    distance = z - layout.faces[-1] if leaving else -z
    return Monitor(orders[:, :2], orders[:, 2:], distance, (0.0, 0.0, 0.0))


def _shares(layout: Layout, at: int, positions: Real) -> tuple[Flags, Real]:
    """Which samples make up one period, and the share of it that each stands for.

    The mesh may be graded, and a monitor may hold both ends of the period, or points beyond them.
    """
    fractions = (positions - layout.center[at]) / layout.span[at]
    inside = (fractions > -0.5 - 1e-6) & (fractions < 0.5 - 1e-6)
    kept = fractions[inside]
    gaps = np.diff(kept, append=kept[:1] + 1)
    uniform = (layout.mesh.x, layout.mesh.y)[at].uniform
    if not len(gaps) or (gaps.max() > 0.4 and not uniform):
        raise SetupError(f"Lumerical returned the fields of only a part of the cell. {REPORT}")
    return inside, (gaps + np.roll(gaps, 1)) / 2


def _map(session: Session, layout: Layout, at: int) -> FieldMap:
    cut = layout.run.cuts[at]
    across = "xyz".index(cut.axis)
    phase = 1.0
    if cut.axis != "z":
        shift = cut.position - layout.folded(across, cut.position)
        phase = np.exp(1j * layout.run.bloch[across] * shift)
    fields = [_read(session, layout, cut_name(at), quantity) for quantity in "EH"]
    columns, rows = (p for axis, p in enumerate(fields[0].positions) if axis != across)
    e, h = (field.values.squeeze(-1 - across) * phase for field in fields)
    return FieldMap(cut, rows, columns, e, h)
