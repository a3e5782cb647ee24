"""Runs under MEEP's own Python, so it imports nothing of metafarm.

It builds the simulation that it is sent, steps it, and returns boxes of fields. Lengths are in
pixels. Under MPI every rank receives every request, and every rank answers.
"""

import atexit
import io
import math
import os
import sys
import threading
import time
import warnings
from multiprocessing.connection import Client, Connection
from typing import Any

import numpy as np

Message = dict[str, Any]


def send(connection: Connection, message: Message) -> None:
    """Arrays travel in NumPy's own format, which the two Pythons agree on."""
    buffer = io.BytesIO()
    np.savez(buffer, **message)
    connection.send_bytes(buffer.getvalue())


def receive(connection: Connection) -> Message:
    return dict(np.load(io.BytesIO(connection.recv_bytes())))


def medium(mp: Any, row: Any, poles: Any) -> Any:
    """Return a MEEP medium.

    `row` holds the diagonal of ε∞, its xy part, the diagonal of μ, and then each pole's strengths.
    """
    susceptibilities = []
    for (frequency, damping), strength in zip(poles.tolist(), row[7:].reshape(-1, 3), strict=True):
        if strength.any():
            kind = mp.LorentzianSusceptibility if frequency else mp.DrudeSusceptibility
            sigma = mp.Vector3(*strength / (frequency or 1) ** 2)
            susceptibilities.append(kind(frequency or 1, damping, sigma_diag=sigma))
    return mp.Medium(
        epsilon_diag=mp.Vector3(*row[:3]),
        epsilon_offdiag=mp.Vector3(row[3]),
        mu_diag=mp.Vector3(*row[4:7]),
        E_susceptibilities=susceptibilities,
    )


def build(mp: Any, job: Message) -> Any:
    media = [medium(mp, row, job["poles"]) for row in job["media"]]
    blocks = [
        mp.Block(mp.Vector3(*box[3:]), center=mp.Vector3(*box[:3]), material=media[at])
        for box, at in zip(job["blocks"].tolist(), job["materials"], strict=True)
    ]
    size, k, dt = mp.Vector3(*job["size"].tolist()), mp.Vector3(*job["k"]), float(job["dt"])
    current = [*job["current"].tolist(), 0]
    profile, component = job["profile"], int(job["component"])

    def amplitude(r: Any) -> complex:
        """The profile spans one period from the origin. Beyond that it gains the Bloch phase."""
        i, j = math.floor(r.x + 0.25), math.floor(r.y + 0.25)
        (laps_y, j), (laps_x, i) = divmod(j, len(profile)), divmod(i, profile.shape[1])
        turns = k.x * size.x * laps_x + k.y * size.y * laps_y
        return complex(profile[j, i] * np.exp(2j * np.pi * turns))

    source = mp.Source(
        mp.CustomSource(lambda t: current[min(int(t / dt + 0.25), len(current) - 1)]),
        (mp.Ex, mp.Ey)[component],
        center=mp.Vector3(z=float(job["source"])),
        size=mp.Vector3(size.x, size.y),
        amp_func=None if (profile == 1).all() else amplitude,
    )
    # E is a vector, so a wave polarised along x is odd under x → −x and even under y → −y.
    mirrors = [mp.Mirror(mp.X, phase=-1), mp.Mirror(mp.Y, phase=+1)]
    simulation = mp.Simulation(
        cell_size=size,
        resolution=1,
        Courant=dt,
        k_point=k,
        geometry=blocks,
        sources=[source],
        eps_averaging=False,
        ensure_periodicity=False,
        symmetries=[mirror for mirror, used in zip(mirrors, job["mirrors"], strict=True) if used],
        boundary_layers=[
            mp.PML(thickness, direction=mp.Z, side=side, R_asymptotic=reflection)
            for side, (thickness, reflection) in zip(
                (mp.Low, mp.High), job["pml"].tolist(), strict=True
            )
        ],
    )
    simulation.init_sim()
    # A k_point makes z periodic too, which would join the two absorbers back to back.
    for side in (mp.Low, mp.High):
        simulation.set_boundary(side, mp.Z, mp.Metallic)
    return simulation


def advance(mp: Any, simulation: Any, job: Message) -> Message:
    components = (mp.Ex, mp.Ey, mp.Ez, mp.Hx, mp.Hy, mp.Hz)
    volumes = [
        mp.Volume(mp.Vector3(*box[:3]), mp.Vector3(*box[3:]), dims=3)
        for box in job["boxes"].tolist()
    ]
    samples: list[list[Any]] = [[] for _ in volumes]
    for _ in range(int(job["count"])):
        for _ in range(int(job["every"])):
            simulation.fields.step()
        for kept, volume, wanted in zip(samples, volumes, job["components"], strict=True):
            kept.append([simulation.get_array(components[c], volume) for c in wanted if c >= 0])
    single = np.float32 if simulation.fields.is_real else np.complex64
    return {f"box{at}": np.array(kept, single) for at, kept in enumerate(samples)}


def leave_with_parent() -> None:
    """End this process when its input closes, which it does when the parent ends."""
    os.read(0, 1)
    os._exit(0)


def serve(address: str) -> None:
    import meep as mp

    mp.verbosity(0)
    atexit.unregister(mp.report_elapsed_time)
    warnings.simplefilter("ignore")
    if mp.am_master():  # MPI gives the other ranks no input, and ends them with this one
        threading.Thread(target=leave_with_parent, daemon=True).start()
    connection, simulation = Client(address, "AF_UNIX"), None
    while True:
        job, answer = receive(connection), {}
        try:
            if "count" in job:
                answer = advance(mp, simulation, job)
            elif "blocks" in job:
                simulation = build(mp, job)
            elif simulation is not None:
                simulation.reset_meep()  # without it, memory grows with every structure
                simulation = None
        except RuntimeError as error:
            answer = {"error": str(error)}
        send(connection, (answer if mp.am_master() else {}) | {"cpu": time.process_time()})


if __name__ == "__main__":
    serve(sys.argv[1])
