"""Combines runs into the answer that perfect boundaries and exact outer layers would give.

A run is a true solution of Maxwell's equations inside the grid, whatever its absorbing boundaries
reflect. Such a reflection is called an echo here. If a diffraction order is also driven in a run of
its own, a sum of the runs can be found in which that order has no echo, and meets the outer layers
exactly. An order that is treated in this way is called a port.

Two kinds of order become ports: those that a thick outer layer reflects, and those whose echo turns
out to matter, as it does at an order's cut-off or on a guided-mode resonance.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import product

import numpy as np

from metafarm.common.arrays import Flags, Integers, Real
from metafarm.response import Monitor, energy_error, scatter
from metafarm.solvers.fdtd.grid.crystals import is_turned
from metafarm.solvers.fdtd.grid.exterior import Face, face_of
from metafarm.solvers.fdtd.grid.run import Outcome, Port, Recording, Run
from metafarm.solvers.fdtd.grid.sources import Source
from metafarm.solvers.fdtd.levels import level_of
from metafarm.solvers.settings import Settings

MOST_ADDED = 40  # runs that may be added to cancel echoes, before the result is `unconverged`
ROUNDS = 4  # times that ports may be added, or the runs made to settle more closely
FAINT = 0.003  # echoes this weak are left, even if they show in the balance of energy
CORRECTION = 20.0  # a run that only corrects an echo may settle this many times less closely


def complete(run: Run, record: Callable[[Run], Recording], settings: Settings) -> Outcome:
    """Solve a run, adding ports until the echoes that remain are harmless at every wavelength.

    Args:
        record: Steps the run of one source until its fields have settled.
    """
    if run.cuts:  # a map shows one run's fields
        only = record(run)
        result = scatter(run.scene, run.bloch, *only.monitors)
        converged = only.settled and only.resolved
        return Outcome(result, converged, only.cell_steps, tuple(only.monitors), only.maps)
    ports, cell_steps = _closed(run, run.ports), 0
    echo_tolerance = level_of(settings).echo_tolerance
    recordings: dict[Source, Recording] = {}
    most = len(sources_for(run, ports)) + MOST_ADDED
    # Runs that are added later drive only the wavelengths that are not yet accurate.
    doubtful, answer = np.ones(len(run.scene.light.wavelengths), bool), None
    for _ in range(ROUNDS):
        for source in sources_for(run, ports):
            if source not in recordings:
                recordings[source] = record(replace(run, source=source))
                cell_steps += recordings[source].cell_steps
        main = recordings[Source()]
        faces = [
            face_of(run.scene, side, run.bloch, main.monitors[side], run.exteriors[side])
            for side in (0, 1)
        ]
        monitors, echoes = _combine(run, faces, ports, [r.monitors for r in recordings.values()])
        result, (harmful, whole) = scatter(run.outer_scene, run.bloch, *monitors), echoes
        spliced = answer is not None
        answer = _spliced(answer, monitors, doubtful) if answer else monitors
        total = harmful.sum(axis=1)
        clean = settings.conserves(run.outer_scene, result) & (total < echo_tolerance)
        clean &= (total <= 2 * FAINT) | (energy_error(run.outer_scene, result) < 3 * FAINT)
        if len(recordings) > 1:
            # A resonance between the grid and its exterior magnifies each run's own error.
            earlier, _ = _combine(run, faces, ports, [r.earlier for r in recordings.values()])
            moved = result.distance(scatter(run.outer_scene, run.bloch, *earlier))
            clean &= moved < 5 * settings.settling_tolerance
        if not all(recording.settled for recording in recordings.values()):
            break
        loud = _loudest(harmful[doubtful & ~clean], min(echo_tolerance / 4, FAINT))
        # An echo is cancelled wherever it shows, or the spectrum would jump where that ends.
        clean &= whole[:, loud].sum(axis=1) < FAINT
        doubtful &= ~clean
        if not doubtful.any():
            break
        run = replace(run, focus=tuple(np.flatnonzero(doubtful).tolist()))
        waves = _waves(faces)
        more = _closed(run, (waves[at] for at in loud)) - ports
        if more and len(sources_for(run, ports | more)) <= most:
            ports, run = ports | more, replace(run, closeness=CORRECTION)
        elif not more and run.closeness >= 1:
            run, recordings = replace(run, closeness=0.1), {}
        else:
            break
    assert answer
    if spliced:
        result = scatter(run.outer_scene, run.bloch, *answer)
    return Outcome(result, main.resolved and not doubtful.any(), cell_steps, tuple(answer))


def _spliced(old: list[Monitor], new: list[Monitor], wavelengths: Flags) -> list[Monitor]:
    """Return the old monitors, with the new ones' fields at the flagged wavelengths."""
    mask = wavelengths[:, None, None, None]
    return [
        replace(a, e=np.where(mask, b.e, a.e), h=np.where(mask, b.h, a.h))
        for a, b in zip(old, new, strict=True)
    ]


