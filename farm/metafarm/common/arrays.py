"""Names for the array types used throughout."""

from typing import Any

from numpy.typing import NDArray

# These tell the reader what an array holds; NumPy's stubs cannot follow that through arithmetic.
Real = NDArray[Any]
Complex = NDArray[Any]
Integers = NDArray[Any]
Flags = NDArray[Any]
Pair = tuple[float, float]
