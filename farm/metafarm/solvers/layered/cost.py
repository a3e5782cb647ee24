"""Says which scenes are solved in the frequency domain, and what one will cost."""

import numpy as np

from metafarm.common.arrays import Real
from metafarm.scene import Scene
from metafarm.solvers.estimate import Estimate
from metafarm.solvers.layered.grading import plan_mesh
from metafarm.solvers.layered.mesh import Mesh
from metafarm.solvers.layered.refinement import meshes, problems
from metafarm.solvers.layered.section import Section, cross_section
from metafarm.solvers.settings import Settings

LARGEST = 2000  # nodes in the coarsest mesh; beyond that, dense matrices are slower than time steps
START = 2e-3  # seconds to draw the scene and to cut its section
SETUP = 3e-3  # seconds to plan one problem's meshes, and to find their orders


def suits(scene: Scene) -> bool:
    """Whether the scene is a flat stack, or a one-dimensional grating of a size that fits.

    Its walls must be vertical and its materials isotropic. So that all structures of a study are
    solved in one way, the walls of the others must be vertical too.
    """
    sloped = "sidewall" in scene.features or any(scene.envelope.wall_runs)
    if (
        scene.macrocell
        or sloped
        or "anisotropy" in scene.features
        or not any(scene.envelope.uniform)
    ):
        return False
    section = cross_section(scene)
    return not section.patterned or plan_mesh(section, "tm", 0).size <= LARGEST


def estimate(scene: Scene, settings: Settings) -> Estimate:
    """The cost of `solve`."""
    section = cross_section(scene)
    light, layers = scene.light, len(section.slabs)
    if not section.patterned:
        waves = len(light.wavelengths) * len(light.polarizations)
        seconds = START + (1 + layers) * (5e-5 + 1.5e-7 * waves)
        return Estimate(
            seconds=seconds,
            longest_seconds=seconds,
            bytes=500 * waves,
            method="transfer matrices",
            description=f"{layers} layer(s)",
        )
    seconds = longest = START
    nodes = largest = 0
    for kind in problems(section, light.polarizations):
        ladder = list(meshes(section, kind, settings))
        costs = np.array([_seconds(section, mesh) for mesh in ladder])
        # Most wavelengths need two meshes. One with corner plasmons needs three to six.
        needed = np.where(section.plasmonic & (kind != "te"), 4, 2)
        seconds += SETUP + costs[np.arange(len(ladder))[:, None] < needed].sum()
        longest += SETUP + costs.sum()
        nodes, largest = max(nodes, ladder[1].size), max(largest, ladder[-1].size)
    matrices = 16 + 3 * (section.patterned[-1] - section.patterned[0] + 1)
    memory = 16 * matrices * (largest * (1 + section.conical)) ** 2
    return Estimate(
        seconds=float(seconds),
        longest_seconds=float(longest),
        bytes=memory,
        method="spectral elements",
        description=f"{nodes} nodes across the period, in {layers} layer(s)",
    )


def _seconds(section: Section, mesh: Mesh) -> Real:
    """The time that each wavelength takes on one mesh, as fitted to timings on one core."""
    families, patterned = 1 + section.conical, section.patterned
    layers = patterned[-1] - patterned[0] + 1
    damped = section.plasmonic & (mesh.kind != "te") & mesh.damping.any()
    lossy = sum(
        damped | section.eps[:, section.slabs[at].media].imag.any(axis=1) for at in patterned
    )
    modes = families * (0.9 * len(patterned) + 6.8 * lossy)
    joining = 1.9 * families**2 * (layers + 1)
    orders = 3.8 * section.crossing
    overhead = 0.36 + 0.24 * families * layers + 0.03 * len(section.slabs)
    # Matrix routines run faster as matrices grow, until their cost rises as the cube of the size.
    size = max((mesh.size / 100) ** 2.4, (mesh.size / 140) ** 3)
    return 1e-3 * (overhead + size * np.add(modes, joining + orders))
