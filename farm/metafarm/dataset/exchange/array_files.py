"""Reads named arrays from NumPy's .npz, MATLAB's .mat and HDF5 files."""

import math
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from metafarm.errors import InputError

SUFFIXES = (".npz", ".mat", ".h5", ".hdf5")
MAX_BYTES = 400 << 20  # the limit on the uncompressed size of a file's arrays
LUMERICAL = "Lumerical_dataset"
_SI = {"lambda": "lambda (m)", "f": "f (Hz)"}


@dataclass(frozen=True)
class Array:
    """An array, with its axes in the order that the program which saved it shows them.

    Attributes:
        axes: Where the file says, the names of the arrays that vary along each axis.
    """

    values: np.ndarray
    axes: list[list[str]] | None = None


def read_arrays(path: Path) -> dict[str, Array]:
    """Return a file's numeric arrays by name.

    A field of a MATLAB structure has its own name, or `structure.field` where two such differ.
    """
    try:
        found = dict(_flattened(_load(path), ""))
    except InputError:
        raise
    except Exception as error:  # these readers raise a dozen kinds of error on a damaged file
        raise InputError(
            f"Cannot read {path}, which may be cut short or of another format: "
            f"{type(error).__name__}: {error}"
        ) from None
    namesakes: dict[str, list[str]] = {}
    for name in found:
        namesakes.setdefault(name.rpartition(".")[2], []).append(name)
    arrays: dict[str, Array] = {}
    for short, names in namesakes.items():
        same = all(np.array_equal(found[names[0]].values, found[n].values) for n in names[1:])
        arrays |= {short: found[names[0]]} if same else {name: found[name] for name in names}
    return arrays


def _load(path: Path) -> dict[str, Any]:
    import h5py
    from scipy.io import loadmat, whosmat

    if not path.stat().st_size:
        raise InputError(f"{path} is empty.")
    if path.suffix.lower() == ".npz":
        with zipfile.ZipFile(path) as archive:
            _require_room(path, sum(entry.file_size for entry in archive.infolist()))
        with np.load(path) as arrays:
            return dict(_unpickled(arrays))
    if h5py.is_hdf5(path) or path.suffix.lower() != ".mat":
        with h5py.File(path) as file:
            sizes: list[int] = []
            file.visititems(lambda _, item: sizes.append(getattr(item, "nbytes", 0)))
            _require_room(path, sum(sizes))
            return _from_hdf5(file, matlab=path.suffix.lower() == ".mat")
    listed = sum(8 * math.prod(shape) for _, shape, _ in whosmat(path))
    _require_room(path, max(listed, path.stat().st_size))
    return loadmat(path, simplify_cells=True)


def _unpickled(arrays: Any) -> Iterator[tuple[str, Any]]:
    """Read an .npz file, leaving out arrays of Python objects, since loading one could run code."""
    for name in arrays:
        try:
            yield name, arrays[name]
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise


def _require_room(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{path} holds {size >> 20:,} MB of arrays, and the limit is {MAX_BYTES >> 20} MB. "
            "Save only the parameters and the spectra, in several files if need be."
        )


def _from_hdf5(item: Any, *, matlab: bool) -> Any:
    """Read an HDF5 item. MATLAB 7.3 reverses axes, stores text as numbers, and links to cells."""
    if isinstance(item, Mapping):
        names = [name for name in item if not name.startswith("#")]
        return {name: _from_hdf5(item[name], matlab=matlab) for name in names}
    values = np.asarray(item[()])
    if not matlab:
        return values
    if item.attrs.get("MATLAB_empty"):
        return None
    if values.dtype == object:
        return [_from_hdf5(item.file[link], matlab=True) for link in values.ravel()]
    if item.attrs.get("MATLAB_class") in (b"char", "char"):
        return "".join(map(chr, values.ravel()))
    return (values["real"] + 1j * values["imag"] if values.dtype.names else values).T


def _flattened(fields: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Array]]:
    axes, titles = None, {}
    if LUMERICAL in fields:
        # A Lumerical dataset is in SI units, and lists the parameters along each of its axes.
        listed = fields[LUMERICAL].get("parameters", [])
        axes = [[_SI.get(n, n) for n in _variables(own)] for own in _as_list(listed)]
        if (
            len(axes) > 1
            and all(len(own) == 1 for own in axes)
            and {*_SI.values()} <= {o[0] for o in axes}
        ):
            axes = [[own[0] for own in axes]]  # SciPy unwraps a list of one group, as a monitor has
        titles = _SI
    elif "_metadata" in fields:  # metafarm's own export
        axes = [["row"], ["wavelength"]]
    for name, value in fields.items():
        if isinstance(value, Mapping) and name != LUMERICAL:
            yield from _flattened(value, f"{prefix}{name}.")
        elif isinstance(value, np.ndarray | int | float | complex) and not name.startswith("__"):
            values = np.asarray(value)
            if values.dtype.kind in "iufc" and values.size:
                yield prefix + titles.get(name, name), Array(values, axes)


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | np.ndarray) else [value]


def _variables(group: Any) -> list[str]:
    """List the names that Lumerical gives one axis. It has several if they vary together."""
    entries = [own if isinstance(own, Mapping) else vars(own) for own in _as_list(group)]
    return [name for own in entries for name in _as_list(own["variable"])]
