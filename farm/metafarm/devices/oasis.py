"""Writes an OASIS file (SEMI P39) as a stream. It is far smaller than the same GDSII file."""

import struct
import zlib
from collections.abc import Iterable
from typing import BinaryIO

import numpy as np
from numpy.typing import ArrayLike

from metafarm.common.arrays import Integers

MAGIC = b"%SEMI-OASIS\r\n"
START, END, CELL, PLACEMENT, POLYGON, PROPERTY, CBLOCK = 1, 2, 14, 18, 21, 28, 34
# The byte after a record's number has one bit for each optional field that follows.
PLACEMENT_FIELDS, REPEATED = 0b1011_0010, 0b1000  # the cell's name, x, y and an angle
POLYGON_FIELDS = 0b0011_1011  # the vertices, x, y, the datatype and the layer
PROPERTY_FIELDS = 0b0000_0100  # a name, and no values
WHOLE_NUMBER, DOUBLE = 0, 7  # ways to store a real number
ANY_STEPS, ANY_EDGES = 10, 4  # the most general kinds of repetition and of vertex list
BLOCK_BYTES = 1 << 20  # records are compressed in blocks of about this size


class OasisWriter:
    """Writes the cell TOP, which places shapes, and then one cell for each shape.

    It is used in the same way as `GdsWriter`.
    """

    def __init__(self, file: BinaryIO, steps: int) -> None:
        self._file, self._pending = file, bytearray()
        no_tables = bytes(13)
        file.write(MAGIC + bytes([START]) + _text(b"1.0") + _numbers([WHOLE_NUMBER, steps]))
        file.write(no_tables + bytes([PROPERTY, PROPERTY_FIELDS]) + _text(b"metafarm"))
        file.write(bytes([CELL]) + _text(b"TOP"))

    def place(self, name: bytes, turn: float, places: Integers) -> None:
        """Add a reference to a shape, turned by `turn` degrees, at each of [(x, y), place]."""
        count = places.shape[1]
        self._pending += bytes([PLACEMENT, PLACEMENT_FIELDS | REPEATED * (count > 1)]) + _text(name)
        self._pending += struct.pack("<Bd", DOUBLE, turn) + _numbers(_signed(places[:, 0]))
        if count > 1:
            self._pending += _numbers([ANY_STEPS, count - 2]) + _steps(places)
        if len(self._pending) >= BLOCK_BYTES:
            self._compress()

    def define(self, name: bytes, layer: int, datatype: int, polygons: Iterable[Integers]) -> None:
        """Add a shape's cell, from [vertex, (x, y)] polygons. Nothing can be placed after this."""
        self._compress()
        self._file.write(bytes([CELL]) + _text(name))
        for vertices in polygons:
            self._pending += bytes([POLYGON, POLYGON_FIELDS])
            self._pending += _numbers([layer, datatype, ANY_EDGES, len(vertices) - 1])
            self._pending += _steps(vertices.T) + _numbers(_signed(vertices[0]))

    def finish(self) -> None:
        """Write the last record, which must be padded to 256 bytes. It has no checksum."""
        self._compress()
        self._file.write(bytes([END]) + _text(bytes(252)) + bytes(1))

    def _compress(self) -> None:
        if self._pending:
            packed = zlib.compress(self._pending, level=1, wbits=-15)
            self._file.write(_numbers([CBLOCK, 0, len(self._pending), len(packed)]) + packed)
            self._pending.clear()


def _numbers(values: ArrayLike) -> bytes:
    """Encode unsigned integers, seven bits to a byte. The top bit says that more bytes follow."""
    left = np.asarray(values, np.int64)
    digits = np.empty((len(left), max(1, -(-int(left.max()).bit_length() // 7))), np.uint8)
    kept = np.ones(digits.shape, bool)
    for at in range(digits.shape[1]):
        low, left = left.astype(np.uint8) & 127, left >> 7
        more = left > 0
        digits[:, at] = low | more.view(np.uint8) << 7
        kept[:, at + 1 : at + 2] = more[:, None]
    return digits[kept].tobytes()


def _signed(values: Integers) -> Integers:
    """Move each integer's sign into its lowest bit."""
    return np.abs(values) << 1 | (values < 0)


def _steps(places: Integers) -> bytes:
    """Encode the step from each of [(x, y), place] to the next. The lowest bit marks the form."""
    x, y = _signed(np.diff(places, axis=1))
    return _numbers(np.column_stack([x << 1 | 1, y]).ravel())


def _text(text: bytes) -> bytes:
    return _numbers([len(text)]) + text
