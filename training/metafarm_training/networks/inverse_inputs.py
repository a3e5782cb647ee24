"""What an inverse model is given: some phases, or some columns, at some wavelengths."""

from typing import Self

import numpy as np
import torch
from pydantic import PositiveFloat, model_validator
from torch import Tensor

from metafarm.common.strict import Spec
from metafarm.response import circular
from metafarm.study import Study
from metafarm.study.messages import suggestion
from metafarm.study.outputs import AXES

HANDS = "lr"
AMPLITUDES = [f"{k}_{a}{b}" for k in "tr" for names in (AXES, HANDS) for a in names for b in names]


class InverseInputs(Spec):
    """With neither `phases` nor `columns`, it is every column."""

    phases: tuple[str, ...] = ()  # such as t_xx, or t_rl for left circular light in and right out
    columns: tuple[str, ...] = ()
    at: tuple[PositiveFloat, ...] = ()  # wavelengths or frequencies, as the study lists them

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if self.phases and self.columns:
            raise ValueError("has both `phases` and `columns`. Keep one of them")
        for name in set(self.phases) - set(AMPLITUDES):
            raise ValueError(f"{name!r} has no phase. {suggestion(name, AMPLITUDES).rstrip('.')}")
        return self

    def samples(self, study: Study) -> list[int]:
        return [*map(study.sample_at, self.at)] or list(range(len(study.light.wavelengths)))

    def names(self, study: Study) -> list[str]:
        return list(self.phases or study.keeping(self.columns).outputs)

    def read(self, study: Study, values: Tensor) -> Tensor:
        """[..., name, sample] from the outputs laid end to end. Phases are in radians."""
        outputs, at = study.split(values), self.samples(study)
        if self.phases:
            return torch.stack(
                [amplitude(study, outputs, n)[..., at] for n in self.phases], -2
            ).angle()
        if study.spec.cell.array:
            raise study.refusal("a macrocell has no inverse recipe; `design hologram` lays one out")
        return torch.stack([outputs[name][..., at] for name in self.names(study)], dim=-2)

    def embed(self, wanted: Tensor) -> Tensor:
        """A flat vector with no jumps: each phase is a point on the unit circle."""
        return (
            torch.stack([wanted.cos(), wanted.sin()], dim=-1).flatten(-2) if self.phases else wanted
        ).flatten(-2)


def amplitude(study: Study, outputs: dict[str, Tensor], name: str) -> Tensor:
    """A complex Jones element, such as t_xy, or t_rl in circular light."""
    kind, leaving, arriving = name[0], name[2], name[3]
    if leaving in AXES:
        if not {f"{name}_re", f"{name}_im"} <= outputs.keys():
            raise study.refusal(f"{name} is needed, but is not among its outputs")
        return torch.complex(outputs[f"{name}_re"], outputs[f"{name}_im"])
    incoming = 1 if study.light.side == "below" else -1
    directions = {"incoming": incoming, "outgoing": incoming if kind == "t" else -incoming}
    weights = circular(np.eye(4).reshape(4, 2, 2), **directions)[
        :, HANDS.index(leaving), HANDS.index(arriving)
    ]
    linear = [amplitude(study, outputs, f"{kind}_{a}{b}") for a in AXES for b in AXES]
    return torch.stack([complex(w) * part for w, part in zip(weights, linear, strict=True)]).sum(
        dim=0
    )
