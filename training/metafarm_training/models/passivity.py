"""Makes predicted spectra passive: a structure gives out no more power than it receives."""

import torch
from torch import Tensor

from metafarm.study import Study
from metafarm.study.outputs import AMPLITUDE_OF, POWERS


def passive(study: Study, values: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return the outputs, changed only where they break the conservation of energy.

    Transmittance, reflectance and absorptance lie between 0 and 1. They sum to 1 if the study has
    all three, and otherwise to 1 at most. No diffraction order or amplitude carries more power than
    the total that it belongs to.
    """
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
