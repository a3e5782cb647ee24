"""The base of the networks that predict the field at each site of an array of coupled pillars."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from metafarm.study import Study
from metafarm.study.outputs import AXES
from metafarm.study.symmetric_copies import site_symmetries
from metafarm_training.networks.network import Network

MOST_WAVELENGTHS = 32


class SiteNetwork(Network):
    """Predicts each site's field from its own parameters and those of its neighbours.

    Arrays of sites have shape (..., y, x, parameters), and repeat periodically beyond their edges.
    A source is an incident polarisation.
    """

    rows_at_once = 16
    tile: int  # a large array is computed in square tiles of this many sites a side

    def __init__(self, settings: object, study: Study, members: int) -> None:
        super().__init__(settings, study, members)
        if any(output.quantity != "field" for output in study.outputs.values()):
            raise study.refusal("this network predicts only a macrocell's `field` columns")
        if len(study.light.wavelengths) > MOST_WAVELENGTHS:
            raise study.refusal(f"this network takes up to {MOST_WAVELENGTHS} wavelengths")
        self.site, self.symmetries = study.resized(1, 1), site_symmetries(study)
        self.sources: list[str] = [
            p for p in AXES if any(o.source == p for o in study.outputs.values())
        ]
        self.known = self.sources  # the polarisations that `fields` can predict
        swaps = (move for matrix, move in self.symmetries if matrix.tolist() == [[0, 1], [1, 0]])
        self.swap = next(swaps, None)
        low, high = self.site.space.bounds
        self.constant("site_center", (low + high) / 2)
        self.constant("site_range", np.where(high > low, (high - low) / 2, 1))

    @property
    def reach(self) -> int:
        """The greatest distance, in sites, at which one site affects another's field."""
        raise NotImplementedError

    def fields(
        self, sites: Tensor, sources: Sequence[str], member: int, *, periodic: bool = True
    ) -> Tensor:
        """Return one member's complex fields, as (arrays, sources, components, wavelengths, y, x).

        Unless `periodic`, only the sites further than `reach` from the edges are returned.
        """
        raise NotImplementedError

    def scaled(self, sites: Tensor) -> Tensor:
        """Scale each site's parameters so that their ranges run from −1 to 1."""
        return (sites - self.get_buffer("site_center")) / self.get_buffer("site_range")

    def inputs(self, points: Tensor) -> Tensor:
        assert self.study.spec.cell.array
        nx, ny = self.study.spec.cell.array.shape
        columns = [points[:, at].expand(-1, nx * ny) for at in self.study.space.slices.values()]
        return torch.stack(columns, dim=-1).unflatten(1, (ny, nx))

    def outputs(self, inputs: Tensor) -> Tensor:
        fields = torch.stack(
            [self.fields(inputs, self.sources, member) for member in range(self.members)]
        )
        parts = torch.view_as_real(fields)
        return torch.cat(
            [
                parts[:, :, self.sources.index(o.source), AXES.index(o.component or "x")][
                    ..., int(o.part == "im")
                ].flatten(2)
                for o in self.study.outputs.values()
            ],
            dim=-1,
        )

    def surface(self, sites: Tensor, sources: Sequence[str], member: int) -> Tensor:
        """Return the complex fields of an array of any size, whose sites are (y, x, parameters).

        The result has shape (sources, components, wavelengths, y, x). A large array is computed in
        tiles.
        """
        if any(source not in self.known for source in sources):
            return torch.cat([self._one_source(sites, source, member) for source in sources])
        ny, nx = sites.shape[:2]
        if max(nx, ny) <= 1.5 * self.tile:  # one tile with its margins would be as large
            return self.fields(sites[None], sources, member)[0]

        def part(patch: Tensor) -> Tensor:
            return self.fields(patch[None], sources, member, periodic=False)[0]

        padded, margin = wrapped(sites[None], self.reach)[0], 2 * self.reach
        height, width = (-(-n // -(-n // self.tile)) for n in (ny, nx))
        rows: dict[int, list[Tensor]] = {}
        for y, x in product(range(0, ny, height), range(0, nx, width)):
            patch = padded[y : y + height + margin, x : x + width + margin]
            # The backward pass computes each tile again, so that memory holds only one at a time.
            found = (
                checkpoint(part, patch, use_reentrant=True) if patch.requires_grad else part(patch)
            )
            rows.setdefault(y, []).append(found)
        return torch.cat([torch.cat(row, dim=-1) for row in rows.values()], dim=-2)

    def _one_source(self, sites: Tensor, source: str, member: int) -> Tensor:
        """Return one polarisation's fields, if need be from the other's, by the diagonal mirror."""
        if source in self.known:
            return self.surface(sites, source, member)
        if self.swap is None:
            raise self.study.refusal(f"{source} light does not follow from its symmetry")
        transposed = self.swap.formula(self.site, sites, sites.new_tensor).transpose(0, 1)
        return self.surface(transposed, self.known, member).flip(1).mT


def wrapped(arrays: Tensor, margin: int) -> Tensor:
    """Pad arrays of shape (arrays, y, x, ...) periodically with `margin` sites on every side."""
    for axis in (1, 2):
        size = arrays.shape[axis]
        if margin <= size:
            ends = arrays.narrow(axis, size - margin, margin), arrays.narrow(axis, 0, margin)
            arrays = torch.cat([ends[0], arrays, ends[1]], dim=axis)
        else:
            arrays = arrays.index_select(
                axis, torch.arange(-margin, size + margin, device=arrays.device) % size
            )
    return arrays
