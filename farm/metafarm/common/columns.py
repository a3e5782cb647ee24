"""Recognises the titles of a user's columns. Materials, targets and imports share this list."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache

from metafarm.common.units import GIGAHERTZ, KNOWN, NANOMETRES, unit_named
from metafarm.errors import InputError


def _spelled(words: str, *patterns: str) -> list[str]:
    """Put each of the space-separated words into each pattern."""
    return [pattern.format(word) for word in words.split() for pattern in patterns]


_REAL = ("re {}", "{} re", "real {}", "{} real")
_IMAG = ("im {}", "{} im", "imag {}", "{} imag", "imaginary {}", "{} imaginary")
_INDEX, _EPSILON = "n index refractive_index", "e eps permittivity relative_permittivity"
_POWER = ("{}", "total {}")
# Letter case, spaces and punctuation do not count; ε stands for eps, λ for lambda and ′ for 1.
SPELLINGS = {
    "wavelength": _spelled(
        "wavelength wavelengths wave_length wl wvl lambda lambda0 lambda_0 lam lda0", "{}"
    ),
    "frequency": ["frequency", "frequencies", "freq", "freqs", "f"],
    "energy": ["energy", "energies", "photon energy", "e"],
    "wavenumber": ["wavenumber", "wavenumbers", "wave number"],
    "omega": ["omega", "ω", "angular frequency"],
    "n": ["index of refraction", *_spelled(_INDEX, "{}", *_REAL)],
    "k": ["k", "kappa", "κ", "extinction", "extinction coefficient", *_spelled(_INDEX, *_IMAG)],
    "eps_re": [
        *("eps", "epsr", "eps r", "permittivity", "relative permittivity", "dielectric constant"),
        *_spelled(_EPSILON, "{}1", "{} 1", *_REAL),
    ],
    "eps_im": ["epsi", "eps i", *_spelled(_EPSILON, "{}2", "{} 2", *_IMAG)],
    "loss_tangent": ["loss tangent", "tan delta", "tand", "tan d", "tan δ", "tanδ"],
    "transmittance": _spelled("transmittance transmission transmissivity", *_POWER),
    "reflectance": _spelled("reflectance reflection reflectivity", *_POWER),
    "absorptance": _spelled("absorptance absorption absorptivity", *_POWER),
}
# The units that go with each name of a spectral axis.
AXES = {
    "wavelength": {*NANOMETRES},
    "frequency": {*GIGAHERTZ},
    "energy": {"ev", "mev", "cm-1"},
    "wavenumber": {"cm-1"},
    "omega": {"rad/s", "ev", "mev", "cm-1"},
}
# For each label that CST writes in brackets: the part of a complex number it means, and its unit.
PARTS = {
    **dict.fromkeys(("re", "real", "real part"), ("_re", None)),
    **dict.fromkeys(("im", "imag", "imaginary part"), ("_im", None)),
    **dict.fromkeys(("magnitude", "abs"), ("_abs", None)),
    "magnitude in db": ("_abs", "db"),
    "phase": ("_phase", None),
    "phase in degrees": ("_phase", "deg"),
    "phase in radians": ("_phase", "rad"),
}
_BRACKETED = re.compile(r"(.*?)\s*[(\[]\s*(?:in\s+)?([^()\[\]]*?)\s*[)\]]", re.DOTALL)
_SUFFIXED = re.compile(r"(.+?)(?:\s+in\s+|\s*[/,]\s*|[_\s]+|(?=[%°]$))([^\s_]+)")
_FULL_WIDTH = str.maketrans("（）［］％", "()[]%")
_SYMBOLS = {"''": "2", "′′": "2", '"': "2", "'": "1", "′": "1"} | {
    "epsilon": "eps",
    "ε": "eps",
    "λ": "lambda",
}


@lru_cache(maxsize=1 << 16)
def split_title(title: str) -> tuple[str, str | None]:
    """Return the name and the unit of a title such as `length (nm)`, `f / THz` or `T_dB`."""
    title = title.translate(_FULL_WIDTH)
    if match := _BRACKETED.fullmatch(title):
        return match[1], unit_named(match[2])
    if (match := _SUFFIXED.fullmatch(title)) and unit_named(match[2]) in KNOWN - {"1"}:
        return match[1], unit_named(match[2])
    if title.startswith("%") and title[1:].isalpha():  # a spectrometer's %T
        return title[1:], "%"
    return title, None


@lru_cache(maxsize=1 << 16)
def folded(name: str) -> str:
    """Return a name without the differences of case, spacing and symbols that do not count."""
    name = unicodedata.normalize("NFKC", name).casefold()
    for symbol, spelling in _SYMBOLS.items():
        name = name.replace(symbol, spelling)
    return "_".join(re.findall(r"[^\s_,()\[\]{}]+", name))


_MEANINGS = {folded(word): meaning for meaning, words in SPELLINGS.items() for word in words}


@dataclass(frozen=True)
class Column:
    """A column's position, counted from 0, and the unit that its title states."""

    at: int
    unit: str | None


