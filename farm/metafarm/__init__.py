"""Metasurface datasets, surrogates and designs.

Names load on first use, so that importing the package costs neither torch nor Ray.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "Cut": "metafarm.solvers.maps",
    "MetafarmError": "metafarm.errors",
    "audit": "metafarm.auditing",
    "circular": "metafarm.response",
    "diagnose": "metafarm.doctor",
    "field_maps": "metafarm.single",
    "find_resonances": "metafarm.resonances",
    "load_study": "metafarm.study",
    "lumerical_script": "metafarm.cli.lumerical",
    "open_dataset": "metafarm.dataset",
    "serve": "metafarm.server",
    "setup_meep": "metafarm.solvers.meep.install",
    "show": "metafarm.single",
    "simulate": "metafarm.simulation",
    "solve": "metafarm.single",
    "summarise": "metafarm.summary",
    "campaign": "metafarm_training.active.campaign",
    "compare": "metafarm_training.comparison",
    "compare_campaigns": "metafarm_training.active.campaign",
    "design_best": "metafarm_training.design.best",
    "design_resonance": "metafarm_training.design.best",
    "design_spectrum": "metafarm_training.design.best",
    "draw_fields": "metafarm_training.design.sweeps",
    "evaluate": "metafarm_training.evaluation",
    "design_deflector": "metafarm_training.devices.hologram",
    "design_dual_band": "metafarm_training.devices.dual_band",
    "design_hologram": "metafarm_training.devices.hologram",
    "design_metalens": "metafarm_training.devices.metalens",
    "invert": "metafarm_training.inverting",
    "sweep_angles": "metafarm_training.design.sweeps",
    "sweep_parts": "metafarm_training.design.sweeps",
    "sweep_tolerance": "metafarm_training.design.sweeps",
    "tune": "metafarm_training.tuning",
    "load_model": "metafarm_training.loading",
    "load_surrogate": "metafarm_training.loading",
    "predict": "metafarm_training.training",
    "train": "metafarm_training.training",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'metafarm' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
