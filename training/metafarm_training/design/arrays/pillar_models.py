"""The two macrocell models through which an array of pillars is optimised."""

import numpy as np

from metafarm.common.arrays import Real
from metafarm.common.storage import Location
from metafarm.devices.layout import Layout
from metafarm.errors import InputError
from metafarm.scene.symmetry import is_copy
from metafarm_training.models.loading import load_surrogate
from metafarm_training.networks.sites import SiteNetwork
from metafarm_training.papers.devices import MACROCELL_MODELS

BUILT_IN = "built-in"  # stands for the models that are installed with metafarm


class PillarModels:
    """A model of pillars of any size, and perhaps one of the same pillars shifted in their sites.

    Attributes:
        sizer: The network whose only parameter is each pillar's size.
        shifter: The network of listed sizes and of shifts, or None if the pillars stay centred.
        last: The one that the finished array is described by.
        listed: The sizes that `last` knows, if it knows only some.
        size_column: The position of the size among the parameters of `last`.
        shift_columns: The positions of the others.
    """

    def __init__(self, diameters: Location, positions: Location | None) -> None:
        self.sizer = _network(diameters, "diameter")
        self.shifter = _shifter(positions, self.sizer)
        self.last = self.shifter or self.sizer
        site, final = self.sizer.site, self.last.site
        self.size_name, *others = site.spec.parameters
        size = final.spec.parameters.get(self.size_name)
        if others or not size or (self.shifter and not (size.values and final.space.size > 1)):
            raise InputError(
                "--diameters must have one parameter, and --positions a list of values for the "
                "same one, with shifts. See macrocell-diameter and macrocell-position."
            )
        self.listed, self.size_column = size.values, final.space.slices[self.size_name].start
        self.shift_columns = [at for at in range(final.space.size) if at != self.size_column]
        probe = np.array([size.bounds[0]])
        if not is_copy(site.scene(probe), final.scene(self.centred(probe)), np.eye(2)):
            raise InputError("The two models are of different pillars, materials or light.")

    def centred(self, sizes: Real) -> Real:
        """Turn [..., 1] sizes into the [..., parameter] sites of `last`, with no shifts."""
        sites = np.zeros((*sizes.shape[:-1], self.last.site.space.size))
        sites[..., self.size_column] = sizes[..., 0]
        return sites

    def layout(self, sites: Real) -> Layout:
        return Layout(self.last.site, sites)


def _network(model: Location, role: str) -> SiteNetwork:
    network = load_surrogate(MACROCELL_MODELS / role if model == BUILT_IN else model).network
    if not isinstance(network, SiteNetwork) or len(network.study.light.wavelengths) > 1:
        raise InputError(f"--{role}s needs a model of a macrocell's fields, at one wavelength.")
    return network


def _shifter(model: Location | None, sizer: SiteNetwork) -> SiteNetwork | None:
    """Load the network that knows of shifted pillars, or return None if they stay centred."""
    if not model or model == "none":
        return None
    if model == BUILT_IN and sizer.site.physics() != _network(model, "diameter").site.physics():
        return None
    return _network(model, "position")