def meaning(title: str) -> tuple[str | None, str | None]:
    """Return the key of `SPELLINGS` that a title stands for, or None, and the title's unit."""
    if folded(title) in _MEANINGS:  # the brackets of Re(n) hold no unit
        return _MEANINGS[folded(title)], None
    name, unit = split_title(title)
    if (alone := unit_named(title) if name else unit) in NANOMETRES | GIGAHERTZ:
        return "wavelength" if alone in NANOMETRES else "frequency", alone
    # refractiveindex.info and others give both the word and the symbol: `Refractive index, n`.
    words = {_MEANINGS.get(folded(part)) for part in name.split(",")}
    return words.pop() if len(words) == 1 else None, unit


def find_column(source: object, header: Sequence[str], *names: str) -> Column | None:
    """Find the column with one of these names. An exact spelling wins over a looser one."""
    for fold in (str, folded):
        wanted, found = {*map(fold, names)}, []
        for at, title in enumerate(header):
            name, unit = split_title(title)
            if fold(title) in wanted:  # a parameter may itself be named gap_nm
                found.append(Column(at, None))
            elif fold(name) in wanted:
                found.append(Column(at, unit))
        if found := [column for column in found if header[column.at] in names] or found:
            return _only(source, names[0], found)
    return None


def find_meaning(
    source: object, header: Sequence[str], wanted: str, taken: Collection[int] = ()
) -> Column | None:
    """Find the column that has any spelling of `wanted`, leaving out those at `taken`."""
    meanings = [(at, *meaning(title)) for at, title in enumerate(header) if at not in taken]
    found = [Column(at, unit) for at, own, unit in meanings if own == wanted]
    return _only(source, wanted, found) if found else None


def find_axis(
    source: object, header: Sequence[str], taken: Collection[int] = ()
) -> tuple[str, Column] | None:
    """Find the column of wavelengths, frequencies or energies, and say which of them it holds.

    A file may give the same axis in several ways. One that states its unit is then preferred.
    """
    meanings = [(at, *meaning(title)) for at, title in enumerate(header) if at not in taken]
    found = [(str(kind), Column(at, unit)) for at, kind, unit in meanings if kind in AXES]
    if not found:
        return None
    kind, best = min(found, key=lambda f: (f[1].unit not in AXES[f[0]], list(AXES).index(f[0])))
    return kind, _only(source, kind, [c for own, c in found if (own, c.unit) == (kind, best.unit)])


def axis_unit(
    source: object, kind: str, stated: str | None, given: str | None, option: str
) -> str | None:
    """Return a spectral axis's unit, from its title (`stated`) or from the user (`given`).

    Args:
        source: The file, as error messages should name it.
        kind: The key of `AXES` that the title stands for.
        stated: The unit in the column's title, if any.
        given: The unit that the user gave, if any.
        option: How the user gives a unit, such as `--unit`.
    """
    given = unit_named(given)
    if stated and given and stated != given:
        raise InputError(f"{source} says {stated}, and {option} says {given}. Correct one.")
    if (unit := stated or given) and unit not in AXES[kind]:
        raise InputError(
            f"{source}: {unit!r} is not a unit of {kind}. Use {', '.join(sorted(AXES[kind]))}, "
            "or rename the column."
        )
    return unit


def _only(source: object, name: str, found: list[Column]) -> Column:
    if len(found) > 1:
        raise InputError(f"{source} has {len(found)} columns named {name}. Keep one.")
    return found[0]
