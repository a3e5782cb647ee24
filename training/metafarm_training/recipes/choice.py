"""Chooses the variant of the `default`, `quick` or `inverse` recipe from a study's properties."""

from metafarm.study import Study

FEW_WAVELENGTHS = 8  # so few samples cannot show the shape of a line


def variant_for(study: Study) -> str:
    """Return the name, within such a family, of the recipe that suits the study."""
    if any(output.quantity == "field" for output in study.outputs.values()):
        # Each further parameter, such as a shift, lets a site scatter into more multipoles.
        return "macrocell" if len(study.spec.parameters) == 1 else "rich-macrocell"
    if _has_lossy_metal(study):  # its loss damps the resonances, so the spectra are smooth
        return "broadband"
    return "resonant" if len(study.light.wavelengths) > FEW_WAVELENGTHS else "narrowband"


def _has_lossy_metal(study: Study) -> bool:
    media = (material.medium for material in study.materials.values())
    return any(medium.is_metal(study.light.omega) and not medium.pec for medium in media)
