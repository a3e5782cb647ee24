"""Says which scenes are solved in the frequency domain, and what one will cost."""

from metafarm.scene import Scene
from metafarm.solvers.estimate import Estimate
from metafarm.solvers.layered.grading import plan_mesh
from metafarm.solvers.layered.mesh import Mesh
from metafarm.solvers.layered.refinement import meshes, problems
from metafarm.solvers.layered.section import Section, cross_section
from metafarm.solvers.settings import Settings

LARGEST = 2000  # nodes in the coarsest mesh; beyond that, dense matrices are slower than time steps


def suits(scene: Scene) -> bool:
    """Whether the scene is a flat stack, or a one-dimensional grating of a size that fits."""
    if scene.macrocell or not any(scene.envelope.uniform):
        return False
    section = cross_section(scene)
    return not section.patterned or plan_mesh(section, "tm", 0).size <= LARGEST


def estimate(scene: Scene, settings: Settings) -> Estimate:
    """The cost of `solve`. The grid is the nodes across the period by the layers."""
    section = cross_section(scene)
    light, layers = scene.light, len(section.slabs)
    if not section.patterned:
        waves = len(light.wavelengths) * len(light.polarizations)
        seconds = 4e-4 + (1 + layers) * (5e-5 + 1.5e-7 * waves)
        return Estimate((1, 1, layers), max(scene.period), seconds, seconds, 500 * waves)
    seconds = longest = 0.0
    nodes = largest = 0
    for kind in problems(section, light.polarizations):
        ladder = list(meshes(section, kind, settings))
        costs = [_seconds(section, mesh) for mesh in ladder]
        seconds, longest = seconds + sum(costs[:2]) + costs[2] / 3, longest + sum(costs)
        nodes, largest = max(nodes, ladder[1].size), max(largest, ladder[-1].size)
    grid = (nodes, 1, layers) if section.axis == 0 else (1, nodes, layers)
    matrices = 16 + 3 * (section.patterned[-1] - section.patterned[0] + 1)
    memory = 16 * matrices * (largest * (1 + section.conical)) ** 2
    return Estimate(grid, section.period / nodes, seconds, longest, memory)


def _seconds(section: Section, mesh: Mesh) -> float:
    """The time that all wavelengths take on one mesh."""
    size = mesh.size / 100
    lossy = [section.eps[:, section.slabs[at].media].imag.any() for at in section.patterned]
    work = 3 + sum(15 if absorbs else 4 for absorbs in lossy)
    each = 3e-4 * (1 + len(lossy)) + 1e-3 * work * (1 + 2 * (mesh.kind == "conical")) * size**2.5
    return 2e-3 + len(section.kx) * each
