"""Keeps predicted spectra passive."""

import torch
from torch import Tensor

from metafarm.study import Study
from metafarm.study.outputs import AMPLITUDE_OF, POWERS


def passive(study: Study, values: dict[str, Tensor]) -> dict[str, Tensor]:
    """Powers are not negative and sum to 1 at most, and no part of one exceeds the whole."""
    values = {
        name: value.clip(0, 1) if study.outputs[name].quantity in POWERS else value
        for name, value in values.items()
    }
    for source in study.light.polarizations:
        totals = [name for power in POWERS if (name := f"{power}_{source}") in values]
        if totals:
            whole = torch.stack([values[name] for name in totals]).sum(dim=0)
            least = 1e-12 if len(totals) == len(POWERS) else 1
            values |= {name: values[name] / whole.clip(min=least) for name in totals}
        for power, amplitude in AMPLITUDE_OF.items():
            own = [o for o in study.outputs.values() if o.source == source]
            waves = [o.name for o in own if o.quantity == amplitude]
            limit = values.get(f"{power}_{source}", torch.ones(()))
            for name in (o.name for o in own if o.quantity == power and o.order):
                values[name] = torch.minimum(values[name], limit)
            if waves:
                carried = torch.stack([values[name] for name in waves]).square().sum(dim=0)
                shrink = ((limit + 1e-12) / (carried + 1e-12)).clip(max=1).sqrt()
                values |= {name: values[name] * shrink for name in waves}
    return values