def sources_for(run: Run, ports: Iterable[Port]) -> list[Source]:
    """Return the sources to run: the incident wave, and each port but for mirror images."""
    # A cell that is uniform along an axis has a mirror there, unless a crystal in it is turned.
    aligned = not any(is_turned(medium) for medium in run.scene.media)
    uniform = [along and aligned for along in run.scene.envelope.uniform]
    mirrors = run.mirrors() if ports else []
    mirrored = [
        m is not None or (uniform[at] and not run.bloch[at]) for at, m in enumerate(mirrors)
    ]
    sources = [Source()]
    for side, kind, *order in sorted(_closed(run, ports)):
        kx, ky = abs(run.bloch + 2 * np.pi * np.divide(order, run.scene.period))
        component = kind ^ bool(ky > kx)  # the one that lies more nearly along the wave's E
        # About a mirror Ex is even and Ey is odd, so Ey has no zeroth order.
        if all(m >= component for m, mirror in zip(order, mirrored, strict=True) if mirror):
            sources.append(Source(side, component, (order[0], order[1])))
    return list(dict.fromkeys(sources))


def _closed(run: Run, ports: Iterable[Port]) -> set[Port]:
    """Add the opposite orders along each axis with no Bloch phase, as sources drive both."""
    signs = list(product(*((1,) if k else (1, -1) for k in run.bloch)))
    return {(side, kind, m * x, n * y) for side, kind, m, n in ports for x, y in signs}


def _combine(
    run: Run, faces: list[Face], ports: set[Port], runs: list[list[Monitor]]
) -> tuple[list[Monitor], Real]:
    """Add up the runs so that nothing arrives through any port except the incident light.

    Returns:
        The exact fields on the two outer faces, and both kinds of `Face.echo` that remain, as
        [kind, wavelength, wave].
    """
    fields = [
        np.array([face.fields(monitors[at]) for monitors in runs]) for at, face in enumerate(faces)
    ]
    arriving = [face.split((f[:, 0], f[:, 1]))[1] for face, f in zip(faces, fields, strict=True)]
    # Light along x is mostly TM, unless its plane of incidence is nearer to yz than to xz.
    zeroth, kind = _place(faces[0], 0, 0), int(abs(run.bloch[1]) > abs(run.bloch[0]))
    incident, crossed = (0, kind, *zeroth), (0, 1 - kind, *zeroth)
    rows = [(side, p, *_place(faces[side], m, n)) for side, p, m, n in ports]
    rows = list(dict.fromkeys([incident, *rows]))
    light = np.zeros(arriving[0].shape[1:], complex)
    light[:, kind, *zeroth] = 1
    conical = all(run.bloch)  # then light along x is part TM and part TE
    if conical and crossed in rows:
        parts = run.bloch[0], -run.bloch[1]
        light[:, 1 - kind, *zeroth] = parts[1 - kind] / parts[kind]

    matrix = np.array([arriving[side][:, :, p, y, x] for side, p, y, x in rows]).transpose(2, 0, 1)
    size, sent = np.linalg.norm(matrix, axis=1), light * faces[0].gain
    wanted = np.array([sent[:, p, y, x] if side == 0 else 0 * size[:, 0] for side, p, y, x in rows])
    if len(runs) > 1:
        weights = np.einsum("wrp,pw->wr", np.linalg.pinv(matrix / size[:, None]), wanted) / size
    else:
        weights = wanted[0, :, None] / matrix[:, 0]
    if conical and crossed not in rows:
        # Whatever arrives in the other polarisation is incident light too, and not an echo.
        light[:, 1 - kind, *zeroth] = (weights * arriving[0][:, :, 1 - kind, *zeroth].T).sum(axis=1)
        rows.append(crossed)

    monitors, echoes = [], []
    for side, (face, each) in enumerate(zip(faces, fields, strict=True)):
        e, g = np.einsum("wr,rfwpyx->fwpyx", weights, each)
        monitors.append(face.outside(face.split((e, g))[0], 0.0 if side else light))
        echoes.append(face.echo((e, g)))
    for side, p, y, x in rows:
        echoes[side][..., p, y, x] = 0
    power = (faces[0].incident_power()[:, :, *zeroth] * abs(light[:, :, *zeroth]) ** 2).sum(axis=1)
    flat = np.concatenate([echo.reshape(2, len(power), -1) for echo in echoes], axis=2)
    return monitors, flat / power[:, None]


def _place(face: Face, m: int, n: int) -> tuple[int, int]:
    """The (y, x) indices of an order."""
    return n + len(face.orders[1]) // 2, m + len(face.orders[0]) // 2


def _waves(faces: list[Face]) -> list[Port]:
    """Every recorded wave on both sides, in the order of the echoes' last axis."""
    return [
        (side, kind, int(m), int(n))
        for side, face in enumerate(faces)
        for kind, n, m in product((0, 1), face.orders[1], face.orders[0])
    ]


def _loudest(echoes: Real, limit: float) -> Integers:
    """Return the fewest waves whose echoes must be cancelled to bring each wavelength under
    `limit`.

    Args:
        echoes: The size of each echo, as [wavelength, wave].
    """
    order = np.argsort(echoes, axis=1)
    return np.unique(order[np.take_along_axis(echoes, order, axis=1).cumsum(axis=1) > limit])
