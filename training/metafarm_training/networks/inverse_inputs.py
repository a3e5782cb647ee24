"""The response that an inverse model is given: some phases or columns, at some wavelengths."""

from typing import Self

import numpy as np
import torch
from pydantic import Field, PositiveFloat, model_validator
from torch import Tensor

from metafarm.common.strict import Spec
from metafarm.response import circular
from metafarm.study import Study
from metafarm.study.messages import suggestion
from metafarm.study.outputs import AXES

HUBER_DELTA = 0.1  # the default wherever a recipe has a Huber loss
HANDS = "lr"
AMPLITUDES = [f"{k}_{a}{b}" for k in "tr" for names in (AXES, HANDS) for a in names for b in names]


class InverseInputs(Spec):
    """A recipe's `inverse` key. With neither `phases` nor `columns`, every column is used.

    Attributes:
        phases: The amplitudes whose phases are given, such as `t_xx`, or `t_rl` for left circular
            light in and right circular light out.
        columns: The output columns that are given instead.
        at: The wavelengths or frequencies, in the units in which the study lists them. By default
            all of them.
        huber_delta: The error at which the Huber losses that `evaluate` reports turn from quadratic
            to linear.
    """

    phases: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    at: tuple[PositiveFloat, ...] = ()
    # A recipe's content identifies its fit, so the default is left out of a stored recipe.
    huber_delta: PositiveFloat = Field(
        default=HUBER_DELTA, exclude_if=lambda value: value == HUBER_DELTA
    )

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if self.phases and self.columns:
            raise ValueError("has both `phases` and `columns`. Keep one of them")
        for name in set(self.phases) - set(AMPLITUDES):
            raise ValueError(f"{name!r} has no phase. {suggestion(name, AMPLITUDES).rstrip('.')}")
        return self

    def samples(self, study: Study) -> list[int]:
        """Return the indexes of the response's wavelengths among the study's."""
        return [*map(study.sample_at, self.at)] or list(range(len(study.light.wavelengths)))

    def names(self, study: Study) -> list[str]:
        """Return the names of the response's phases or columns."""
        return list(self.phases or study.keeping(self.columns).outputs)

    def read(self, study: Study, values: Tensor) -> Tensor:
        """Take the response, (..., names, wavelengths), from outputs laid end to end.

        Phases are in radians.
        """
        outputs, at = study.split(values), self.samples(study)
        if self.phases:
            return torch.stack(
                [amplitude(study, outputs, n)[..., at] for n in self.phases], -2
            ).angle()
        if study.spec.cell.array:
            raise study.refusal("a macrocell has no inverse recipe; `design hologram` lays one out")
        return torch.stack([outputs[name][..., at] for name in self.names(study)], dim=-2)

    def embed(self, wanted: Tensor) -> Tensor:
        """Flatten a response. Each phase becomes its cosine and sine, which have no jump."""
        return (
            torch.stack([wanted.cos(), wanted.sin()], dim=-1).flatten(-2) if self.phases else wanted
        ).flatten(-2)


def amplitude(study: Study, outputs: dict[str, Tensor], name: str) -> Tensor:
    """Return a complex element of the Jones matrix, such as t_xy, or t_rl for circular light."""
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
